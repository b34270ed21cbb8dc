"""The benchmark's input: seeded click events, and the features that describe them."""

from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FILES = 8
FLOATS = [f"i{n}" for n in range(1, 14)]
STRINGS = [f"c{n}" for n in range(1, 27)]
FEATURES = {
    "id": "string",
    "ts": "timestamp",
    "user_id": "int64",
    "label": {"type": "int64", "role": "label"},
    **{name: {"type": "float32", "default": 0} for name in FLOATS},
    **{name: {"type": "string", "default": ""} for name in STRINGS},
    "tags": {"type": "string", "shape": [None]},
}
_DATABASE = duckdb.connect()
DAY_START_MS = 1_767_225_600_000


def spark_schema(tags: str) -> str:
    columns = ["id string", "ts timestamp", "user_id bigint", "label bigint"]
    columns += [f"{name} float" for name in FLOATS] + [f"{name} string" for name in STRINGS]
    return ", ".join([*columns, f"tags {tags}"])


def hex_words(numbers: np.ndarray, width: int) -> pa.Array:
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)
    scrambled = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    shifts = np.arange(60, 60 - 4 * width, -4, dtype=np.uint64)
    letters = digits[(scrambled[:, None] >> shifts) & np.uint64(15)]
    words = pa.Array.from_buffers(pa.binary(width), len(letters), [None, pa.py_buffer(letters)])
    return words.cast(pa.binary()).cast(pa.string())


def events(rows: int, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    columns = {
        "id": hex_words(random.integers(0, 2**62, rows), 16),
        "ts": pa.array(
            DAY_START_MS + random.integers(0, 86_400_000, rows), pa.timestamp("ms", "UTC")
        ),
        "user_id": pa.array(random.integers(0, 1_000_000, rows)),
        "label": pa.array((random.random(rows) < 0.05).astype(np.int64)),
    }
    for name in FLOATS:
        values = random.lognormal(1, 1.5, rows).round(3)
        columns[name] = pa.array(values, mask=random.random(rows) < 0.1)
    for salt, name in enumerate(STRINGS):
        words = hex_words(random.zipf(1.2, rows) % 1_000_000 + salt * 1_000_000, 8)
        columns[name] = words.take(pa.array(np.arange(rows), mask=random.random(rows) < 0.05))
    offsets = np.concatenate([[0], random.integers(0, 21, rows).cumsum()])
    tags = hex_words(random.zipf(1.3, offsets[-1]) % 50_000, 5)
    columns["tags"] = pa.ListArray.from_arrays(offsets, tags)
    return pa.table(columns)


def save(table: pa.Table, path: Path) -> None:
    """Write events in the format that the file's extension names."""
    if path.suffix == ".parquet":
        pq.write_table(table, path)
        return
    iso_time = "strftime(ts AT TIME ZONE 'UTC', '%Y-%m-%dT%H:%M:%S.%gZ') AS ts"
    if ".csv" in path.suffixes:
        changes, options = f"{iso_time}, array_to_string(tags, '|') AS tags", "FORMAT csv"
    else:
        changes, options = iso_time, "FORMAT json"
    query = f"COPY (SELECT * REPLACE ({changes}) FROM table_) TO ? ({options})"
    _DATABASE.register("table_", table).execute(query, [str(path)])

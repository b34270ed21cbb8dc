"""What statistics and drift add to a job.

Each job runs in this process, with them and with them patched out. Spark's own work is in neither
time, so their share of a job on Spark is smaller.
"""

import datetime as dt
import tempfile
from collections.abc import Iterable
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa

import clicks
import shardmill
from shardmill.ingest.building import build_day
from shardmill.ingest.spark.session import LazySpark
from timing import race, show

SPLITS = {"by": "user_id", "shares": {"train": 0.9, "eval": 0.1}}


def wide(rows: int, columns: int) -> tuple[list[pa.Table], dict]:
    random = np.random.default_rng(0)
    table = {"user_id": pa.array(np.arange(rows))}
    features = {"user_id": "int64"}
    for number in range(columns // 2):
        table[f"f{number}"] = pa.array(random.random(rows, np.float32))
        table[f"s{number}"] = clicks.hex_words(random.zipf(1.5, rows), 8)
        features |= {f"f{number}": "float32", f"s{number}": "string"}
    return [pa.table(table)], features


def heavy(rows: int) -> tuple[list[pa.Table], dict]:
    random = np.random.default_rng(0)
    table = {
        "user_id": np.arange(rows),
        "image": [random.bytes(10_000) for _ in range(rows)],
        "vector": pa.FixedSizeListArray.from_arrays(random.random(rows * 768, np.float32), 768),
    }
    vector = {"type": "float32", "shape": [768]}
    return [pa.table(table)], {"user_id": "int64", "image": "bytes", "vector": vector}


def compare(case: str, tables: Iterable[pa.Table], features: dict, earlier_days: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, table in enumerate(tables):
            clicks.save(table, folder / f"{number}.parquet")
        pipeline = shardmill.Pipeline(
            source=f"{folder}/*.parquet", features=features, splits=SPLITS, output=folder / "out"
        )

        def build(day: int = earlier_days) -> None:
            date = dt.date(2026, 1, 1 + day)
            with mock.patch("shardmill.ingest.building._INLINE_BYTES", 1 << 60):
                build_day(pipeline, date, LazySpark())
            for shard in folder.glob("out/runs/*/*/*/part-*"):
                shard.unlink()

        def build_without() -> None:
            with (
                mock.patch("shardmill.ingest.outlet.describe", return_value={}),
                mock.patch("shardmill.ingest.closing.review"),
            ):
                build()

        for day in range(earlier_days):
            build(day)
        show(case, race({"without": build_without, "with statistics": build}, 3), "without")


def main(rows: int) -> None:
    compare("1,000 clicks", [clicks.events(1000, 0)], clicks.FEATURES, earlier_days=7)
    compare("1,000 columns", *wide(1000, 1000), earlier_days=7)
    compare("images and embeddings", *heavy(max(rows // 100, 1)), earlier_days=1)
    files = (clicks.events(rows // clicks.FILES, seed) for seed in range(clicks.FILES))
    compare("clicks", files, clicks.FEATURES, earlier_days=1)


if __name__ == "__main__":
    main(3_000_000)

"""JSON arrays, objects with nothing between them, and LIBSVM, each beside Spark's reading."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import clicks
from workbench import FOLDER, Runner, Workbench

Runners = dict[str, Runner]
SCHEMA = clicks.spark_schema("array<string>")
PAIRS, PAIR_RANGE = 39, 25_000
LIBSVM_FEATURES = {
    "label": {"type": "int64", "role": "label"},
    "indices": {"type": "int64", "shape": [None]},
    "values": {"type": "float32", "shape": [None]},
}


def _files(bench: Workbench, name: str, content: Callable[[int], bytes]) -> str:
    folder = FOLDER / f"{name}-{bench.rows}"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(clicks.FILES):
            (folder / f"{number:05}").write_bytes(content(number))
        (folder / "_SUCCESS").touch()
    return str(folder)


def _click_lines(bench: Workbench, number: int) -> list[bytes]:
    return Path(bench.click_files(".jsonl"), f"{number:05}.jsonl").read_bytes().splitlines()


def _runners(bench: Workbench, frame: DataFrame, features: dict, **source: str) -> Runners:
    return {"tuned Spark": bench.baseline(frame), **bench.on_both(source, features)}


def json_array(bench: Workbench) -> Runners:
    folder = _files(bench, "arrays", lambda n: b"[%s]" % b",\n".join(_click_lines(bench, n)))
    frame = bench.spark.read.schema(SCHEMA).json(folder, multiLine=True)
    return _runners(bench, frame, clicks.FEATURES, path=folder, format="json")


def json_joined(bench: Workbench) -> Runners:
    """Firehose's layout, of which Spark's JSON reader gives only each file's first object."""
    folder = _files(bench, "joined", lambda n: b"".join(_click_lines(bench, n)))
    # Cheaper than the right job: it would cut a string that holds these braces.
    members = F.btrim("value", F.lit("{}"))
    event = F.from_json(F.concat(F.lit("{"), members, F.lit("}")), SCHEMA)
    frame = bench.spark.read.text(folder, lineSep="}{").select(F.inline(F.array(event)))
    return _runners(bench, frame, clicks.FEATURES, path=folder, format="json")


def _libsvm_lines(rows: int, seed: int) -> bytes:
    """As Criteo's set: 13 numbers and 26 categories, each with a range of indices of its own."""
    random = np.random.default_rng(seed)
    words = [pa.array((random.random(rows) < 0.05).astype(int)).cast(pa.string())]
    for field in range(PAIRS):
        indices = 1 + field * PAIR_RANGE + random.zipf(1.2, rows) % PAIR_RANGE
        values = random.lognormal(1, 1.5, rows).round(3) if field < 13 else np.ones(rows)
        texts = (pa.array(numbers).cast(pa.string()) for numbers in (indices, values))
        words.append(pc.binary_join_element_wise(*texts, ":"))
    return "\n".join(pc.binary_join_element_wise(*words, " ").to_pylist()).encode()


def libsvm(bench: Workbench) -> Runners:
    folder = _files(bench, "libsvm", lambda n: _libsvm_lines(bench.rows // clicks.FILES, n))
    # Without `numFeatures`, Spark would read the files twice.
    rows = bench.spark.read.load(folder, "libsvm", numFeatures=PAIRS * PAIR_RANGE)
    vector = F.unwrap_udt("features")
    frame = rows.select(
        F.col("label").cast("long"),
        vector["indices"].alias("indices"),
        vector["values"].cast("array<float>").alias("values"),
    )
    return _runners(bench, frame, LIBSVM_FEATURES, path=folder, format="libsvm")


CASES = [json_array, json_joined, libsvm]

"""What statistics and drift add to a job.

Each job runs in this process, and the CPU time inside the functions that gather, merge, compare
and store statistics is set against the whole job's. The difference of two whole jobs would drown
in the file system's noise. The large job is also set against all the CPU time that it takes on
Spark.
"""

import datetime as dt
import os
import pkgutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa

import clicks
import shardmill
from shardmill.engines.choice import LazySpark
from shardmill.ingest.build import build_day
from workbench import Workbench

SPLITS = {"by": "user_id", "shares": {"train": 0.9, "eval": 0.1}}
ROUNDS = 3
PARTS = [
    "shardmill.ingest.write_task.describe",
    "shardmill.ingest.write_task.merge",
    "shardmill.ingest.write_task.TaskResult.model_dump_json",
    "shardmill.ingest.commit._read_results",
    "shardmill.ingest.commit._store_statistics",
]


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


def timed_build(pipeline: shardmill.Pipeline, day: int) -> tuple[float, float]:
    """The CPU seconds of the job, and of its statistics."""
    spent = []

    def timed(function):
        def call(*arguments):
            start = time.thread_time()
            result = function(*arguments)
            spent.append(time.thread_time() - start)
            return result

        return call

    with ExitStack() as patches:
        for part in PARTS:
            patches.enter_context(mock.patch(part, timed(pkgutil.resolve_name(part))))
        start = time.process_time()
        build_day(pipeline, dt.date(2026, 1, 1 + day), LazySpark())
        return time.process_time() - start, sum(spent)


def measure(
    case: str, tables: Iterable[pa.Table], features: dict, earlier_days: int, on_spark: bool = False
) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, table in enumerate(tables):
            clicks.save(table, folder / f"{number}.parquet")
        output = {"path": folder / "out", "writer": "native"}
        pipeline = shardmill.Pipeline(
            source=f"{folder}/*.parquet", features=features, splits=SPLITS, output=output
        )
        times = []
        for day in range(earlier_days + ROUNDS):
            times.append(timed_build(pipeline, day))
            remove_shards(folder)
        job, statistics = np.median(times[earlier_days:], axis=0)
        show_share(case, statistics, job)
        if on_spark:
            jobs = [cpu_seconds_on_spark(pipeline, folder) for _ in range(1 + ROUNDS)]
            show_share(f"{case}, on Spark", statistics, np.median(jobs[1:]))


def cpu_seconds_on_spark(pipeline: shardmill.Pipeline, folder: Path) -> float:
    def busy() -> float:  # Of the whole machine, on Linux.
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK")

    spark, start = LazySpark(session=Workbench(0).spark), busy()
    build_day(pipeline, dt.date(2026, 2, 1), spark)
    seconds = busy() - start
    remove_shards(folder)
    return seconds


def remove_shards(folder: Path) -> None:
    for shard in folder.glob("out/runs/*/*/*/part-*"):
        shard.unlink()


def show_share(case: str, statistics: float, job: float) -> None:
    print(
        f"{case:24}statistics {statistics:6.2f} s of {job:6.2f} s{statistics / job:7.1%}",
        flush=True,
    )


def main(rows: int) -> None:
    measure("1,000 clicks", [clicks.events(1000, 0)], clicks.FEATURES, earlier_days=7)
    measure("1,000 columns", *wide(1000, 1000), earlier_days=7)
    measure("images and embeddings", *heavy(max(rows // 100, 1)), earlier_days=1)
    files = (clicks.events(rows // clicks.FILES, seed) for seed in range(clicks.FILES))
    measure("clicks", files, clicks.FEATURES, earlier_days=1, on_spark=True)


if __name__ == "__main__":
    main(3_000_000)

"""ORC, Avro and Delta inputs. Each case gives the ways to do one job, the baseline first."""

import os
from collections.abc import Callable
from pathlib import Path

from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet

from workbench import FOLDER, Workbench
from writing import Runners

AVRO_JAR = Path(os.environ.get("AVRO_JAR", "jars/spark-avro_2.13-4.3.0.jar")).absolute()


def _converted(bench: Workbench, name: str, write: Callable[[str, str], object]) -> str:
    """`write` takes the folder of the clicks as Parquet, and the one to make."""
    folder = FOLDER / f"clicks-{bench.rows}-{name}"
    if not (folder / "_SUCCESS").exists():
        write(bench.click_files(".parquet"), str(folder))
        (folder / "_SUCCESS").touch()
    return str(folder)


def _as_spark_writes(bench: Workbench, format_: str) -> Runners:
    def write(clicks: str, folder: str) -> None:
        bench.read(clicks).write.save(folder, format_, "overwrite")

    folder = _converted(bench, format_, write)
    frame = bench.spark.read.load(folder, format_)
    return {"tuned Spark": bench.baseline(frame), **bench.on_both(folder)}


def orc(bench: Workbench) -> Runners:
    return _as_spark_writes(bench, "orc")


def avro(bench: Workbench) -> Runners:
    bench.spark.sql(f"ADD JAR '{AVRO_JAR}'")
    return _as_spark_writes(bench, "avro")


def delta(bench: Workbench) -> Runners:
    """Delta's jar does not run on Spark 4.3, so the baseline is given the live files."""

    def write(clicks: str, folder: str) -> None:
        for number, file in enumerate(sorted(Path(clicks).glob("*.parquet"))):
            write_deltalake(
                folder, parquet.read_table(file), mode="append" if number else "overwrite"
            )

    folder = _converted(bench, "delta", write)
    frame = bench.spark.read.parquet(*DeltaTable(folder).file_uris())
    return {"tuned Spark": bench.baseline(frame), **bench.on_both(folder)}


CASES = [orc, avro, delta]

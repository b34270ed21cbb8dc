"""The data source beside the connector, with no shuffle on either side."""

from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from shardmill.engines.spark.data_source import register
from workbench import FOLDER, OUT, Runner, Workbench

Runners = dict[str, Runner]
FORMATS = {"connector": "tfrecord", "data source": "shardmill"}


def _clicks(bench: Workbench) -> DataFrame:
    register(bench.spark)
    return bench.read(bench.click_files(".parquet")).withColumn("ts", F.unix_millis("ts"))


def _reads(bench: Workbench, *, with_schema: bool) -> Runners:
    """Both read the connector's files, and every column is materialised."""
    frame, folder = _clicks(bench), FOLDER / f"clicks-{bench.rows}-tfrecord"
    if not Path(folder, "_SUCCESS").exists():
        frame.write.save(str(folder), "tfrecord", "overwrite")

    def read(format_: str) -> Runner:
        def run() -> None:
            rows = bench.spark.read.load(
                str(folder), format_, frame.schema if with_schema else None
            )
            rows.write.save(format="noop", mode="overwrite")

        return run

    return {name: read(format_) for name, format_ in FORMATS.items()}


def _writes(frame: DataFrame) -> Runners:
    return {
        name: lambda format_=format_: frame.write.save(str(OUT), format_)
        for name, format_ in FORMATS.items()
    }


def source_write(bench: Workbench) -> Runners:
    """One column is computed, so the rows pass through the JVM."""
    return _writes(_clicks(bench))


def source_cached(bench: Workbench) -> Runners:
    frame = _clicks(bench).where("user_id >= -2").cache()
    frame.count()
    return _writes(frame)


def source_scan(bench: Workbench) -> Runners:
    """Without the computed column, the DataFrame only scans Parquet files."""
    return _writes(_clicks(bench).drop("ts"))


def source_read(bench: Workbench) -> Runners:
    return _reads(bench, with_schema=True)


def source_infer(bench: Workbench) -> Runners:
    return _reads(bench, with_schema=False)


CASES = [source_write, source_cached, source_scan, source_read, source_infer]

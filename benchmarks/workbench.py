"""What all write benchmarks share: a Spark session, cached inputs, and ways to run a job."""

import shutil
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import clicks
import shardmill
import tuned
from shardmill.dataset.store import Day
from shardmill.engines.choice import LazySpark
from shardmill.engines.spark.engine import LOCAL_SHUFFLE, settings
from shardmill.ingest.build import build_day

FOLDER = Path("build/bench").absolute()
OUT = FOLDER / "out"
GZIP = "org.apache.hadoop.io.compress.GzipCodec"

Runner = Callable[[], object]


_session = cache(tuned.session)


class Workbench:
    def __init__(self, rows: int) -> None:
        self.rows = rows

    @property
    def spark(self) -> SparkSession:
        return _session()

    def files(self, name: str, extension: str, tables: Iterable[pa.Table]) -> str:
        """A folder of the tables, one to a file, made once for each size."""
        folder = FOLDER / f"{name}-{self.rows}{extension.replace('.', '-')}"
        if not (folder / "_SUCCESS").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for number, table in enumerate(tables):
                clicks.save(table, folder / f"{number:05}{extension}")
            (folder / "_SUCCESS").touch()
        return str(folder)

    def click_files(self, extension: str, files: int = clicks.FILES) -> str:
        tables = (clicks.events(self.rows // files, seed) for seed in range(files))
        return self.files(f"clicks-in-{files}", extension, tables)

    def read(self, folder: str) -> DataFrame:
        """Click events through Spark's own readers, with a declared schema."""
        if folder.endswith("parquet"):
            return self.spark.read.parquet(folder)
        if "csv" not in Path(folder).name:
            return self.spark.read.schema(clicks.spark_schema("array<string>")).json(folder)
        frame = self.spark.read.schema(clicks.spark_schema("string")).csv(folder, header=True)
        return frame.withColumn("tags", F.split("tags", r"\|"))

    def baseline(self, frame: DataFrame, **options: str) -> Runner:
        writer = tuned.writer(frame).options(**options)
        return lambda: writer.save(str(OUT))

    def as_on_a_cluster(self, runner: Runner) -> Runner:
        """With the blocks themselves in Spark's shuffle."""

        def run() -> None:
            with settings(self.spark, {LOCAL_SHUFFLE: "false"}):
                runner()

        return run

    def ours(
        self, source: object, features: dict = clicks.FEATURES, day: Day = None, **keys: object
    ) -> Runner:
        """On Spark."""
        pipeline = _pipeline(features, source=source, **keys)
        return lambda: shardmill.build(pipeline, day, spark=self.spark)

    def on_both(
        self, source: object, features: dict = clicks.FEATURES, day: Day = None, **keys: object
    ) -> dict:
        # `shardmill.build` would take the active session.
        pipeline = _pipeline(features, source=source, **keys)
        local = (
            {} if pipeline.transform else {"local": lambda: build_day(pipeline, day, LazySpark())}
        )
        return local | {"on Spark": self.ours(source, features, day, **keys)}


def _pipeline(features: dict, output: dict | None = None, **keys: object) -> shardmill.Pipeline:
    output = {"path": OUT, "writer": "native"} | (output or {})
    return shardmill.Pipeline(features=features, output=output, **keys)


def output_megabytes() -> float:
    return sum(file.stat().st_size for file in OUT.rglob("part-*")) / 1e6


def clear_output() -> None:
    shutil.rmtree(OUT, ignore_errors=True)

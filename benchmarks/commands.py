"""The commands that read a dataset, beside Spark with the connector giving the same answer."""

import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from pyspark.sql import Window
from pyspark.sql import functions as F

import clicks
import shardmill
from shardmill.cli import main as command
from timing import race, show
from workbench import OUT, Runner, Workbench, clear_output


def ours(name: str, *arguments: str) -> Runner:
    def run() -> None:
        with Path(os.devnull).open("w") as out, redirect_stdout(out), redirect_stderr(out):
            assert command([name, str(OUT), *arguments]) == 0

    return run


def cases(bench: Workbench) -> dict[str, tuple[Runner, Runner]]:
    bench.ours(bench.click_files(".parquet"))()
    data, reader = shardmill.load(OUT), bench.spark.read.format("tfrecord")
    rows = reader.schema(data.schema.spark_schema()).load(data.files())

    def drained(frame) -> Runner:
        return lambda: frame.write.format("noop").mode("overwrite").save()

    def inferred_schema() -> object:
        return bench.spark.read.format("tfrecord").load(data.files()[0]).schema

    words = rows.select(F.posexplode(F.array(*clicks.STRINGS))).groupBy("pos", "col").count()
    order = Window.partitionBy("pos").orderBy(F.desc("count"), "col")
    ranked, lines = (
        words.withColumn("id", F.row_number().over(order)),
        rows.select(F.to_json(F.struct("*"))),
    )
    return {
        "head": (lambda: lines.take(10), ours("head")),
        "head --all": (drained(lines), ours("head", "--all")),
        "files": (lambda: reader.load(data.files()).inputFiles(), ours("files")),
        "info": (rows.count, ours("info")),
        "spec": (inferred_schema, ours("spec")),
        "verify": (drained(rows), ours("verify")),
        "report": (lambda: rows.describe(*clicks.FLOATS).collect(), ours("report")),
        "vocab": (ranked.toArrow, ours("vocab", *clicks.STRINGS)),
        "to_spark": (drained(rows), drained(data.to_spark(bench.spark))),
    }


def main(bench: Workbench) -> None:
    for size in (Workbench(bench.rows // 50), Workbench(bench.rows // 3)):  # The first warms up.
        clear_output()
        for case, (by_hand, shardmill_way) in cases(size).items():
            seconds = race({"Spark": by_hand, "shardmill": shardmill_way}, rounds=1)
            show(f"{case}, {size.rows:,}", seconds)
    clear_output()

"""Looking after a stored dataset, against the same work in Spark with the connector."""

import os
import shutil

import numpy as np
import pyarrow.parquet as pq
from pyspark.sql import functions as F

import clicks
import shardmill
from shardmill.engines.choice import LazySpark
from shardmill.ingest.build import build_day
from shardmill.ingest.forget import forget as forget_keys
from workbench import FOLDER, OUT, Runner, Workbench

KEYS = 1000


def forget(bench: Workbench) -> dict[str, Runner]:
    """Every shard holds some of the keys, so all are written again."""
    logs, stored = bench.click_files(".parquet"), FOLDER / "to-forget"
    shutil.rmtree(stored, ignore_errors=True)
    pipeline = shardmill.Pipeline(features=clicks.FEATURES, source=logs, output=stored)
    build_day(pipeline, None, LazySpark())
    users = np.unique(pq.read_table(logs, columns=["user_id"])["user_id"])
    keys = np.random.default_rng(0).choice(users, KEYS, replace=False).tolist()
    dataset = shardmill.load(stored)

    def baseline() -> None:
        reader = bench.spark.read.format("tfrecord").schema(dataset.schema.spark_schema())
        gone = bench.spark.createDataFrame([(key,) for key in keys], "user_id bigint")
        kept = reader.load(dataset.files()).join(F.broadcast(gone), "user_id", "left_anti")
        kept.write.format("tfrecord").save(str(OUT))

    def ours(spark: LazySpark) -> Runner:
        def run() -> None:
            shutil.copytree(stored, OUT, copy_function=os.link)
            assert forget_keys(OUT, "user_id", keys, spark=spark).found == KEYS

        return run

    return {
        "tuned Spark": baseline,
        "local": ours(LazySpark()),
        "on Spark": ours(LazySpark(session=bench.spark)),
    }


CASES = [forget]

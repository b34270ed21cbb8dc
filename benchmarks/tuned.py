"""The tuned Spark job. As a script, it is a process of its own: tuned.py PARQUET_FOLDER OUT"""

import os
import sys

from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F

from shardmill.engines.spark.session import start_spark

CONNECTOR_JAR = os.environ.get("CONNECTOR_JAR", "jars/spark-tfrecord_2.13-0.7.0.jar")
PARTITIONS = 16


def session() -> SparkSession:
    conf = {"spark.jars": CONNECTOR_JAR, "spark.sql.shuffle.partitions": str(PARTITIONS)}
    return start_spark("local[*]", conf | {"spark.sql.session.timeZone": "UTC"})


def writer(frame: DataFrame) -> DataFrameWriter:
    """One shuffle on a random column, and the connector's own encoder."""
    times = {name: F.unix_millis(name) for name, kind in frame.dtypes if kind == "timestamp"}
    keyed = frame.withColumns(times | {"_order": F.rand(0)})
    shuffled = keyed.repartition(PARTITIONS, "_order").sortWithinPartitions("_order")
    return shuffled.drop("_order").write.format("tfrecord")


if __name__ == "__main__":
    writer(session().read.parquet(sys.argv[1])).save(sys.argv[2])

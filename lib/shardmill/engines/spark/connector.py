"""The spark-tfrecord connector, which writes records that we have already encoded."""

import re

from pyspark.sql import DataFrame, SparkSession

from shardmill.dataset.storage import Location
from shardmill.engines.spark.listing import hadoop_uri
from shardmill.errors import SetupError

_CODECS = {"gzip": "GzipCodec", "zlib": "DefaultCodec"}
_SCALA = "2.13"  # The only one that Spark 4 is built for.


def is_used(spark: SparkSession, writer: str) -> bool:
    """Decides `output.writer` before any work."""
    if writer == "native":
        return False
    jars = " ".join(
        spark.conf.get(key, None) or "" for key in ("spark.jars", "spark.jars.packages")
    )
    builds = set(re.findall(r"spark-tfrecord_(2\.\d+)", jars))
    if builds and _SCALA not in builds:
        raise _wrong_connector(f"the connector is built for Scala {min(builds)}")
    if _has_connector(spark):
        return True
    if writer == "connector":
        raise _wrong_connector("`writer: connector` needs the spark-tfrecord jar")
    return False


def _wrong_connector(problem: str) -> SetupError:
    coordinate = f"com.linkedin.sparktfrecord:spark-tfrecord_{_SCALA}:0.7.0"
    return SetupError(
        f"{problem}: start Spark with --conf spark.jars.packages={coordinate}, "
        "or set `output.writer: native`"
    )


def save_records(records: DataFrame, folder: Location, compression: str) -> None:
    """One file for each partition, whatever the cluster's own output settings."""
    options = {
        "recordType": "ByteArray",
        "maxRecordsPerFile": "0",
        "mapreduce.output.fileoutputformat.compress": "false",
        "mapred.output.compress": "false",
        "zlib.compress.level": "BEST_SPEED",
    }
    if codec := _CODECS.get(compression):
        options["codec"] = f"org.apache.hadoop.io.compress.{codec}"
    records.write.format("tfrecord").options(**options).save(hadoop_uri(folder))


def _has_connector(spark: SparkSession) -> bool:
    try:
        return bool(spark.read.format("tfrecord").schema("a long").load([]).columns)
    except Exception as error:
        if "DATA_SOURCE_NOT_FOUND" in str(error):
            return False
        raise _wrong_connector("the connector's jar does not load in this Spark") from error

"""The spark-tfrecord connector, which places records that we have already encoded."""

import re

from pyspark.sql import DataFrame, SparkSession

from shardmill.errors import SetupError
from shardmill.ingest.closing import connector_folder
from shardmill.ingest.job import Job
from shardmill.ingest.spark.listing import hadoop_uri

_CODECS = {"gzip": "GzipCodec", "zlib": "DefaultCodec"}


def uses_connector(spark: SparkSession, writer: str) -> bool:
    """Settles `output.writer` before any work."""
    if writer == "native":
        return False
    jars = " ".join(
        spark.conf.get(key, None) or "" for key in ("spark.jars", "spark.jars.packages")
    )
    builds = set(re.findall(r"spark-tfrecord_(2\.\d+)", jars))
    if builds and _scala(spark) not in builds:
        raise wrong_connector(spark, f"the connector is built for Scala {min(builds)}")
    if _has_connector(spark):
        return True
    if writer == "connector":
        raise wrong_connector(spark, "`writer: connector` needs the spark-tfrecord jar")
    return False


def wrong_connector(spark: SparkSession, problem: str) -> SetupError:
    coordinate = f"com.linkedin.sparktfrecord:spark-tfrecord_{_scala(spark)}:0.7.0"
    return SetupError(
        f"{problem}: start Spark with --conf spark.jars.packages={coordinate}, "
        "or set `output.writer: native`"
    )


def save_records(records: DataFrame, job: Job) -> None:
    """One file for each partition, whatever the cluster's own output settings."""
    options = {
        "recordType": "ByteArray",
        "maxRecordsPerFile": "0",
        "mapreduce.output.fileoutputformat.compress": "false",
        "mapred.output.compress": "false",
        "zlib.compress.level": "BEST_SPEED",
    }
    if codec := _CODECS.get(job.pipeline.output.compression):
        options["codec"] = f"org.apache.hadoop.io.compress.{codec}"
    records.write.format("tfrecord").options(**options).save(hadoop_uri(connector_folder(job)))


def _has_connector(spark: SparkSession) -> bool:
    try:
        return bool(spark.read.format("tfrecord").schema("a long").load([]).columns)
    except Exception as error:
        if "DATA_SOURCE_NOT_FOUND" in str(error):
            return False
        raise wrong_connector(spark, "the connector's jar does not load in this Spark") from error


def _scala(spark: SparkSession) -> str:
    jvm = vars(spark).get("_jvm")
    if jvm is None:  # Spark Connect does not tell, so take the default of the release.
        return "2.12" if spark.version.startswith("3.") else "2.13"
    return str(jvm.scala.util.Properties.versionNumberString()).rpartition(".")[0]

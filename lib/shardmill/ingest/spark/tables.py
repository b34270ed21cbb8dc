"""Spark tables as a source."""

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from shardmill.dataset.store import Day
from shardmill.errors import InputError
from shardmill.schema.schema import spark_name
from shardmill.schema.source import Source, with_date


def read_table(spark: SparkSession, source: Source, day: Day) -> DataFrame:
    try:
        frame = spark.read.table(with_date(str(source.table), day))
        for name, value in source.partition.items():
            frame = frame.where(F.col(spark_name(name)) == F.lit(with_date(value, day)))
        frame.schema  # noqa: B018 - Spark Connect resolves names only when asked.
    except AnalysisException as error:
        problem = str(error).partition("\n")[0]
        raise InputError(f"cannot read the table {source.table}: {problem}") from None
    return frame

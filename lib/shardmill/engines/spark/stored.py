"""Stored rows back in Spark."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from shardmill.dataset.selection import Selection
from shardmill.dataset.shard_reader import decode_shard


def read_back(spark: SparkSession, selection: Selection) -> DataFrame:
    """A partition for each shard, with the columns of `schema.spark_schema()`."""
    schema, shards = selection.schema, selection.shards
    columns: StructType = spark.createDataFrame([], schema.spark_schema()).schema
    arrow_columns = to_arrow_schema(columns)

    def read(numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (number for batch in numbers for number in batch[0].to_pylist()):
            yield from (rows.cast(arrow_columns) for rows in decode_shard(shards[number], schema))

    return spark.range(len(shards), numPartitions=max(len(shards), 1)).mapInArrow(read, columns)

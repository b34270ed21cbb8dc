"""Tables and DataFrames as input."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from shardmill.ingest.intake import Intake
from shardmill.ingest.job import Job
from shardmill.ingest.rows import CELLS, KEY, LEDGER, SPLIT
from shardmill.ingest.sources.batch import Batch, bind
from shardmill.ingest.sources.tabular import typed_batch
from shardmill.schema.schema import spark_name

ROWS = pa.schema({KEY: pa.int64(), SPLIT: pa.int64(), CELLS: pa.binary()})
ROWS_DDL = f"{KEY} bigint, {SPLIT} bigint, {CELLS} binary"


def take_frame(frame: DataFrame, job: Job) -> DataFrame:
    """The frame's rows conformed and encoded, with the ledger's entries among them."""
    origin = job.pipeline.source.table or "the DataFrame"
    bound = bind(Intake(job).requests, frame.columns, origin, {})
    fields = frame.schema.fields
    names = list(bound)
    # Only the columns in use cross to Python, under names that need no quoting.
    columns = [_portable(fields[place]).alias(f"c{i}") for i, place in enumerate(bound.values())]

    def batches(parts: Iterator[pa.RecordBatch]) -> Iterator[Batch]:
        count = 0
        for part in parts:
            yield typed_batch(dict(zip(names, part.columns, strict=False)), count, part.num_rows)
            count += part.num_rows

    def take(parts: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        context = TaskContext.get()
        partition = context.partitionId() if context else 0
        rows = Intake(job).from_batches(
            batches(parts), f"{origin}, partition {partition}", partition
        )
        return (part.to_arrow(ROWS) for part in job.guarded(rows))

    return frame.select(*columns or [F.lit(0).alias("c0")]).mapInArrow(take, ROWS_DDL)


def with_distinct_keys(rows: DataFrame) -> DataFrame:
    """Rows with the same content have the same key; number them, so that they spread."""
    copy = F.row_number().over(Window.partitionBy(KEY).orderBy(KEY))
    return rows.withColumn(
        KEY, F.when(F.col(SPLIT) == LEDGER, F.col(KEY)).otherwise(F.xxhash64(KEY, copy))
    )


def _portable(field: StructField) -> Column:
    column = F.col(spark_name(field.name))
    return F.to_json(column) if field.dataType.typeName() == "variant" else column

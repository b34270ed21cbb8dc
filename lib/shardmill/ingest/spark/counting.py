"""Counting the stored values of some features on Spark."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from shardmill.dataset.selection import Shard
from shardmill.dataset.shard_reader import decode_shard
from shardmill.ingest.spark.supervision import plain_errors, progress, settings
from shardmill.kernels.arrays import is_list
from shardmill.schema.schema import Schema, arrow_value_type
from shardmill.stats.vocabularies import Value

type Batches = Iterator[pa.RecordBatch]
_COUNTS = pa.schema(
    {"feature": pa.int32(), "text": pa.binary(), "number": pa.int64(), "count": pa.int64()}
)
_TASK_BYTES = 128 << 20
_HELD_BYTES = 128 << 20
_SETTINGS = {"spark.sql.execution.arrow.useLargeVarTypes": "false"}


def rank_values(
    spark: SparkSession, shards: Sequence[Shard], schema: Schema, min_count: int, limit: int
) -> dict[str, list[Value]]:
    """Each feature's most common values, as readers see them. Ties go by value."""
    tasks = min(len(shards), 2 + sum(shard.bytes for shard in shards) // _TASK_BYTES)

    def count(batches: Batches) -> Batches:
        mine = (shards[number] for batch in batches for number in batch["id"].to_pylist())
        return _count_values((rows for s in mine for rows in decode_shard(s, schema)), schema)

    order = Window.partitionBy("feature").orderBy(F.desc("count"), "text", "number")
    with plain_errors(), settings(spark, _SETTINGS), progress(spark, "vocabularies"):
        blocks = (
            spark.range(len(shards), numPartitions=tasks)
            .mapInArrow(count, "feature int, text binary, number bigint, count bigint")
            .groupBy("feature", "text", "number")
            .agg(F.sum("count").alias("count"))
            .where(F.col("count") >= min_count)
            .withColumn("rank", F.row_number().over(order))
            .where(F.col("rank") <= limit)
            .mapInArrow(_as_blocks, "block binary")
        )
        # One partition at a time, so that `spark.driver.maxResultSize` does not bound their sum.
        kept = [
            pa.ipc.read_record_batch(pa.py_buffer(row.block), _COUNTS)
            for row in blocks.toLocalIterator(prefetchPartitions=True)
        ]
    return _by_feature(pa.Table.from_batches(kept, _COUNTS), schema)


def _count_values(batches: Batches, schema: Schema) -> Batches:
    """Spark gets each value once for many rows."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size > _HELD_BYTES:
            yield from _counts_of(pa.Table.from_batches(held))
            held, size = [], 0
    yield from _counts_of(pa.Table.from_batches(held, schema.arrow_schema()))


def _counts_of(rows: pa.Table) -> Batches:
    for feature, column in enumerate(rows.columns):
        while is_list(column.type):
            column = pc.list_flatten(column)
        values, counts = pc.value_counts(column).flatten()
        nothing = pa.nulls(len(values))
        pair = (nothing, values) if values.type == pa.int64() else (values, nothing)
        columns = [pa.repeat(feature, len(values)), *pair, counts]
        yield pa.record_batch(columns, names=_COUNTS.names).cast(_COUNTS)


def _as_blocks(batches: Batches) -> Batches:
    """Whole batches as single values: the driver makes no Python object for each row."""
    for batch in batches:
        block = batch.select(_COUNTS.names).cast(_COUNTS).serialize().to_pybytes()
        yield pa.record_batch({"block": [block]})


def _by_feature(counts: pa.Table, schema: Schema) -> dict[str, list[Value]]:
    counts = counts.set_column(1, "text", counts["text"].cast(pa.large_binary()))
    orders = {"feature": "ascending", "count": "descending"}
    counts = counts.sort_by([*orders.items(), ("text", "ascending"), ("number", "ascending")])
    firsts = np.searchsorted(counts["feature"].to_numpy(), range(len(schema.features) + 1))
    ranked = {}
    for number, (name, feature) in enumerate(schema.features.items()):
        column = counts["number" if feature.type == "int64" else "text"]
        values = column[firsts[number] : firsts[number + 1]]
        ranked[name] = values.cast(arrow_value_type(feature)).to_pylist()
    return ranked

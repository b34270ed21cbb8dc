"""A job as Spark stages: take the rows in, shuffle them in blocks, and write them out."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from shardmill.dataset.store import day_name
from shardmill.ingest.blocks import to_blocks
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.intake import Intake
from shardmill.ingest.job import Job
from shardmill.ingest.layout import Layout, Size
from shardmill.ingest.outlet import Outlet, hand_to_connector, write_natively
from shardmill.ingest.rows import CELLS, SPLIT, Rows
from shardmill.ingest.sources.pieces import Piece, cut_from
from shardmill.ingest.spark.connector import save_records, uses_connector
from shardmill.ingest.spark.frames import take_frame, with_distinct_keys
from shardmill.ingest.spark.routing import routes_to
from shardmill.ingest.spark.supervision import plain_errors, progress, settings
from shardmill.ingest.spark.tables import read_table
from shardmill.records.arrays import numbers_of

Batches = Iterator[pa.RecordBatch]
_SETTINGS = {
    "spark.sql.execution.arrow.maxBytesPerBatch": str(8 << 20),
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.inMemoryColumnarStorage.batchSize": "1000",
}
# Spark 3.5 limits a batch by rows alone, and a streamed shard's blocks would not fit in one.
_FEW_BLOCKS = {"spark.sql.execution.arrow.maxRecordsPerBatch": "256"}


def run_files(spark: SparkSession, job: Job, tasks: list[list[Piece]], sizes: list[Size]) -> str:
    """Tasks read their files themselves. Returns the name of the writer."""

    def read(batches: Batches) -> Iterator[Rows]:
        for batch in batches:
            for task in batch["id"].to_pylist():
                yield from Intake(job).from_pieces(tasks[task])

    with plain_errors(), settings(spark, _SETTINGS), progress(spark, day_name(job.day)):
        connector = uses_connector(spark, job.pipeline.output.writer)
        numbers = spark.range(len(tasks), numPartitions=len(tasks))
        return _shuffle_and_write(numbers, read, job, sizes, connector, cut_from(tasks))


def run_rows(spark: SparkSession, job: Job, inputs: Inputs, frame: DataFrame | None) -> str:
    """The frame is evaluated once, and kept on disk until its size has settled the shards."""
    frame = read_table(spark, job.pipeline.source, job.day) if frame is None else frame
    with plain_errors(), settings(spark, _SETTINGS), progress(spark, day_name(job.day)):
        connector = uses_connector(spark, job.pipeline.output.writer)
        rows = take_frame(frame, job).persist(StorageLevel.DISK_ONLY)
        try:
            sizes = _sizes_of(rows, job)
            job.raise_refusal()
            keyed = with_distinct_keys(rows)
            return _shuffle_and_write(keyed, _as_rows, job, sizes, connector, {})
        finally:
            rows.unpersist()


def _as_rows(batches: Batches) -> Iterator[Rows]:
    return (Rows.from_arrow(batch) for batch in batches if batch.num_rows)


def _sizes_of(rows: DataFrame, job: Job) -> list[Size]:
    totals = rows.groupBy(SPLIT).agg(F.count("*"), F.sum(F.length(CELLS))).collect()
    sizes = {split: Size(count, size, size) for split, count, size in totals}
    return [sizes.get(split, Size(0, 0, 0)) for split in range(len(job.pipeline.split_names))]


def _shuffle_and_write(
    start: DataFrame,
    read: Callable[[Batches], Iterator[Rows]],
    job: Job,
    sizes: list[Size],
    connector: bool,
    cuts: Mapping[int, int],
) -> str:
    layout = Layout.plan(job.pipeline, sizes, shard_per_task=connector)
    routes = routes_to(layout.tasks)[layout.tasks_of_buckets]
    outlet = Outlet(job, layout, hand_to_connector if connector else write_natively, cuts)

    def scatter(batches: Batches) -> Batches:
        for rows in job.guarded(read(batches)):
            blocks = to_blocks(rows, layout)
            yield blocks.append_column("route", pa.array(routes[numbers_of(blocks["bucket"])]))

    def write(batches: Batches) -> Batches:
        return job.guarded(outlet(batches))

    blocks = start.mapInArrow(scatter, "bucket int, block binary, route int")
    blocks = blocks.repartition(layout.tasks, "route")
    if layout.has_streamed_shards:
        blocks = blocks.sortWithinPartitions("bucket")
    records = blocks.mapInArrow(write, "record binary")
    with settings(start.sparkSession, _FEW_BLOCKS if layout.has_streamed_shards else {}):
        if connector:
            save_records(records, job)
        else:
            records.collect()
    return "connector" if connector else "native"

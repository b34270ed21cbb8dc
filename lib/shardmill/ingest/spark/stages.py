"""A job as Spark stages: take the rows in, shuffle them in blocks, and write them out."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from shardmill.dataset.store import day_name
from shardmill.ingest.blocks import to_blocks
from shardmill.ingest.carried import NEGATIVE
from shardmill.ingest.finishing import finished
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.intake import Intake
from shardmill.ingest.job import Job
from shardmill.ingest.layout import Layout, Size
from shardmill.ingest.outlet import Outlet, hand_to_connector, write_natively
from shardmill.ingest.rows import CELLS, SPLIT, Rows
from shardmill.ingest.sources.pieces import Piece
from shardmill.ingest.spark.books import Books
from shardmill.ingest.spark.connector import save_records, uses_connector
from shardmill.ingest.spark.feeds import Batches, Feeds
from shardmill.ingest.spark.gathering import Gathering
from shardmill.ingest.spark.routing import routes_to
from shardmill.ingest.spark.supervision import plain_errors, progress, settings
from shardmill.ingest.spark.workers import as_task
from shardmill.ingest.steps.chain import apply_steps, with_distinct_keys
from shardmill.records.arrays import numbers_of
from shardmill.schema.pipeline import Pipeline

_SETTINGS = {
    "spark.sql.execution.arrow.maxBytesPerBatch": str(8 << 20),
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.inMemoryColumnarStorage.batchSize": "1000",
}
# Spark 3.5 limits a batch by rows alone, and a streamed shard's blocks would not fit in one.
_FEW_BLOCKS = {"spark.sql.execution.arrow.maxRecordsPerBatch": "256"}
_BYTES_PER_HISTORY_VALUE = 4


def run_files(spark: SparkSession, job: Job, tasks: list[list[Piece]], sizes: list[Size]) -> str:
    """Files go straight into the shuffle. Returns the name of the writer."""
    with _supervised(spark, job):
        connector, feeds = uses_connector(spark, job.pipeline.output.writer), Feeds(spark, job)
        numbers, read, _ = feeds.of_tasks(job.pipeline.source, tasks, Intake(job).requests)
        return _shuffle_and_write(
            numbers, lambda ids: Intake(job)(read(ids)), feeds, sizes, connector
        )


def run_rows(spark: SparkSession, job: Job, inputs: Inputs, frame: DataFrame | None) -> str:
    """Rows become a DataFrame first, for the steps. Returns the name of the writer."""
    with _supervised(spark, job), ExitStack() as cleanup:
        connector, feeds = uses_connector(spark, job.pipeline.output.writer), Feeds(spark, job)
        rows, sizes = _through_steps(feeds, inputs, frame, cleanup)
        return _shuffle_and_write(rows, _as_rows, feeds, sizes, connector)


@contextmanager
def _supervised(spark: SparkSession, job: Job) -> Iterator[None]:
    with plain_errors(), settings(spark, _SETTINGS), progress(spark, day_name(job.day)):
        yield


def _through_steps(
    feeds: Feeds, inputs: Inputs, frame: DataFrame | None, cleanup: ExitStack
) -> tuple[DataFrame, list[Size]]:
    job, books = feeds.job, Books(cleanup)
    # Earlier days come first, for the lower positions. Their books are not this day's.
    earlier = Gathering(feeds, Books(cleanup), frame).earlier(inputs)
    rows, has_positions = Gathering(feeds, books, frame).own(inputs)
    sizes = _sizes_of(rows, job.pipeline)
    job.raise_refusal()
    rows = rows if has_positions else with_distinct_keys(rows, is_cached=True)
    rows = apply_steps(job.pipeline, rows, earlier)
    return rows.unionByName(books.entries(), allowMissingColumns=True), sizes


def _as_rows(batches: Batches) -> Iterator[Rows]:
    return (Rows.from_arrow(batch) for batch in batches if batch.num_rows)


def _sizes_of(rows: DataFrame, pipeline: Pipeline) -> list[Size]:
    kept = F.lit(1.0)
    if pipeline.sample:
        kept = F.when(F.col(NEGATIVE), pipeline.sample.negatives).otherwise(1.0)
    history_values = sum(history.last for history in pipeline.history.values())
    size = F.length(CELLS) + _BYTES_PER_HISTORY_VALUE * history_values
    # Sums of whole numbers do not depend on their order, so neither does the number of shards.
    totals = rows.groupBy(SPLIT, kept.alias("kept")).agg(F.count("*"), F.sum(size)).collect()
    sizes = [Size(0, 0, 0)] * len(pipeline.split_names)
    for split, share, count, cell_bytes in sorted(totals):
        total = sizes[split].cell_bytes + share * cell_bytes
        sizes[split] = Size(sizes[split].rows + share * count, total, total)
    return sizes


def _shuffle_and_write(
    start: DataFrame,
    read: Callable[[Batches], Iterator[Rows]],
    feeds: Feeds,
    sizes: list[Size],
    connector: bool,
) -> str:
    job = feeds.job
    layout = Layout.plan(job.pipeline, sizes, shard_per_task=connector)
    routes = routes_to(layout.tasks)[layout.tasks_of_buckets]
    outlet = Outlet(job, layout, hand_to_connector if connector else write_natively, feeds.cuts)

    def scatter(batches: Batches) -> Batches:
        for rows in as_task(job, finished(job, read(batches))):
            blocks = to_blocks(rows, layout)
            yield blocks.append_column("route", pa.array(routes[numbers_of(blocks["bucket"])]))

    def write(batches: Batches) -> Batches:
        return as_task(job, outlet(batches))

    blocks = start.mapInArrow(scatter, "bucket int, block binary, route int")
    blocks = blocks.repartition(layout.tasks, "route")
    if layout.has_streamed_shards:
        blocks = blocks.sortWithinPartitions("bucket")
    records = blocks.mapInArrow(write, "record binary")
    with settings(feeds.spark, _FEW_BLOCKS if layout.has_streamed_shards else {}):
        if connector:
            save_records(records, job)
        else:
            records.collect()
    return "connector" if connector else "native"

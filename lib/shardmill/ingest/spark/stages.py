"""A job as Spark stages: the three ways in which rows reach the shuffle."""

from collections.abc import Callable
from contextlib import ExitStack

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from shardmill.dataset.store import day_name
from shardmill.ingest.carried import NEGATIVE
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.intake import Intake
from shardmill.ingest.job import Job
from shardmill.ingest.layout import Size, sizes_of
from shardmill.ingest.rows import CELLS, SPLIT
from shardmill.ingest.spark.books import Books
from shardmill.ingest.spark.connector import uses_connector
from shardmill.ingest.spark.depot import depot_for
from shardmill.ingest.spark.feeds import Feeds, as_rows
from shardmill.ingest.spark.gathering import Gathering
from shardmill.ingest.spark.numbering import numbered
from shardmill.ingest.spark.shuffling import Supply, shuffle_and_write
from shardmill.ingest.spark.supervision import plain_errors, progress, settings
from shardmill.ingest.steps.chain import apply_steps, with_distinct_keys
from shardmill.sources.splits import FileSplit

_SETTINGS = {
    "spark.sql.execution.arrow.maxBytesPerBatch": str(8 << 20),
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.inMemoryColumnarStorage.batchSize": "1000",
}


def run_files(
    spark: SparkSession, job: Job, tasks: list[list[FileSplit]], sizes: list[Size]
) -> str:
    """Files go straight into the shuffle. Returns the name of the writer."""

    def supply(feeds: Feeds, _: ExitStack) -> Supply:
        numbers, read, _places = feeds.of_tasks(job.pipeline.source, tasks, Intake(job).requests)
        return Supply(numbers, lambda ids: Intake(job)(read(ids)), sizes)

    return _run(spark, job, supply)


def run_rows(spark: SparkSession, job: Job, inputs: Inputs, frame: DataFrame | None) -> str:
    """The rows are a DataFrame, or become one for the steps. Returns the name of the writer."""

    def supply(feeds: Feeds, cleanup: ExitStack) -> Supply:
        own = Gathering(feeds, Books(cleanup), frame)
        if not job.pipeline.has_steps_across_rows:
            return numbered(feeds, own.feeds_of_day(inputs), own.books)
        # Earlier days come first, for the lower positions. Their books are not this day's.
        earlier = Gathering(feeds, Books(cleanup), frame).earlier(inputs)
        return _through_steps(own, inputs, earlier)

    return _run(spark, job, supply)


def _run(spark: SparkSession, job: Job, supply: Callable[[Feeds, ExitStack], Supply]) -> str:
    with (
        plain_errors(),
        settings(spark, _SETTINGS),
        progress(spark, day_name(job.day)),
        depot_for(spark) as depot,
        ExitStack() as cleanup,
    ):
        connector, feeds = (
            uses_connector(spark, job.pipeline.output.writer),
            Feeds(spark, job, depot),
        )
        shuffle_and_write(supply(feeds, cleanup), feeds, connector=connector)
    return "connector" if connector else "native"


def _through_steps(own: Gathering, inputs: Inputs, earlier: DataFrame | None) -> Supply:
    job = own.feeds.job
    rows, has_keys = own.rows_of_day(inputs)
    negative = F.col(NEGATIVE) if job.pipeline.sample else F.lit(False)
    groups = rows.groupBy(SPLIT, negative.alias(NEGATIVE))
    totals = groups.agg(F.count("*"), F.sum(F.length(CELLS))).collect()
    job.raise_refusal()
    rows = rows if has_keys else with_distinct_keys(rows, is_cached=True)
    rows = apply_steps(job.pipeline, rows, earlier)
    for entries in own.books.entries(own.feeds.spark):
        rows = rows.unionByName(entries, allowMissingColumns=True)
    return Supply(rows, as_rows, sizes_of(job.pipeline, map(tuple, totals)))

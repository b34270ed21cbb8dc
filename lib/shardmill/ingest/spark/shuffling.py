"""The last two stages of every job: rows cross the shuffle in blocks, and are written out."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyspark.sql import DataFrame

from shardmill.ingest.blocks import by_bucket, to_blocks
from shardmill.ingest.finishing import finished
from shardmill.ingest.layout import Layout, Size
from shardmill.ingest.outlet import Outlet, hand_to_connector, write_natively
from shardmill.ingest.rows import Rows
from shardmill.ingest.spark.connector import save_records
from shardmill.ingest.spark.feeds import Batches, Feeds
from shardmill.ingest.spark.routing import routes_to
from shardmill.ingest.spark.workers import as_task
from shardmill.kernels.arrays import number_array, numbers_of


class Supply(NamedTuple):
    """Rows with distinct keys, which `read` makes of each partition of `frame`."""

    frame: DataFrame
    read: Callable[[Batches], Iterator[Rows]]
    sizes: list[Size]


def shuffle_and_write(supply: Supply, feeds: Feeds, *, connector: bool) -> None:
    job, depot, read = feeds.job, feeds.depot, supply.read
    layout = Layout.plan(job.pipeline, supply.sizes, shard_per_task=connector)
    routes, tasks_of_buckets = routes_to(layout.tasks), layout.tasks_of_buckets
    outlet = Outlet(job, layout, hand_to_connector if connector else write_natively, feeds.cuts)

    def scatter(batches: Batches) -> Batches:
        for rows in as_task(job, finished(job, read(batches))):
            blocks = to_blocks(rows, layout.buckets_of(rows.keys, rows.splits))
            tasks = tasks_of_buckets[numbers_of(blocks["bucket"])]
            yield depot.stow(blocks, tasks).append_column("route", number_array(routes[tasks]))

    def write(batches: Batches) -> Batches:
        return as_task(job, outlet(by_bucket(depot.fetch(batches, clear=True))))

    blocks = supply.frame.mapInArrow(scatter, "bucket int, rows long, block binary, route int")
    blocks = blocks.repartition(layout.tasks, "route")
    if layout.has_streamed_shards:
        blocks = blocks.sortWithinPartitions("bucket")
    records = blocks.mapInArrow(write, "record binary")
    if connector:
        save_records(records, job)
    else:
        records.collect()

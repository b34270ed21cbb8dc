"""Every kind of input as a Spark DataFrame, and a way to read its partitions in Python."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructField, StructType, VariantType

from shardmill.ingest.job import Job
from shardmill.ingest.parcels import Parcel, read_parcels
from shardmill.ingest.rows import Rows
from shardmill.ingest.sources.batch import Batch, Request, bind
from shardmill.ingest.sources.joining import bundled
from shardmill.ingest.sources.listing import InputFile
from shardmill.ingest.sources.pieces import Piece, cut_from, plan_tasks
from shardmill.ingest.sources.tabular import typed_batch
from shardmill.ingest.spark.depot import Depot
from shardmill.ingest.spark.fetching import fetch
from shardmill.ingest.spark.workers import as_task
from shardmill.schema.schema import spark_name
from shardmill.schema.source import Source

type Batches = Iterator[pa.RecordBatch]
type Taker = Callable[[Iterable[Parcel]], Iterator[Rows]]
_FIRST_PARTITION_PIECE = 1 << 22  # Far above the numbers of the pieces of files.
_BATCH_BYTES = 8 << 20
_BY_ROWS_ALONE = {
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    "spark.sql.execution.arrow.maxRecordsPerBatch": "1000",
}


class Feed(NamedTuple):
    frame: DataFrame
    read: Callable[[Batches], Iterator[Parcel]]
    has_positions: bool = False


class Feeds:
    """Makes the feeds of one job, and numbers the pieces of all its files."""

    def __init__(self, spark: SparkSession, job: Job, depot: Depot) -> None:
        self.spark, self.job, self.depot = spark, job, depot
        self.cuts: dict[int, int] = {}
        self._pieces = 0

    def of_files(
        self, source: Source, files: list[InputFile], requests: list[Request]
    ) -> list[Feed]:
        if source.reader == "spark":
            return [_unordered(*way) for way in fetch(self.spark, source, files, requests)]
        return [self.of_tasks(source, plan_tasks(files, source, self._pieces), requests)]

    def of_tasks(self, source: Source, tasks: list[list[Piece]], requests: list[Request]) -> Feed:
        day = self.job.day
        self._pieces += sum(map(len, tasks))
        self.cuts |= cut_from(tasks)

        def read(batches: Batches) -> Iterator[Parcel]:
            pieces = (p for batch in batches for n in batch["id"].to_pylist() for p in tasks[n])
            return read_parcels(pieces, source, requests, day)

        return Feed(self.spark.range(len(tasks), numPartitions=len(tasks)), read, True)

    def of_frame(self, frame: DataFrame, origin: str, requests: list[Request]) -> list[Feed]:
        bound, fields = bind(requests, frame.columns, origin, {}), frame.schema.fields
        # Only the columns in use cross to Python, under names that need no quoting.
        columns = [
            _portable(fields[place]).alias(f"c{i}") for i, place in enumerate(bound.values())
        ]

        def parse(batches: Batches) -> Iterator[tuple[str, Batch]]:
            count = 0
            for batch in _joined(batches):
                named = dict(zip(bound, batch.columns, strict=False))
                yield f"{origin}, partition {_partition()}", typed_batch(named, count, len(batch))
                count += len(batch)

        return [_unordered(frame.select(*columns or [F.lit(0).alias("c0")]), parse)]

    def rows(self, feeds: list[Feed], taker: Callable[[], Taker], schema: pa.Schema) -> DataFrame:
        return self.taken(
            feeds, taker, lambda rows: rows.to_arrow(schema), from_arrow_schema(schema)
        )

    def taken(
        self,
        feeds: list[Feed],
        taker: Callable[[], Taker],
        pack: Callable[[Rows], pa.RecordBatch],
        columns: StructType | str,
    ) -> DataFrame:
        """What a new taker makes of each partition of the feeds, packed into `columns`."""
        job = self.job

        def take(feed: Feed) -> DataFrame:
            read = feed.read

            def task(batches: Batches) -> Batches:
                return map(pack, as_task(job, taker()(read(batches))))

            return feed.frame.mapInArrow(task, columns)

        return reduce(lambda one, other: one.union(other), map(take, feeds))


def batching_of(feeds: list[Feed]) -> dict[str, str]:
    """To limit a batch by bytes, Spark adds up all columns after each row, which takes a quarter
    of its time. Only binary values tend to be large enough to need that.
    """
    has_bytes = any("binary" in kind for feed in feeds for _, kind in feed.frame.dtypes)
    return {} if has_bytes else _BY_ROWS_ALONE


def _joined(batches: Batches) -> Batches:
    """Larger batches, because conforming has a price for each."""
    bundles = bundled(batches, pa.RecordBatch.get_total_buffer_size, _BATCH_BYTES)
    return map(pa.concat_batches, bundles)


def as_rows(batches: Batches) -> Iterator[Rows]:
    return map(Rows.from_arrow, filter(len, batches))


def _unordered(frame: DataFrame, parse: Callable[[Batches], Iterator[tuple[str, Batch]]]) -> Feed:
    def read(batches: Batches) -> Iterator[Parcel]:
        piece = _FIRST_PARTITION_PIECE + _partition()
        return (Parcel(batch, origin, piece) for origin, batch in parse(batches))

    return Feed(frame, read)


def _partition() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def _portable(field: StructField) -> Column:
    column = F.col(spark_name(field.name))
    return F.to_json(column) if isinstance(field.dataType, VariantType) else column

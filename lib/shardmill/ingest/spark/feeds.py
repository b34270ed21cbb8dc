"""Every kind of input as a Spark DataFrame, and a way to read its partitions in Python."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from shardmill.ingest.file_counts import counted
from shardmill.ingest.job import Job
from shardmill.ingest.rows import Rows
from shardmill.ingest.spark.depot import Depot
from shardmill.ingest.spark.fetching import fetch
from shardmill.ingest.spark.workers import as_task
from shardmill.schema.schema import spark_name
from shardmill.schema.source import Source
from shardmill.sources.batch import Filed, Request, bind
from shardmill.sources.input_batch import InputBatch, read_splits
from shardmill.sources.joining import bundled
from shardmill.sources.listing import InputFile
from shardmill.sources.reader import cutting_test
from shardmill.sources.splits import FileSplit, cut_from, plan_tasks
from shardmill.sources.tabular import typed_batch

type Batches = Iterator[pa.RecordBatch]
type Taker = Callable[[Iterable[InputBatch]], Iterator[Rows]]
_FIRST_PARTITION = 1 << 22  # Far above the numbers of the pieces of files.
_BATCH_BYTES = 8 << 20


class Feed(NamedTuple):
    frame: DataFrame
    read: Callable[[Batches], Iterator[InputBatch]]
    has_keys: bool = False


class Feeds:
    """Makes the feeds of one job, and numbers the pieces of all its files."""

    def __init__(self, spark: SparkSession, job: Job, depot: Depot) -> None:
        self.spark, self.job, self.depot = spark, job, depot
        self.cuts: dict[int, int] = {}
        self._pieces = 0

    def of_files(
        self, source: Source, files: list[InputFile], requests: list[Request]
    ) -> list[Feed]:
        if source.reader == "native":
            tasks = plan_tasks(files, cutting_test(source, requests), self._pieces)
            return [self.of_tasks(source, tasks, requests)]
        pieces = [FileSplit(file, 0, file.size, n) for n, file in enumerate(files, self._pieces)]
        self._pieces += len(pieces)
        ways = fetch(self.spark, source, pieces, requests, self.job.batch_rows(requests))
        return [self._counted(Feed(*way), requests) for way in ways]

    def of_tasks(
        self, source: Source, tasks: list[list[FileSplit]], requests: list[Request]
    ) -> Feed:
        job = self.job
        self._pieces += sum(map(len, tasks))
        self.cuts |= cut_from(tasks)

        def read(batches: Batches) -> Iterator[InputBatch]:
            pieces = (p for batch in batches for n in batch["id"].to_pylist() for p in tasks[n])
            return read_splits(pieces, source, requests, job.batch_rows(requests), job.day)

        numbers = self.spark.range(len(tasks), numPartitions=len(tasks))
        return self._counted(Feed(numbers, read, has_keys=True), requests)

    def of_frame(
        self, frame: DataFrame, origin: str, requests: list[Request], filed: Filed = None
    ) -> list[Feed]:
        bound, most_rows = bind(requests, frame.columns, origin, {}), self.job.batch_rows(requests)
        # Only the columns in use cross to Python, under names that need no quoting.
        names = (frame.columns[place] for place in bound.values())
        columns = [F.col(spark_name(name)).alias(f"c{i}") for i, name in enumerate(names)]

        def read(batches: Batches) -> Iterator[InputBatch]:
            count, partition = 0, _partition()
            for part in _sized(batches, most_rows):
                batch = typed_batch(dict(zip(bound, part.columns, strict=False)), count, len(part))
                batch.filed, count = filed, count + len(part)
                yield InputBatch(
                    batch, f"{origin}, partition {partition}", _FIRST_PARTITION + partition
                )

        return [Feed(frame.select(*columns or [F.lit(0).alias("c0")]), read)]

    def _counted(self, feed: Feed, requests: list[Request]) -> Feed:
        job, read = self.job, feed.read
        return feed._replace(read=lambda batches: counted(read(batches), job, requests))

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


def _sized(batches: Batches, most_rows: int) -> Batches:
    """Neither too large to conform, nor so small that the price of each would count."""
    cut = (b.slice(at, most_rows) for b in batches for at in range(0, len(b), most_rows))
    bundles = bundled(cut, lambda batch: max(batch.nbytes / _BATCH_BYTES, len(batch) / most_rows))
    return map(pa.concat_batches, bundles)


def as_rows(batches: Batches) -> Iterator[Rows]:
    return map(Rows.from_arrow, filter(len, batches))


def _partition() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0

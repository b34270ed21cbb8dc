"""The inputs of map tasks, and the stages that read them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from shardmill.engines.engine import Blocks, Engine, Task
from shardmill.ingest.counters import COUNTERS, Counters, add_up
from shardmill.ingest.job import Job
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.reader import can_be_cut, read_splits
from shardmill.sources.splits import FileSplit, InputFile, cut_from, plan_tasks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from shardmill.engines.spark.engine import SparkEngine
    from shardmill.engines.spark.parquet_scan import ParquetScan

type Reader = tuple[Any, Callable[[Any], Iterator[Batch]]]
"""The inputs of some tasks, and what makes batches of one of them."""
type Mapper = Task[Iterable[Batch]]


class Readers:
    """Makes the readers of one job. Files are numbered as they come, which orders their rows."""

    def __init__(self, job: Job, engine: Engine[Any]) -> None:
        self.job, self._engine = job, engine
        self.spark = cast("SparkEngine", engine)
        """For the inputs that only Spark can read, and for which a job is given that engine."""
        self.cut_from: dict[int, int] = {}
        self.tasks = self._splits = 0
        self.scan: ParquetScan | None = None
        """The files that stand for the DataFrame or table of the day's own rows."""
        self.counters = Counters()
        """What the driver adds to the tasks' counts."""
        self.rejects: list[DataFrame] = []
        """Blocks of rows that were rejected before the transform."""

    def of_files(
        self, source: Source, files: list[InputFile], requests: list[Request]
    ) -> list[Reader]:
        most_rows, first = self.job.batch_rows(requests), self._splits
        if source.reader == "spark":
            from shardmill.engines.spark.readers import read_files

            splits = [FileSplit(file, 0, file.size, n) for n, file in enumerate(files, first)]
            self._splits += len(splits)
            return [*read_files(self.spark.session, source, splits, requests, most_rows)]
        tasks = plan_tasks(files, partial(can_be_cut, source, requests), first)
        self.tasks, self._splits = self.tasks + len(tasks), first + sum(map(len, tasks))
        self.cut_from |= cut_from(tasks)
        day = self.job.day
        return [(tasks, lambda splits: read_splits(splits, source, requests, most_rows, day))]

    def of_scan(self, scan: ParquetScan, requests: list[Request]) -> list[Reader]:
        [(tasks, read)] = self.of_files(Source(), scan.files, scan.of_files(requests))
        rename = scan.renamed
        return [(tasks, lambda splits: map(rename, read(splits)))]

    def map(self, readers: list[Reader], mapper: Mapper) -> list[Any]:
        """A stage for each reader."""
        return [self._engine.map(partial(_read, mapper, read), inputs) for inputs, read in readers]

    def run_now(self, readers: list[Reader], mapper: Mapper) -> tuple[DataFrame, Counters]:
        """On Spark: a stage that is kept, because the plan depends on its counts."""
        stage = self.spark.persist(self.map(readers, mapper))
        blocks = stage.where(f"`partition` = {COUNTERS} AND `rank` = 0")
        counted = add_up(self.spark.collect(blocks, is_small=True))
        self.job.raise_refusal()
        return stage, counted

    def counter_stages(self) -> list[Any]:
        counts = self._engine.map(lambda counters: iter([counters.block()]), [self.counters])
        return [counts, *self.rejects]


def _read(mapper: Mapper, read: Callable[[Any], Iterator[Batch]], input_: object) -> Blocks:
    return mapper(read(input_))

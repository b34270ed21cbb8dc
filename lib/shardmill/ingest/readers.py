"""The inputs of map tasks, and the stages that read them."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from shardmill.engines.engine import Blocks, Engine, Task
from shardmill.engines.local import LocalEngine
from shardmill.ingest.counters import COUNTERS, Counters, add_up
from shardmill.ingest.job import Job
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.reader import can_be_cut, read_splits
from shardmill.sources.splits import FileSplit, InputFile, cut_from, plan_tasks, work_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from shardmill.engines.spark.engine import SparkEngine
    from shardmill.engines.spark.parquet_scan import ParquetScan

MOST_PARTITIONS = 2048
_DRIVER_BYTES = 64 << 20
type Reader = tuple[Any, Callable[[Any], Iterator[Batch]]]
"""The inputs of some tasks, and what makes batches of one of them."""
type Mapper = Task[Iterable[Batch]]


class Readers:
    """Makes the readers of one job. Files are numbered as they come, which orders their rows."""

    def __init__(self, job: Job, engine: Engine[Any]) -> None:
        self.job, self.engine = job, engine
        self.spark = cast("SparkEngine", engine)
        """For the inputs that only Spark can read, and for which a job is given that engine."""
        self.cut_from: dict[int, int] = {}
        self._splits = 0
        self.scan: ParquetScan | None = None
        """The files that stand for the DataFrame or table of the day's own rows."""
        self.counters = Counters()
        """What the driver adds to the tasks' counts."""
        self.rejects: list[DataFrame] = []
        """Blocks of rows that were rejected before the transform."""
        self.reject_blocks: list[pa.RecordBatch] = []
        """Those of the joins' sides."""

    def of_files(
        self, source: Source, files: list[InputFile], requests: list[Request], most_rows: int = 0
    ) -> list[Reader]:
        most_rows, first = most_rows or self.job.batch_rows(requests), self._splits
        if source.reader == "spark":
            from shardmill.engines.spark.readers import read_files

            splits = [FileSplit(file, 0, file.size, n) for n, file in enumerate(files, first)]
            self._splits += len(splits)
            return [*read_files(self.spark.session, source, splits, requests, most_rows)]
        tasks = plan_tasks(files, partial(can_be_cut, source, requests), first)
        self._splits += sum(map(len, tasks))
        self.cut_from |= cut_from(tasks)
        day = self.job.day
        return [(tasks, lambda splits: read_splits(splits, source, requests, most_rows, day))]

    def of_scan(self, scan: ParquetScan, requests: list[Request], most_rows: int) -> list[Reader]:
        [(tasks, read)] = self.of_files(Source(), scan.files, scan.of_files(requests), most_rows)
        rename = scan.renamed
        return [(tasks, lambda splits: map(rename, read(splits)))]

    def map(self, readers: list[Reader], mapper: Mapper) -> list[Any]:
        return self.map_each([(reader, mapper) for reader in readers])

    def map_each(self, work: Sequence[tuple[Reader, Mapper]]) -> list[Any]:
        """One stage for all the files, so that they run together, and one for each DataFrame."""
        stages, calls = [], []
        for (inputs, read), mapper in work:
            if isinstance(inputs, list):
                calls += [partial(_read, mapper, read, input_) for input_ in inputs]
            else:
                stages.append(self.engine.map(partial(_read, mapper, read), inputs))
        return stages + ([self.engine.map(operator.call, calls)] if calls or not stages else [])

    def gather(self, work: Sequence[tuple[Reader, Mapper]]) -> list[pa.RecordBatch]:
        """For tasks that give little. A few files are read here sooner than Spark starts a job."""
        given = [inputs for (inputs, _), _ in work]
        are_files = all(isinstance(inputs, list) for inputs in given)
        files = (
            {split.file.location: split.file for task in chain(*given) for split in task}
            if are_files
            else {}
        )
        if not are_files or sum(map(work_of, files.values())) > _DRIVER_BYTES:
            return list(self.engine.gather(self.map_each(work)))
        with LocalEngine.open() as engine:
            return list(engine.gather(Readers(self.job, engine).map_each(work)))

    def repeatable(self, readers: list[Reader]) -> list[Reader]:
        """Readers that give the same batches each time."""
        return [
            (inputs if isinstance(inputs, list) else self.spark.persist([inputs]), read)
            for inputs, read in readers
        ]

    def partitions(self, readers: list[Reader], more: int = 0) -> int:
        """For a shuffle of a few of their columns, and of `more` tasks' rows."""
        counts = (
            len(inputs) if isinstance(inputs, list) else self.spark.shuffle_partitions()
            for inputs, _ in readers
        )
        return min(max(sum(counts) + more, 1), MOST_PARTITIONS)

    def run_now(self, readers: list[Reader], mapper: Mapper) -> tuple[DataFrame, Counters]:
        """On Spark: a stage that is kept, because the plan depends on its counts."""
        stage = self.spark.persist(self.map(readers, mapper))
        blocks = stage.where(f"`partition` = {COUNTERS} AND `rank` = 0")
        counted = add_up(self.spark.gather([blocks]))
        self.job.raise_refusal()
        return stage, counted

    def counter_stages(self) -> list[Any]:
        """What the driver has to add to the last shuffle, if anything."""
        if self.counters == Counters():
            return []
        return [
            self.engine.map(iter, [[self.counters.block(), *self.reject_blocks]]),
            *self.rejects,
        ]


def _read(mapper: Mapper, read: Callable[[Any], Iterator[Batch]], input_: object) -> Blocks:
    return mapper(read(input_))

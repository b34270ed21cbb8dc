"""The engine for Spark. A stage is a DataFrame of blocks, and a task runs in `mapInArrow`."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from shardmill.engines.block_files import load, store
from shardmill.engines.engine import BLOCKS, Blocks, Engine, Task
from shardmill.engines.spark.errors import plain_errors
from shardmill.engines.spark.worker import freeze_objects

LOCAL_SHUFFLE = "spark.shardmill.localShuffle"
SMALL_BATCHES = {"spark.sql.execution.arrow.maxBytesPerBatch": str(8 << 20)}
_SETTINGS = {
    **SMALL_BATCHES,
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
    "spark.sql.inMemoryColumnarStorage.batchSize": "1000",
}
_USUAL_PARTITIONS, _COLLECTED_PARTS = 200, 8
type Batches = Iterator[pa.RecordBatch]


class SparkEngine(Engine[DataFrame]):
    """Beyond the interface, it takes DataFrames in and gives them out.

    Under a local master the blocks wait in `folder`, and Spark moves only references. It still
    passes on those of one attempt of each task, so what other attempts wrote is never read.
    """

    def __init__(self, session: SparkSession, folder: str | None, cleanup: ExitStack) -> None:
        self.session, self._folder, self._cleanup = session, folder, cleanup
        self._tasks_of_stages: dict[int, int] = {}

    @classmethod
    @contextmanager
    def open(cls, session: SparkSession) -> Iterator[SparkEngine]:
        with plain_errors(), settings(session, _SETTINGS), ExitStack() as cleanup:
            yield cls(session, _block_folder(session, cleanup), cleanup)

    def map[T](self, task: Task[T], inputs: Sequence[T] | DataFrame) -> DataFrame:
        """A DataFrame is an input for each partition, whose Arrow batches the task gets."""
        if not isinstance(inputs, Sequence):
            return _in_python(inputs, BLOCKS, task, partial(_stored, self._folder))

        def run(batches: Batches) -> Blocks:
            for number in (number for batch in batches for number in batch["id"].to_pylist()):
                yield from task(inputs[number])

        return self.map(run, self.session.range(len(inputs), numPartitions=max(len(inputs), 1)))

    def shuffle(
        self, stages: Sequence[DataFrame], count: int, task: Task[Blocks], *, by_rank: bool = False
    ) -> DataFrame:
        chain = partial(_loaded, self._folder), task, partial(_stored, self._folder)
        return _in_python(self.exchange(stages, count, by_rank=by_rank), BLOCKS, *chain)

    def exchange(self, stages: Sequence[DataFrame], count: int, *, by_rank: bool) -> DataFrame:
        blocks = union(stages).repartitionById(count, F.pmod("partition", F.lit(count)))
        return blocks.sortWithinPartitions("rank") if by_rank else blocks

    def to_frame(
        self, stage: DataFrame, task: Callable[[Blocks], Batches], schema: pa.Schema
    ) -> DataFrame:
        """The rows that `task` makes of each partition's blocks."""
        return _in_python(stage, schema, partial(_loaded, self._folder), task)

    def shuffle_partitions(self) -> int:
        """As many as the session's own shuffles have, for rows of unknown size."""
        given = str(self.session.conf.get("spark.sql.shuffle.partitions"))
        return int(given) if given.isdecimal() else _USUAL_PARTITIONS  # Some platforms say "auto".

    def persist(self, stages: Sequence[DataFrame]) -> DataFrame:
        """As one, and on disk, so that all who read it see one run of its tasks."""
        stage = union(stages)
        self._cleanup.callback(stage.unpersist)
        return stage.persist(StorageLevel.DISK_ONLY)

    def run(self, stage: DataFrame) -> None:
        stage.collect()

    def collect(self, stage: DataFrame) -> Blocks:
        # A part at a time, so that `spark.driver.maxResultSize` does not bound their sum.
        parts = stage.repartition(_COLLECTED_PARTS)
        return self._blocks(parts.toLocalIterator(prefetchPartitions=True))

    def gather(self, stages: Sequence[DataFrame]) -> Blocks:
        return self._blocks(union(stages).collect())

    def _blocks(self, rows: Iterable[Row]) -> Blocks:
        batches = (pa.RecordBatch.from_pylist([row.asDict()], BLOCKS) for row in rows)
        return _loaded(self._folder, batches)

    def count_tasks(self) -> tuple[int, int]:
        if (context := vars(self.session).get("_sc")) is None:
            return 0, 0  # Spark Connect shows its own progress.
        tracker = context.statusTracker()
        active = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
        self._tasks_of_stages |= {stage.stageId: stage.numTasks for stage in active}
        total = sum(self._tasks_of_stages.values())
        return total - sum(stage.numTasks - stage.numCompletedTasks for stage in active), total


@contextmanager
def settings(session: SparkSession, wanted: Mapping[str, str]) -> Iterator[None]:
    """Change settings of what may be the caller's session, and put them back."""
    before = {key: session.conf.get(key, None) for key in wanted}
    try:
        for key, value in wanted.items():
            with suppress(Exception):  # Managed platforms lock some; all of ours only tune.
                session.conf.set(key, value)
        yield
    finally:
        for key, old in before.items():
            with suppress(Exception):
                session.conf.unset(key) if old is None else session.conf.set(key, old)


def _block_folder(session: SparkSession, cleanup: ExitStack) -> str | None:
    """It lies among Spark's own temporary files, and so on the disk that was chosen for them."""
    context = vars(session).get("_sc")
    if (
        not (context and context.master.startswith("local"))
        or str(session.conf.get(LOCAL_SHUFFLE, "true")).lower() == "false"
        or context.getConf().get("spark.io.encryption.enabled", "false").lower() == "true"
    ):
        return None
    folder = tempfile.TemporaryDirectory(dir=context._temp_dir, ignore_cleanup_errors=True)
    return str(cleanup.enter_context(folder))


def union(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda one, other: one.union(other), frames)


def _in_python(frame: DataFrame, schema: pa.Schema, *chain: Callable[[Any], Batches]) -> DataFrame:
    def run(batches: Batches) -> Batches:
        # This is Spark's worker. What it spills belongs on the disks that were chosen for Spark.
        tempfile.tempdir = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or None
        yield from reduce(lambda given, function: function(given), chain, batches)
        freeze_objects()

    return frame.mapInArrow(run, from_arrow_schema(schema))


def _stored(folder: str | None, batches: Blocks) -> Blocks:
    if folder is None:
        yield from batches
        return
    with Path(folder, str(os.getpid())).open("ab") as file:
        for blocks in batches:
            yield store(blocks, file, os.getpid())


def _loaded(folder: str | None, batches: Blocks) -> Blocks:
    if folder is None:
        yield from batches
        return
    with ExitStack() as stack:
        opened = cache(lambda pid: stack.enter_context(Path(folder, str(pid)).open("rb")).fileno())
        yield from load(batches, opened)

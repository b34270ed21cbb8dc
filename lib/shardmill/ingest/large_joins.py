"""Joins with a side that no task can hold.

The rows are read once more, for their keys alone. A shuffle brings those together with the side,
and a second leaves a file of matches for each batch. The map task then joins as with a small side.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.conform.lineage import joins_behind
from shardmill.dataset.storage import Location
from shardmill.engines.engine import Blocks
from shardmill.ingest.counters import Counters
from shardmill.ingest.job import JobTask
from shardmill.ingest.joiner import Joiner, batch_hash
from shardmill.ingest.map_task import MapTask
from shardmill.ingest.readers import Reader, Readers
from shardmill.ingest.row_files import StoredFile, in_tasks
from shardmill.ingest.shuffle import Output, StepTask, ToStep
from shardmill.ingest.sides import ReadSides
from shardmill.ingest.sort import concatenated, write_rows
from shardmill.kernels.arrays import number_array, numbers_of
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.batch import Batch
from shardmill.steps.join import BATCH, IS_ASKING, JOIN, KEY, TIES, TIME, JoinStep, has_key
from shardmill.steps.step import Columns, Rows, Step, key_starts, where, with_columns


def find_matches(
    readers: Readers, rows: list[Reader], mapper: Callable[[Output], MapTask], read: ReadSides
) -> None:
    """For the batches that `mapper` will get. A join whose keys read another waits for that."""
    job, pipeline, engine = readers.job, readers.job.pipeline, readers.engine
    large, waiting = read.large, set(read.large)
    while waiting:
        needs = {name: joins_behind(pipeline, pipeline.join[name].columns) for name in waiting}
        ready = [name for name in large if name in waiting and not needs[name] & waiting]
        waiting -= set(ready)
        files = in_tasks([(name, file) for name in ready for file in large[name]])
        count, step = readers.partitions(rows, len(files)), JoinStep(pipeline)
        to_step = partial(ToStep, step, count)
        first = set().union(*(needs[name] for name in ready))
        stages = readers.map(rows, _KeyTask(job, mapper(to_step), ready, first))
        stages.append(engine.map(_SideRowsTask(job, to_step), files))
        by_batch = _MatchesStep(pipeline, {name: read.sides[name].matches for name in ready})
        to_batch = partial(ToStep, by_batch, count)
        stage = engine.shuffle(stages, count, StepTask(job, [step], to_batch))
        engine.run(engine.shuffle([stage], count, StepTask(job, [by_batch], to_batch)))
        job.raise_refusal()


@dataclass(frozen=True)
class _KeyTask(JobTask[Iterable[Batch]]):
    task: MapTask
    names: Sequence[str]
    first: set[str]
    """The joins that their keys read."""

    def run(self, batches: Iterable[Batch]) -> Blocks:
        pipeline, encoder = self.job.pipeline, self.task.encoder()
        sides = {name: side for name, side in self.task.sides.items() if name in self.first}
        joiner, writer = Joiner(pipeline, sides, self.names), self.task.output(Counters())
        for given in filter(len, batches):
            for batch in encoder.exploder(given, encoder.most_rows):
                known, _ = joiner(batch)
                for name in self.names:
                    keys = joiner.keys(name, batch, known)
                    # The elements of one list often ask the same.
                    rows = where(keys, has_key(keys) & key_starts(keys, [*KEY, TIME]))
                    if len(rows):
                        ties = _constants(rows, dict.fromkeys(TIES, 0))
                        rows = _marked(pipeline, name, rows, batch_hash(name, keys))
                        yield from writer.write(with_columns(rows, ties))
        yield from writer.flush()


@dataclass(frozen=True)
class _SideRowsTask(JobTask[list[tuple[str, StoredFile]]]):
    output: Output

    def run(self, files: list[tuple[str, StoredFile]]) -> Blocks:
        writer = self.output(Counters())
        for name, file in files:
            for rows in file.read():
                yield from writer.write(_marked(self.job.pipeline, name, rows, None))
        yield from writer.flush()


class _MatchesStep(Step):
    """Writes each batch's file, and gives no rows."""

    def __init__(self, pipeline: Pipeline, folders: Mapping[str, Location | None]) -> None:
        super().__init__(pipeline, None)
        self.key, self.order, self._folders = [BATCH], [], folders

    def apply(self, batches: Rows) -> Rows:
        held: list[pa.RecordBatch] = []
        for batch in batches:
            firsts = np.flatnonzero(key_starts(batch, self.key)).tolist()
            for first, end in zip(firsts, [*firsts[1:], len(batch)], strict=True):
                if held and held[0][BATCH][0] != batch[BATCH][first]:
                    self._write(held)
                held.append(batch[first:end])
        if held:
            self._write(held)
        yield from ()

    def _write(self, held: list[pa.RecordBatch]) -> None:
        rows = concatenated(held)
        held.clear()
        folder = self._folders[list(self.pipeline.join)[numbers_of(rows[JOIN])[0]]]
        assert folder
        write_rows(content := pa.BufferOutputStream(), rows)
        (folder / str(rows[BATCH][0].as_py())).write(content.getvalue().to_pybytes(), sync=False)


def _marked(
    pipeline: Pipeline, name: str, rows: pa.RecordBatch, batch: int | None
) -> pa.RecordBatch:
    marks = {JOIN: list(pipeline.join).index(name), IS_ASKING: batch is not None, BATCH: batch or 0}
    return with_columns(rows, _constants(rows, marks))


def _constants(rows: pa.RecordBatch, values: Mapping[str, int]) -> Columns:
    return {name: number_array(np.full(len(rows), n, np.int64)) for name, n in values.items()}

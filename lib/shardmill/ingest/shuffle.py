"""Where a task's rows go next, and the task that runs a step on a partition of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import numpy as np
import pyarrow as pa

from shardmill.dataset.manifest import Accounts
from shardmill.engines.engine import Blocks
from shardmill.ingest.blocks import BLOCK_BYTES, arrow_blocks, cell_blocks, ranked_rows
from shardmill.ingest.counters import COUNTERS, Counters
from shardmill.ingest.job import Job, JobTask
from shardmill.ingest.layout import Layout
from shardmill.ingest.sort import Sorter, concatenated
from shardmill.kernels.arrays import Strings, is_present, number_array, numbers_of
from shardmill.kernels.hashing import hash_rows, scrambled
from shardmill.records.cells import encode_cells, join_cells
from shardmill.steps.derived import DerivedStep
from shardmill.steps.look_back import LookBackStep
from shardmill.steps.step import (
    CELLS,
    ID,
    POSITION,
    SPLIT,
    Rows,
    Step,
    is_of_the_day,
    made_features,
    where,
    with_columns,
)

_HASH = "hash of the key"
_OWN, _EARLIER = range(2)
"""The ranks of blocks. Earlier days' rows are many and narrow, so they are sorted apart."""
_MOST_BUFFERED_BYTES, _SORTED_BYTES = 48 << 20, 128 << 20


class ShuffleWriter(Protocol):
    """Turns one task's rows into blocks."""

    def write(self, rows: pa.RecordBatch) -> Blocks: ...

    def flush(self) -> Blocks: ...


type Output = Callable[[Counters], ShuffleWriter]


class ToStep:
    """Sends all rows of one key to one partition."""

    def __init__(self, step: Step, partitions: int, _: Counters) -> None:
        self._step, self._partitions = step, partitions
        self._buffered: dict[int, list[pa.RecordBatch]] = defaultdict(list)
        self._room = self._capacity = min(partitions * BLOCK_BYTES, _MOST_BUFFERED_BYTES)

    def write(self, rows: pa.RecordBatch) -> Blocks:
        step, parts = self._step, {_OWN: rows}
        if step.days and not (is_own := is_of_the_day(rows)).all():
            events = rows.select(list(dict.fromkeys([*step.event_columns, *step.order])))
            earlier = where(events, ~is_own & is_present(rows[step.key[0]]))
            parts = {_OWN: where(rows, is_own), _EARLIER: earlier}
        for rank, part in parts.items():
            if len(part):
                self._buffered[rank].append(part)
                self._room -= part.nbytes
        if self._room <= 0:
            yield from self.flush()

    def flush(self) -> Blocks:
        self._room = self._capacity
        for rank in list(self._buffered):
            rows = concatenated(self._buffered.pop(rank))
            keys = rows.select(self._step.key).columns
            is_hashed = isinstance(self._step, LookBackStep)
            hashes = numbers_of(keys[0]) if is_hashed else hash_rows(keys, len(rows))
            # Rows with no key need no company, and must not all burden one task.
            if any(values.null_count for values in keys):
                has_key = np.logical_and.reduce(list(map(is_present, keys)))
                hashes = np.where(has_key, hashes, scrambled(numbers_of(rows[POSITION]), 0))
            rows = rows if is_hashed else with_columns(rows, {_HASH: number_array(hashes)})
            yield arrow_blocks(rows, hashes % self._partitions, rank)


class ToShards:
    """Runs the steps that have no key, and sends each row to its bucket of the seed's order."""

    def __init__(self, job: Job, layout: Layout, counters: Counters) -> None:
        self._layout, self._counters, self._schema = layout, counters, job.pipeline.schema
        self._steps = [step for step in job.steps if not step.key]
        self._seed, self._tasks = job.seed, layout.tasks_of_buckets

    def write(self, rows: pa.RecordBatch) -> Blocks:
        for batch in applied(self._steps, iter([rows]), self._counters):
            cells = Strings.of(batch[CELLS]).spans()
            if made := made_features(batch):
                schema = self._schema.only(*filter(made.__contains__, self._schema.features))
                cells = join_cells(cells, encode_cells(schema, made).spans())
            ids = scrambled(numbers_of(batch[ID]), self._seed)
            buckets = self._layout.buckets_of(ids, numbers_of(batch[SPLIT]))
            yield cell_blocks(ids, cells, buckets, self._tasks)

    def flush(self) -> Blocks:
        yield from ()


def passes(steps: Sequence[Step]) -> list[list[Step]]:
    """The steps with a key, for each shuffle. Neighbours that sort alike share one."""
    keyed = (step for step in steps if step.key)
    return [list(alike) for _, alike in groupby(keyed, lambda step: (step.key, step.order))]


@dataclass(frozen=True)
class StepTask(JobTask[Blocks]):
    """Runs one of the `passes`. Earlier days' rows end at a step that looks back."""

    steps: Sequence[Step]
    output: Output

    def run(self, blocks: Blocks) -> Blocks:
        counters, steps = Counters(), self.steps
        writer, first = self.output(counters), steps[0]
        by = [*first.key, *first.order]
        # Numbers are quicker to compare than the keys, which then only part the rare equal hashes.
        by = by if isinstance(first, LookBackStep) else [_HASH, *by]
        with Sorter(by, _SORTED_BYTES) as own, Sorter(by, _SORTED_BYTES // 2) as earlier:
            for batch in blocks:
                if (are_counters := numbers_of(batch["partition"]) == COUNTERS).any():
                    yield batch.filter(are_counters)
                for rank, rows, size in ranked_rows(where(batch, ~are_counters)):
                    (earlier if rank == _EARLIER else own).add(rows, size)
            batches = own.sorted()
            if isinstance(first, LookBackStep):
                batches, steps = first.apply(batches, earlier.sorted()), steps[1:]
            for rows in applied(steps, batches, counters):
                yield from writer.write(rows)
                yield from counters.late_rejects()
        yield from writer.flush()
        yield from counters.late_rejects()
        yield counters.block()


def applied(steps: Sequence[Step], batches: Rows, counters: Counters) -> Rows:
    """What each step removes is the difference of the day's rows that go in and come out."""

    def counted(rows: Rows, step: Step, sign: int) -> Rows:
        for batch in filter(len, rows):
            if step.name:
                count = sign * int(is_of_the_day(batch).sum())
                counters.rows += Accounts(removed={step.name: count})
            yield batch

    for step in steps:
        given = counted(batches, step, 1)
        if isinstance(step, DerivedStep):
            batches = counted(step.apply(given, counters.count_late), step, -1)
        else:
            batches = counted(step.apply(given), step, -1)
    return batches

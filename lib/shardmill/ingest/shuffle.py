"""Where a task's rows go next, and the task that runs a step on a partition of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from shardmill.dataset.manifest import Accounts
from shardmill.engines.engine import Blocks, each_block
from shardmill.ingest.blocks import BLOCK_BYTES, arrow_blocks, cell_blocks
from shardmill.ingest.counters import COUNTERS, Counters
from shardmill.ingest.job import Job, JobTask
from shardmill.ingest.layout import Layout
from shardmill.ingest.sort import Sorter, concatenated, read_rows
from shardmill.kernels.arrays import Strings, is_present, number_array, numbers_of
from shardmill.kernels.hashing import hash_rows, scrambled
from shardmill.records.cells import encode_cells, join_cells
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
_MOST_BUFFERED_BYTES, _SORTED_BYTES = 48 << 20, 128 << 20


class ShuffleWriter(Protocol):
    """Turns one task's rows into blocks."""

    def write(self, rows: pa.RecordBatch) -> Blocks: ...

    def flush(self) -> Blocks: ...


type Output = Callable[[Counters], ShuffleWriter]


class ToStep:
    """Sends all rows of one key to one partition."""

    def __init__(self, step: Step, partitions: int, _: Counters) -> None:
        self._key, self._partitions = step.key, partitions
        self._buffered: list[pa.RecordBatch] = []
        self._room = self._capacity = min(partitions * BLOCK_BYTES, _MOST_BUFFERED_BYTES)

    def write(self, rows: pa.RecordBatch) -> Blocks:
        self._buffered.append(rows)
        self._room -= rows.nbytes
        if self._room <= 0:
            yield from self.flush()

    def flush(self) -> Blocks:
        if not self._buffered:
            return
        rows, self._buffered, self._room = concatenated(self._buffered), [], self._capacity
        keys = rows.select(self._key).columns
        # Rows with no key need no company, and must not all burden one task.
        has_key = np.logical_and.reduce(list(map(is_present, keys)))
        hashes = hash_rows(keys, len(rows))
        if not has_key.all():
            hashes = np.where(has_key, hashes, scrambled(numbers_of(rows[POSITION]), 0))
        rows = with_columns(rows, {_HASH: number_array(hashes)})
        yield arrow_blocks(rows, hashes % self._partitions)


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


@dataclass(frozen=True)
class StepTask(JobTask[Blocks]):
    step: Step
    output: Output
    keeps_earlier_days: bool = False

    def run(self, blocks: Blocks) -> Blocks:
        counters = Counters()
        writer = self.output(counters)
        # Numbers are quicker to compare than the keys, which then only part the rare equal hashes.
        with Sorter([_HASH, *self.step.key, *self.step.order], _SORTED_BYTES) as sorter:
            for batch in blocks:
                if (are_counters := numbers_of(batch["partition"]) == COUNTERS).any():
                    yield batch.filter(are_counters)
                for block in each_block([where(batch, ~are_counters)]):
                    sorter.add(read_rows(block), block.size)
            for rows in applied([self.step], sorter.sorted(), counters):
                kept = where(rows, is_of_the_day(rows) | self.keeps_earlier_days)
                if len(kept):
                    yield from writer.write(kept)
        yield from writer.flush()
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
        batches = counted(step.apply(counted(batches, step, 1)), step, -1)
    return batches

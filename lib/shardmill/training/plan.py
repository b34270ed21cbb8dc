"""The one reading plan behind TensorFlow, NumPy, Arrow and PyTorch."""

import hashlib
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardmill.dataset.selection import Selection
from shardmill.errors import PipelineError
from shardmill.schema.feature import batch_rows
from shardmill.training.fetcher import Fetcher
from shardmill.training.groups import Group
from shardmill.training.options import Options
from shardmill.training.order import plan_epoch, window_rows
from shardmill.training.shares import (
    Share,
    Steps,
    count_rows,
    divide,
    everything,
    plan_steps,
    worker_quotas,
)
from shardmill.training.streams import Read, Records

_THREADS = 8
_PACKED_GAIN = 4
_MOST_PROCESSES = 1024
_ALL_BUFFERS, _LEAST_BUFFER, _MOST_BUFFER = 64 << 20, 128 << 10, 4 << 20
_ORDER_KEYS = {"batch_size", "mix_days", "seed", "equal_steps", "drop_remainder"}
_TEXT = re.compile(r"([0-9a-f]{16})-(\d+)-(\d+)-(\d+)")


class Position(NamedTuple):
    """How far a pass has come, as a short text to keep beside a checkpoint."""

    plan: str
    """A digest of all that decides the order, but for the worker's index."""
    first_epoch: int = 0
    step: int = 0
    processes: int = 0
    """How many processes took turns to make the batches."""

    @classmethod
    def start(cls, selection: Selection, options: Options) -> Position:
        facts = (
            [(str(s.day), s.split, s.rows, s.bytes, s.checksum) for s in selection.shards],
            options.model_dump(include=_ORDER_KEYS),
            options.is_shuffled,
            options.worker[1],
        )
        plan = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        if options.resume is None:
            return cls(plan)
        if not (match := _TEXT.fullmatch(options.resume.strip())):
            raise PipelineError(f"resume: '{options.resume}' is not a text that `position` gave")
        if match[1] != plan:
            raise PipelineError(
                "resume: this position is from other data, or from another batch size, seed, order "
                "or worker count, so rows would be repeated or lost. Select the same days with the "
                "same options, or leave `resume` out to start a new pass."
            )
        return cls(plan, *map(int, match.groups()[1:]))

    def check_processes(self, processes: int) -> None:
        if self.step and self.processes not in (0, processes):
            raise PipelineError(
                f"resume: this position is from a DataLoader with {self.processes} processes, not "
                f"{processes}, so rows would be repeated or lost. Use the same `num_workers`."
            )

    def __str__(self) -> str:
        return "-".join(map(str, self))


class Plan:
    def __init__(self, selection: Selection, options: Options) -> None:
        self.options, rows = options, len(selection)
        self.rows_per_record = selection.schema.rows_per_record
        index, workers = options.worker
        whole = everything(selection.shards)
        self._share = divide(whole, worker_quotas(rows, workers), index)
        self.steps = plan_steps(rows, options)
        fitting = batch_rows(selection.schema.features.values())
        most = min(window_rows(whole) // 2, fitting)
        self.steps_per_call = max(1, most // options.batch_size)
        """How many batches enter TensorFlow together."""
        # Packed rows decode so quickly that the price of each column of a group would dominate.
        if self.rows_per_record > 1:
            most = min(_PACKED_GAIN * most, fitting)
        self.steps_per_group = max(1, most // options.batch_size)
        self._fetcher = Fetcher(options.cache)
        self._start = Position.start(selection, options)
        if options.epochs and self._start.step > (last := options.epochs * self.steps.total):
            raise PipelineError(
                f"resume: this position is {self._start.step:,} batches in, and {options.epochs} "
                f"epochs have only {last:,}: give the whole run as `epochs`"
            )
        self.passes: Any = np.zeros(_MOST_PROCESSES, np.int64)
        """For each reading process, how many passes it has begun; last, how many there are."""

    @property
    def length(self) -> int | None:
        """The batches of one pass; None if it never ends."""
        if self.options.epochs is None and self.steps.total:
            return None
        return max(0, (self.options.epochs or 0) * self.steps.total - self._start.step)

    def position(self, steps: int) -> Position:
        if steps < 0 or (self.length is not None and steps > self.length):
            raise PipelineError(
                f"a pass has {self.length} batches, so it cannot be {steps} batches in: "
                "count from the start of the latest pass"
            )
        return self._start._replace(
            first_epoch=self._first_epoch(max(int(self.passes[0]) - 1, 0)),
            step=self._start.step + steps,
            processes=int(self.passes[-1]) or self._start.processes,
        )

    def begin_pass(self, process: int = 0, processes: int = 1) -> Iterator[Group]:
        """The next pass; or of its batches, every `processes`th from number `process`."""
        self._start.check_processes(processes)
        first_epoch = self._first_epoch(int(self.passes[process]))
        self.passes[process] += 1
        self.passes[-1] = processes
        return self._pass(first_epoch, process, processes) if self.length != 0 else iter(())

    def _first_epoch(self, passes: int) -> int:
        if self.options.resume:
            return self._start.first_epoch
        return passes * (self.options.epochs or 0)

    def _pass(self, first_epoch: int, process: int, processes: int) -> Iterator[Group]:
        total, start = self.steps.total, self._start.step
        threads = self.options.num_parallel_reads or _THREADS
        pool = ThreadPoolExecutor(threads, "shardmill-read")
        try:
            for epoch in itertools.count(start // total):
                if epoch == self.options.epochs:
                    return
                # The processes take turns without regard to where an epoch ends.
                turn = (process + start - epoch * total) % processes
                done = len(range(turn, start - epoch * total, processes))
                steps = self.steps.dealt(turn, processes)
                name = f"epoch {first_epoch + epoch} {self.options.worker} {turn}"
                share = self._share_of(turn, processes)
                stream = self._records(share, name, steps.rows_before(done), pool)
                yield from self._groups(stream, steps, done)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _share_of(self, turn: int, processes: int) -> Share:
        steps = self.steps
        quotas = [steps.dealt(n, processes).rows_before(steps.total) for n in range(processes)]
        quotas[0] += sum(map(count_rows, self._share)) - sum(quotas)  # What no batch holds.
        return divide(self._share, quotas, turn)

    def _records(self, share: Share, name: str, skip: int, pool: Executor) -> Iterator[Records]:
        for mix in plan_epoch(share, self.rows_per_record, self.options, name):
            if skip < mix.rows:
                yield from mix.read(skip, self._reader, pool)
            skip = max(0, skip - mix.rows)

    def _reader(self, streams: int) -> Read:
        fitting = min(max(_ALL_BUFFERS // streams, _LEAST_BUFFER), _MOST_BUFFER)
        return partial(self._fetcher.read, read_bytes=self.options.buffer_size or fitting)

    def _groups(self, stream: Iterator[Records], steps: Steps, done: int) -> Iterator[Group]:
        held: Records | None = None
        for first in range(done, steps.total, self.steps_per_group):
            numbers = range(first, min(first + self.steps_per_group, steps.total) + 1)
            bounds = [steps.rows_before(n) - steps.rows_before(first) for n in numbers]
            chunks, missing = [], bounds[-1]
            while missing:
                held = held if held is not None and held.size else next(stream)
                chunks.append(held.between(0, missing))
                held = held.between(missing, held.rows + missing)
                missing -= chunks[-1].rows
            yield Group(Records.join(chunks), bounds)

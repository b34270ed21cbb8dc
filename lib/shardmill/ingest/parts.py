"""The parts of the input that are turned into files of rows before the day's own are read.

A part is one date of a side input, or one earlier day. If a later build would make the same rows
of it, they are kept in the dataset's cache.
"""

import datetime as dt
import importlib.metadata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.dataset.lookback import Entry, StoredRows, publish_rows
from shardmill.dataset.storage import Location, overlapped
from shardmill.engines.engine import Blocks
from shardmill.ingest.counters import COUNTERS, Counters, add_up
from shardmill.ingest.job import Job
from shardmill.ingest.readers import Mapper, Reader, Readers
from shardmill.ingest.row_files import StoredFile, ToFiles
from shardmill.ingest.shuffle import Output, StepTask, ToStep
from shardmill.kernels.arrays import number_array, numbers_of
from shardmill.schema.logic import digest_of, is_known
from shardmill.sources.batch import Batch
from shardmill.steps.step import Step

_KEPT_COUNTERS = {"rows", "found", "files"}


class Tasks(NamedTuple):
    readers: list[Reader]
    mapper: Callable[[Output], Mapper]
    counters: Counters
    """Of what had to be read first."""


class Part(NamedTuple):
    kind: str
    date: dt.date | None
    input: str | None
    """A digest of all that it is read from, if there is one."""
    days: int
    """For how many days after its date builds need it. With 0 it is not kept."""
    columns: Sequence[str]
    plan: Callable[[], Tasks]
    """Called only if the rows are not there yet."""


@dataclass
class Made:
    folder: Location
    counters: Counters
    rejects: list[pa.RecordBatch] = field(default_factory=list)
    """Blocks. The cache has none."""

    @property
    def files(self) -> list[StoredFile]:
        return [StoredFile(self.folder, file) for file in self.counters.written]


class Parts:
    """Makes each part of one build once, or finds it in the cache."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._made: dict[Entry, Made] = {}
        self._new: dict[Location, tuple[Entry, int]] = {}
        self._count = 0

    def make(
        self, readers: Readers, parts: Sequence[Part], steps: Sequence[Step] = ()
    ) -> list[Made]:
        """`steps` share a key, and run on each part before its rows are stored."""
        entries = [self._entry(part) for part in parts]
        kept = [e for e, p in zip(entries, parts, strict=True) if self._is_kept(p)]
        self._find([entry for entry in kept if entry not in self._made])
        missing = {e: p for e, p in zip(entries, parts, strict=True) if e not in self._made}
        for some in [[each] for each in missing.items()] if steps else [list(missing.items())]:
            self._run(readers, some, steps)
        return [self._made[entry] for entry in entries]

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Around a whole build. Later ones find its parts only if it succeeds."""
        try:
            yield
        except BaseException:
            with suppress(Exception):  # What stays is left to `vacuum`.
                overlapped(Location.remove, self._new)
            raise
        with suppress(OSError):  # The day is published, and the next can do without.
            overlapped(self._publish, self._new)

    def _entry(self, part: Part) -> Entry:
        job, self._count = self._job, self._count + 1
        rest = {
            "input": part.input or f"unknown {self._count}",
            "columns": repr(list(part.columns)),
            "forgotten": job.forgotten.digest,
            "release": self._release,
        }
        return Entry(part.date or dt.date.min, part.kind, digest_of({**job.logic, **rest}))

    @cached_property
    def _release(self) -> str:
        """Another may read the same logs differently."""
        return importlib.metadata.version("shardmill")

    def _is_kept(self, part: Part) -> bool:
        return bool(part.days and part.date and part.input and is_known(self._job.logic))

    def _find(self, entries: list[Entry]) -> None:
        results = overlapped(lambda entry: entry.find(self._job.run.store), entries)
        for entry, found in zip(entries, results, strict=True):
            if found:
                folder, stored = found
                self._made[entry] = Made(folder, Counters(**stored.counters, written=stored.files))

    def _run(
        self, readers: Readers, parts: list[tuple[Entry, Part]], steps: Sequence[Step]
    ) -> None:
        run, work, stages = self._job.run, list[tuple[Reader, Mapper]](), list[Any]()
        for number, (entry, part) in enumerate(parts):
            folder = run.staging / f"parts/{entry.date}-{entry.name}"
            if self._is_kept(part):
                self._new[folder := entry.folder(run)] = entry, part.days
            tasks = part.plan()
            self._made[entry] = Made(folder, tasks.counters)
            output = partial(ToFiles, folder, part.columns)
            if steps:
                count = readers.partitions(tasks.readers)
                stage = readers.map(tasks.readers, tasks.mapper(partial(ToStep, steps[0], count)))
                stages = [readers.engine.shuffle(stage, count, StepTask(self._job, steps, output))]
            else:
                mapper = partial(_of_part, number, tasks.mapper(output))
                work += [(reader, mapper) for reader in tasks.readers]
        for batch in readers.engine.gather(stages) if stages else readers.gather(work):
            numbers = numbers_of(batch["partition"]).clip(0)
            for number in np.unique(numbers).tolist():
                made, own = self._made[parts[number][0]], batch.filter(numbers == number)
                made.counters.add(add_up(iter([own])))
                if len(rejects := own.filter(numbers_of(own["rank"]) > 0)):
                    made.rejects.append(_addressed(rejects, COUNTERS))
        self._job.raise_refusal()

    def _publish(self, folder: Location) -> None:
        entry, days = self._new[folder]
        counters = self._made[entry].counters
        kept = counters.model_dump(mode="json", include=_KEPT_COUNTERS)
        publish_rows(folder, StoredRows(files=counters.written, counters=kept, days=days))


def _of_part(number: int, mapper: Mapper, batches: Iterable[Batch]) -> Blocks:
    """The task gives only counters and rejects. Their partition tells whose they are."""
    return (_addressed(blocks, number) for blocks in mapper(batches))


def _addressed(blocks: pa.RecordBatch, partition: int) -> pa.RecordBatch:
    partitions = number_array(np.full(len(blocks), partition, np.int32))
    return pa.record_batch([partitions, *blocks.columns[1:]], blocks.schema)

"""Streams of serialized records from shards, and which of the records' rows are wanted."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from shardmill.dataset.selection import Shard
from shardmill.kernels.arrays import Spans, gathered, offsets_of
from shardmill.kernels.jit import Ints
from shardmill.training.shares import Part, count_rows

type Read = Callable[[Shard], Iterator[Spans]]


class Records(NamedTuple):
    """Record i holds `held[i]` rows, of which `wanted[i]` count, from row `first[i]` on."""

    spans: Spans
    held: Ints
    first: Ints
    wanted: Ints

    @classmethod
    def join(cls, chunks: Sequence[Records]) -> Records:
        if len(chunks) == 1:
            return chunks[0]
        spans, *counts = zip(*chunks, strict=True)
        return cls(gathered(spans).spans(), *map(np.concatenate, counts))

    @property
    def size(self) -> int:
        return self.spans.size

    @property
    def rows(self) -> int:
        return int(self.wanted.sum())

    def take(self, which: Ints | slice) -> Records:
        return Records(self.spans.take(which), *(counts[which] for counts in self[1:]))

    def between(self, start: int, end: int) -> Records:
        """The wanted rows from `start` up to `end`, which may lie inside records."""
        bounds = offsets_of(self.wanted)
        low, high = bounds[:-1].clip(start, end), bounds[1:].clip(start, end)
        trimmed = self._replace(first=self.first + low - bounds[:-1], wanted=high - low)
        return trimmed.take(np.flatnonzero(trimmed.wanted))

    def row_numbers(self) -> Ints:
        """Where the wanted rows are among all the rows that the records hold."""
        skipped = offsets_of(self.held)[:-1] + self.first - offsets_of(self.wanted)[:-1]
        return np.asarray(np.arange(self.rows) + np.repeat(skipped, self.wanted))


class Stream:
    """Parts of shards that are read one after another."""

    def __init__(self, parts: list[Part], rows_per_record: int) -> None:
        self.parts, self._packing = parts, rows_per_record
        counts = [len(self._numbers(part)) for part in parts]
        self._firsts = offsets_of(np.array(counts, np.int64))
        self.size = int(self._firsts[-1])
        """In records."""

    def rows_before(self, record: int) -> int:
        return count_rows(self.parts) - count_rows(self._parts_from(record))

    def read(self, record: int, read: Read) -> Iterator[Records]:
        """The stream from this record on."""
        for part in self._parts_from(record):
            yield from self._read_part(part, read(part.shard))

    def _numbers(self, part: Part) -> range:
        return range(part.start // self._packing, -(-part.end // self._packing))

    def _parts_from(self, record: int) -> list[Part]:
        if record >= self.size:
            return []
        index = int(np.searchsorted(self._firsts, record, side="right")) - 1
        part, *later = self.parts[index:]
        start = self._numbers(part)[record - self._firsts[index]] * self._packing
        return [part._replace(start=max(start, part.start)), *later]

    def _read_part(self, part: Part, chunks: Iterator[Spans]) -> Iterator[Records]:
        numbers, passed = self._numbers(part), 0
        for spans in chunks:
            low, high = max(numbers.start, passed), min(numbers.stop, passed + spans.size)
            kept = spans.take(slice(low - passed, max(low, high) - passed))
            passed += spans.size
            if passed >= numbers.stop and part.end == part.shard.rows:
                for _ in chunks:  # The shard's count and checksum are checked at its end.
                    pass
            if kept.size:
                starts = np.arange(low, high) * self._packing
                ends = np.minimum(starts + self._packing, part.shard.rows)
                first, last = starts.clip(part.start, part.end), ends.clip(part.start, part.end)
                yield Records(kept, ends - starts, first - starts, last - first)
            if passed >= numbers.stop:
                return


class Prefetcher:
    """Hands out a stream's records in any amounts, while a thread reads the next buffer."""

    def __init__(self, stream: Iterator[Records], pool: Executor) -> None:
        self._stream, self._pool = stream, pool
        self._ahead = self._read_ahead()
        self._held: Records | None = None

    def take(self, count: int) -> Iterator[Records]:
        while count:
            if self._held is None:
                self._held = self._ahead.result()
                self._ahead = self._read_ahead()
            assert self._held is not None, "a shard that ends early raises an error"
            taken, rest = self._held.take(slice(count)), self._held.take(slice(count, None))
            self._held = rest if rest.size else None
            count -= taken.size
            yield taken

    def _read_ahead(self) -> Future[Records | None]:
        return self._pool.submit(lambda: next(self._stream, None))

"""The order of one epoch.

Shards are shuffled when written, so little is left to do. Each day is read as a few streams, its
shards in a seeded order. A window takes from every stream in proportion to the stream's size, and
is shuffled in memory. All of it follows from the manifests, so reading can start at any row.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from itertools import groupby

import numpy as np

from shardmill.kernels.hashing import hash_text, scrambled
from shardmill.kernels.jit import Ints
from shardmill.training.options import Options
from shardmill.training.shares import Part, Share, count_rows
from shardmill.training.streams import Prefetcher, Read, Records, Stream

_FEWEST_STREAMS = 8
_WINDOW_ROWS, _WINDOW_BYTES = 8192, 8 << 20
_USUAL_COMPRESSION = 4


def window_rows(share: Share) -> int:
    """How many rows to hold at a time: fewer when they are large."""
    shards = [part.shard for stratum in share for part in stratum]
    size = sum(s.bytes * (1 if s.compression == "none" else _USUAL_COMPRESSION) for s in shards)
    fitting = _WINDOW_BYTES * sum(shard.rows for shard in shards) // max(size, 1)
    return max(1, min(fitting, _WINDOW_ROWS))


class Mix:
    """Streams that are read side by side and end together. Without a seed, order is kept."""

    def __init__(self, share: Share, rows_per_record: int, seed: int | None) -> None:
        self._seed = seed
        self._streams = [Stream(parts, rows_per_record) for parts in self._streams_of(share)]
        self.rows = sum(map(count_rows, share))
        self._windows = max(1, -(-self.rows // window_rows(share)))
        self._sizes = np.array([stream.size for stream in self._streams], np.int64)
        # Or else all streams with fewer records than there are windows would skip the same ones.
        self._phases = np.arange(len(self._streams)) * self._windows // max(len(self._streams), 1)

    def read(self, skip: int, reader: Callable[[int], Read], pool: Executor) -> Iterator[Records]:
        """The windows, from row `skip` on. `reader` is told how many shards are open at once."""
        first = bisect_right(range(self._windows), skip, key=self._rows_before) - 1
        skip -= self._rows_before(first)
        read, starts = reader(len(self._streams)), self._records_before(first).tolist()
        ahead = [Prefetcher(s.read(starts[n], read), pool) for n, s in enumerate(self._streams)]
        for number in range(first, self._windows):
            counts = self._records_before(number + 1) - self._records_before(number)
            chunks = [c for i in np.flatnonzero(counts) for c in ahead[i].take(int(counts[i]))]
            if self._seed is not None and chunks:
                window = Records.join(chunks)
                chunks = [window.take(self._permutation(window.size, f"window {number}"))]
            for chunk in chunks:
                if skip < chunk.rows:
                    yield chunk.between(skip, chunk.rows) if skip else chunk
                skip = max(0, skip - chunk.rows)

    def _streams_of(self, share: Share) -> list[list[Part]]:
        if self._seed is None:
            return [[part for stratum in share for part in stratum]]
        streams = []
        for number, stratum in enumerate(share):
            parts = [stratum[i] for i in self._permutation(len(stratum), f"shards {number}")]
            count = min(len(parts), -(-_FEWEST_STREAMS // len(share)))
            streams += [parts[stream::count] for stream in range(count)]
        return streams

    def _records_before(self, window: int) -> Ints:
        return (self._sizes * window + self._phases) // self._windows

    def _rows_before(self, window: int) -> int:
        records = self._records_before(window).tolist()
        return sum(map(Stream.rows_before, self._streams, records, strict=True))

    def _permutation(self, size: int, name: str) -> Ints:
        """By our own hash, so that a saved position outlives an upgrade of NumPy."""
        return np.argsort(scrambled(np.arange(size), hash_text(name, self._seed or 0)))


def plan_epoch(share: Share, rows_per_record: int, options: Options, name: str) -> list[Mix]:
    """What to read, one after another. Each `name` gives another order."""
    if not options.is_shuffled:
        return [Mix(share, rows_per_record, None)]
    days = groupby(share, lambda stratum: None if options.mix_days else stratum[0].shard.day)
    return [
        Mix(list(strata), rows_per_record, hash_text(f"{name} {day}", options.seed))
        for day, strata in days
    ]

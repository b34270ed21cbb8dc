"""The order of one epoch.

Shards are shuffled when written, so little is left to do. Each day is read along a few lanes, its
shards in a seeded order. A window takes from every lane in proportion to the lane's size, and is
shuffled in memory. All of it follows from the manifests, so reading can start at any row.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from itertools import groupby

import numpy as np

from shardmill.kernels.hashing import hash_text, scrambled
from shardmill.kernels.jit import Ints
from shardmill.training.lanes import Lane, Read, Tap
from shardmill.training.options import Options
from shardmill.training.records import Records
from shardmill.training.shares import Part, Share, count_rows

_FEWEST_LANES = 8
_WINDOW_ROWS, _WINDOW_BYTES = 8192, 8 << 20
_USUAL_COMPRESSION = 4


def window_rows(share: Share) -> int:
    """How many rows to hold at a time: fewer when they are large."""
    shards = [part.shard for stratum in share for part in stratum]
    size = sum(s.bytes * (1 if s.compression == "none" else _USUAL_COMPRESSION) for s in shards)
    fitting = _WINDOW_BYTES * sum(shard.rows for shard in shards) // max(size, 1)
    return max(1, min(fitting, _WINDOW_ROWS))


class Mix:
    """Lanes that are read side by side and end together. Without a seed, order is kept."""

    def __init__(self, share: Share, rows_per_record: int, seed: int | None) -> None:
        self._seed = seed
        self._lanes = [Lane(parts, rows_per_record) for parts in self._lanes_of(share)]
        self.rows = sum(map(count_rows, share))
        self._windows = max(1, -(-self.rows // window_rows(share)))
        self._sizes = np.array([lane.size for lane in self._lanes], np.int64)
        # Or else every lane that is shorter than the number of windows would skip the same ones.
        self._phases = np.arange(len(self._lanes)) * self._windows // max(len(self._lanes), 1)

    def read(self, skip: int, reader: Callable[[int], Read], pool: Executor) -> Iterator[Records]:
        """The windows, from row `skip` on. `reader` is told how many shards are open at once."""
        first = bisect_right(range(self._windows), skip, key=self._rows_before) - 1
        skip -= self._rows_before(first)
        read, starts = reader(len(self._lanes)), self._records_before(first).tolist()
        taps = [Tap(lane.read(n, read), pool) for lane, n in zip(self._lanes, starts, strict=True)]
        for number in range(first, self._windows):
            counts = self._records_before(number + 1) - self._records_before(number)
            pieces = [p for i in np.flatnonzero(counts) for p in taps[i].take(int(counts[i]))]
            if self._seed is not None and pieces:
                window = Records.join(pieces)
                pieces = [window.take(self._permutation(window.size, f"window {number}"))]
            for piece in pieces:
                if skip < piece.rows:
                    yield piece.between(skip, piece.rows) if skip else piece
                skip = max(0, skip - piece.rows)

    def _lanes_of(self, share: Share) -> list[list[Part]]:
        if self._seed is None:
            return [[part for stratum in share for part in stratum]]
        lanes = []
        for number, stratum in enumerate(share):
            parts = [stratum[i] for i in self._permutation(len(stratum), f"shards {number}")]
            count = min(len(parts), -(-_FEWEST_LANES // len(share)))
            lanes += [parts[lane::count] for lane in range(count)]
        return lanes

    def _records_before(self, window: int) -> Ints:
        return (self._sizes * window + self._phases) // self._windows

    def _rows_before(self, window: int) -> int:
        records = self._records_before(window).tolist()
        return sum(map(Lane.rows_before, self._lanes, records, strict=True))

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

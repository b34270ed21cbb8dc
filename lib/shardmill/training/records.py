"""Serialized records on their way to a parser, and which of their rows are wanted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.records.arrays import Spans, empty, offsets_of
from shardmill.records.jit import Ints


class Records(NamedTuple):
    """Record i holds `held[i]` rows, of which `wanted[i]` count, from row `first[i]` on."""

    spans: Spans
    held: Ints
    first: Ints
    wanted: Ints

    @classmethod
    def join(cls, pieces: Sequence["Records"]) -> "Records":
        if len(pieces) == 1:
            return pieces[0]
        spans = [piece.spans for piece in pieces]
        lows = [int(piece.starts.min()) for piece in spans]
        used = [piece.data[low : piece.ends.max()] for piece, low in zip(spans, lows, strict=True)]
        places = offsets_of(np.array([len(data) for data in used]))
        shifts = np.repeat(places[:-1] - lows, [piece.size for piece in spans])
        joined = Spans(
            np.concatenate(used, out=empty(places[-1], np.uint8)),
            np.concatenate([piece.starts for piece in spans]) + shifts,
            np.concatenate([piece.ends for piece in spans]) + shifts,
        )
        return cls(joined, *map(np.concatenate, zip(*(p[1:] for p in pieces), strict=True)))

    @property
    def size(self) -> int:
        return self.spans.size

    @property
    def rows(self) -> int:
        return int(self.wanted.sum())

    def take(self, which: Ints | slice) -> "Records":
        return Records(self.spans.take(which), *(counts[which] for counts in self[1:]))

    def between(self, start: int, end: int) -> "Records":
        """The wanted rows from `start` up to `end`, which may lie inside records."""
        bounds = offsets_of(self.wanted)
        low, high = bounds[:-1].clip(start, end), bounds[1:].clip(start, end)
        trimmed = self._replace(first=self.first + low - bounds[:-1], wanted=high - low)
        return trimmed.take(np.flatnonzero(trimmed.wanted))

    def compacted(self) -> "Records":
        """The same records end to end, in a buffer of their own."""
        return self._replace(spans=self.spans.gather().spans())

    def row_numbers(self) -> Ints:
        """Where the wanted rows are among all the rows that the records hold."""
        skipped = offsets_of(self.held)[:-1] + self.first - offsets_of(self.wanted)[:-1]
        return np.arange(self.rows) + np.repeat(skipped, self.wanted)

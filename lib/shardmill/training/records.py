"""Serialized records on their way to a parser, and which of their rows are wanted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.records.arrays import Spans, offsets_of
from shardmill.records.framing import FOOTER, HEADER
from shardmill.records.jit import Ints


class Records(NamedTuple):
    """Record i holds `held[i]` rows, of which `wanted[i]` count, from row `first[i]` on."""

    spans: Spans
    held: Ints
    first: Ints
    wanted: Ints

    @classmethod
    def join(cls, pieces: Sequence["Records"]) -> "Records":
        """The records in one buffer of their own, whose `base` is a bytes object."""
        spans = [_trimmed(piece.spans) for piece in pieces]
        places = offsets_of(np.array([len(piece.data) for piece in spans]))
        shifts = np.repeat(places[:-1], [piece.size for piece in spans])
        joined = Spans(
            np.frombuffer(b"".join(piece.data.data for piece in spans), np.uint8),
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

    def row_numbers(self) -> Ints:
        """Where the wanted rows are among all the rows that the records hold."""
        skipped = offsets_of(self.held)[:-1] + self.first - offsets_of(self.wanted)[:-1]
        return np.asarray(np.arange(self.rows) + np.repeat(skipped, self.wanted))


def _trimmed(spans: Spans) -> Spans:
    """Without the bytes of other records. Only records that lie scattered are copied."""
    low, high = spans.starts.min(), spans.ends.max()
    if high - low > (spans.ends - spans.starts + HEADER + FOOTER).sum():
        return spans.gather().spans()
    return Spans(spans.data[low:high], spans.starts - low, spans.ends - low)

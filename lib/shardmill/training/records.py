"""Serialized records on their way to the decoder, and which of their rows are wanted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.kernels.arrays import Spans, gathered, offsets_of
from shardmill.kernels.jit import Ints


class Records(NamedTuple):
    """Record i holds `held[i]` rows, of which `wanted[i]` count, from row `first[i]` on."""

    spans: Spans
    held: Ints
    first: Ints
    wanted: Ints

    @classmethod
    def join(cls, pieces: Sequence[Records]) -> Records:
        if len(pieces) == 1:
            return pieces[0]
        spans, *counts = zip(*pieces, strict=True)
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

"""Small summaries of many values. Each merges with others of its kind, in any grouping."""

import math
import struct
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from pydantic import BaseModel, ConfigDict, model_validator

type Numbers = npt.NDArray[Any]
_TOP_VALUES = 256
_THINNED_POINTS = 256
_THETA_HEAD = struct.Struct("<BBBxxBHI4xq")
_THETA_KIND = (3, 3, 3, 0x1A, 0x93CC)  # Three words, version 3, compact, ordered, the default seed.
_NO_THRESHOLD = 2**63 - 1


class Sketch(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        ser_json_inf_nan="strings",
        ser_json_bytes="base64",
        val_json_bytes="base64",
        defer_build=True,
    )


class Moments(Sketch):
    """Of numbers. All but the counts of NaNs and infinities describe the finite ones."""

    count: int
    nans: int = 0
    infinities: int = 0
    minimum: int | float | None = None
    maximum: int | float | None = None
    mean: float = 0
    variance: float = 0
    is_exact: bool = True

    @classmethod
    def merged(cls, parts: Sequence[Moments]) -> Moments:
        filled = [part for part in parts if part.count]
        count = sum(part.count for part in filled)
        origin = filled[0].mean if filled else 0
        mean = origin + sum(part.count / count * (part.mean - origin) for part in filled)
        spreads = (p.count * (p.variance + (p.mean - mean) * (p.mean - mean)) for p in filled)
        return cls(
            count=count,
            nans=sum(part.nans for part in parts),
            infinities=sum(part.infinities for part in parts),
            minimum=min((p.minimum for p in parts if p.minimum is not None), default=None),
            maximum=max((p.maximum for p in parts if p.maximum is not None), default=None),
            mean=mean,
            variance=sum(spreads) / max(count, 1),
            is_exact=all(part.is_exact for part in parts),
        )

    @property
    def deviation(self) -> float:
        return math.sqrt(self.variance)


class Sampled(Sketch):
    """A summary of a sample, whose counts are scaled to the `total` values that it stands for."""

    total: float
    draws: float
    """The number of independent rows that would be as precise."""
    is_exact: bool

    @staticmethod
    def _pooled(parts: Sequence[Sampled]) -> dict[str, Any]:
        total = sum(part.total for part in parts)
        variance = sum(part.total**2 / part.draws for part in parts if part.draws)
        return {"total": total, "draws": total**2 / variance if variance else 0}


class Distribution(Sampled):
    points: bytes
    """Rising float64s, and then how many values each stands for."""
    rank_error: float = 0
    """How far thinning may have moved the share of values below any number."""

    @property
    def values(self) -> Numbers:
        return np.frombuffer(self.points, count=len(self.points) // 16)

    @property
    def counts(self) -> Numbers:
        return np.frombuffer(self.points, offset=len(self.points) // 2)

    @classmethod
    def merged(cls, parts: Sequence[Distribution]) -> Distribution:
        values = np.concatenate([part.values for part in parts])
        order = values.argsort(kind="stable")
        values, counts = values[order], np.concatenate([part.counts for part in parts])[order]
        firsts = np.concatenate([[True], values[1:] != values[:-1]]).nonzero()[0]
        return cls(
            points=values[firsts].tobytes() + np.add.reduceat(counts, firsts).tobytes(),
            rank_error=max(part.rank_error for part in parts),
            is_exact=all(part.is_exact for part in parts),
            **cls._pooled(parts),
        )

    @classmethod
    def of(cls, values: Numbers, counts: Numbers, draws: float, most: int) -> Distribution:
        """Keeps up to `most` distinct values whole; of more, only evenly spaced quantiles."""
        below, points = counts.cumsum(), min(_THINNED_POINTS, most // 2)
        total, is_exact = float(below[-1]), len(values) <= most
        if not is_exact:
            values = values[below.searchsorted(np.arange(0.5, points) * (total / points))]
            counts = np.full(points, total / points)
        return cls(
            points=np.concatenate([values, counts], dtype=np.float64).tobytes(),
            rank_error=0 if is_exact else 0.5 / points,
            total=total,
            draws=draws,
            is_exact=is_exact,
        )

    def scaled(self, total: int, most: int) -> Distribution:
        """Scaled to stand for `total` values, and no larger than `of` would make it."""
        if total == self.total and len(self.values) <= most:
            return self
        new = self.of(self.values, self.counts * (total / self.total), self.draws, most)
        is_exact = self.is_exact and new.is_exact and total == self.total
        rank_error = self.rank_error + new.rank_error
        return new.model_copy(update={"is_exact": is_exact, "rank_error": rank_error})

    def quantile(self, rank: float) -> float:
        """The least value that this share of all values does not exceed."""
        below = self.counts.cumsum()
        return float(self.values[below.searchsorted(rank * below[-1])])

    def shares_up_to(self, bounds: Numbers) -> Numbers:
        below = np.concatenate([[0], self.counts.cumsum()])
        return np.asarray(below[self.values.searchsorted(bounds, side="right")] / below[-1])


class TopValues(Sampled):
    """The most common values as text, the commonest first."""

    counts: dict[str, float]
    slack: float = 0
    """How much any value's count, listed or not, may lack because lists were cut."""

    @classmethod
    def merged(cls, parts: Sequence[TopValues]) -> TopValues:
        counts: dict[str, float] = {}
        for part in parts:
            for value, count in part.counts.items():
                counts[value] = counts.get(value, 0) + count
        ranked = sorted(counts.items(), key=itemgetter(1), reverse=True)[: _TOP_VALUES + 1]
        return cls(
            counts=dict(ranked[:_TOP_VALUES]),
            slack=sum(part.slack for part in parts) + sum(n for _, n in ranked[_TOP_VALUES:]),
            is_exact=all(part.is_exact and not part.slack for part in parts),
            **cls._pooled(parts),
        )

    def scaled(self, total: int) -> TopValues:
        """Scaled to stand for `total` values."""
        if (factor := total / self.total) == 1:
            return self
        counts = {value: round(count * factor, 2) for value, count in self.counts.items()}
        slack = self.slack * factor
        return TopValues(counts=counts, slack=slack, total=total, draws=self.draws, is_exact=False)


class Distinct(Sketch):
    """A theta sketch: every 63-bit hash under a threshold. It is exact up to `size` hashes."""

    size: int
    sketch: bytes
    """As Apache DataSketches serializes it: a head of one to three words, then the hashes."""

    @classmethod
    def of(cls, hashes: Numbers, threshold: int, size: int) -> Distinct:
        """From every hash under `threshold`, rising."""
        head = _THETA_HEAD.pack(*_THETA_KIND, len(hashes), threshold)
        return cls(size=size, sketch=head + hashes.tobytes())

    @classmethod
    def merged(cls, parts: Sequence[Distinct]) -> Distinct:
        size, threshold = min(part.size for part in parts), min(part._threshold for part in parts)
        # np.unique builds a hash table, which takes ten times as long.
        hashes = np.sort(np.concatenate([part._hashes for part in parts]))
        hashes = hashes[(hashes < threshold) & (np.diff(hashes, prepend=-1) != 0)]
        return cls.of(hashes[:size], int(hashes[size]) if len(hashes) > size else threshold, size)

    @property
    def count(self) -> int:
        return round(len(self._hashes) / (self._threshold / _NO_THRESHOLD))

    @property
    def is_exact(self) -> bool:
        return self._threshold == _NO_THRESHOLD

    @property
    def _hashes(self) -> Numbers:
        return np.frombuffer(self.sketch, "<i8")[self.sketch[0] :]  # The head's length comes first.

    @property
    def _threshold(self) -> int:
        """The shorter heads, of an empty, a one-item and an exact sketch, leave it out."""
        return _THETA_HEAD.unpack_from(self.sketch)[-1] if self.sketch[0] == 3 else _NO_THRESHOLD

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        words, rest = divmod(len(self.sketch), 8)
        if rest or not words or not 1 <= self.sketch[0] <= min(words, 3) or self._threshold <= 0:
            raise ValueError("this is not a theta sketch")
        return self

"""The statistics of one feature, over any days and splits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.schema.feature import Feature
from shardmill.stats.sketches import Distinct, Distribution, Moments, Sampled, Sketch, TopValues


class FeatureStatistics(Sketch):
    """Describes stored values: a default that readers fill in counts as missing.

    The values of lists and tensors are pooled. A figure that does not apply to the feature's type,
    or has no values to describe, is None. `estimates` names the figures that are not exact.
    """

    rows: int
    missing: int
    values: int = 0
    moments: Moments | None = None
    distribution: Distribution | None = None
    top: TopValues | None = None
    distinct: Distinct | None = None
    lengths: FeatureStatistics | None = None
    """Of the outer dimension of a list of any length. Missing lists are left out."""

    @classmethod
    def merged(cls, parts: Sequence[FeatureStatistics], without: str = "") -> FeatureStatistics:
        fields: dict[str, Any] = {
            name: sum(getattr(part, name) for part in parts)
            for name in ("rows", "missing", "values")
        }
        for name in ("moments", "distribution", "top", "distinct", "lengths"):
            found = [sketch for part in parts if (sketch := getattr(part, name))]
            if found and name != without:
                fields[name] = found[0].merged(found) if found[1:] else found[0]
        return cls(**fields)

    def scaled(self, detail: int) -> FeatureStatistics:
        """With the samples scaled to all values. Each row must have had the same chance."""
        finite = self.moments.count if self.moments else 0
        return self.model_copy(
            update={
                "distribution": self.distribution and self.distribution.scaled(finite, detail),
                "top": self.top and self.top.scaled(self.values),
                "lengths": self.lengths and self.lengths.scaled(detail),
            }
        )

    @property
    def missing_share(self) -> float:
        return self.missing / self.rows if self.rows else 0.0

    @property
    def mean(self) -> float | None:
        """Of the finite values, as are the deviation, the range and the quantiles."""
        return self.moments.mean if self.moments and self.moments.count else None

    @property
    def deviation(self) -> float | None:
        return self.moments.deviation if self.moments and self.moments.count else None

    @property
    def minimum(self) -> int | float | None:
        return self.moments.minimum if self.moments else None

    @property
    def maximum(self) -> int | float | None:
        return self.moments.maximum if self.moments else None

    def quantile(self, rank: float) -> float | None:
        if not 0 <= rank <= 1:
            raise ValueError(f"a quantile's rank is from 0 to 1, not {rank}")
        if rank in (0, 1):
            return self.maximum if rank else self.minimum
        return self.distribution.quantile(rank) if self.distribution else None

    @property
    def distinct_count(self) -> int | None:
        return min(self.distinct.count, self.values) if self.distinct else None

    def top_values(self, limit: int = 10) -> dict[str, int]:
        """The most common values, as text, with their counts."""
        ranked = list(self.top.counts.items()) if self.top else []
        return {value: round(count) for value, count in ranked[:limit]}

    @property
    def estimates(self) -> set[str]:
        names = set()
        if moments := self.moments:
            if not moments.is_exact:
                names |= {"mean", "deviation", "minimum", "maximum"}
            if not _is_whole(self.distribution, moments.count):
                names.add("quantile")
        if self.top and not _is_whole(self.top, self.values):
            names.add("top_values")
        if self.distinct and not self.distinct.is_exact:
            names.add("distinct_count")
        return names

    def as_read(self, feature: Feature) -> Moments | None:
        """The moments of a numeric feature once readers have filled in its default.

        The mean of these is a label's rate.
        """
        default = feature.default_array
        if default is None or default.dtype.kind == "O" or not self.missing:
            return self.moments
        values, repeats = np.unique(default, return_counts=True)
        parts = [
            _repeated(value, count * self.missing)
            for value, count in zip(values.tolist(), repeats.tolist(), strict=True)
        ]
        return Moments.merged([self.moments, *parts] if self.moments else parts)


type Statistics = dict[str, FeatureStatistics]
"""By feature."""


def _is_whole(sample: Sampled | None, count: int) -> bool:
    return sample.is_exact and sample.total == count if sample else not count


def _repeated(value: float, count: int) -> Moments:
    if math.isfinite(value):
        return Moments(count=count, minimum=value, maximum=value, mean=value)
    return Moments(count=0, nans=count * math.isnan(value), infinities=count * math.isinf(value))

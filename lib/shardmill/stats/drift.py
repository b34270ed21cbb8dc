"""How a day differs from the days before it, and how much of that chance alone could explain."""

import heapq
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from shardmill.dataset.manifest import Accounts, Matches
from shardmill.schema.feature import Feature
from shardmill.schema.pipeline import Drift
from shardmill.stats.figures import FeatureStatistics, Statistics
from shardmill.stats.sketches import Distribution, Sketch, TopValues

# Chance passes each of these about once in 10,000 comparisons, or less often.
_DEVIATIONS = 4
_LARGEST_GAP = 2.3  # Times the square root of 1/n + 1/m; the bound of Kolmogorov and Smirnov.
_COMPARED_VALUES, _LEAST_COUNT = 64, 5

type BySplit = Mapping[str, Statistics]
type Measure = Literal["rows_change", "missing_change", "distance", "match_change"]


class Change(Sketch):
    measure: Measure
    feature: str | None = None
    """Or the join whose match rate changed."""
    size: float
    noise: float
    """The size that two draws from one source could reach."""
    detail: str

    @property
    def is_real(self) -> bool:
        return self.size > self.noise

    def limit_in(self, limits: Drift) -> float | None:
        limit: float | None = getattr(limits, f"max_{self.measure}")
        return limit

    def __str__(self) -> str:
        subject = "" if self.feature is None else f"'{self.feature}' "
        return f"{subject}{self.measure.replace('_', ' ')} {self.size:.3f}: {self.detail}"


class DayDrift(Sketch):
    window: int
    """How many earlier days were asked for."""
    days: int
    """How many there were."""
    changes: list[Change]
    joins: list[Change] = []
    """Kept apart, because older readers refuse a measure that they do not know in `changes`."""

    @property
    def measured(self) -> list[Change]:
        return [*self.changes, *self.joins]

    @property
    def baseline(self) -> str:
        return "the day before" if self.days == 1 else f"the {self.days} days before"

    def real(self) -> list[Change]:
        """The changes that are more than noise, the largest first."""
        return sorted((c for c in self.measured if c.is_real), key=lambda change: -change.size)

    def past(self, limits: Drift) -> list[Change]:
        return [
            change
            for change in self.real()
            if (limit := change.limit_in(limits)) is not None and change.size > limit
        ]


class _Gap(NamedTuple):
    size: float
    noise: float
    detail: str


def measure_drift(
    day: BySplit,
    before: Sequence[BySplit],
    features: Mapping[str, Feature],
    window: int,
    rows: Accounts = Accounts(),  # noqa: B008 - it is immutable.
    rows_before: Sequence[Accounts] = (),
) -> DayDrift:
    """Compare the row count, and each feature and join with the earlier days that have it."""
    changes = [_rows_change(day, before)] if before else []
    for name, feature in features.items():
        if not ((old := _pooled(name, before)) and (new := _pooled(name, [day]))):
            continue
        gap = _share_gap("missing", new.missing, new.rows, old.missing, old.rows)
        changes.append(Change(measure="missing_change", feature=name, **gap._asdict()))
        if gaps := list(_value_gaps(new, old, feature)):
            gap = max(gaps, key=lambda gap: (gap.size > gap.noise, gap.size))
            changes.append(Change(measure="distance", feature=name, **gap._asdict()))
    earlier = sum(rows_before, Accounts())
    joins = [
        _match_change(name, matches, earlier.joins[name])
        for name, matches in rows.joins.items()
        if matches.rows and earlier.joins.get(name, Matches()).rows
    ]
    # The elements of one list have much in common, so together they may be just one draw.
    spread = math.sqrt(max(_elements_per_row(rows), _elements_per_row(earlier)))
    changes, joins = (
        [change.model_copy(update={"noise": change.noise * spread}) for change in found]
        for found in (changes, joins)
    )
    return DayDrift(window=window, days=len(before), changes=changes, joins=joins)


def _elements_per_row(rows: Accounts) -> float:
    return 1 + max(-rows.removed.get("explode", 0), 0) / max(rows.read, 1)


def _match_change(join: str, new: Matches, old: Matches) -> Change:
    gap = _share_gap("matched", new.matched, new.rows, old.matched, old.rows)
    return Change(measure="match_change", feature=join, **gap._asdict())


def _pooled(name: str, days: Sequence[BySplit]) -> FeatureStatistics | None:
    parts = [split[name] for day in days for split in day.values() if name in split]
    return FeatureStatistics.merged(parts, without="distinct") if parts else None


def _rows_change(day: BySplit, before: Sequence[BySplit]) -> Change:
    rows, *earlier = (
        sum(next(iter(split.values())).rows for split in one.values()) for one in (day, *before)
    )
    usual = statistics.median(earlier)
    deviation = math.sqrt((rows + usual) / 2 * (1 + 1 / len(earlier)))  # As of Poisson counts.
    return Change(
        measure="rows_change",
        size=abs(rows - usual) / max(usual, 1),
        noise=_DEVIATIONS * deviation / max(usual, 1),
        detail=f"{rows:,} rows, against a median of {usual:,.0f}",
    )


def _value_gaps(new: FeatureStatistics, old: FeatureStatistics, feature: Feature) -> Iterator[_Gap]:
    if new.lengths and old.lengths and new.lengths.distribution and old.lengths.distribution:
        yield _rank_gap("lengths", new.lengths.distribution, old.lengths.distribution)
    if feature.type == "timestamp":
        return  # Times move on every day.
    if new.distribution and old.distribution:
        yield _rank_gap("values", new.distribution, old.distribution)
    if new.top and old.top:
        yield _top_gap(new.top, old.top)
    if new.moments and old.moments:
        yield _share_gap("NaN or infinite", *_not_finite(new), *_not_finite(old))


def _not_finite(feature: FeatureStatistics) -> tuple[float, int]:
    """As a count among rows: the values of one list are not independent."""
    rows, finite = feature.rows - feature.missing, feature.moments.count if feature.moments else 0
    return rows * (1 - finite / feature.values), rows


def _share_gap(what: str, count: float, rows: int, old_count: float, old_rows: int) -> _Gap:
    share, old_share = count / rows, old_count / old_rows
    pooled, scale = (count + old_count) / (rows + old_rows), 1 / rows + 1 / old_rows
    # The second term is for small counts, whose tails are longer than the normal one.
    noise = _DEVIATIONS * math.sqrt(max(pooled * (1 - pooled), 0) * scale) + 2 * scale
    return _Gap(abs(share - old_share), noise, f"{share:.1%} {what}, against {old_share:.1%}")


def _rank_gap(what: str, new: Distribution, old: Distribution) -> _Gap:
    """The Kolmogorov-Smirnov distance."""
    bounds = np.concatenate([new.values, old.values])
    shares, old_shares = new.shares_up_to(bounds), old.shares_up_to(bounds)
    widest = np.abs(shares - old_shares).argmax()
    share, old_share = shares[widest], old_shares[widest]
    noise = _LARGEST_GAP * math.sqrt(1 / new.draws + 1 / old.draws)
    return _Gap(
        abs(share - old_share),
        noise + new.rank_error + old.rank_error,
        f"{share:.1%} of {what} are at most {bounds[widest]:g}, against {old_share:.1%}",
    )


def _top_gap(new: TopValues, old: TopValues) -> _Gap:
    """The share that the common values gained, or lost: their total variation distance."""
    shares, old_shares = ({v: n / top.total for v, n in top.counts.items()} for top in (new, old))
    # Chosen by both sides together, or the choice itself would look like a change.
    pooled = {
        value: round(shares.get(value, 0) * new.draws + old_shares.get(value, 0) * old.draws)
        for value in shares | old_shares
    }
    common = ((count, value) for value, count in pooled.items() if count >= _LEAST_COUNT)
    values = [value for _, value in heapq.nlargest(_COMPARED_VALUES, common)]
    if not values:
        return _Gap(0, 1, "no value is common")
    now, then = (np.array([side.get(v, 0) for v in values]) for side in (shares, old_shares))
    gains = (now - then - old.slack / old.total).clip(0)
    losses = (then - now - new.slack / new.total).clip(0)
    spread = sum(math.sqrt(pooled[value] / (new.draws + old.draws)) for value in values)
    most = int((gains + losses).argmax())
    return _Gap(
        max(gains.sum(), losses.sum()),
        (spread / 2 + _LARGEST_GAP) * math.sqrt(1 / new.draws + 1 / old.draws),
        f"{now[most]:.1%} of values are {values[most]!r}, against {then[most]:.1%}",
    )

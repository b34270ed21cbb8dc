"""The page's charts, as plain elements that the style sheet lays out."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shardmill.stats.figures import FeatureStatistics
from shardmill.stats.report.markup import Html, tag
from shardmill.stats.report.wording import percent
from shardmill.stats.sketches import Distribution

_BINS = 24
_TAIL = 0.01
_COLOURS = 4


def columns(
    series: Sequence[Sequence[float]], titles: Sequence[str], ends: tuple[str, str], top: str = ""
) -> Html:
    """Stacked columns, each with a title to hover over, between the two `ends` of the axis."""
    stacks = list(zip(*series, strict=True))
    highest = max(map(sum, stacks)) or 1
    bars = (
        tag(
            "div",
            (
                tag(f"i.c{n % _COLOURS}", style=f"height:{value / highest:.1%}")
                for n, value in enumerate(stack)
                if value
            ),
            title=title,
        )
        for stack, title in zip(stacks, titles, strict=True)
    )
    return tag("div.chart", top and tag("small", top), tag("div.columns", bars), axis(*ends))


def axis(first: str, last: str) -> Html:
    return tag("div.axis", tag("span", first), tag("span", last if last != first else ""))


def legend(names: Sequence[str]) -> Html:
    return tag("span.legend", ((tag(f"i.c{n % _COLOURS}"), name) for n, name in enumerate(names)))


def histogram(
    found: FeatureStatistics, distribution: Distribution, shown: Callable[[float], str]
) -> Html:
    """Far outliers would flatten the rest, so they are gathered in the outer bins."""
    values, least, most = distribution.values, found.minimum or 0, found.maximum or 0
    low, high = distribution.quantile(_TAIL), distribution.quantile(1 - _TAIL)
    if low == high or most - least < 1.5 * (high - low):
        low, high = float(least), float(most)
    bins, width = _BINS, high / _BINS - low / _BINS
    is_whole = bool((values == values.round()).all()) and high - low < 2**53
    if is_whole or not width:
        width = math.ceil((high - low + 1) / _BINS)
        bins = int((high - low) // width) + 1
    with np.errstate(over="ignore"):
        indices = ((values - low) / width).clip(0, bins - 1).astype(int)
    shares = np.bincount(indices, distribution.counts, bins) / distribution.total
    labels = [f"from {shown(low + n * width)}" for n in range(bins)]
    if is_whole and width == 1:
        labels = [shown(low + n) for n in range(bins)]
    first = f"≤ {shown(low)}" if float(least) < low else shown(low)
    last = f"≥ {shown(high)}" if float(most) > high else shown(high)
    titles = [f"{label}: {percent(share)}" for label, share in zip(labels, shares, strict=True)]
    return columns([shares.tolist()], titles, (first, last))


def ranking(shares: Mapping[str, float], mark: str) -> Html:
    most = max(shares.values())
    rows = (
        (
            tag("bdi", value, title=value) if value else tag("em", "empty"),
            tag("span", tag("i.c0", style=f"width:{share / most:.1%}")),
            tag("small", mark + percent(share)),
        )
        for value, share in shares.items()
    )
    return tag("div.ranking", rows)

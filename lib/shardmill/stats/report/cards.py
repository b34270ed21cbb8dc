"""A card for each feature: its histogram or top values, and its figures."""

from collections.abc import Callable, Iterator

from shardmill.schema.feature import Feature
from shardmill.stats.figures import FeatureStatistics
from shardmill.stats.report.charts import histogram, ranking
from shardmill.stats.report.markup import Html, tag
from shardmill.stats.report.wording import moment, number, percent

_TOP_VALUES = 6


def card(name: str, feature: Feature, found: FeatureStatistics) -> Html:
    shape = ", ".join(str(size or "any") for size in feature.shape)
    kind = (
        feature.type + (shape and f" [{shape}]") + f" · {feature.role}" * (feature.role != "input")
    )
    shown = moment if feature.type == "timestamp" else number
    figures = (tag("div", tag("dt", a), tag("dd", b)) for a, b in _figures(feature, found, shown))
    return tag(
        "article",
        tag("h3", tag("bdi", name), tag("small", kind)),
        _chart(found, shown),
        tag("dl.wide" if feature.type == "timestamp" else "dl", figures),
        found.lengths
        and tag("div.lengths", tag("small", "list length"), _chart(found.lengths, number)),
    )


def _chart(found: FeatureStatistics, shown: Callable[[float], str]) -> Html:
    if found.distribution and not (found.top and (found.distinct_count or 0) <= _TOP_VALUES):
        return histogram(found, found.distribution, shown)
    if top := found.top_values(_TOP_VALUES):
        shares = {value: count / found.values for value, count in top.items()}
        return ranking(shares, _mark(found, "top_values"))
    return tag("p.none", "no finite values" if found.values else "no values")


def _figures(
    feature: Feature, found: FeatureStatistics, shown: Callable[[float], str]
) -> Iterator[tuple[str, str]]:
    yield "missing", percent(found.missing_share)
    if found.distinct_count is not None:
        yield "distinct", _mark(found, "distinct_count") + number(found.distinct_count)
    names = ["minimum", "maximum", *["mean", "deviation"] * (feature.type != "timestamp")]
    for name in names:
        if (value := getattr(found, name)) is not None:
            yield name, _mark(found, name) + shown(value)
    for name, rank in [("median", 0.5), ("99%", 0.99)]:
        if feature.type != "timestamp" and (value := found.quantile(rank)) is not None:
            yield name, _mark(found, "quantile") + shown(value)
    if moments := found.moments:
        counts = {"NaN": moments.nans, "infinite": moments.infinities}
        yield from ((what, _mark(found, "mean") + number(n)) for what, n in counts.items() if n)
    if found.lengths:
        yield "mean length", number(found.lengths.mean or 0)
        yield "longest", number(found.lengths.maximum or 0)


def _mark(found: FeatureStatistics, figure: str) -> str:
    return "≈" * (figure in found.estimates)

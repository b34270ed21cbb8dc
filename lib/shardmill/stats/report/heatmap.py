"""Drift over time: a line for each measure that moved, and a cell for each day."""

from collections.abc import Sequence

from shardmill.stats.drift import Change
from shardmill.stats.report.charts import axis
from shardmill.stats.report.markup import Html, tag
from shardmill.stats.report.timeline import DayFacts

_LINES = 20
_FULL_COLOUR = 0.5
_NAMES = {"rows_change": "row count", "missing_change": "missing share", "distance": "distribution"}


def heatmap(days: Sequence[DayFacts]) -> Html:
    lines: dict[tuple[str | None, str], dict[int, Change]] = {}
    for number, day in enumerate(days):
        for change in day.drift.changes:
            lines.setdefault((change.feature, change.measure), {})[number] = change
    if not lines:
        return tag("p.none", "Drift needs at least two days.")
    peaks = {key: max(c.size * c.is_real for c in line.values()) for key, line in lines.items()}
    moved = sorted((key for key in lines if key[0] and peaks[key]), key=lambda key: -peaks[key])
    rows = (
        (
            tag("span", tag("bdi", key[0] or ""), " ", tag("small", _NAMES[key[1]])),
            tag("div.cells", (_cell(day, lines[key].get(n)) for n, day in enumerate(days))),
            tag("small", f"{peaks[key]:.2f}" if peaks[key] else ""),
        )
        for key in [(None, "rows_change"), *moved[:_LINES]]
    )
    ends = axis(str(days[0].manifest.day), str(days[-1].manifest.day))
    rest = "Every other measure stayed within sampling noise."
    if moved[_LINES:]:
        rest = f"{len(moved) - _LINES:,} more measures moved by less."
    return tag("div", tag("div.heatmap", rows, tag("span"), ends), tag("small", rest))


def _cell(day: DayFacts, change: Change | None) -> Html:
    if change is None:
        return tag("i.blank", title=f"{day.manifest.day}: nothing to compare")
    title = f"{day.manifest.day}: {change}"
    if not change.is_real:
        return tag("i", title=f"{title} (within noise)")
    return tag(
        "i.moved", title=title, style=f"opacity:{min(0.2 + change.size / _FULL_COLOUR, 1):.2f}"
    )

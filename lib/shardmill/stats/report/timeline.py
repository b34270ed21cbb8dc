"""What the report shows of each day, from one reading of the days' statistics."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardmill.dataset.backfill import builds_before
from shardmill.dataset.manifest import Accounts, Manifest
from shardmill.dataset.selection import Selection
from shardmill.schema.schema import Schema
from shardmill.stats.drift import BySplit, Change, DayDrift, measure_drift
from shardmill.stats.figures import Statistics
from shardmill.stats.report.charts import axis
from shardmill.stats.report.markup import Html, tag
from shardmill.stats.stored import merge, read_day, read_days, total_of

_LINES = 20
_FULL_COLOUR = 0.5
_NAMES = {
    "rows_change": "row count",
    "missing_change": "missing share",
    "distance": "distribution",
    "match_change": "match rate",
}


class DayFacts(NamedTuple):
    manifest: Manifest
    drift: DayDrift
    label_rates: dict[str, float]


def read_timeline(selection: Selection) -> tuple[list[DayFacts], Statistics]:
    """Drift is measured again, since earlier days may have been built or rebuilt later."""
    stored = read_day(selection.run_of(selection.manifests[-1])).drift
    window, schema = stored.window if stored else 1, selection.schema
    newest = selection.definitions[max(selection.definitions)]
    earlier = builds_before(selection.store, selection.days[0], window, newest)
    manifests = [*earlier, *selection.manifests]
    facts: list[DayFacts] = []

    def days() -> Iterator[Statistics]:
        before: deque[BySplit] = deque(maxlen=window)
        rows_before: deque[Accounts] = deque(maxlen=window)
        files = read_days([selection.run_of(manifest) for manifest in manifests])
        for number, (manifest, file) in enumerate(zip(manifests, files, strict=True)):
            splits = file.of(selection)
            if number >= len(earlier):
                drift = measure_drift(
                    splits, before, schema.features, window, manifest.rows, rows_before
                )
                day = merge(splits.values())
                facts.append(DayFacts(manifest, drift, label_rates(schema, day)))
                yield day
            before.append(splits)
            rows_before.append(manifest.rows)

    return facts, total_of(selection, days())


def label_rates(schema: Schema, found: Statistics) -> dict[str, float]:
    return {
        name: moments.mean
        for name in schema.names("label")
        if name in found
        and (moments := found[name].as_read(schema.features[name]))
        and moments.count
    }


def heatmap(days: Sequence[DayFacts]) -> Html:
    """Drift over time: a line for each measure that moved, and a cell for each day."""
    lines: dict[tuple[str | None, str], dict[int, Change]] = {}
    for number, day in enumerate(days):
        for change in day.drift.measured:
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

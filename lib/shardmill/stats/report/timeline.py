"""What the report shows of each day, from one reading of the days' statistics."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from shardmill.dataset.manifest import Manifest
from shardmill.dataset.selection import Selection
from shardmill.schema.schema import Schema
from shardmill.stats.drift import BySplit, DayDrift, measure_drift
from shardmill.stats.figures import Statistics
from shardmill.stats.stored import days_before, merge, read_day, read_days, total_of


class DayFacts(NamedTuple):
    manifest: Manifest
    drift: DayDrift
    label_rates: dict[str, float]


def read_timeline(selection: Selection) -> tuple[list[DayFacts], Statistics]:
    """Drift is measured again, since earlier days may have been built or rebuilt later."""
    stored = read_day(selection.run_of(selection.manifests[-1])).drift
    window, schema = stored.window if stored else 1, selection.schema
    earlier = days_before(selection.store, selection.days[0], window)
    manifests = [*earlier, *selection.manifests]
    facts: list[DayFacts] = []

    def days() -> Iterator[Statistics]:
        before: deque[BySplit] = deque(maxlen=window)
        files = read_days([selection.run_of(manifest) for manifest in manifests])
        for number, (manifest, file) in enumerate(zip(manifests, files, strict=True)):
            splits = file.of(selection)
            if number >= len(earlier):
                drift = measure_drift(splits, before, schema.features, window)
                day = merge(splits.values())
                facts.append(DayFacts(manifest, drift, label_rates(schema, day)))
                yield day
            before.append(splits)

    return facts, total_of(selection, days())


def label_rates(schema: Schema, found: Statistics) -> dict[str, float]:
    return {
        name: moments.mean
        for name in schema.names("label")
        if name in found
        and (moments := found[name].as_read(schema.features[name]))
        and moments.count
    }

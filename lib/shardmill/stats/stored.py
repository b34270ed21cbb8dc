"""Each run's statistics file, and their sum over a selection. No shard is read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched

from pydantic import ConfigDict

from shardmill.dataset.manifest import Document
from shardmill.dataset.run import Run
from shardmill.dataset.selection import Selection
from shardmill.dataset.storage import overlapped
from shardmill.dataset.store import day_name
from shardmill.errors import DatasetError
from shardmill.stats.drift import DayDrift
from shardmill.stats.figures import FeatureStatistics, Statistics

_READ_TOGETHER = 16


class DayStatistics(Document):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    splits: dict[str, Statistics]
    """A split without rows is left out."""
    drift: DayDrift | None = None
    """As it was when the day was published."""

    def of(self, selection: Selection) -> dict[str, Statistics]:
        return {split: found for split, found in self.splits.items() if split in selection.splits}


def statistics_of(selection: Selection) -> Statistics:
    """Each feature's statistics over the selected days and splits.

    A feature is missing from every row of the days that were built without it.
    """
    runs = [selection.run_of(manifest) for manifest in selection.manifests]
    return total_of(
        selection, (part for day in read_days(runs) for part in day.of(selection).values())
    )


def total_of(selection: Selection, parts: Iterable[Statistics]) -> Statistics:
    total, rows = merge(parts), len(selection)
    nothing = FeatureStatistics(rows=0, missing=0)
    return {
        name: found.model_copy(update={"rows": rows, "missing": found.missing + rows - found.rows})
        for name in selection.schema.features
        for found in [total.get(name, nothing)]
    }


def merge(parts: Iterable[Statistics]) -> Statistics:
    """Each feature over the parts that have it. Only a few parts are held at a time."""
    held: list[Statistics] = []
    for part in filter(None, parts):
        held = [_merged(held), part] if len(held) > _READ_TOGETHER else [*held, part]
    return held[0] if len(held) == 1 else _merged(held)


def read_days(runs: Sequence[Run]) -> Iterator[DayStatistics]:
    return (day for group in read_in_groups(read_day, runs) for day in group)


def read_in_groups[T, R](read: Callable[[T], R], items: Iterable[T]) -> Iterator[list[R]]:
    """Statistics are too large to hold for every task, or every day, at once."""
    return (overlapped(read, group) for group in batched(items, _READ_TOGETHER, strict=False))


def read_day(run: Run) -> DayStatistics:
    try:
        return DayStatistics.parse(run.statistics.read(), run.statistics)
    except FileNotFoundError:
        day = day_name(run.day) if run.day else "the dataset"
        raise DatasetError(f"{run.statistics} is missing: build {day} again") from None


def _merged(parts: Sequence[Statistics]) -> Statistics:
    names = dict.fromkeys(name for part in parts for name in part)
    return {n: FeatureStatistics.merged([part[n] for part in parts if n in part]) for n in names}

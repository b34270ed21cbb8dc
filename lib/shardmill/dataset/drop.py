"""Dropping days, and bringing back builds that `vacuum` has not removed yet."""

import datetime as dt
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shardmill.dataset.commits import Change, commit, now
from shardmill.dataset.manifest import Accounts, Manifest
from shardmill.dataset.run import new_run_name
from shardmill.dataset.snapshot import snapshot
from shardmill.dataset.store import Day, Store, days_in_words, is_between
from shardmill.errors import DatasetError, PipelineError
from shardmill.schema.evolution import clashes
from shardmill.schema.steps import whole_days

_EMPTY = {"rows": Accounts(), "splits": {}, "fingerprint": {}, "tables": {}, "logic": None}


class Restored(NamedTuple):
    days: list[Day]
    gone: list[Day]
    """Dropped days whose builds have been removed."""


def drop(store: Store, start: Day, end: Day, *, dry_run: bool = False) -> list[dt.date]:
    """Drop the days from `start` to `end`, all at once. Their builds stay until `vacuum`."""

    def choose(days: list[dt.date]) -> list[dt.date]:
        chosen = [day for day in days if is_between(day, start, end)]
        if chosen and chosen == days and not (start and end):
            raise PipelineError(
                f"that would drop every day of {store.root}: if you mean it, pass both "
                f"--from {days[0]} and --to {days[-1]}"
            )
        return chosen

    return _drop(store, choose, dry_run)


def expire(
    store: Store, keep: dt.timedelta | None, *, spare: Day = None, dry_run: bool = False
) -> list[dt.date]:
    """Drop the days that `output.keep` no longer covers, but for `spare`."""

    def choose(days: list[dt.date]) -> list[dt.date]:
        first = first_kept(keep, days)
        return [day for day in days if day < first and day != spare]

    return _drop(store, choose, dry_run) if keep else []


def first_kept(keep: dt.timedelta | None, days: Iterable[Day]) -> dt.date:
    """Counted back from the newest of `days`, so logs that stop never empty a dataset."""
    today = now().date()  # Nor does one day that was built under a wrong date.
    newest = max((day for day in days if day and day <= today), default=None)
    if not (keep and newest):
        return dt.date.min
    return dt.date.fromordinal(max(newest.toordinal() - whole_days(keep) + 1, 1))


def _drop(
    store: Store, choose: Callable[[list[dt.date]], list[dt.date]], dry_run: bool
) -> list[dt.date]:
    def make(change: Change) -> list[dt.date]:
        current = {manifest.day: manifest for manifest in store.current() if manifest.day}
        days, keys = choose(list(current)), {"dropped": True, "started": now()} | _EMPTY
        change.publish([current[d].model_copy(update=keys | {"run": new_run_name()}) for d in days])
        change.discard(lambda _, day, __: day in days)
        return days

    return make(Change(store, now())) if dry_run else commit(store, make)


def restore(
    store: Store,
    start: Day,
    end: Day,
    as_of: dt.datetime | None,
    holds_forgotten: Callable[[Store, Manifest], bool],
    *,
    dry_run: bool = False,
) -> Restored:
    """Publish again the builds that the days had at `as_of`, or else before they were dropped."""

    def make(change: Change) -> Restored:
        latest, gone = store.latest(), list[Day]()
        if as_of:
            builds = [m for m in snapshot(store, as_of, start, end).manifests if not m.dropped]
        else:
            dropped = [d for d, m in latest.items() if m.dropped and is_between(d, start, end)]
            before = {day: change.versions[day][-1] - 1 for day in dropped}
            gone = [day for day in dropped if before[day] not in change.versions[day]]
            builds = store.manifests(item for item in before.items() if item[0] not in gone)
        builds = [build for build in builds if build.run != latest[build.day].run]
        if builds:
            _check_fit(store, latest | {build.day: build for build in builds})
            _check_keys(store, builds, holds_forgotten)
        return Restored([manifest.day for manifest in change.publish(builds)], gone)

    return make(Change(store, now())) if dry_run else commit(store, make)


def _check_fit(store: Store, manifests: dict[Day, Manifest]) -> None:
    builds = [manifest for manifest in manifests.values() if not manifest.dropped]
    definitions = {number: store.definition(number) for number in {b.definition for b in builds}}
    newest = definitions[max(definitions)]
    unfit = {number for number, old in definitions.items() if clashes(old, newest)}
    if days := [build.day for build in builds if build.definition in unfit]:
        raise DatasetError(
            f"nothing was restored, since the schema of {days_in_words(days)} would clash with "
            "that of the other days: build days again with `shardmill ingest --date`, or restore "
            "all with --as-of after dropping those that came later"
        )


def _check_keys(
    store: Store, builds: list[Manifest], holds_forgotten: Callable[[Store, Manifest], bool]
) -> None:
    last = store.last_number("forgotten")
    if days := [b.day for b in builds if b.forgotten < last and holds_forgotten(store, b)]:
        raise DatasetError(
            f"nothing was restored, since the builds of {days_in_words(days)} hold keys that have "
            "been forgotten: build those days again with `shardmill ingest --date`"
        )

"""What readers see of a dataset, now or at an earlier time."""

import bisect
import datetime as dt
from typing import NamedTuple

from shardmill.dataset.manifest import Commit, Manifest, Times
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Day, Store, days_in_words, is_between, manifest_version
from shardmill.errors import DatasetError, PipelineError, ShardmillError

type TimeLike = dt.datetime | dt.date | str | None
_EVER = dt.datetime.min.replace(tzinfo=dt.UTC)


class Snapshot(NamedTuple):
    manifests: list[Manifest]
    """One for each day, dropped days too."""
    vocabulary: int
    time: dt.datetime
    """Of the last change in it. Whatever is committed later has a later time."""


def as_time(time: TimeLike) -> dt.datetime | None:
    """Text without a zone is in UTC, and a date stands for its start."""
    if time is None:
        return None
    if isinstance(time, dt.datetime) and time.utcoffset() is None:
        raise PipelineError(f"as_of {time} has no time zone: give it one, as with `astimezone()`")
    try:
        parsed = dt.datetime.fromisoformat(str(time))
        return parsed.replace(tzinfo=parsed.tzinfo or dt.UTC).astimezone(dt.UTC)
    except ValueError, OverflowError:
        raise PipelineError(
            f"{time!r} is not a time: write it as 2026-01-31T12:00:00Z, or as a date"
        ) from None


def snapshot(
    store: Store, as_of: dt.datetime | None = None, start: Day = None, end: Day = None
) -> Snapshot:
    """Whole commits only. If a build of that time is gone, that is an error."""
    while True:
        number, last = store.last_commit()
        try:
            manifests = _manifests(store, number, last, as_of, start, end)
            break
        except ShardmillError:
            if not store.commit_location(number + 1).exists():  # Else it removed what was listed.
                raise
    if last and as_of and as_of < last.time:
        number = bisect.bisect(range(1, number), as_of, key=lambda n: store.commit(n).time)
        last = store.commit(number) if number else None
    vocabulary, time = (last.vocabulary, last.time) if last else _before_commits(store, as_of)
    return Snapshot(manifests, vocabulary, max([time, *(m.time for m in manifests)]))


def _manifests(
    store: Store, number: int, last: Commit | None, as_of: dt.datetime | None, start: Day, end: Day
) -> list[Manifest]:
    versions, pending = _with_pending(store, last)

    def is_seen(times: Times) -> bool:
        if as_of and times.time > as_of:
            return False
        # One of a later commit is not, unless the files of such commits have been lost.
        is_later = times.committed and times.committed > (last.time if last else _EVER)
        return not (is_later and store.commit_location(number + 1).exists())

    left = {day: numbers for day, numbers in versions.items() if is_between(day, start, end)}
    found, gone = dict[Day, Manifest](), list[Day]()
    while left:  # Each round goes one manifest further back, for all days at once.
        wanted = {day: store.manifest_location(day, numbers[-1]) for day, numbers in left.items()}
        stored = iter(store.contents([each for each in wanted.values() if each not in pending]))
        for day, location in wanted.items():
            content, (*older, newest) = pending.get(location) or next(stored), left.pop(day)
            times = (Times if as_of and older else Manifest).parse(content, location)
            if is_seen(times):
                found[day] = (
                    times if isinstance(times, Manifest) else Manifest.parse(content, location)
                )
            elif older[-1:] == [newest - 1]:
                left[day] = older
            elif newest > 1 and not _came_after(times, as_of):
                gone.append(day)
    if gone:
        raise DatasetError(
            f"{store.root} cannot be read as of {as_of or 'now'}: the builds that it had then of "
            f"{days_in_words(gone)} have been removed, by `vacuum` or `forget --now`. "
            "`vacuum --retain` says how long builds are kept."
        )
    return [found[day] for day in sorted(found, key=str)]


def _with_pending(
    store: Store, last: Commit | None
) -> tuple[dict[Day, list[int]], dict[Location, bytes]]:
    """Each day's numbers once the last commit is carried out, and the manifests that it holds."""
    versions, pending = store.versions(), {}
    for path, text in last.files.items() if last else ():
        if version := manifest_version(path.removeprefix("manifests/")):
            day, number = version
            versions[day] = sorted({*versions.get(day, ()), number})
            if text is None:
                versions[day].remove(number)
            else:
                pending[store.root / path] = text.encode()
    return versions, pending


def _came_after(times: Times, as_of: dt.datetime | None) -> bool:
    """Whether the day is known to have been first published later."""
    return bool(as_of and times.first_committed and times.first_committed > as_of)


def _before_commits(store: Store, as_of: dt.datetime | None) -> tuple[int, dt.datetime]:
    """A vocabulary of an older release has no time but its file's."""
    for version in range(store.last_number("vocabularies"), 0, -1):
        written = (store.root / f"vocabularies/{version:06}.json").modified()
        if written and (as_of is None or written <= as_of):
            return version, written
    return 0, _EVER

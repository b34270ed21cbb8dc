"""The folders of a dataset, and the numbered files in them."""

import datetime as dt
import os
import re
from collections import defaultdict
from collections.abc import Iterable

from shardmill.dataset.manifest import Commit, Manifest, StoredDefinition
from shardmill.dataset.storage import Location, overlapped
from shardmill.errors import DatasetError, PipelineError
from shardmill.schema.evolution import Definition

type Day = dt.date | None
"""None is the one partition of an undated dataset."""
type DayLike = dt.date | str | None

UNDATED = "undated"
FOLDERS = (
    *("backfills", "commits", "forgotten", "logic", "lookback"),
    *("manifests", "runs", "schemas", "vocabularies"),
)
OWN_FILE = re.compile(
    r"(manifests|runs|schemas|vocabularies)/|(commits|forgotten)/\d{6,}\.json$"
    r"|(backfills|logic)/[0-9a-f]{16,}\.[^/]*json$|lookback/[^/]+/[0-9a-f]{8}-[0-9a-f]{32}-"
)
"""Matches a path in a dataset. The later folders have names that logs beside it may have too."""
DAY_NAME = rf"\d{{4}}-\d\d-\d\d|{UNDATED}"
_MANIFEST = re.compile(rf"({DAY_NAME})\.(?!0{{6}})(\d{{6}})\.json")
_WAITING = re.compile(rf"([0-9a-f]{{16}})\.({DAY_NAME})\.([\w-]+)\.json")
_NUMBERED = re.compile(r"(\d{6,})\.json")


def as_day(day: DayLike) -> Day:
    if isinstance(day, dt.datetime):
        return day.date()
    try:
        return dt.date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise PipelineError(f"'{day}' is not a date: write it as 2026-01-31") from None


def day_name(day: Day) -> str:
    return day.isoformat() if day else UNDATED


def named_day(name: str) -> Day:
    return None if name == UNDATED else as_day(name)


def is_between(day: Day, start: Day, end: Day) -> bool:
    return day is None or (start or day) <= day <= (end or day)


def manifest_version(name: str) -> tuple[Day, int] | None:
    """The day and number in a manifest's file name."""
    match = _MANIFEST.fullmatch(name)
    return match and (named_day(match[1]), int(match[2]))


def days_in_words(days: Iterable[Day]) -> str:
    """Such as `2026-01-01 to 2026-01-05, 2026-01-09`."""
    spans = [
        f"{first} to {last}" if last != first else day_name(first) for first, last in spans_of(days)
    ]
    return ", ".join(spans if len(spans) <= 8 else [*spans[:4], "...", *spans[-3:]])


def spans_of(days: Iterable[Day]) -> list[tuple[Day, Day]]:
    """The first and last of each stretch of days in a row."""
    spans: list[tuple[Day, Day]] = []
    for day in sorted(set(days), key=day_name):
        last = spans[-1][1] if spans else None
        spans.append((spans.pop()[0] if day and last and (day - last).days == 1 else day, day))
    return spans


class Store:
    """Reads what is there now; every call looks again. Readers need a `snapshot` instead."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Location.of(root)

    def manifest_location(self, day: Day, version: int) -> Location:
        return self.root / f"manifests/{day_name(day)}.{version:06}.json"

    def definition_location(self, number: int) -> Location:
        return self.root / f"schemas/{number:06}.json"

    def run_location(self, day: Day, run: str) -> Location:
        return self.root / f"runs/{day_name(day)}/{run}"

    def commit_location(self, number: int) -> Location:
        return self.root / f"commits/{number:06}.json"

    def backfill_location(self, backfill: str) -> Location:
        return self.root / f"schemas/backfill-{backfill}.json"

    def waiting_location(self, backfill: str, day: Day, run: str) -> Location:
        return self.root / f"backfills/{backfill}.{day_name(day)}.{run}.json"

    def versions(self) -> dict[Day, list[int]]:
        """Each day's manifest numbers, rising, by rising day. Dropped days are among them."""
        versions, names = defaultdict(list), (self.root / "manifests").names()
        for day, number in filter(None, map(manifest_version, names)):
            versions[day].append(number)
        return dict(versions)

    def last_version(self, day: Day) -> int:
        """0 for a day that has never been published."""
        return self.versions().get(day, [0])[-1]

    def manifests(self, versions: Iterable[tuple[Day, int]]) -> list[Manifest]:
        return self._manifests([self.manifest_location(*version) for version in versions])

    def latest(self, start: Day = None, end: Day = None) -> dict[Day, Manifest]:
        """The newest manifest of each day, dropped or not, both ends included."""
        last = {
            d: numbers[-1] for d, numbers in self.versions().items() if is_between(d, start, end)
        }
        return dict(zip(last, self.manifests(last.items()), strict=True))

    def current(self, start: Day = None, end: Day = None) -> list[Manifest]:
        """The build of each stored day, both ends included."""
        return [manifest for manifest in self.latest(start, end).values() if not manifest.dropped]

    def waiting_names(self) -> list[tuple[str, Day, str]]:
        """The backfill, day and run of each build that waits, in that order."""
        matches = map(_WAITING.fullmatch, (self.root / "backfills").names())
        return [(match[1], named_day(match[2]), match[3]) for match in matches if match]

    def waiting(self, backfill: str | None = None) -> list[Manifest]:
        """The builds that wait in one backfill, or in any."""
        while True:
            listed = [names for names in self.waiting_names() if backfill in (None, names[0])]
            try:
                return self._manifests([self.waiting_location(*names) for names in listed])
            except DatasetError:
                if set(listed) <= set(self.waiting_names()):
                    raise

    def builds(self) -> list[Manifest]:
        """Those that readers see, and those that they may come to see."""
        # In this order, none is missed while a backfill ends.
        found = {(m.day, m.run): m for m in [*self.waiting(), *self.current()]}
        return sorted(found.values(), key=lambda manifest: day_name(manifest.day))

    def last_commit(self) -> tuple[int, Commit | None]:
        number = self.last_number("commits")
        return number, self.commit(number) if number else None

    def commit(self, number: int) -> Commit:
        location = self.commit_location(number)
        return Commit.parse(_read(location), location)

    def last_definition_number(self) -> int:
        return self.last_number("schemas")

    def last_number(self, folder: str) -> int:
        """Of the numbered files in a folder; 0 when there is none."""
        matches = map(_NUMBERED.fullmatch, (self.root / folder).names())
        return max((int(match[1]) for match in matches if match), default=0)

    def definition(self, number: int) -> Definition:
        return self.stored_definition(number).definition

    def definition_of(self, manifest: Manifest) -> Definition:
        if manifest.backfill is None:
            return self.definition(manifest.definition)
        location = self.backfill_location(manifest.backfill)
        return StoredDefinition.parse(_read(location), location).definition

    def stored_definition(self, number: int) -> StoredDefinition:
        location = self.definition_location(number)
        return StoredDefinition.parse(_read(location), location)

    def stored_definitions(self) -> dict[int, StoredDefinition]:
        numbers = range(1, self.last_definition_number() + 1)
        return dict(zip(numbers, overlapped(self.stored_definition, numbers), strict=True))

    def contents(self, locations: list[Location]) -> Iterable[bytes]:
        return map(_read, locations) if self.root.is_local else overlapped(_read, locations)

    def _manifests(self, locations: list[Location]) -> list[Manifest]:
        return list(map(Manifest.parse, self.contents(locations), locations, strict=True))


def _read(location: Location) -> bytes:
    try:
        return location.read()
    except FileNotFoundError:
        raise DatasetError(f"{location} is missing: restore it, or build its days again") from None

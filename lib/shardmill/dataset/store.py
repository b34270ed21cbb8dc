"""The folders of a dataset, and the numbered files in them."""

import datetime as dt
import os
import re
from collections import defaultdict
from collections.abc import Iterable

from shardmill.dataset.manifest import Manifest, StoredDefinition
from shardmill.dataset.storage import Location, overlapped
from shardmill.errors import DatasetError, PipelineError
from shardmill.schema.evolution import Definition

type Day = dt.date | None
"""None is the one partition of an undated dataset."""
type DayLike = dt.date | str | None

UNDATED = "undated"
FOLDERS = ("manifests", "runs", "schemas", "vocabularies")
DAY_NAME = rf"\d{{4}}-\d\d-\d\d|{UNDATED}"
_MANIFEST = re.compile(rf"({DAY_NAME})\.(\d{{6}})\.json")
_NUMBERED = re.compile(r"(\d{6})\.json")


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


class Store:
    """Reads what is there now; every call looks again."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Location.of(root)

    def manifest_location(self, day: Day, version: int) -> Location:
        return self.root / f"manifests/{day_name(day)}.{version:06}.json"

    def definition_location(self, number: int) -> Location:
        return self.root / f"schemas/{number:06}.json"

    def run_location(self, day: Day, run: str) -> Location:
        return self.root / f"runs/{day_name(day)}/{run}"

    def versions(self) -> dict[Day, list[int]]:
        """Each day's manifest numbers, rising, by rising day."""
        versions = defaultdict(list)
        for name in sorted((self.root / "manifests").entries()):
            if match := _MANIFEST.fullmatch(name):
                versions[named_day(match[1])].append(int(match[2]))
        return dict(versions)

    def last_version(self, day: Day) -> int:
        """0 for a day that has never been published."""
        return self.versions().get(day, [0])[-1]

    def manifests(self, versions: Iterable[tuple[Day, int]]) -> list[Manifest]:
        locations = [self.manifest_location(*version) for version in versions]
        contents = map(_read, locations) if self.root.is_local else overlapped(_read, locations)
        return list(map(Manifest.parse, contents, locations, strict=True))

    def current(self, start: Day = None, end: Day = None) -> list[Manifest]:
        """The newest manifest of each day, both ends included."""
        return self.manifests(
            (day, numbers[-1])
            for day, numbers in self.versions().items()
            if is_between(day, start, end)
        )

    def last_definition_number(self) -> int:
        return self.last_number("schemas")

    def last_number(self, folder: str) -> int:
        """Of the numbered files in a folder; 0 when there is none."""
        matches = map(_NUMBERED.fullmatch, (self.root / folder).entries())
        return max((int(match[1]) for match in matches if match), default=0)

    def definition(self, number: int) -> Definition:
        return self.stored_definition(number).definition

    def stored_definition(self, number: int) -> StoredDefinition:
        location = self.definition_location(number)
        return StoredDefinition.parse(_read(location), location)


def _read(location: Location) -> bytes:
    try:
        return location.read()
    except FileNotFoundError:
        raise DatasetError(f"{location} is missing: restore it, or build its days again") from None

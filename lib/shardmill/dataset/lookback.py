"""The cache of the rows that builds look back at. No reader needs it, so any of it may go."""

import datetime as dt
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from shardmill.dataset.manifest import Document
from shardmill.dataset.run import RUN_NAME, Run, start_of
from shardmill.dataset.storage import Location, overlapped
from shardmill.dataset.store import DAY_NAME, Store, named_day
from shardmill.errors import DatasetError

_FOLDER, _INDEX = "lookback", "index.json"
_ENTRY = re.compile(rf"(?P<kind>[0-9a-f]{{8}})-(?P<digest>[0-9a-f]{{32}})-(?P<run>{RUN_NAME})")


class RowFile(NamedTuple):
    """An Arrow file that a task has written."""

    name: str
    size: int
    rows: int
    nbytes: int
    """What the rows take in memory."""


class StoredRows(Document):
    files: list[RowFile]
    counters: dict[str, Any]
    """What the tasks counted in the logs that they were made of."""
    days: int
    """For how many later days they are of use."""


class Entry(NamedTuple):
    """One date's rows of the source or of a side input, as some logic makes them of some files."""

    date: dt.date
    kind: str
    digest: str

    @property
    def name(self) -> str:
        return f"{hashlib.sha256(self.kind.encode()).hexdigest()[:8]}-{self.digest}"

    def folder(self, run: Run) -> Location:
        return self._parent(run.store) / f"{self.name}-{run.name}"

    def find(self, store: Store) -> tuple[Location, StoredRows] | None:
        """The newest that is whole."""
        parent = self._parent(store)
        for name in sorted(parent.entries(), reverse=True):
            if name.startswith(self.name) and (stored := _read(folder := parent / name)):
                sizes = folder.files()
                if all(sizes.get(file.name) == file.size for file in stored.files):
                    return folder, stored
        return None

    def _parent(self, store: Store) -> Location:
        return store.root / f"{_FOLDER}/{self.date}"


def publish_rows(folder: Location, stored: StoredRows) -> None:
    """Let later builds find them."""
    overlapped(Location.sync, [folder / file.name for file in stored.files])
    (folder / _INDEX).write(stored.to_json())


class Stored(NamedTuple):
    folder: Location
    date: dt.date
    kind: str
    run: str
    """The one that made it."""

    def remove(self) -> None:
        self.folder.remove()
        self.folder.parent.prune()


def stored_entries(store: Store) -> list[Stored]:
    """Finished or not, the newest first. Nothing else in the folder is ours."""
    root = store.root / _FOLDER
    days = {name: named_day(name) for name in root.entries() if re.fullmatch(DAY_NAME, name)}
    found = [
        Stored(root / name / entry[0], day, entry["kind"], entry["run"])
        for name, day in days.items()
        for entry in map(_ENTRY.fullmatch, (root / name).entries())
        if day and entry
    ]
    return sorted(found, key=lambda stored: stored.run, reverse=True)


def unused_entries(store: Store, retain: dt.timedelta, moment: dt.datetime) -> Iterator[Stored]:
    """Those that were replaced or left unfinished, or lie too far back for the next day.

    Ask only while no build is running, since one may be reading any of them.
    """
    newest, needed = max((m.day for m in store.current() if m.day), default=dt.date.min), set()
    for entry in stored_entries(store):
        rows, name = _read(entry.folder), (entry.date, entry.kind)
        if rows and 0 <= (newest - entry.date).days < rows.days and name not in needed:
            needed.add(name)
        elif moment - start_of(entry.run) >= retain:
            yield entry


def _read(folder: Location) -> StoredRows | None:
    with suppress(FileNotFoundError, DatasetError):
        return StoredRows.parse((folder / _INDEX).read(), folder / _INDEX)
    return None

"""The numbered files through which every change to a dataset passes, one after another."""

import datetime as dt
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from shardmill.dataset.manifest import Commit, Document, Manifest
from shardmill.dataset.storage import Location, overlapped
from shardmill.dataset.store import Day, Store
from shardmill.errors import DatasetError, ShardmillError

_TICK = dt.timedelta(microseconds=1)


def now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


class Change:
    """The files that one commit is to write and remove."""

    def __init__(self, store: Store, time: dt.datetime) -> None:
        self.store, self.time = store, time
        self.files: dict[str, str | None] = {}

    @cached_property
    def versions(self) -> dict[Day, list[int]]:
        return self.store.versions()

    def write(self, location: Location, document: Document) -> None:
        self.files[self._path(location)] = document.to_json().decode()

    def remove(self, location: Location) -> None:
        self.files[self._path(location)] = None

    def publish(self, manifests: Sequence[Manifest]) -> list[Manifest]:
        """Make each the next manifest of its day."""
        oldest = [(m.day, self.versions[m.day][0]) for m in manifests if m.day in self.versions]
        first = {
            day: manifest.time if number == 1 else manifest.first_committed
            for (day, number), manifest in zip(oldest, self.store.manifests(oldest), strict=True)
        }
        times = {"published": now(), "committed": self.time}
        stamped = [
            manifest.model_copy(
                update=times | {"first_committed": first.get(manifest.day, self.time)}
            )
            for manifest in manifests
        ]
        for manifest in stamped:
            number = self.versions.get(manifest.day, [0])[-1] + 1
            self.write(self.store.manifest_location(manifest.day, number), manifest)
        return stamped

    def discard(self, is_discarded: Callable[[str, Day, str], bool]) -> None:
        """Take builds out of their backfills, as chosen by backfill, day and run."""
        for names in self.store.waiting_names():
            if is_discarded(*names):
                self.remove(self.store.waiting_location(*names))

    def _path(self, location: Location) -> str:
        return location.path.removeprefix(f"{self.store.root.path}/")


def commit[T](store: Store, make: Callable[[Change], T] | None = None) -> T:
    """Make a change whole or not at all, to the very dataset that `make` has looked at.

    `make` is called again if another commit comes first. If it changes nothing, nothing is
    written; without it, an empty commit is.
    """
    while True:
        number, last = settle(store)
        change = Change(store, max(now(), _latest_time(store, last) + _TICK))
        try:
            result: T = make(change) if make else None  # type: ignore[assignment]
        except ShardmillError:
            if store.commit_location(number + 1).exists():
                continue  # It may have seen half of that one.
            raise
        if not make or change.files:
            vocabulary, id_ = store.last_number("vocabularies"), uuid.uuid4().hex
            new = Commit(id=id_, time=change.time, vocabulary=vocabulary, files=change.files)
            if _create(store, number + 1, new):
                _carry_out(store, number + 1, new)
                return result
        elif not store.commit_location(number + 1).exists():
            return result


def settle(store: Store) -> tuple[int, Commit | None]:
    """The last commit and its number, carried out if its writer has not got that far."""
    number, last = store.last_commit()
    if last:
        _carry_out(store, number, last)
    return number, last


def _latest_time(store: Store, last: Commit | None) -> dt.datetime:
    """Times must rise, whatever this machine's clock says."""
    times = [last.time] if last else []
    if not last:
        with suppress(DatasetError):  # Another day's damaged manifest must not stop this one.
            times = [manifest.time for manifest in store.latest().values()]
    return max(times, default=dt.datetime.min.replace(tzinfo=dt.UTC))


def _create(store: Store, number: int, new: Commit) -> bool:
    try:
        store.commit_location(number).write(new.to_json(), replace=False)
    except FileExistsError:
        return store.commit(number).id == new.id  # A store may take a write and fail to say so.
    return True


def _carry_out(store: Store, number: int, pending: Commit) -> None:
    """Any number of writers may do this at once."""
    if not pending.files:
        return
    written = {path: text for path, text in pending.files.items() if text is not None}

    def create(path: str) -> None:
        with suppress(FileExistsError):
            (store.root / path).write(written[path].encode(), replace=False)

    # A reader that knows no commits would see some of the days, so this tells it to upgrade.
    days = sum(path.startswith("manifests/") for path in written)
    guard, is_guarded = store.manifest_location(None, 0), days > 1
    if is_guarded:
        guard.write(Document(format_version=3).to_json())
    overlapped(create, written)
    removed = [store.root / path for path in pending.files.keys() - written.keys()]
    overlapped(Location.remove_file, removed)
    if is_guarded:
        guard.remove_file()
        removed.append(guard)
    overlapped(Location.sync, {location.parent for location in removed})
    store.commit_location(number).write(pending.model_copy(update={"files": {}}).to_json())

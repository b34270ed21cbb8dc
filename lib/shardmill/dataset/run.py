"""One attempt to build one day: its folder, and the step that publishes it."""

import datetime as dt
import re
import uuid
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardmill.dataset import commits
from shardmill.dataset.backfill import Backfill, owner_of
from shardmill.dataset.commits import Change, commit
from shardmill.dataset.manifest import Manifest, StoredDefinition
from shardmill.dataset.storage import Location, overlapped
from shardmill.dataset.store import DAY_NAME, Day, Store, day_name, is_between, named_day
from shardmill.errors import DatasetError, InputError, PipelineError
from shardmill.schema.evolution import Definition

RUN_NAME = r"\d{8}T\d{12}Z-[0-9a-f]{8}"
SILENCE = dt.timedelta(minutes=10)
"""A run that has shown no sign of life for this long is taken to be dead."""
_RUN_TIME = "%Y%m%dT%H%M%S%fZ"
now = commits.now


def start_of(run_name: str) -> dt.datetime:
    started = dt.datetime.strptime(run_name.partition("-")[0], _RUN_TIME)
    return started.replace(tzinfo=dt.UTC)


def new_run_name() -> str:
    """Names sort by when their runs started."""
    return f"{now():{_RUN_TIME}}-{uuid.uuid4().hex[:8]}"


class Allowed(NamedTuple):
    """What the user lets a run do to the days that are stored."""

    change: bool = False
    shrink: bool = False
    replace: bool = False
    backfill: bool = False
    """To begin building them all again, for a pipeline that does not fit them."""
    undrop: bool = True
    """To build a day that was dropped."""


@dataclass(frozen=True)
class Run:
    store: Store
    day: Day
    name: str
    replaces: int = 0
    """The number of the day's manifest when the run started."""
    allowed: Allowed = Allowed()  # noqa: RUF009 - it is immutable.
    forgotten: int = 0
    """The number of the last file in forgotten/ when the run started."""

    @classmethod
    def start(cls, store: Store, day: Day, allowed: Allowed) -> Run:
        last, forgotten = store.last_version(day), store.last_number("forgotten")
        if last and not allowed.undrop and store.manifests([(day, last)])[0].dropped:
            raise Dropped(day)
        return cls(store, day, new_run_name(), last, allowed, forgotten)

    @property
    def folder(self) -> Location:
        return self.store.run_location(self.day, self.name)

    @property
    def staging(self) -> Location:
        """What tasks write. It is gone once the run has ended."""
        return self.folder / "_staging"

    @property
    def claim(self) -> Location:
        """Written first, and once. A run that has lost it to `vacuum` must not publish."""
        return self.staging / "claim"

    @property
    def heartbeat(self) -> Location:
        """Written again and again while the run's driver is alive."""
        return self.staging / "heartbeat"

    @property
    def rejects(self) -> Location:
        return self.folder / "rejects.parquet"

    @property
    def statistics(self) -> Location:
        return self.folder / "statistics.json"

    @property
    def inputs(self) -> Location:
        return self.folder / "inputs.json"

    @property
    def failure(self) -> Location:
        """Holds the message of a run that was refused for its data."""
        return self.folder / "failure.txt"

    def publish(self, definition: Definition, name: str, **facts: Any) -> Manifest:
        """Commit the build, unless a run that started later has published the day first.

        In a backfill it waits for the other days, and the last one publishes them all.
        """
        self._sync()
        manifest = Manifest(
            name=name,
            day=self.day,
            run=self.name,
            started=start_of(self.name),
            published=now(),
            definition=0,
            **{"forgotten": self.forgotten} | facts,
        )

        def make(change: Change) -> Manifest:
            backfill = self.check_fit(definition, name)
            self._check_day(manifest, backfill)
            self._check_start(manifest)
            return backfill.add(change, manifest)

        return commit(self.store, make)

    def rewrite(self, old: Manifest, **changes: Any) -> Manifest | None:
        """Put this run in the place of a build; None if that has been replaced or dropped."""
        self._sync()
        new = old.model_copy(update={"run": self.name} | changes)

        def make(change: Change) -> Manifest | None:
            self._check_claim()
            if old.backfill and (old.backfill, old.day, old.run) in self.store.waiting_names():
                change.remove(self.store.waiting_location(old.backfill, old.day, old.run))
                change.write(self.store.waiting_location(old.backfill, old.day, self.name), new)
                return new
            for current in self.store.current(self.day, self.day):
                if current.run == old.run:  # Its backfill may have ended meanwhile.
                    keys = {"backfill": None, "definition": current.definition}
                    return change.publish([new.model_copy(update=keys)])[0]
            return None

        return commit(self.store, make)

    def check_fit(self, definition: Definition, name: str) -> Backfill:
        """Refuse another pipeline than the dataset's own, or one that does not fit a stored day.

        The latter may begin a backfill, if that is allowed, or join the one that is under way.
        """
        days = self.store.versions()
        if days and (self.day is None) != (None in days):
            way = "pass a date" if self.day is None else "leave out the date"
            raise PipelineError(
                f"{self.store.root} {'holds days' if self.day is None else 'is undated'}: "
                f"{way}, or write to another `output.path`"
            )
        stored = self.store.stored_definitions()
        if days:
            self._check_owner(owner_of(self.store, stored.get(len(stored))), name)
        new = StoredDefinition(definition=definition, name=name)
        backfill = Backfill.of(self.store, stored, new, self.day, self.allowed.change)
        if backfill.refusal and not (self.allowed.backfill or backfill.waiting):
            raise PipelineError(backfill.refusal)
        return backfill

    def _check_day(self, manifest: Manifest, backfill: Backfill) -> None:
        if not (last := self.store.last_version(self.day)):
            return
        [current], is_new = self.store.manifests([(self.day, last)]), last > self.replaces
        if current.dropped and is_new:
            raise Dropped(self.day)
        # Clocks decide only between runs that overlap, so a wrong one cannot lock a day.
        is_later = (current.started, current.run) > (manifest.started, manifest.run)
        if is_new and is_later and not (backfill.waiting or backfill.blocking):
            raise Superseded(current)
        if self.day and current.rows.written and not manifest.rows.written:
            raise InputError(
                f"the input has no rows for {self.day} any more, so the stored day is kept. To "
                f"remove it: shardmill drop {self.store.root} --from {self.day} --to {self.day}"
            )

    def _check_start(self, manifest: Manifest) -> None:
        """What the run found when it started must still hold."""
        self._check_claim()
        if self.store.last_number("forgotten") > manifest.forgotten:
            raise DatasetError(
                f"keys were forgotten while {day_name(self.day)} was being built, so nothing was "
                "published: run it again"
            )

    def _check_claim(self) -> None:
        if not self.claim.exists():
            raise DatasetError(
                f"{self.folder} was removed while the run stood still, so nothing was "
                "published: run it again"
            )

    def _check_owner(self, owner: str | None, name: str) -> None:
        if owner != name and not self.allowed.replace:
            raise PipelineError(
                f"{self.store.root} belongs to the pipeline '{owner}', and this one is '{name}': "
                f"give it an `output.path` of its own, or `name: {owner}` if it is the same one, "
                "or pass --replace to take the dataset over"
            )

    def _sync(self) -> None:
        """A manifest must never reach the disk before the files that it names."""
        if self.folder.is_local:
            files = [self.folder / p for p in self.folder.files() if not p.startswith("_staging/")]
            above = [self.folder.parent, self.store.root / "runs", self.store.root]
            folders = {self.folder, *above, self.store.root.parent, *(f.parent for f in files)}
            overlapped(Location.sync, [*files, *folders])


def finish_backfill(store: Store, definition: Definition, name: str, allowed: Allowed) -> Backfill:
    """Publish the builds that wait, if no day holds them back any more. Returns what is left."""
    run = Run(store, dt.date.max, new_run_name(), allowed=allowed._replace(backfill=True))
    return commit(store, lambda change: run.check_fit(definition, name).finish(change))


class Dropped(DatasetError):
    """The day was dropped after it had been chosen for building."""

    def __init__(self, day: Day) -> None:
        super().__init__(f"{day} has been dropped meanwhile, so nothing was published")


class Superseded(DatasetError):
    """A run that started later has published the day, so this one's work is not needed."""

    def __init__(self, current: Manifest) -> None:
        super().__init__(f"a later run has already published {day_name(current.day)}")
        self.current = current


def list_runs(store: Store, start: Day = None, end: Day = None) -> list[Run]:
    """Every run of these days that has a folder, oldest first."""

    def runs_of(day: Day) -> list[Run]:
        folder = store.run_location(day, "").parent
        return [Run(store, day, name) for name in _folders(folder, RUN_NAME)]

    days = map(named_day, _folders(store.root / "runs", DAY_NAME))
    wanted = (day for day in days if is_between(day, start, end))
    return [run for runs in overlapped(runs_of, wanted) for run in runs]


def _folders(parent: Location, pattern: str) -> list[str]:
    return sorted(
        name
        for name, entry in parent.entries().items()
        if entry["type"] == "directory" and re.fullmatch(pattern, name)
    )

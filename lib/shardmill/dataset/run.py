"""One attempt to build one day: its folder, and the step that publishes it."""

import datetime as dt
import re
import uuid
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardmill.dataset.manifest import Manifest, StoredDefinition
from shardmill.dataset.storage import Location, overlapped
from shardmill.dataset.store import DAY_NAME, Day, Store, day_name, is_between, named_day
from shardmill.errors import DatasetError, InputError, PipelineError
from shardmill.schema.evolution import Definition, check_evolution, clashes

RUN_NAME = r"\d{8}T\d{12}Z-[0-9a-f]{8}"
SILENCE = dt.timedelta(minutes=10)
"""A run that has shown no sign of life for this long is taken to be dead."""
_RUN_TIME = "%Y%m%dT%H%M%S%fZ"


def now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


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


@dataclass(frozen=True)
class Run:
    store: Store
    day: Day
    name: str
    replaces: int = 0
    """The number of the day's manifest when the run started."""
    allowed: Allowed = Allowed()  # noqa: RUF009 - it is immutable.

    @classmethod
    def start(cls, store: Store, day: Day, allowed: Allowed) -> Run:
        return cls(store, day, new_run_name(), store.last_version(day), allowed)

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
        """Write the manifest, unless a run that started later has published the day first."""
        self._sync()
        number = self._register(StoredDefinition(definition=definition, name=name))
        manifest = Manifest(
            name=name,
            day=self.day,
            run=self.name,
            started=start_of(self.name),
            published=now(),
            definition=number,
            **facts,
        )
        while True:
            last = self.store.last_version(self.day)
            current = self.store.manifests([(self.day, last)])[0] if last else None
            if current and current.run == self.name:
                return current  # The store took our write, and then failed to say so.
            # Clocks decide only between runs that overlap, so a wrong one cannot lock a day.
            if current and last > self.replaces and current.run > self.name:
                raise Superseded(current)
            if self.day and current and current.rows.written and not manifest.rows.written:
                raise InputError(
                    f"the input has no rows for {self.day} any more, so the stored day is kept. "
                    "To drop the day, delete its files in manifests/, oldest first."
                )
            if not self.claim.exists():
                raise DatasetError(
                    f"{self.folder} was removed while the run stood still, so nothing was "
                    "published: run it again"
                )
            try:
                location = self.store.manifest_location(self.day, last + 1)
                location.write(manifest.to_json(), replace=False)
            except FileExistsError:
                continue
            return manifest

    def check_fit(self, definition: Definition, name: str) -> tuple[int, bool]:
        """Refuse another pipeline than the dataset's own, or one that clashes with a stored day.

        Returns the number of the last definition, and whether this is the same one.
        """
        days = self.store.versions()
        if days and (self.day is None) != (None in days):
            way = "pass a date" if self.day is None else "leave out the date"
            raise PipelineError(
                f"{self.store.root} {'holds days' if self.day is None else 'is undated'}: "
                f"{way}, or write to another `output.path`"
            )
        last = self.store.last_definition_number()
        documents = overlapped(self.store.stored_definition, range(1, last + 1))
        stored = {number: each.definition for number, each in enumerate(documents, 1)}
        owner = documents[-1].name if documents else None
        if days:
            newest, numbers = list(days.items())[-1]
            owner = owner or self.store.manifests([(newest, numbers[-1])])[0].name
            self._check_owner(owner, name)
        is_last = bool(last) and _same(stored[last], definition)
        # The usual case needs no manifest: nothing has changed, and nothing ever clashed.
        is_known = is_last and not any(clashes(old, definition) for old in stored.values())
        if self.day and not is_known:
            binding = [stored[number] for number in self._binding(last)]
            check_evolution(binding, definition, self.allowed.change or is_last)
        return last, is_last and owner == name

    def _check_owner(self, owner: str, name: str) -> None:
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

    def _binding(self, last: int) -> list[int]:
        """The numbers of the definitions that this day has to fit, newest first."""
        current = self.store.current()
        newest = max((manifest.definition for manifest in current), default=0)
        numbers = {manifest.definition for manifest in current if manifest.day != self.day}
        # A fresh definition that no manifest names belongs to a run that is about to publish.
        for number in range(newest + 1, last + 1):
            written = self.store.definition_location(number).modified()
            if written and now() - written < SILENCE:
                numbers.add(number)
        return sorted(numbers, reverse=True)

    def _register(self, stored: StoredDefinition) -> int:
        while True:
            last, is_same = self.check_fit(stored.definition, str(stored.name))
            if is_same:
                return last
            try:
                self.store.definition_location(last + 1).write(stored.to_json(), replace=False)
            except FileExistsError:
                continue
            return last + 1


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


def _same(one: Definition, other: Definition) -> bool:
    # As text, so that a NaN default equals itself and the order of features and splits counts.
    return (
        StoredDefinition(definition=one).to_json() == StoredDefinition(definition=other).to_json()
    )

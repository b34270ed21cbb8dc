"""One attempt to build one day: its folder, and the step that publishes it."""

import datetime as dt
import uuid
from dataclasses import dataclass
from typing import Any

from shardmill.dataset.manifest import Manifest, StoredDefinition
from shardmill.dataset.storage import Place
from shardmill.dataset.store import Day, Store, day_name
from shardmill.errors import DatasetError, PipelineError
from shardmill.schema.evolution import Definition, check_evolution

RUN_NAME = r"\d{8}T\d{12}Z-[0-9a-f]{8}"
_RUN_TIME = "%Y%m%dT%H%M%S%fZ"


def now() -> dt.datetime:
    return dt.datetime.now(dt.timezone.utc)


def start_of(run_name: str) -> dt.datetime:
    started = dt.datetime.strptime(run_name.partition("-")[0], _RUN_TIME)
    return started.replace(tzinfo=dt.timezone.utc)


def new_run_name() -> str:
    """Names sort by when their runs started."""
    return f"{now():{_RUN_TIME}}-{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class Run:
    store: Store
    day: Day
    name: str

    @property
    def folder(self) -> Place:
        return self.store.run_place(self.day, self.name)

    @property
    def staging(self) -> Place:
        """What tasks write. It is gone once the run has ended."""
        return self.folder / "_staging"

    @property
    def heartbeat(self) -> Place:
        """Holds the time at which the run's driver was last alive."""
        return self.staging / "heartbeat"

    @property
    def rejects(self) -> Place:
        return self.folder / "rejects.parquet"

    @property
    def statistics(self) -> Place:
        return self.folder / "statistics.json"

    @property
    def failure(self) -> Place:
        """Holds the message of a run that was refused for its data."""
        return self.folder / "failure.txt"

    def publish(self, definition: Definition, allow_change: bool, **facts: Any) -> Manifest:
        """Write the manifest, unless a run that started later has published the day first."""
        number = self._register(definition, allow_change)
        manifest = Manifest(
            day=self.day,
            run=self.name,
            started=start_of(self.name),
            published=now(),
            definition=number,
            **facts,
        )
        while True:
            last = self.store.versions().get(self.day, [0])[-1]
            current = self.store.manifests([(self.day, last)])[0] if last else None
            if current and current.run == self.name:
                return current  # The store took our write, and then failed to say so.
            if current and current.run > self.name:
                raise Superseded(current)
            try:
                place = self.store.manifest_place(self.day, last + 1)
                place.write(manifest.to_json(), replace=False)
            except FileExistsError:
                continue
            return manifest

    def check_fit(self, definition: Definition, allow_change: bool) -> tuple[int, bool]:
        """Refuse a definition that clashes with another day's.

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
        if last and _same(self.store.definition(last), definition):
            return last, True
        current = self.store.current()
        in_use = {manifest.definition for manifest in current if manifest.day != self.day}
        # A definition newer than every manifest belongs to a run that is about to publish.
        newest = max((manifest.definition for manifest in current), default=0)
        others = sorted(in_use.union(range(newest + 1, last + 1) if self.day else ()))
        for number in reversed(others):
            # A change of recipe that was allowed once is not asked about again.
            allowed = allow_change or number != others[-1]
            check_evolution(self.store.definition(number), definition, allowed)
        return last, False

    def _register(self, definition: Definition, allow_change: bool) -> int:
        while True:
            last, is_same = self.check_fit(definition, allow_change)
            if is_same:
                return last
            try:
                stored = StoredDefinition(definition=definition)
                self.store.definition_place(last + 1).write(stored.to_json(), replace=False)
            except FileExistsError:
                continue
            return last + 1


class Superseded(DatasetError):
    """A run that started later has published the day, so this one's work is not needed."""

    def __init__(self, current: Manifest) -> None:
        super().__init__(f"a later run has already published {day_name(current.day)}")
        self.current = current


def _same(one: Definition, other: Definition) -> bool:
    # As text, so that a NaN default equals itself and the order of features and splits counts.
    return (
        StoredDefinition(definition=one).to_json() == StoredDefinition(definition=other).to_json()
    )

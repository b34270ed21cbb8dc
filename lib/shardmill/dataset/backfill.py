"""Building every stored day again, for a pipeline that does not fit them.

The new builds wait in backfills/, where no reader looks, and one commit publishes them all.
"""

import dataclasses
import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from shardmill.dataset.commits import Change
from shardmill.dataset.manifest import Manifest, StoredDefinition
from shardmill.dataset.storage import overlapped
from shardmill.dataset.store import Day, Store, day_name, days_in_words, spans_of
from shardmill.errors import PipelineError
from shardmill.schema.evolution import Definition, clashes, refusal


@dataclass(frozen=True)
class Backfill:
    """How the stored days stand to a pipeline. Usually none waits, and none blocks."""

    store: Store
    new: StoredDefinition
    waiting: Mapping[Day, Manifest] = field(default_factory=dict)
    """The builds that are done."""
    blocking: list[Day] = field(default_factory=list)
    """The days that do not fit, and have yet to be built again."""
    refusal: str | None = None
    """What does not fit."""

    @classmethod
    def of(
        cls,
        store: Store,
        stored: Mapping[int, StoredDefinition],
        new: StoredDefinition,
        day: Day,
        allow_change: bool,
    ) -> Backfill:
        """As it will be once `day` has been built, apart from that build itself."""
        if day is None:
            return cls(store, new)
        definition, olds = new.definition, {n: each.definition for n, each in stored.items()}
        is_last = bool(olds) and _name(olds[len(olds)]) == _name(definition)
        waiting = {manifest.day: manifest for manifest in store.waiting(_name(definition))}
        # The usual case needs no manifest: nothing has changed, and nothing ever clashed.
        if is_last and not (waiting or any(clashes(old, definition) for old in olds.values())):
            return cls(store, new)
        current = {manifest.day: manifest for manifest in store.current()}
        # Another writer may have numbered a definition since those were read.
        olds |= {n: store.definition(n) for n in {m.definition for m in current.values()} - {*olds}}
        allowed = allow_change or is_last
        unfit = {number for number, old in olds.items() if refusal([old], definition, allowed)}
        for stored_day, manifest in current.items():
            ours = waiting.get(stored_day)
            if ours and manifest.definition not in unfit and manifest.started >= ours.started:
                del waiting[stored_day]

        def without(done: Mapping[Day, Manifest]) -> Backfill:
            left = [m for m in current.values() if m.day != day and m.day not in done]
            numbers = sorted({manifest.definition for manifest in left}, reverse=True)
            why = refusal([olds[number] for number in numbers], definition, allowed)
            blocking = [manifest.day for manifest in left if why and manifest.definition in unfit]
            return cls(store, new, done, blocking, why)

        backfill = without(waiting)
        return backfill if backfill.blocking else without(_whole(store, waiting))

    def add(self, change: Change, manifest: Manifest) -> Manifest:
        """Publish a build with all that wait, or have it wait too."""
        if not self.blocking:
            return self._publish(change, {**self.waiting, manifest.day: manifest})[manifest.day]
        name = _name(self.new.definition)
        manifest = manifest.model_copy(update={"backfill": name})
        change.discard(lambda backfill, day, _: (backfill, day) == (name, manifest.day))
        with suppress(FileExistsError):
            self.store.backfill_location(name).write(self.new.to_json(), replace=False)
        change.write(self.store.waiting_location(name, manifest.day, manifest.run), manifest)
        return manifest

    def finish(self, change: Change) -> Backfill:
        """Publish the builds that wait, unless a day blocks them. Returns what is left."""
        if self.blocking or not self.waiting:
            return self
        self._publish(change, self.waiting)
        return dataclasses.replace(self, waiting={})

    def check_reach(self, without_logs: Collection[Day], outside_range: Collection[Day]) -> None:
        """Refuse to begin a backfill that these blocking days would keep from ending."""
        if self.waiting or not (without_logs or outside_range):
            return
        lines = [str(self.refusal)]
        if outside_range:
            lines.append(
                f"To build them all, leave out --from and --to, which exclude "
                f"{days_in_words(outside_range)}."
            )
        if without_logs:
            lines.append(
                f"{days_in_words(without_logs)} cannot be built again, since logs are gone. Bring "
                "those back, pass --allow-shrink where some are left, or drop the days first:"
            )
            lines += [
                f"  shardmill drop {self.store.root} --from {first} --to {last}"
                for first, last in spans_of(without_logs)
            ]
        raise PipelineError("\n".join(lines))

    def __str__(self) -> str:
        done = len(self.waiting)
        return (
            f"The backfill has {done:,} of {done + len(self.blocking):,} days. Readers see the old "
            f"dataset until {days_in_words(self.blocking)} have been built again or dropped: "
            "`shardmill daily PIPELINE --stale` goes on."
        )

    def _publish(self, change: Change, builds: Mapping[Day, Manifest]) -> dict[Day, Manifest]:
        name, keys = _name(self.new.definition), {"definition": self._number(), "backfill": None}
        change.discard(lambda backfill, *_: backfill == name)
        published = change.publish([build.model_copy(update=keys) for build in builds.values()])
        return dict(zip(builds, published, strict=True))

    def _number(self) -> int:
        """Readers take the highest definition, so one that is used again gets a new number."""
        while True:
            last = self.store.last_definition_number()
            if last and _is_same(self.store, self.store.stored_definition(last), self.new):
                return last
            with suppress(FileExistsError):
                self.store.definition_location(last + 1).write(self.new.to_json(), replace=False)
                return last + 1


def builds_before(store: Store, day: Day, count: int, definition: Definition) -> list[Manifest]:
    """The builds of the last days before `day` that readers will see beside one of `definition`."""
    ours = {manifest.day: manifest for manifest in store.waiting(_name(definition))}
    versions, found = store.versions(), list[Manifest]()
    earlier = sorted((d for d in {*versions, *ours} if d and day and d < day), key=day_name)
    while earlier and len(found) < count:
        some, earlier = earlier[len(found) - count :], earlier[: len(found) - count]
        stored = store.manifests((d, versions[d][-1]) for d in some if d not in ours)
        stored = [manifest for manifest in stored if not manifest.dropped]
        numbers = {manifest.definition for manifest in stored}
        unfit = {number for number in numbers if clashes(store.definition(number), definition)}
        found += [m for m in stored if m.definition not in unfit] + [
            ours[d] for d in some if d in ours
        ]
    return sorted(found, key=lambda manifest: day_name(manifest.day))


def owner_of(store: Store, last: StoredDefinition | None) -> str | None:
    """The name of the dataset's pipeline, which an older release kept only in manifests."""
    if last and last.name:
        return last.name
    newest = [(day, numbers[-1]) for day, numbers in store.versions().items()][-1:]
    return next((manifest.name for manifest in store.manifests(newest)), None)


def _is_same(store: Store, last: StoredDefinition, new: StoredDefinition) -> bool:
    return _name(last.definition) == _name(new.definition) and owner_of(store, last) == new.name


def _name(definition: Definition) -> str:
    # Of the text, so that a NaN default equals itself and the order of features and splits counts.
    return hashlib.sha256(StoredDefinition(definition=definition).to_json()).hexdigest()[:16]


def _whole(store: Store, builds: Mapping[Day, Manifest]) -> dict[Day, Manifest]:
    """The `vacuum` of a release that knows no backfills takes their builds for abandoned."""

    def is_whole(manifest: Manifest) -> bool:
        return (store.run_location(manifest.day, manifest.run) / "statistics.json").exists()

    verdicts = overlapped(is_whole, builds.values())
    return {m.day: m for m, verdict in zip(builds.values(), verdicts, strict=True) if verdict}

"""Some days and splits of a dataset, pinned to the builds that were current at one time."""

import dataclasses
import datetime as dt
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from shardmill.dataset.logic import say_if_mixed
from shardmill.dataset.manifest import Accounts, Manifest
from shardmill.dataset.run import Run
from shardmill.dataset.snapshot import TimeLike, as_time, snapshot
from shardmill.dataset.storage import Location, overlapped
from shardmill.dataset.store import Day, DayLike, Store, as_day, day_name, is_between
from shardmill.errors import DatasetError, PipelineError, suggest
from shardmill.schema.evolution import Definition, clashes
from shardmill.schema.schema import Schema


class Shard(NamedTuple):
    folder: Location
    name: str
    day: Day
    split: str
    compression: str
    rows: int
    bytes: int
    checksum: int
    rows_per_record: int = 1

    @property
    def location(self) -> Location:
        return self.folder / self.name

    def damaged(self, problem: str) -> DatasetError:
        day = day_name(self.day) if self.day else "the dataset"
        return DatasetError(f"cannot read the shard {self.location}: {problem}. Build {day} again.")


@dataclass(frozen=True, repr=False)
class Selection:
    store: Store
    schema: Schema
    """The newest of the dataset, whichever days are selected."""
    manifests: tuple[Manifest, ...]
    splits: tuple[str, ...]
    definitions: Mapping[int, Definition] = dataclasses.field(compare=False)
    as_of: dt.datetime = dataclasses.field(compare=False)
    """With this time, `load` opens the same builds again."""
    vocabulary: int
    """The newest version at that time; 0 if there was none."""

    @classmethod
    def open(cls, path: str | os.PathLike[str], as_of: TimeLike = None) -> Self:
        store, time = Store(path), as_time(as_of)
        seen = snapshot(store, time)
        manifests = [manifest for manifest in seen.manifests if not manifest.dropped]
        if not manifests:
            raise _no_days(store, time)
        definitions = _definitions(store, manifests)
        say_if_mixed(store, manifests, definitions)
        *older, newest = definitions.values()
        schema, splits = _schema(older, newest), _splits(newest, manifests)
        return cls(store, schema, tuple(manifests), splits, definitions, seen.time, seen.vocabulary)

    def check_labels(self, names: Iterable[str] | None = None) -> None:
        """Refuse a label or weight of days built without it, whose default would be untrue."""
        for name in self.schema.features if names is None else names:
            role = self.schema.features[name].role
            if role == "input" or any(d.is_sample_weight(name) for d in self.definitions.values()):
                continue
            lacking = {n for n, d in self.definitions.items() if name not in d.stored.features}
            if days := [str(m.day) for m in self.manifests if m.definition in lacking]:
                shown = days if len(days) <= 8 else [*days[:4], "...", *days[-3:]]
                raise DatasetError(
                    f"the {role} '{name}' is not stored for {', '.join(shown)} in "
                    f"{self.store.root}: select the other days, or build these again with "
                    "`shardmill daily --stale`"
                )

    def select(self, split: str | None = None, start: DayLike = None, end: DayLike = None) -> Self:
        """Narrow to one split, or to the days from `start` to `end`, both included."""
        if split is not None and split not in self.splits:
            hint = suggest(split, self.splits) or f" It has {', '.join(self.splits)}."
            raise PipelineError(f"{self.store.root} has no split '{split}'.{hint}")
        first, last = as_day(start), as_day(end)
        if (first or last) and self.days == [None]:
            raise PipelineError(f"{self.store.root} is undated, so it cannot be selected by date")
        manifests = tuple(m for m in self.manifests if is_between(m.day, first, last))
        if not manifests:
            raise DatasetError(
                f"{self.store.root} has no day from {first or 'its start'} to {last or 'its end'}: "
                f"its days run from {self.days[0]} to {self.days[-1]}"
            )
        splits = self.splits if split is None else (split,)
        return dataclasses.replace(self, manifests=manifests, splits=splits)

    @property
    def days(self) -> list[Day]:
        return [manifest.day for manifest in self.manifests]

    @property
    def accounts(self) -> Accounts:
        """Where the selected days' rows went, over all splits."""
        return sum((manifest.rows for manifest in self.manifests), Accounts())

    @cached_property
    def shards(self) -> list[Shard]:
        """In stored order: by day, then split, then number."""
        packing = self.schema.rows_per_record
        return [
            Shard(folder, e.name, m.day, split, m.compression, e.rows, e.bytes, e.checksum, packing)
            for m in self.manifests
            for split in self.splits
            for folder in [self.run_of(m).folder / split]
            for e in m.splits.get(split, ())
        ]

    def files(self) -> list[str]:
        """The paths, or URIs, of the shards."""
        return [str(shard.location) for shard in self.shards]

    def run_of(self, manifest: Manifest) -> Run:
        return Run(self.store, manifest.day, manifest.run)

    def __len__(self) -> int:
        return sum(e.rows for m in self.manifests for s in self.splits for e in m.splits.get(s, ()))

    def __repr__(self) -> str:
        days = f", {self.days[0]} to {self.days[-1]}" if self.days[0] else ""
        return f"<Dataset {self.store.root}{days}, {'+'.join(self.splits)}: {len(self):,} rows>"


def _no_days(store: Store, as_of: dt.datetime | None) -> DatasetError:
    if not store.versions():
        return DatasetError(
            f"there is no dataset at {store.root}: give the folder that `output.path` names, "
            "after `shardmill ingest` has built it"
        )
    if as_of:
        return DatasetError(f"{store.root} had no days at {as_of}: give a later time")
    return DatasetError(
        f"every day of {store.root} has been dropped: `shardmill restore` brings back those that "
        "`vacuum` has not removed"
    )


def _splits(newest: Definition, manifests: list[Manifest]) -> tuple[str, ...]:
    """Where a column names the splits, they are those that some day has."""
    names = newest.splits.names if newest.splits else ["train"]
    if not (newest.splits and newest.splits.column):
        return tuple(names)
    stored = [split for manifest in manifests for split in manifest.splits]
    return tuple(split for split in dict.fromkeys([*names, *stored]) if split in stored)


def _schema(older: list[Definition], newest: Definition) -> Schema:
    """Days that were sampled need their weight, even if the pipeline no longer samples."""
    schema = newest.stored
    for old in older:
        name, features = old.sample_weight, schema.features
        can_weigh = schema.names("label") and not schema.names("weight") and name not in features
        if can_weigh and old.is_sample_weight(name):
            schema = schema.replace(features=features | {name: old.stored.features[name]})
    return schema


def _definitions(store: Store, manifests: list[Manifest]) -> dict[int, Definition]:
    """Writers refuse a clash, but those of older releases could overlook one another."""
    days = {manifest.definition: manifest.day for manifest in manifests}
    numbers = sorted(days)
    *older, newest = overlapped(store.definition, numbers)
    for number, old in zip(numbers, older, strict=False):
        if clashes(old, newest):
            raise DatasetError(
                f"{days[number]} and {days[numbers[-1]]} in {store.root} have schemas that clash: "
                "build one of them again with the other's pipeline"
            )
    return dict(zip(numbers, [*older, newest], strict=True))

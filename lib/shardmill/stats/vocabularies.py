"""Vocabularies: numbered files, each of which only appends to the one before it.

A version says which features use which vocabulary, so it alone decides every id.
"""

import datetime as dt
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, StrictInt

from shardmill.dataset.commits import commit
from shardmill.dataset.manifest import Document
from shardmill.dataset.selection import Selection
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError
from shardmill.kernels.arrays import is_present
from shardmill.kernels.jit import Flags
from shardmill.schema.evolution import Definition
from shardmill.schema.feature import Column
from shardmill.schema.schema import Schema, arrow_value_type

type Value = str | bytes | int | None
"""None stands where a value was removed. No value has that id."""


class Vocabulary(BaseModel):
    type: Literal["string", "bytes", "int64"]
    values: list[str | None] | list[StrictInt | None]
    """In id order. Bytes are in hexadecimal."""
    used_by: list[str] = []
    """The features, unless it is just the one that has the vocabulary's name."""

    @classmethod
    def of(cls, kind: str, values: Sequence[Value], used_by: Sequence[str]) -> Vocabulary:
        stored = [value.hex() if isinstance(value, bytes) else value for value in values]
        return cls.model_validate({"type": kind, "values": stored, "used_by": used_by})

    def decoded(self) -> list[Value]:
        if self.type == "bytes":
            return [None if value is None else bytes.fromhex(str(value)) for value in self.values]
        return list(self.values)

    def to_arrow(self) -> pa.Array:
        return pa.array(self.decoded(), arrow_value_type(Column(type=self.type)))


class Version(Document):
    first_day: dt.date | None = None
    last_day: dt.date | None = None
    """The days that were counted for what this version added."""
    features: dict[str, Vocabulary] = {}
    """By the vocabulary's name, which is its feature's unless it has `used_by`."""

    @property
    def names(self) -> dict[str, str]:
        """The name of each feature's vocabulary."""
        return {f: name for name, v in self.features.items() for f in v.used_by or [name]}

    def names_in(self, schema: Schema) -> dict[str, str]:
        """As `names`, without the features that have gone or have another type by now."""
        return {
            feature: name
            for feature, name in self.names.items()
            if feature in schema.features
            and schema.features[feature].type == self.features[name].type
        }

    def to_json(self) -> bytes:
        is_newer = any(v.used_by or None in v.values for v in self.features.values())
        numbered = self.model_copy(update={"format_version": 3 if is_newer else 1})
        absent = {name: {"used_by"} for name, v in self.features.items() if not v.used_by}
        return numbered.model_dump_json(exclude={"features": absent}).encode()


def read_version(store: Store, version: int | None = None) -> Version:
    """By default the newest."""
    if not (version := _newest_version(store) if version is None else version):
        return Version()
    location = _location(store, version)
    try:
        return Version.parse(location.read(), location)
    except FileNotFoundError:
        last = _newest_version(store)
        way = f"the newest is {last}" if last else "`shardmill vocab` makes the first"
        raise DatasetError(f"{store.root} has no vocabulary version {version}: {way}") from None


def load_vocabularies(store: Store, version: int | None = None) -> dict[str, list[Value]]:
    """Each feature's values in id order, from the newest version by default; none without one."""
    stored = read_version(store, version)
    values = {name: vocabulary.decoded() for name, vocabulary in stored.features.items()}
    return {feature: values[name] for feature, name in stored.names.items()}


def sharing(dataset: Selection, last: Version) -> dict[str, list[str]]:
    """The features of each vocabulary, as the version after `last` has them."""
    definition = dataset.definitions[max(dataset.definitions)]
    groups: dict[str, list[str]] = {}
    for feature, name in _declared_names(definition, last.features).items():
        groups.setdefault(name, []).append(feature)
    return groups


def extend_vocabularies(
    counted: Selection, ranked: Mapping[str, Sequence[Value]], max_size: int
) -> tuple[int, dict[str, tuple[int, int]]]:
    """Append to each named vocabulary the values that have no id yet, while there is room.

    Returns the version that holds them, and each vocabulary's size before and after.
    """
    store = counted.store
    while True:
        last = read_version(store, version := _newest_version(store))
        groups, features, sizes = sharing(counted, last), dict(last.features), {}
        for name, values in ranked.items():
            kind = counted.schema.features[groups[name][0]].type
            known = _known(last, name, groups[name], kind)
            taken = set(known)
            added = [value for value in dict.fromkeys(values) if value not in taken]
            extended = known + added[: max(max_size - len(known), 0)]
            features[name] = Vocabulary.of(kind, extended, [])
            sizes[name] = len(known), len(extended)
        names = last.names | {feature: name for name in ranked for feature in groups[name]}
        if (features := _in_use(features, names)) == last.features:
            break
        new = Version(first_day=counted.days[0], last_day=counted.days[-1], features=features)
        try:
            _location(store, version + 1).write(new.to_json(), replace=False)
        except FileExistsError:
            continue  # Another run took the number, so its ids come first.
        version += 1
        break
    commit(store)  # Also for a version whose writer stopped before this.
    return version, sizes


def remove_values(store: Store, is_removed: Callable[[str, pa.Array], Flags]) -> int:
    """Take values out of every version, and leave all other ids as they are.

    `is_removed` is asked about a vocabulary for each feature whose values it may hold: one that
    uses it, has used it, or has a history that does. Returns how many values were removed.
    """
    declared = [_declared_names(each.definition) for each in store.stored_definitions().values()]
    related: dict[str, set[str]] = {}
    removed = set[Value]()
    for number in itertools.count(1):
        if number > _newest_version(store):  # A `vocab` may add one meanwhile.
            break
        if not (location := _location(store, number)).exists():
            continue
        version = read_version(store, number)
        for feature, name in version.names.items():
            alike = (f for names in declared for f in names if names[f] == names.get(feature))
            related.setdefault(name, set()).update([feature], alike)
        features = {}
        for name, vocabulary in version.features.items():
            values, kept = vocabulary.to_arrow(), list(vocabulary.values)
            known, ids = values.drop_null(), np.flatnonzero(is_present(values))
            for feature in sorted(related[name]):
                for index in ids[is_removed(feature, known)].tolist():
                    removed.add(vocabulary.values[index])
                    kept[index] = None
            features[name] = vocabulary.model_copy(update={"values": kept})
        if features != version.features:
            location.write(version.model_copy(update={"features": features}).to_json())
    return len(removed)


def _declared_names(definition: Definition, stored: Collection[str] = ()) -> dict[str, str]:
    """The name of each feature's vocabulary. A history that has a `stored` one keeps its ids."""
    features = definition.stored.features
    names = {name: feature.vocabulary or name for name, feature in features.items()}
    # What `of` may name: a feature, the column that one reads, or one that only histories read.
    columns = {f.from_: name for name, f in reversed(features.items())} | {n: n for n in features}
    for name, history in definition.history.items():
        source, own = columns.setdefault(history.of, name), features[name]
        if not (own.vocabulary or name in stored) and own.type == features[source].type:
            names[name] = names[source]
    for name, feature in features.items():  # A vocabulary may be named after such a history.
        if feature.vocabulary in definition.history:
            names[name] = names[feature.vocabulary]
    return names


def _known(last: Version, name: str, features: Sequence[str], kind: str) -> list[Value]:
    """A new vocabulary starts as that of its first feature that has one, whose ids then stay."""
    names = last.names
    for source in (name, *(names[feature] for feature in features if feature in names)):
        if (vocabulary := last.features.get(source)) and vocabulary.type == kind:
            return vocabulary.decoded()
    return []


def _in_use(features: Mapping[str, Vocabulary], names: Mapping[str, str]) -> dict[str, Vocabulary]:
    """The vocabularies that `names` gives to some feature, each with its `used_by`."""
    users: dict[str, list[str]] = {}
    for feature in sorted(names):
        users.setdefault(names[feature], []).append(feature)
    return {
        name: vocabulary.model_copy(update={"used_by": [] if used_by == [name] else used_by})
        for name, vocabulary in features.items()
        if (used_by := users.get(name))
    }


def _newest_version(store: Store) -> int:
    """0 before the first."""
    return store.last_number("vocabularies")


def _location(store: Store, version: int) -> Location:
    return store.root / f"vocabularies/{version:06}.json"

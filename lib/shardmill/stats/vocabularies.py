"""Vocabularies: immutable numbered files, each of which only appends to the one before it."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, StrictInt

from shardmill.dataset.manifest import Document
from shardmill.dataset.selection import Selection
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError

type Value = str | bytes | int
TYPES = ("string", "bytes", "int64")


class _Vocabulary(BaseModel):
    type: Literal["string", "bytes", "int64"]
    values: list[str] | list[StrictInt]
    """In id order. Bytes are in hexadecimal."""

    @classmethod
    def of(cls, kind: str, values: Sequence[Value]) -> _Vocabulary:
        stored = [value.hex() if isinstance(value, bytes) else value for value in values]
        return cls.model_validate({"type": kind, "values": stored})

    def decoded(self) -> list[Value]:
        if self.type == "bytes":
            return [bytes.fromhex(str(value)) for value in self.values]
        return list(self.values)


class _Version(Document):
    first_day: dt.date | None = None
    last_day: dt.date | None = None
    """The days that were counted for what this version added."""
    features: dict[str, _Vocabulary] = {}


def load_vocabularies(store: Store, version: int | None = None) -> dict[str, list[Value]]:
    """Each feature's values in id order, from the newest version by default; none without one."""
    stored = _read(store, store.last_number("vocabularies") if version is None else version)
    return {name: vocabulary.decoded() for name, vocabulary in stored.features.items()}


def extend_vocabularies(
    counted: Selection, ranked: Mapping[str, Sequence[Value]], max_size: int
) -> tuple[int, dict[str, tuple[int, int]]]:
    """Append the values that have no id yet, in order, while there is room.

    Returns the version that holds them, and each feature's size before and after.
    """
    store = counted.store
    while True:
        version = store.last_number("vocabularies")
        last = _read(store, version).features
        features, sizes = dict(last), {}
        for name, values in ranked.items():
            kind = counted.schema.features[name].type
            if name in last and last[name].type != kind:
                raise DatasetError(
                    f"the vocabulary of '{name}' holds {last[name].type} values, and the feature "
                    f"is now {kind}: give the feature a new name"
                )
            known = last[name].decoded() if name in last else []
            extended = list(dict.fromkeys([*known, *values]))[: max(max_size, len(known))]
            features[name] = _Vocabulary.of(kind, extended)
            sizes[name] = len(known), len(extended)
        if features == last:
            return version, sizes
        new = _Version(first_day=counted.days[0], last_day=counted.days[-1], features=features)
        try:
            _location(store, version + 1).write(new.to_json(), replace=False)
        except FileExistsError:
            continue  # Another run took the number, so its ids come first.
        return version + 1, sizes


def _location(store: Store, version: int) -> Location:
    return store.root / f"vocabularies/{version:06}.json"


def _read(store: Store, version: int) -> _Version:
    if not version:
        return _Version()
    location = _location(store, version)
    try:
        return _Version.parse(location.read(), location)
    except FileNotFoundError:
        last = store.last_number("vocabularies")
        way = f"the newest is {last}" if last else "`shardmill vocab` makes the first"
        raise DatasetError(f"{store.root} has no vocabulary version {version}: {way}") from None

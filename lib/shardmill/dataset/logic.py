"""The logic that stored days were built by, and how one logic differs from another."""

import datetime as dt
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from shardmill.dataset.manifest import Document, Manifest
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError
from shardmill.schema.evolution import Definition
from shardmill.schema.logic import CODE, UNKNOWN, Logic, digest_of, entries

_SECTIONS = {
    *("source", "source.types", "source.also", "output"),
    *("features", "join", "history", "aggregates"),
}
"""Every pipeline has these, even if no key in them is set."""
_AS_IN_A_PIPELINE = {
    "stored.features.": "features.",
    "stored.": "output.",
    "timezone": "source.timezone",
    "explode.": "source.explode.",
}
_SHOWN_LENGTH = 24


class StoredLogic(Document):
    logic: dict[str, str]


class Change(NamedTuple):
    key: str
    how: str = "changed"

    def __str__(self) -> str:
        return f"{self.key} {self.how}"


def store_logic(store: Store, logic: Logic) -> str:
    """Returns its name. The days of one logic share a file, so a manifest stays small."""
    name = digest_of(logic)
    if _read(store, name) != logic:
        location = _location(store, name)
        location.write(StoredLogic(logic=dict(logic)).to_json())
        if location.is_local:
            location.sync()
            location.parent.sync()
    return name


class Logics:
    """Compares builds. Each logic and definition is read once, and only if it is needed."""

    def __init__(self, store: Store, definitions: Mapping[int, Definition] = {}) -> None:
        self._logic = cache(lambda name: _read(store, name) if name else None)
        self._defined = cache(lambda n: defined_logic(definitions.get(n) or store.definition(n)))

    def since(self, build: Manifest, logic: Logic, defined: Logic) -> list[Change]:
        """A build that recorded no logic differs only where its definition shows it."""
        if (old := self._logic(build.logic)) is not None:
            return changes(old, logic)
        return [] if build.backfill else changes(self._defined(build.definition), defined)

    def over_time(self, builds: Sequence[Manifest]) -> Iterator[tuple[dt.date, list[Change]]]:
        """Each day whose logic is not that of the day before it."""
        for old, new in pairwise(builds):
            if not new.day or (old.logic, old.definition) == (new.logic, new.definition):
                continue
            before, after = self._logic(old.logic), self._logic(new.logic)
            if before is None or after is None:
                before, after = self._defined(old.definition), self._defined(new.definition)
            if found := changes(before, after):
                yield new.day, found


def say_if_mixed(
    store: Store, builds: Sequence[Manifest], definitions: Mapping[int, Definition]
) -> None:
    if not (first := next(Logics(store, definitions).over_time(builds), None)):
        return
    logging.getLogger("shardmill").warning(
        "The days of %s were built by different logic (from %s: %s). `shardmill info` lists each "
        "change, and `shardmill daily --stale` rebuilds the old days.",
        store.root,
        first[0],
        briefly(first[1]),
    )


def defined_logic(definition: Definition) -> Logic:
    """The part of a logic that a definition holds too."""

    def renamed(key: str) -> str:
        start = next((start for start in _AS_IN_A_PIPELINE if key.startswith(start)), "")
        return _AS_IN_A_PIPELINE.get(start, "") + key.removeprefix(start)

    logic = {renamed(key): text for key, text in entries(definition, definition.sql)}
    return {
        key: text for key, text in logic.items() if key not in ("sample_weight", "split_key_type")
    }


def changes(old: Logic, new: Logic) -> list[Change]:
    """By key. A feature or a step that only one of them has is one change."""
    keys = sorted(k for k in old.keys() | new.keys() if old.get(k) != new.get(k))
    in_old, in_new = (
        ({s for key in side for s in _starts(key)} for side in (old, new)) if keys else ((), ())
    )
    found = []
    for key in keys:
        texts = old.get(key), new.get(key)
        if all(texts) and key == "transform" and UNKNOWN in texts:
            continue
        is_code = key == "transform" or any(text and text.startswith(CODE) for text in texts)
        whole = [
            s for s in _starts(key) if s not in _SECTIONS and not (s in in_old and s in in_new)
        ]
        if whole and (is_code or whole[0] != key):
            found.append(Change(whole[0], "added" if key in new else "removed"))
        elif is_code or any(len(text or "") > _SHOWN_LENGTH for text in texts):
            found.append(Change(key))
        else:
            found.append(Change(key, " -> ".join(text or "unset" for text in texts)))
    return list(dict.fromkeys(found))


def briefly(found: Sequence[Change], most: int = 3) -> str:
    more = f" and {len(found) - most:,} more" if found[most:] else ""
    return ", ".join(map(str, found[:most])) + more


def _starts(key: str) -> Iterator[str]:
    return accumulate(key.split("."), "{}.{}".format)


def _location(store: Store, name: str) -> Location:
    return store.root / f"logic/{name}.json"


def _read(store: Store, name: str) -> Logic | None:
    """The rows can be read without it, so a lost or damaged file stops nothing."""
    location = _location(store, name)
    with suppress(FileNotFoundError, DatasetError):
        return StoredLogic.parse(location.read(), location).logic
    return None

"""Taking keys out of columns: their own rows, and their places in other rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.dataset.forgotten import KeyColumn, Keys, can_be_key
from shardmill.kernels.arrays import (
    any_in,
    is_list,
    is_present,
    list_array,
    list_parts,
    offsets_of,
)
from shardmill.kernels.jit import Flags
from shardmill.schema.feature import Column, Feature
from shardmill.schema.steps import History


class Holders(NamedTuple):
    """The columns in which one feature's keys may stand."""

    owners: list[str]
    """A row with a key in one of these is that key's."""
    sharers: Mapping[str, Feature]
    """They share its vocabulary, and can do without a value. A key there becomes a missing one."""
    histories: Mapping[str, list[str]]
    """Each history of the keys, with all that list the same events, itself included."""

    @classmethod
    def of(
        cls,
        key: KeyColumn,
        columns: Mapping[str, Column],
        histories: Mapping[str, History] = {},
    ) -> Holders:
        own = {name: column for name, column in columns.items() if name not in histories}
        features = {n: c for n, c in own.items() if isinstance(c, Feature) and can_be_key(c)}
        owners = key.names_in(own)
        shared = {features[name].vocabulary or name for name in owners if name in features}
        sharers = {n: f for n, f in features.items() if (f.vocabulary or n) in shared}
        owners += [n for n, f in sharers.items() if f.is_required and not (f.shape or n in owners)]
        events = {name: history.model_dump(exclude={"of"}) for name, history in histories.items()}
        listed, alike = (*sharers, key.source), {}
        for name, history in histories.items():
            feature = columns[name]
            if isinstance(feature, Feature) and can_be_key(feature):
                if history.of not in listed and name not in key.names_in(columns):
                    continue
                if len(feature.shape) > 1:  # As under `group`: its outer lists are not events.
                    sharers[name] = feature
                else:
                    alike[name] = [other for other in events if events[other] == events[name]]
        return cls(owners, {n: f for n, f in sharers.items() if n not in owners}, alike)

    @property
    def names(self) -> list[str]:
        return [*self.owners, *self.sharers, *self.histories]

    @property
    def aligned(self) -> list[str]:
        """The histories that lose an event when one of those does."""
        return [name for alike in self.histories.values() for name in alike]


def erase(
    columns: Mapping[str, pa.Array], keys: Keys, holders: Holders
) -> tuple[dict[str, pa.Array], Flags]:
    """The columns without the keys, but for the rows that have to go; and which those are."""
    columns = dict(columns)
    gone = np.zeros(len(next(iter(columns.values()))), bool)
    for name in holders.owners:
        gone |= holds_key(columns[name], keys)
    for name in columns.keys() & holders.sharers:
        columns[name] = _blanked(columns[name], keys, holders.sharers[name])
    for name, alike in holders.histories.items():
        columns |= _without_events({other: columns[other] for other in alike}, name, keys)
    return columns, gone


def holds_key(values: pa.Array, keys: Keys) -> Flags:
    """For each row, however deep its lists are."""
    if not is_list(values.type):
        return keys.among(values)
    offsets, items = list_parts(values)
    return any_in(holds_key(items, keys), offsets)


def _blanked(values: pa.Array, keys: Keys, feature: Feature) -> pa.Array:
    """A list keeps its length, since other lists may be aligned with it."""
    if is_list(values.type):
        offsets, items = list_parts(values)
        return list_array(offsets, _blanked(items, keys, feature), is_present(values))
    blank = pa.scalar(feature.filler if feature.shape else None, values.type)
    return pc.if_else(keys.among(values), blank, values)


def _without_events(lists: Mapping[str, pa.Array], name: str, keys: Keys) -> dict[str, pa.Array]:
    parts = {other: list_parts(values) for other, values in lists.items()}
    kept = ~holds_key(parts[name][1], keys)
    return {
        other: list_array(offsets_of(kept)[offsets], items.filter(kept))
        for other, (offsets, items) in parts.items()
    }

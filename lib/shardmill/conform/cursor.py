"""Walking into nested values, be they Arrow's structs, maps and lists, or JSON text.

A cursor follows a dotted path as far as it can. A list on the way stops it until `items` is
called, so `events.id` is a list of ids where `events` is a list. Under `entries` a map is a list
too: the innermost one gives its keys or values, and those around it give their values.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.casts import is_text, without_missing
from shardmill.kernels.arrays import (
    any_in,
    is_list,
    is_present,
    list_parts,
    map_parts,
    number_array,
    offsets_of,
)
from shardmill.kernels.jit import Flags, Ints
from shardmill.schema.feature import Column
from shardmill.sources import json_scan, vectors
from shardmill.sources.batch import Batch, Request, fold
from shardmill.sources.database import select
from shardmill.sources.faults import Report
from shardmill.sources.json_values import ABSENT, Json, pick_members

_NOT_A_LIST = "is not a JSON list: if its items have a separator, set `separator`"
_NO_ELEMENTS = "is not a list: if it is a text with a separator, set `separator`"
_NO_FIELDS = "is not an object or a struct, so `from` cannot enter it"
_IN_A_LIST = "lies in a list: add a dimension to `shape`"


type Maps = Collection[tuple[tuple[str, ...], int]]
"""Where maps are known to be: each one's path, and the number of lists and maps around it."""


@dataclass
class Walk:
    """One column's walk along its path, and what it met."""

    path: list[str]
    column: Column
    maps: Maps | None = None
    """Given for JSON that stands for a typed value, in which a map looks like a struct."""
    arrived: bool = False
    """Whether some row has the whole path."""
    nearby: list[Callable[[], Iterable[str]]] = field(default_factory=list)
    """The paths that do exist where this one was not found."""

    def note_other_names(self, depth: int, names: Callable[[], Iterable[str]]) -> None:
        self.nearby.append(lambda: (".".join([*self.path[:depth], name]) for name in names()))


class Items(NamedTuple):
    offsets: Ints
    present: Flags
    cursor: ArrowCursor | JsonCursor


def cursor_at(
    request: Request, walk: Walk, batch: Batch, report: Report
) -> ArrowCursor | JsonCursor:
    """At the request's column. If that is the parents', the cursor's report has `repeats`."""
    columns, count = batch.columns, len(batch)
    names = [(root, root.count(".") + 1) for root in request.roots]
    if parents := batch.parents:
        # A list's column is named for its whole path, however that was quoted.
        own = [(".".join(walk.path[:depth]), depth) for depth in range(len(walk.path), 0, -1)]
        if any(name in columns for name, _ in own):
            names = own
        else:
            columns, count = parents.columns, len(parents.offsets) - 1
            report = replace(report, repeats=parents.offsets)
    roots = [(columns[name], depth) for name, depth in names if name in columns]
    if not roots:
        return ArrowCursor(pa.nulls(count), 0, walk, report)
    values, depth = roots[0]
    if not isinstance(values, Json):
        return ArrowCursor(values, depth, walk, report)
    if len(roots) == 1 or values.is_given.all():
        return JsonCursor(values, depth, walk, report)
    # Each row may spell a dotted path as one key or as nested objects.
    given = [values.is_given for values, _ in roots]
    starts = np.select(given, [values.starts for values, _ in roots], ABSENT)
    ends = np.select(given, [values.ends for values, _ in roots], ABSENT)
    depths = np.select(given, [depth for _, depth in roots], 1)
    return JsonCursor(Json(values.data, starts, ends), depths, walk, report)


class JsonCursor:
    def __init__(self, values: Json, depths: Ints | int, walk: Walk, report: Report) -> None:
        """`depths` says how many steps of the path each value is already along."""
        self._walk, self.report, goal = walk, report, len(walk.path)
        self._depths = np.broadcast_to(depths, len(values.starts))
        for depth in range(depths if isinstance(depths, int) else 1, goal):
            is_object = values.starts_with(json_scan.OPEN_OBJECT)
            if walk.maps is not None and walk.column.entries:
                is_object &= ~_are_maps(values, walk, depth, len(report.levels))
            here = np.flatnonzero((self._depths == depth) & is_object)
            if len(here):
                objects, name = values.take(here), walk.path[depth]
                walk.note_other_names(depth, objects.member_names)
                members = pick_members(objects, [name])[0][name]
                values = Json(values.data, values.starts.copy(), values.ends.copy())
                values.starts[here], values.ends[here] = members.starts, members.ends
                self._depths = self._depths.copy()
                self._depths[here] += 1
        self.values, self._is_in_map = values, np.zeros(len(values.starts), bool)
        are_all_there = isinstance(depths, int) and depths == goal
        self._short = None if are_all_there else values.is_given & (self._depths < goal)
        arrived = values.is_given if self._short is None else values.is_given & ~self._short
        walk.arrived = walk.arrived or bool(arrived.any())

    def items(self, innermost: bool) -> Items:
        values, entries = self.values, self._walk.column.entries
        present = values.has_value
        if not entries:
            is_map = np.zeros_like(present)
        elif innermost:
            is_map = values.starts_with(json_scan.OPEN_OBJECT)
            may_be_list = self._is_in_map & (entries == "values")
            is_other = ~is_map & ~(values.starts_with(json_scan.OPEN_ARRAY) & may_be_list)
            self.report(present & is_other, "is not an object, so it has no `entries`")
        else:
            is_map = _holds_containers(values)
        offsets, items = _json_items(values, is_map, keys=innermost and entries == "keys")
        goal = len(self._walk.path)
        depths = goal if self._short is None else self._depths.repeat(np.diff(offsets))
        inner = JsonCursor(items, depths, self._walk, self.report.within(offsets))
        if entries:
            inner._is_in_map = (is_map | self._is_in_map).repeat(np.diff(offsets))
        return Items(offsets, present, inner)

    def elements(self) -> tuple[Ints, Json]:
        """The lists' elements as they are, and the offsets that group them."""
        values = self.values
        self.report(values.has_value & ~values.starts_with(json_scan.OPEN_ARRAY), _NO_ELEMENTS)
        offsets, _, inner = self.items(innermost=True)
        assert isinstance(inner, JsonCursor)
        return offsets, inner._arrived()

    def leaves(self) -> pa.Array:
        return self._arrived().texts(self.report, containers=self._walk.column.is_json)

    def _arrived(self) -> Json:
        values = self.values
        if self._short is not None and self._short.any():
            self.report(self._short & values.starts_with(json_scan.OPEN_ARRAY), _IN_A_LIST)
            self.report(self._short & ~values.starts_with(json_scan.N), _NO_FIELDS)
            values = Json(values.data, *(np.where(self._short, ABSENT, b) for b in values[1:]))
        return values


def _are_maps(values: Json, walk: Walk, depth: int, rank: int) -> Flags:
    """Where that is not known, a map is an object that has the next name only in its values."""
    known = [
        (len(path), at) for path, at in walk.maps or () if list(path) == walk.path[: len(path)]
    ]
    if known:
        return np.full(len(values.starts), (depth, rank) in known)
    name, (offsets, members) = walk.path[depth], values.items(json_scan.OPEN_OBJECT)
    here, inside = (pick_members(each, [name])[0][name].is_given for each in (values, members))
    return any_in(inside, offsets) & ~here


def _holds_containers(values: Json) -> Flags:
    """The objects that can be maps of lists or of maps. Any other is a list of one map."""
    offsets, members = values.items(json_scan.OPEN_OBJECT)
    openings = (json_scan.OPEN_OBJECT, json_scan.OPEN_ARRAY, json_scan.N)
    is_scalar = ~np.any([members.starts_with(opening) for opening in openings], axis=0)
    return values.starts_with(json_scan.OPEN_OBJECT) & ~any_in(is_scalar, offsets)


def _json_items(values: Json, is_map: Flags, keys: bool) -> tuple[Ints, Json]:
    """The keys or values of the maps, and the elements of the other values."""
    if not is_map.any():
        return values.items()
    counts, parts = np.zeros(len(is_map), np.int64), []
    for rows, opening in ((is_map, json_scan.OPEN_OBJECT), (~is_map, json_scan.OPEN_ARRAY)):
        offsets, items = values.take(rows).items(opening, keys=keys and rows is is_map)
        counts[rows] = np.diff(offsets)
        parts.append(items[1:])
    bounds, in_map = np.empty((2, counts.sum()), np.int64), is_map.repeat(counts)
    bounds[:, in_map], bounds[:, ~in_map] = parts
    return offsets_of(counts), Json(values.data, *bounds)


class ArrowCursor:
    def __init__(self, values: pa.Array, depth: int, walk: Walk, report: Report) -> None:
        values = plain(values)
        while depth < len(walk.path) and _has_fields(values.type, walk, depth):
            child = _field(values, walk, depth)
            if child is None:
                values = pa.nulls(len(values))
                break
            values, depth = plain(child), depth + 1
        walk.arrived = walk.arrived or depth == len(walk.path)
        self.values, self._depth, self._walk, self.report = values, depth, walk, report

    def items(self, innermost: bool) -> Items:
        values, column = self.values, self._walk.column
        if is_text(values) and not (column.separator and innermost and self._has_arrived):
            return self._as_json(_NOT_A_LIST).items(innermost)
        if pa.types.is_map(values.type) and column.entries:
            offsets, pairs = map_parts(values)
            is_last = innermost or not _has_entries(values.type.item_type)
            items = pairs.flatten()[0 if is_last and column.entries == "keys" else 1]
        elif vectors.is_vector(values.type) and column.entries:
            offsets, indices, stored = vectors.entries_of(values, self.report)
            items = number_array(indices) if column.entries == "keys" else stored
        elif vectors.is_vector(values.type):
            offsets, items = vectors.densified(values, self.report)
        elif is_list(values.type):
            offsets, items = list_parts(values)
        else:
            offsets, items = offsets_of(is_present(values)), values.drop_null()
        inner = ArrowCursor(items, self._depth, self._walk, self.report.within(offsets))
        return Items(offsets, is_present(values), inner)

    def elements(self) -> tuple[Ints, pa.Array | Json]:
        """The lists' elements as they are, and the offsets that group them."""
        if is_text(self.values):
            return self._as_json(_NOT_A_LIST).elements()
        if not is_list(self.values.type):
            self.report(is_present(self.values), _NO_ELEMENTS)
            return np.zeros(len(self.values) + 1, np.int64), pa.nulls(0)
        offsets, _, inner = self.items(innermost=True)
        return offsets, inner.leaves()

    def leaves(self) -> pa.Array:
        if self._has_arrived:
            return self.values
        if is_text(self.values):
            return self._as_json("is not JSON, so `from` cannot enter it").leaves()
        reason = _IN_A_LIST if is_list(self.values.type) else _NO_FIELDS
        self.report(is_present(self.values), reason)
        return pa.nulls(len(self.values))

    @property
    def _has_arrived(self) -> bool:
        return self._depth == len(self._walk.path)

    def _as_json(self, malformed: str) -> JsonCursor:
        texts = without_missing(self.values, self._walk.column)
        values = Json.parse(texts, self.report, malformed)
        return JsonCursor(values, self._depth, self._walk, self.report)


def _has_fields(kind: pa.DataType, walk: Walk, depth: int) -> bool:
    """With `entries`, the path goes on in each struct of a map, and names none of its keys."""
    if pa.types.is_map(kind) and walk.column.entries:
        names = _inner_names(kind, walk.column.entries, len(walk.column.shape))
        return fold(walk.path[depth]) not in map(fold, names)
    return bool(pa.types.is_struct(kind) or pa.types.is_map(kind))


def _inner_names(kind: pa.DataType, entries: str, rank: int) -> list[str]:
    """The fields of the first structs that lie within `rank` maps, and any number of lists."""
    if pa.types.is_map(kind) and rank:
        kinds = (kind.item_type, kind.key_type) if entries == "keys" else (kind.item_type,)
        return [name for inner in kinds for name in _inner_names(inner, entries, rank - 1)]
    if is_list(kind):
        return _inner_names(kind.value_type, entries, rank)
    return [kind.field(index).name for index in range(kind.num_fields) if _is_record(kind)]


def _is_record(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) or pa.types.is_union(kind))


def _has_entries(kind: pa.DataType) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_map(kind) or vectors.is_vector(kind) or any(map(_has_entries, children))


def _field(values: pa.Array, walk: Walk, depth: int) -> pa.Array | None:
    name = walk.path[depth]
    if pa.types.is_map(values.type):
        keys = values.keys.cast(pa.large_string())
        walk.note_other_names(depth, lambda: keys[:1000].unique().to_pylist())
        index = pc.index(keys, name).as_py()
        return None if index < 0 else pc.map_lookup(values, values.keys[index], "last")
    if name == "size" and vectors.is_vector(values.type):  # A dense one stores none.
        return number_array(vectors.sizes_of(values), is_present(values))
    names = [child.name for child in values.type]
    walk.note_other_names(depth, lambda: names)
    alike = [name] if name in names else [other for other in names if fold(other) == fold(name)]
    return values.flatten()[names.index(alike[0])] if alike else None


def plain(values: pa.Array) -> pa.Array:
    """Undo the encodings that say nothing about the values themselves."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            [texts] = select(["v::VARCHAR"], pa.table({"v": values}), "UTC")
            return texts
        return plain(values.storage)
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary_decode())
    if pa.types.is_string_view(kind):
        return values.cast(pa.large_string())
    if pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return values.cast(pa.large_binary())
    if pa.types.is_union(kind):  # A field for each member, which is null where another is chosen.
        members = [pc.struct_field(values, [index]) for index in range(kind.num_fields)]
        return pa.StructArray.from_arrays(members, [member.name for member in kind])
    return values

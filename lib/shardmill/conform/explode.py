"""`source.explode`: a row for each element of a list."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.cursor import Walk, cursor_at, plain
from shardmill.conform.shapes import KEEP_NULLS, conform_values
from shardmill.errors import PipelineError
from shardmill.kernels.arrays import (
    is_list,
    list_parts,
    map_parts,
    number_array,
    numbers_of,
    offsets_of,
)
from shardmill.kernels.hashing import scrambled
from shardmill.kernels.jit import Ints
from shardmill.schema.feature import Column
from shardmill.schema.paths import path_of, steps_of
from shardmill.schema.source import Source
from shardmill.sources.batch import EXPLODE, Batch, Parents, Request, root_names
from shardmill.sources.faults import Faults, Report
from shardmill.sources.json_values import Json, pick_members

type Values = pa.Array | Json

_REPEATED_BYTES = 16 << 20
"""How much a batch may hold of what each element repeats."""


class Exploder:
    """Makes batches of the elements, and remembers which source columns it has met.

    Where the source has no `explode`, it changes neither requests nor batches.
    """

    def __init__(self, source: Source, requests: Sequence[Request]) -> None:
        """`requests` are all that will be read of the elements' batches."""
        self._source, explode = source, source.explode
        self._position = explode and explode.position
        whole = Column(type="json", shape=(None,), separator=explode and explode.separator)
        whole = whole.model_copy(update={"nulls": KEEP_NULLS})
        self._lists = {
            ".".join(steps_of(path)): Request(path, whole, EXPLODE)
            for path in (explode.column if explode else ())
        }
        self.has_lists = bool(self._lists)
        self._holders = frozenset(root_names(self._lists.values()))
        self._fields: dict[str, dict[str, str]] = {name: {} for name in self._lists}
        """Of each list's elements, by the names of their columns."""
        self._of_parents: dict[str, Request] = {}
        self.requests: list[Request] = []
        """What the reader must be asked for."""
        for request in requests:
            path = steps_of(request.path)
            if path == [self._position]:
                continue
            for name, each in self._lists.items():
                depth = len(steps_of(each.path))
                if ".".join(path[:depth]) == name:
                    self._fields[name] |= {f"{name}.{field}": field for field in path[depth:][:1]}
                    self.requests.append(_of_list(request))
                    break
            else:
                self._of_parents[request.path] = request
                self.requests.append(request)
        if self._position:  # To notice a column that it would hide.
            unwanted = Column(type="json", optional=True)
            self.requests.append(Request(path_of([self._position]), unwanted, EXPLODE))
        # Last, because a format that stores values flat reads a key as its first request says.
        self.requests += self._lists.values()
        self.found: set[str] = set()
        self.nearby: set[str] = set()

    def __call__(self, batch: Batch, most_rows: int) -> Iterator[Batch]:
        """In order. A row that has no lists of one length is rejected in the batch given."""
        if not self.has_lists:
            return iter([batch])
        if self._position and _is_in_all_rows(batch.columns.get(self._position)):
            raise PipelineError(
                f"source.explode.position: the rows have a column '{self._position}' already: "
                "choose another name"
            )
        lists = {name: self._elements(request, batch) for name, request in self._lists.items()}
        first, *others = (np.diff(offsets) for offsets, _ in lists.values())
        for name, counts in zip(list(lists)[1:], others, strict=True):
            reason = f"is not as long as '{next(iter(lists))}', which is exploded beside it"
            Report(batch.faults, name)(counts != first, reason, pa.array(counts))
        kept = batch.faults.kept
        elements = {
            name: values if kept.all() else _taken(values, kept.repeat(np.diff(offsets)))
            for name, (offsets, values) in lists.items()
        }
        return self._batches(batch, offsets_of(first * kept), elements, most_rows)

    def _elements(self, request: Request, batch: Batch) -> tuple[Ints, Values]:
        assert request.column
        walk = Walk(steps_of(request.path), request.column)
        cursor = cursor_at(request, walk, batch, Report(batch.faults, request.path))
        if request.column.separator:
            elements = list_parts(conform_values(cursor, request.column, self._source))
        else:
            elements = cursor.elements()
        if walk.arrived:
            self.found.add(request.path)
        elif request.path not in self.found and not self.nearby:
            self.nearby.update(*(names() for names in (*walk.nearby, batch.other_names)))
        return elements

    def _batches(
        self, batch: Batch, offsets: Ints, elements: Mapping[str, Values], most_rows: int
    ) -> Iterator[Batch]:
        others, typed = self._other_columns(batch)
        typed |= {
            name
            for name, values in elements.items()
            if not isinstance(values, Json) and batch.typed.intersection(self._lists[name].roots)
        }

        def other_names() -> Iterator[str]:
            yield from batch.other_names()
            for name, values in elements.items():
                if isinstance(values, Json):
                    yield from (f"{name}.{field}" for field in values.member_names())

        share = np.maximum(self._repeated_bytes(batch) / _REPEATED_BYTES, 1 / most_rows)
        shares = np.diff(offsets) * share
        ends = np.append(0, shares.cumsum())
        cuts = np.interp(np.arange(1, ends[-1] - 1e-6), ends, offsets).round().astype(np.int64)
        for start, end in pairwise(np.unique([0, *cuts, offsets[-1]]).tolist()):
            columns: dict[str, Values] = {}
            for name, values in elements.items():
                columns |= self._element_columns(name, _taken(values, slice(start, end)))
            rows = _of_elements(batch, others, self._holders, offsets, start, end)
            if self._position and rows.elements is not None:
                columns[self._position] = number_array(rows.elements)
                typed.add(self._position)
            yield replace(rows, columns=columns, typed=frozenset(typed), other_names=other_names)

    def _element_columns(self, name: str, values: Values) -> dict[str, Values]:
        """One pass over an element's JSON finds all its fields."""
        fields = self._fields[name]
        if not (fields and isinstance(values, Json)):
            return {name: values}
        members = pick_members(values, list(fields.values()))[0]
        return {name: values} | {column: members[field] for column, field in fields.items()}

    def _other_columns(self, batch: Batch) -> tuple[dict[str, Values], set[str]]:
        """All but the lists, and which of them are typed.

        A struct around a list is offered to SQL field by field, so that the list is not repeated.
        """
        columns, typed = dict(batch.columns), set(batch.typed)
        for name, request in self._lists.items():
            for root in reversed(request.roots[1:]):
                values = columns.get(root)
                if root in typed and isinstance(values, pa.StructArray):
                    names = (f"{root}.{field.name}" for field in values.type)
                    fields = dict(zip(names, values.flatten(), strict=True))
                    columns, typed = fields | columns, typed | fields.keys()
                typed.discard(root)
            columns.pop(name, None)
            typed.discard(name)
        return columns, typed

    def _repeated_bytes(self, batch: Batch) -> Ints:
        """What each element of a row gets a copy of. Of a column around a list, that is a part."""
        repeated = {name: c for name, c in batch.columns.items() if name not in self._holders}
        for path, request in self._of_parents.items():
            if self._holders.intersection(request.roots):
                walk = Walk(steps_of(path), Column(type="json"))
                values = cursor_at(request, walk, batch, Report.unheeded(len(batch))).values
                repeated |= {path: values} if walk.arrived else {}
        return sum(map(_sizes, repeated.values()), np.zeros(len(batch), np.int64))


def _is_in_all_rows(values: Values | None) -> bool:
    """A stray key in some line of JSON is no column."""
    if isinstance(values, Json):
        return bool(len(values.starts) and values.is_given.all())
    return values is not None


def _of_list(request: Request) -> Request:
    """What is one value of an element is a list in the source."""
    if request.column is None:
        return request
    shape = (None, *request.column.shape)
    return request._replace(column=request.column.model_copy(update={"shape": shape}))


def _of_elements(
    batch: Batch,
    columns: Mapping[str, Values],
    holders: frozenset[str],
    offsets: Ints,
    start: int,
    end: int,
) -> Batch:
    """The batch of the elements from `start` to `end`, as yet without their own columns."""
    first, last = np.searchsorted(offsets, [start, end - 1], side="right") - 1
    bounds = offsets[first : last + 2].clip(start, end) - start
    owners = np.arange(last + 1 - first).repeat(np.diff(bounds))
    rows = owners + first
    numbers, indices = batch.numbers[rows], np.arange(start, end) - offsets[rows]
    edges = offsets[offsets_of(np.array([len(part) for part in batch.joins]))].clip(start, end)

    def raw(selection: Ints) -> pa.Array:
        owned, firsts, which = np.unique(rows[selection], return_index=True, return_inverse=True)
        texts = batch.raw(owned)
        if _sizes(texts)[which].sum() <= _REPEATED_BYTES:
            return texts.take(which)
        # A long list's text for each of its elements would take the square of its length.
        is_first = firsts[which] == np.arange(len(which))
        return texts.take(number_array(which, is_first)).fill_null(b"")

    own = {name: _taken(values, slice(first, last + 1)) for name, values in columns.items()}
    return replace(
        batch,
        numbers=numbers,
        raw=raw,
        faults=Faults(end - start),
        ids=None if batch.ids is None else scrambled(batch.ids[rows] + indices, 1),
        joins=[
            replace(part, numbers=numbers[low:high])
            for part, (low, high) in zip(batch.joins, pairwise(edges - start), strict=True)
            if high > low
        ],
        elements=indices,
        parents=Parents(own, bounds, owners, holders),
    )


def _taken(values: Values, selection: slice | np.ndarray) -> Values:
    if isinstance(values, Json):
        return values.take(selection)
    return values[selection] if isinstance(selection, slice) else values.filter(selection)


def _sizes(values: Values) -> Ints:
    """About how many bytes each row has."""
    if isinstance(values, Json):
        return values.ends - values.starts
    values = plain(values)
    if is_list(values.type) or pa.types.is_map(values.type):
        offsets, items = (list_parts if is_list(values.type) else map_parts)(values)
        return np.diff(offsets_of(_sizes(items))[offsets])
    if pa.types.is_struct(values.type):
        return sum(map(_sizes, values.flatten()), np.zeros(len(values), np.int64))
    if values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return numbers_of(pc.binary_length(values).fill_null(0)).astype(np.int64)
    return np.full(len(values), 8)

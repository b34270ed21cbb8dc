"""Serialized Examples and SequenceExamples, ours or anyone's, read as Arrow lists."""

import math
from collections.abc import Iterable, KeysView
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import (
    Spans,
    Strings,
    any_in,
    empty,
    is_present,
    list_array,
    nested,
    number_array,
    numbers_of,
    offsets_of,
)
from shardmill.kernels.jit import Bytes, Flags, Grid, Ints
from shardmill.records import scan
from shardmill.records.names import name_table
from shardmill.records.wire import KIND_TAGS
from shardmill.schema.feature import Column, Kind, kind_of, lengths_key
from shardmill.schema.schema import arrow_type

_BYTES, _FLOAT, _INT = KIND_TAGS["bytes"], KIND_TAGS["float"], KIND_TAGS["int64"]
_MOST_OTHER_KEYS = 1 << 14
MOST_CELLS = 1 << 21
"""How many keys times records to read at once."""


class DecodeError(ValueError):
    """Records do not hold what their schema says. The caller knows which file they are from."""


class Flat(NamedTuple):
    """One key's values, in groups: one group for each record, or for each step."""

    values: pa.Array
    counts: Ints
    steps: Ints | None
    present: Flags
    unfit: Flags
    kinds: Ints


class Examples:
    """A batch of records, and where the wanted keys are in each."""

    def __init__(self, records: Spans, keys: Iterable[str]) -> None:
        self.data = records.data
        self._index = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        self._rows = len(self._index) + 1  # The last stands for any other key.
        # With a width of a power of two, all rows would compete for the same lines of the cache.
        shape = (2 * self._rows, records.size | 8)
        self._starts, self._ends = (empty(shape[0] * shape[1]).reshape(shape) for _ in range(2))
        self._starts[:] = self._ends[:] = scan.ABSENT
        self.damaged = np.zeros(records.size, bool)
        """The records that are not valid protobuf, as far as they have been read."""
        others = np.empty((2, _MOST_OTHER_KEYS), np.int64)
        table = name_table(list(self._index))
        count = scan.locate_features(
            *records, *table, self._starts, self._ends, self.damaged, others
        )
        self._others = Spans(records.data, others[0, :count], others[1, :count])

    @property
    def features(self) -> tuple[Grid, Grid]:
        """Where each key's Feature starts and ends in each record. Spare columns may follow."""
        return self._starts[: self._rows], self._ends[: self._rows]

    @property
    def bounds(self) -> tuple[Grid, Grid]:
        """As `features`, with FeatureLists too. `row_of` says which row is whose."""
        return self._starts, self._ends

    def row_of(self, key: str, stepped: bool) -> int:
        return self._index[key] + self._rows * stepped

    def check(self) -> None:
        if self.damaged.any():
            raise DecodeError("a record is not a valid Example")

    @classmethod
    def with_all_keys(cls, records: Spans, known: Iterable[str]) -> Examples:
        """Of the first records, as many as `MOST_CELLS` allows."""
        keys = dict.fromkeys(known)
        while True:
            examples = cls(records.take(slice(MOST_CELLS // (len(keys) + 1))), keys)
            if not (more := [key for key in examples.other_keys() if key not in keys]):
                return examples
            keys |= dict.fromkeys(more)
            if len(keys) > _MOST_OTHER_KEYS:
                raise DecodeError(f"the records have more than {_MOST_OTHER_KEYS:,} different keys")

    @property
    def keys(self) -> KeysView[str]:
        return self._index.keys()

    def other_keys(self) -> list[str]:
        """Some of the keys that were not asked for; none only if there are none."""
        keys = self._others.gather().to_arrow().unique().to_pylist()
        return [key.decode(errors="replace") for key in keys]

    def has(self, key: str) -> bool:
        return self.is_stepped(key) or bool((self._starts[self._index[key]] >= 0).any())

    def is_stepped(self, key: str) -> bool:
        return bool((self._starts[self._rows + self._index[key]] >= 0).any())

    def forms(self, key: str) -> Ints:
        """A number for how each record stores the key: its kinds, and whether it has steps."""
        skipped, forms = np.zeros(len(self.damaged), bool), np.zeros(len(self.damaged), np.int64)
        for stepped in (False, True):
            flat = self._flat(key, "bytes", stepped, skipped)
            for bit, tag in enumerate(KIND_TAGS.values(), 3 * stepped):
                has = (flat.kinds == tag) & (flat.counts > 0)
                forms |= (has if flat.steps is None else any_in(has, flat.steps)) << bit
        return forms | flat.present << 6

    def flat(self, key: str) -> Flat:
        """A key's values as they are stored, whatever their kinds and numbers."""
        return self._flat(key, "bytes", self.is_stepped(key), np.zeros(len(self.damaged), bool))

    def read(self, key: str, inner: tuple[int | None, ...], kind: Kind) -> tuple[pa.Array, Flags]:
        """A key's values as lists with the `inner` dimensions, and the records that do not fit.

        `kind` decides only where the records disagree about it, or hold no value.
        """
        skipped = np.zeros(len(self.damaged), bool)
        while True:
            lists, unfit = self._nest(key, inner, kind, skipped)
            if lists is not None:
                return lists, skipped
            skipped |= unfit

    def _nest(
        self, key: str, inner: tuple[int | None, ...], kind: Kind, skipped: Flags
    ) -> tuple[pa.Array | None, Flags]:
        stepped = self.is_stepped(key)
        items, counts, steps, present, unfit, _ = self._flat(key, kind, stepped, skipped)
        levels: list[Ints | int] = []
        wrong = np.zeros(len(counts), bool)
        for dimension in reversed(range(1 + stepped, len(inner) + 1)):
            if size := inner[dimension - 1]:
                wrong |= counts % size != 0
                counts = counts // size
                levels.insert(0, size)
                continue
            lengths = self._flat(lengths_key(key, dimension), "int64", stepped, skipped)
            if steps is not None and lengths.steps is not None and (steps != lengths.steps).any():
                return None, np.not_equal(np.diff(steps), np.diff(lengths.steps))
            if (not_ints := (lengths.kinds != _INT) & (lengths.counts > 0)).any():
                return None, not_ints if steps is None else any_in(not_ints, steps)
            unfit |= lengths.unfit
            # A size out of range is replaced by one that cannot add up, and cannot overflow.
            sizes, too_many = numbers_of(lengths.values), len(self.data) + 1
            offsets = offsets_of(np.where(sizes < 0, too_many, sizes.clip(max=too_many)))
            levels.insert(0, offsets)
            wrong |= np.diff(offsets[offsets_of(lengths.counts)]) != counts
            counts = lengths.counts
        if steps is not None:
            if not inner or inner[0]:
                wrong |= counts != (inner[0] if inner else 1)
            levels = [offsets_of(counts), *levels] if inner else levels
            wrong, counts = any_in(wrong, steps), np.diff(steps)
        if (unfit := unfit | wrong).any():
            return None, unfit
        return list_array(offsets_of(counts), nested(items, levels), present), unfit

    def _flat(self, key: str, kind: Kind, stepped: bool, skipped: Flags) -> Flat:
        index, records = self._index.get(key, self._rows - 1), slice(len(skipped))
        own, other = ((index + self._rows * part, records) for part in (stepped, not stepped))
        starts = self._starts[own]
        ends = np.where(skipped, starts, self._ends[own])
        present = (starts >= 0) & ~skipped
        unfit = (self._starts[other] >= 0) & (starts < 0) & ~skipped
        room, steps = int((ends - starts).sum()) + 1, None
        if stepped:
            steps, bounds = empty(len(starts) + 1), (empty(room // 2), empty(room // 2))
            scan.split_steps(self.data, starts, ends, steps, *bounds, self.damaged)
            starts, ends = (bound[: steps[-1]] for bound in bounds)

        kinds, counts, sizes = (empty(len(starts)) for _ in range(3))
        out, edges = empty(room * scan.WORD, np.uint8), empty(room)
        scan.read_features(self.data, starts, ends, kinds, counts, sizes, out, edges)
        values, other_kind = _values(kinds, counts, sizes, out[: sizes.sum()], edges, kind)
        if steps is None:
            self.damaged |= kinds == scan.DAMAGED
            return Flat(values, counts, None, present & (kinds > 0), unfit | other_kind, kinds)
        self.damaged |= any_in(kinds == scan.DAMAGED, steps)
        return Flat(values, counts, steps, present, unfit | any_in(other_kind, steps), kinds)


def read_column(
    examples: Examples, key: str, column: Column, *, raw: bool
) -> tuple[pa.Array, Flags]:
    """A key's values in the column's shape, of any outer length; and the records that misfit."""
    kind: Kind = "bytes" if raw else kind_of(column)
    values, unfit = examples.read(key, () if raw else column.shape[1:], kind)
    if raw:
        blobs, several = _only_values(values)
        if blobs.type != pa.large_binary():
            return pa.nulls(len(blobs), arrow_type(column)), unfit | is_present(values)
        values, wrong_size = _tensors(blobs, column)
        unfit |= several | wrong_size
    if not column.shape:
        values, several = _only_values(values)
        unfit |= several
    return values, unfit


def _values(
    kinds: Ints, counts: Ints, sizes: Ints, data: Bytes, edges: Ints, kind: Kind
) -> tuple[pa.Array, Flags]:
    """What `read_features` read as one array, and the Features that cannot be part of it."""
    has = {tag: (kinds == tag) & (counts > 0) for tag in KIND_TAGS.values()}
    found = {tag for tag in has if has[tag].any()} or {KIND_TAGS[kind]}
    total, nothing = counts.sum(), np.zeros(len(kinds), bool)
    # The buffers are mostly spare room, which a view would keep alive.
    if found == {_BYTES}:
        return Strings(data.copy(), edges[: total + 1].copy()).to_arrow(), nothing
    if len(found) == 1:
        return number_array(data.view(np.int64 if _INT in found else np.float32).copy()), nothing
    is_int, ints = np.repeat(kinds == _INT, counts), np.zeros(total, np.int64)
    ints[is_int] = data[np.repeat(kinds == _INT, sizes)].view(np.int64)
    if _BYTES in found:
        return number_array(ints), has[_FLOAT] | has[_INT] if kind == "bytes" else has[_BYTES]
    # Writers that go by Python's types store 1 as an integer and 1.5 as a float.
    both, inexact = ints.astype(np.float64), (ints > 2**53) | (ints < -(2**53))
    with np.errstate(invalid="ignore"):
        both[~is_int] = data[np.repeat(kinds == _FLOAT, sizes)].view(np.float32)
    return number_array(both), any_in(inexact, offsets_of(counts))


def _only_values(lists: pa.Array) -> tuple[pa.Array, Flags]:
    """Each list's one value, null for an empty list; and the lists that hold more."""
    offsets = numbers_of(lists.offsets)
    counts = np.diff(offsets) * is_present(lists)
    if (counts == 1).all():
        return lists.flatten(), counts > 1
    return lists.values.take(number_array(offsets[:-1], counts == 1)), counts > 1


def _tensors(blobs: pa.Array, column: Column) -> tuple[pa.Array, Flags]:
    """Little-endian tensors as lists of any outer length, and the blobs of an impossible size."""
    inner = [size for size in column.shape[1:] if size]
    row_bytes = math.prod(inner) * column.dtype.itemsize
    lengths, rest = np.divmod(np.diff(Strings.of(blobs).offsets), row_bytes)
    unfit = rest != 0
    data, offsets = Strings.of(blobs.filter(~unfit) if unfit.any() else blobs)
    items = nested(number_array(data[offsets[0] : offsets[-1]].view(column.dtype)), inner)
    return list_array(offsets_of(lengths * ~unfit), items, is_present(blobs) & ~unfit), unfit

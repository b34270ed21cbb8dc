"""The first half of the encoder: Arrow columns to compact rows of encoded values.

A row holds one cell for each slot of the schema: a varint, 0 for an absent value or else the
size plus one, then the value as protobuf spells it. Keys and nesting are left for `assemble` to
add, so a row is shuffled at half the size of its record. Rows of two schemas, put end to
end, are rows of the two schemas together.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import Spans, Strings, empty, is_present, numbers_of, unnested
from shardmill.kernels.jit import Bytes, Flags, Ints, OutBytes, OutInts, kernel
from shardmill.kernels.memory import append, prefetch
from shardmill.records.wire import FIRST, KIND_TAGS, put_field_head, put_varint, varint_size
from shardmill.schema.feature import Slot
from shardmill.schema.schema import Schema

_WIDEST_VARINT = 10


def encode_cells(schema: Schema, columns: Mapping[str, pa.Array]) -> Strings:
    """One row for each row of `columns`, which have the types of `schema.arrow_schema()`."""
    cells = [
        (values, present)
        for name in schema.features
        for present in [is_present(columns[name])]
        for values in _slot_values(schema, name, columns[name])
    ]
    offsets = np.zeros(len(cells[0][1]) + 1, np.int64)
    for values, present in cells:
        _add_sizes(values.offsets, present, offsets[1:])
    np.cumsum(offsets, out=offsets)
    rows, cursors = empty(offsets[-1], np.uint8), offsets[:-1].copy()
    for values, present in cells:
        _put_cells(values.data, values.offsets, present, cursors, offsets[1:], rows)
    return Strings(rows, offsets)


def join_cells(first: Spans, second: Spans) -> Spans:
    """Each row of `first`, followed by the same row of `second`."""
    halves = (cells.gather().to_arrow() for cells in (first, second))
    return Strings.of(
        pc.binary_join_element_wise(*halves, pa.scalar(b"", pa.large_binary()))
    ).spans()


def _slot_values(schema: Schema, name: str, column: pa.Array) -> Iterator[Strings]:
    feature = schema.features[name]
    levels, column = unnested(column, len(feature.shape))
    for slot in schema.slots(name):
        if slot.lengths_of is not None:
            lengths = _varints(np.diff(levels[slot.lengths_of]))
            yield _grouped(lengths, levels[: slot.lengths_of], slot)
        elif feature.encoding == "raw" or slot.kind == "float":
            yield _grouped(_little_endian(column), levels, slot)
        elif slot.kind == "int64":
            yield _grouped(_varints(numbers_of(column)), levels, slot)
        else:
            texts = Strings.of(column)
            yield _grouped(texts if slot.single else _wrapped(texts, FIRST), levels, slot)


def _grouped(values: Strings, levels: list[Ints], slot: Slot) -> Strings:
    """Join values up through the list levels, to one string for each row."""
    for offsets in reversed(levels[slot.stepped :]):
        values = values.joined(offsets)
    if not slot.stepped:
        return values
    if slot.kind != "bytes":
        values = _wrapped(values, FIRST, unless_empty=True)
    return _wrapped(_wrapped(values, KIND_TAGS[slot.kind]), FIRST).joined(levels[0])


def _little_endian(column: pa.Array) -> Strings:
    values = numbers_of(column)
    offsets = np.arange(0, (len(values) + 1) * values.itemsize, values.itemsize)
    return Strings(values.view(np.uint8), offsets)


def _varints(values: Ints) -> Strings:
    data, offsets = empty(len(values) * _WIDEST_VARINT, np.uint8), empty(len(values) + 1)
    _write_varints(values, data, offsets)
    return Strings(data, offsets)


def _wrapped(values: Strings, tag: int, *, unless_empty: bool = False) -> Strings:
    """Each string as a length-delimited field."""
    count, size = len(values.offsets) - 1, values.offsets[-1] - values.offsets[0]
    data, offsets = empty(size + count * 6, np.uint8), empty(count + 1)
    _write_fields(values.data, values.offsets, tag, unless_empty, data, offsets)
    return Strings(data, offsets)


@kernel
def _write_varints(values: Ints, out: OutBytes, offsets: OutInts) -> None:
    at = offsets[0] = 0
    for i in range(len(values)):
        at = offsets[i + 1] = put_varint(out, at, values[i])


@kernel
def _write_fields(
    data: Bytes, offsets: Ints, tag: int, unless_empty: bool, out: OutBytes, out_offsets: OutInts
) -> None:
    at = out_offsets[0] = 0
    for i in range(len(offsets) - 1):
        size = offsets[i + 1] - offsets[i]
        if size or not unless_empty:
            at = put_field_head(out, at, tag, size)
            at = append(out, at, len(out), data, offsets[i], size)
        out_offsets[i + 1] = at


@kernel
def _add_sizes(offsets: Ints, present: Flags, sizes: OutInts) -> None:
    for row in range(len(sizes)):
        size = (offsets[row + 1] - offsets[row]) * present[row]
        sizes[row] += varint_size(size + 1) + size


@kernel
def _put_cells(
    data: Bytes, offsets: Ints, present: Flags, cursors: OutInts, ends: Ints, out: OutBytes
) -> None:
    for row in range(len(cursors)):
        prefetch(out, cursors[min(row + 16, len(cursors) - 1)])
        size = (offsets[row + 1] - offsets[row]) * present[row]
        at = put_varint(out, cursors[row], size + present[row])
        cursors[row] = append(out, at, ends[row], data, offsets[row], size)

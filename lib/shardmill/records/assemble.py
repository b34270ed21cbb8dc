"""The second half of the encoder: rows of cells to serialized Examples or SequenceExamples."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import Spans, Strings, empty
from shardmill.records.cells import encode_cells
from shardmill.records.framing import FOOTER, HEADER
from shardmill.records.jit import Bytes, Grid, Ints, OutBytes, OutGrid, OutInts, helper, kernel
from shardmill.records.machine import copy_bytes
from shardmill.records.wire import (
    FIRST,
    KIND_TAGS,
    SECOND,
    field_size,
    put_field_head,
    read_varint,
)
from shardmill.schema.schema import Schema
from shardmill.schema.slots import Slot

_CHUNK_BYTES = 4 << 20
_MOST_HEAD_BYTES = 5 * 6  # An entry nests five fields, each with a tag and a length.
_NEVER = 1 << 62


def encode(schema: Schema, columns: Mapping[str, pa.Array]) -> pa.Array:
    """One serialized record for each row of `columns`."""
    chunks = assemble(schema, encode_cells(schema, columns).spans())
    nothing = pa.array([], pa.large_binary())
    return pa.concat_arrays([nothing, *(records.gather().to_arrow() for records in chunks)])


def assemble(schema: Schema, rows: Spans) -> Iterator[Spans]:
    """The rows' records, in cache-sized chunks, with room around each for `frame` to fill."""
    slots = schema.slots()
    keys = Strings.of(pa.array([slot.key for slot in slots], pa.large_string()))
    layout = np.array([_layout(slot) for slot in slots], np.int64)
    overhead = len(keys.data) + (len(slots) + 1) * _MOST_HEAD_BYTES + HEADER + FOOTER
    limits = np.cumsum(rows.ends - rows.starts + overhead)
    cells = np.empty((len(slots), 2), np.int64)
    first = 0
    while first < rows.size:
        used = limits[first - 1] if first else 0
        last = max(first + 1, int(np.searchsorted(limits, used + _CHUNK_BYTES)))
        out = empty(limits[last - 1] - used, np.uint8)
        starts, ends = empty(last - first), empty(last - first)
        chunk = rows.take(slice(first, last))
        _assemble(*chunk, *keys, layout, cells, out, starts, ends)
        yield Spans(out[: ends[-1] + FOOTER], starts, ends)
        first = last


def _layout(slot: Slot) -> tuple[int, int]:
    """The tag of the slot's kind, 0 for a feature list; and from what size a cell is a field."""
    if slot.stepped:
        return 0, _NEVER
    if slot.kind == "bytes":
        return KIND_TAGS[slot.kind], 0 if slot.single else _NEVER
    return KIND_TAGS[slot.kind], 1


@helper
def _sizes(cell: int, key: int, kind_tag: int, field_from: int) -> tuple[int, int, int]:
    """The sizes of a cell's value list, of its Feature, and of its map entry."""
    values = field_size(cell) if cell >= field_from else cell
    feature = field_size(values) if kind_tag else values
    return values, feature, field_size(key) + field_size(feature)


@kernel
def _assemble(
    data: Bytes,
    row_starts: Ints,
    row_ends: Ints,
    keys: Bytes,
    key_offsets: Ints,
    layout: Grid,
    cells: OutGrid,
    out: OutBytes,
    starts: OutInts,
    ends: OutInts,
) -> None:
    end = -FOOTER
    for row in range(len(row_starts)):
        at, context_size, lists_size = row_starts[row], 0, 0
        for slot in range(len(layout)):
            marker, at = read_varint(data, at, row_ends[row])
            cells[slot, 0], cells[slot, 1] = at, marker - 1
            if marker:
                at += marker - 1
                key = key_offsets[slot + 1] - key_offsets[slot]
                entry = field_size(_sizes(marker - 1, key, layout[slot, 0], layout[slot, 1])[2])
                context_size += entry if layout[slot, 0] else 0
                lists_size += 0 if layout[slot, 0] else entry

        starts[row] = end + FOOTER + HEADER
        context_at = put_field_head(out, starts[row], FIRST, context_size)
        lists_at = context_at + context_size
        if lists_size:
            lists_at = put_field_head(out, lists_at, SECOND, lists_size)
        end = ends[row] = lists_at + lists_size

        for slot in range(len(layout)):
            cell, kind_tag, field_from = cells[slot, 1], layout[slot, 0], layout[slot, 1]
            if cell < 0:
                continue
            key = key_offsets[slot + 1] - key_offsets[slot]
            values, feature, entry = _sizes(cell, key, kind_tag, field_from)
            at = put_field_head(out, context_at if kind_tag else lists_at, FIRST, entry)
            at = put_field_head(out, at, FIRST, key)
            copy_bytes(out, at, keys, key_offsets[slot], key)
            at = put_field_head(out, at + key, SECOND, feature)
            if kind_tag:
                at = put_field_head(out, at, kind_tag, values)
            if cell >= field_from:
                at = put_field_head(out, at, FIRST, cell)
            copy_bytes(out, at, data, cells[slot, 0], cell)
            if kind_tag:
                context_at = at + cell
            else:
                lists_at = at + cell

"""The second half of the encoder: rows of cells to serialized Examples or SequenceExamples."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import Spans, Strings, empty
from shardmill.records.cells import encode_cells
from shardmill.records.framing import FOOTER, HEADER
from shardmill.records.jit import Bytes, Grid, Ints, OutBytes, OutGrid, OutInts, helper, kernel
from shardmill.records.machine import copy_bytes, load_word, prefetch, store_word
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
_MOST_HEAD_BYTES = 5 * 6 + 8  # Five nested fields' tags and lengths, and what `_append` spills.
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
    layout = np.column_stack([keys.offsets[:-1], np.diff(keys.offsets), list(map(_layout, slots))])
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
        _assemble(*chunk, keys.data, layout, cells, out, starts, ends)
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
def _is_short(cell: int, key: int, field_from: int) -> bool:
    """Whether the entry has all five fields, each with a length of one byte. Most do."""
    return field_from <= cell < 120 - key


@helper
def _sizes(cell: int, key: int, kind_tag: int, field_from: int) -> tuple[int, int, int]:
    """The sizes of a cell's value list, of its Feature, and of its map entry."""
    values = field_size(cell) if cell >= field_from else cell
    feature = field_size(values) if kind_tag else values
    return values, feature, field_size(key) + field_size(feature)


@helper
def _append(out: OutBytes, at: int, data: Bytes, start: int, size: int) -> int:
    """A copy that may spill into the next eight bytes, which are yet to be written."""
    if size <= 8 and start + 8 <= len(data):
        store_word(out, at, load_word(data, start))
    else:
        copy_bytes(out, at, data, start, size)
    return at + size


@helper
def _put_entries(
    out: OutBytes, at: int, data: Bytes, keys: Bytes, layout: Grid, cells: OutGrid, stepped: bool
) -> int:
    for slot in range(len(layout)):
        start, cell = cells[slot, 0], cells[slot, 1]
        key_at, key, kind_tag, field_from = layout[slot]
        if cell < 0 or (kind_tag == 0) != stepped:
            continue
        if _is_short(cell, key, field_from):
            store_word(out, at, FIRST | (key + cell + 8) << 8 | FIRST << 16 | key << 24)
            at = _append(out, at + 4, keys, key_at, key)
            heads = SECOND | (cell + 4) << 8 | kind_tag << 16 | (cell + 2) << 24
            store_word(out, at, heads | FIRST << 32 | cell << 40)
            at += 6
        else:
            values, feature, entry = _sizes(cell, key, kind_tag, field_from)
            at = put_field_head(out, put_field_head(out, at, FIRST, entry), FIRST, key)
            at = put_field_head(out, _append(out, at, keys, key_at, key), SECOND, feature)
            if kind_tag:
                at = put_field_head(out, at, kind_tag, values)
            if cell >= field_from:
                at = put_field_head(out, at, FIRST, cell)
        at = _append(out, at, data, start, cell)
    return at


@kernel
def _assemble(
    data: Bytes,
    row_starts: Ints,
    row_ends: Ints,
    keys: Bytes,
    layout: Grid,
    cells: OutGrid,
    out: OutBytes,
    starts: OutInts,
    ends: OutInts,
) -> None:
    end = -FOOTER
    for row in range(len(row_starts)):
        coming = min(row + 2, len(row_starts) - 1)  # Shuffled rows lie all over memory.
        for line in range(row_starts[coming], min(row_ends[coming], row_starts[coming] + 1024), 64):
            prefetch(data, line)

        at, context_size, lists_size = row_starts[row], 0, 0
        for slot in range(len(layout)):
            marker, at = read_varint(data, at, row_ends[row])
            cell, (_, key, kind_tag, field_from) = marker - 1, layout[slot]
            cells[slot, 0], cells[slot, 1] = at, cell
            if _is_short(cell, key, field_from):
                context_size += key + cell + 10
            elif marker:
                entry = field_size(_sizes(cell, key, kind_tag, field_from)[2])
                context_size += entry if kind_tag else 0
                lists_size += 0 if kind_tag else entry
            at += max(cell, 0)

        starts[row] = end + FOOTER + HEADER
        end = put_field_head(out, starts[row], FIRST, context_size)
        end = _put_entries(out, end, data, keys, layout, cells, False)
        if lists_size:
            end = put_field_head(out, end, SECOND, lists_size)
            end = _put_entries(out, end, data, keys, layout, cells, True)
        ends[row] = end

"""The second half of the encoder: rows of cells to serialized Examples or SequenceExamples."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Spans, Strings, empty
from shardmill.kernels.jit import Bytes, Grid, Ints, OutBytes, OutInts, helper, kernel
from shardmill.kernels.memory import SPILL, append, move_bytes, prefetch, store_word
from shardmill.records.cells import encode_cells
from shardmill.records.framing import FOOTER, HEADER
from shardmill.records.wire import (
    FIRST,
    KIND_TAGS,
    SECOND,
    field_size,
    put_field_head,
    read_size,
)
from shardmill.schema.feature import Slot
from shardmill.schema.schema import Schema

_CHUNK_BYTES = 4 << 20
_FETCHED_BYTES = 512
_MOST_HEAD_BYTES = 5 * 6  # The tags and lengths of five nested fields.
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
    key_bytes = np.pad(keys.data, (0, SPILL))
    overhead = len(keys.data) + (len(slots) + 1) * _MOST_HEAD_BYTES + HEADER + FOOTER + SPILL
    limits = np.cumsum(rows.ends - rows.starts + overhead)
    heads = np.full(1 + any(slot.stepped for slot in slots), 2)
    first = 0
    while first < rows.size:
        used = limits[first - 1] if first else 0
        last = max(first + 1, int(np.searchsorted(limits, used + _CHUNK_BYTES)))
        out = empty(limits[last - 1] - used, np.uint8)
        starts, ends = empty(last - first), empty(last - first)
        _assemble(rows.data, rows.starts[first:last], key_bytes, layout, heads, out, starts, ends)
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
def _put_entries(
    out: OutBytes, at: int, data: Bytes, start: int, keys: Bytes, layout: Grid, stepped: bool
) -> int:
    """The map entries of one row's feature lists, or of its other slots."""
    end = start
    for slot in range(len(layout)):
        marker, start = read_size(data, end)
        cell, end = marker - 1, start + marker - (marker > 0)
        key_at, key = layout[slot, 0], layout[slot, 1]
        kind_tag, field_from = layout[slot, 2], layout[slot, 3]
        if cell < 0 or (kind_tag == 0) != stepped:
            continue
        if field_from <= cell < 120 - key:  # Most have all five fields, with one-byte lengths.
            store_word(out, at, FIRST | (key + cell + 8) << 8 | FIRST << 16 | key << 24)
            at = append(out, at + 4, len(out), keys, key_at, key)
            heads = SECOND | (cell + 4) << 8 | kind_tag << 16 | (cell + 2) << 24
            store_word(out, at, heads | FIRST << 32 | cell << 40)
            at += 6
        else:
            values = field_size(cell) if cell >= field_from else cell
            feature = field_size(values) if kind_tag else values
            at = put_field_head(out, at, FIRST, field_size(key) + field_size(feature))
            at = append(out, put_field_head(out, at, FIRST, key), len(out), keys, key_at, key)
            at = put_field_head(out, at, SECOND, feature)
            if kind_tag:
                at = put_field_head(out, at, kind_tag, values)
            if cell >= field_from:
                at = put_field_head(out, at, FIRST, cell)
        at = append(out, at, len(out), data, start, cell)
    return at


@kernel
def _assemble(
    data: Bytes,
    rows: Ints,
    keys: Bytes,
    layout: Grid,
    heads: OutInts,
    out: OutBytes,
    starts: OutInts,
    ends: OutInts,
) -> None:
    """`heads` guesses how long the tag and size of the context, and of the feature lists, are."""
    end = -FOOTER
    for row in range(len(rows)):
        for line in range(0, _FETCHED_BYTES, 64):  # Shuffled rows lie all over memory.
            prefetch(data, rows[min(row + 2, len(rows) - 1)] + line)
        end = starts[row] = end + FOOTER + HEADER
        for part in range(len(heads)):
            at = end + heads[part]
            size = _put_entries(out, at, data, rows[row], keys, layout, part > 0) - at
            if size or not part:
                heads[part] = field_size(size) - size
                if at != end + heads[part]:
                    move_bytes(out, end + heads[part], at, size)
                end = put_field_head(out, end, SECOND if part else FIRST, size) + size
        ends[row] = end

"""Kernels that walk serialized Examples. Every length is checked against its enclosing field."""

from shardmill.kernels.jit import Bytes, Ints, OutFlags, OutGrid, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at
from shardmill.records.names import find_name
from shardmill.records.wire import (
    FIRST,
    FIXED32,
    SECOND,
    THIRD,
    VARINT,
    read_field,
    read_varint,
)

ABSENT, NO_KIND, DAMAGED = -1, 0, -1
ONE_INT, ONE_FLOAT = 8 | VARINT, 8 | FIXED32  # Numbers may also come unpacked.


@helper
def _read_entry(data: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """The bounds of a map entry's key and value. The first is -1 if the entry is damaged."""
    key, key_end, value, value_end = at, at, at, at
    while at < end:
        tag, start, at = read_field(data, at, end)
        if tag == FIRST:
            key, key_end = start, at
        elif tag == SECOND:
            value, value_end = start, at
        elif tag < 0:
            key = DAMAGED
    return key, key_end, value, value_end


@kernel
def locate_features(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    names: Bytes,
    name_offsets: Ints,
    table: Ints,
    value_starts: OutGrid,
    value_ends: OutGrid,
    damaged: OutFlags,
    other_keys: OutGrid,
) -> int:
    """Find name i's Feature or FeatureList in each record.

    Its bounds go to row i of the grids' first or second half. Returns how many bounds of
    other keys it put in `other_keys`.
    """
    others = 0
    for record in range(len(starts)):
        at, guess = starts[record], 0
        while at < ends[record]:
            section, entry_at, at = read_field(data, at, ends[record])
            damaged[record] |= section < 0
            while section in (FIRST, SECOND) and entry_at < at:
                tag, entry, entry_at = read_field(data, entry_at, at)
                key, key_end, value, value_end = _read_entry(data, entry, entry_at)
                if tag != FIRST or key == DAMAGED:
                    damaged[record] |= tag < 0 or tag == FIRST
                    continue
                name = find_name(names, name_offsets, table, guess, data, key, key_end)
                if name >= 0:
                    guess, place = name + 1, name + len(value_starts) // 2 * (section == SECOND)
                    value_starts[place, record], value_ends[place, record] = value, value_end
                elif others < other_keys.shape[1]:
                    other_keys[0, others], other_keys[1, others] = key, key_end
                    others += 1
    return others


@kernel
def split_steps(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    offsets: OutInts,
    step_starts: OutInts,
    step_ends: OutInts,
    damaged: OutFlags,
) -> None:
    """Find the Features of each FeatureList."""
    count = offsets[0] = 0
    for i in range(len(starts)):
        at = starts[i]
        while at < ends[i]:
            tag, start, at = read_field(data, at, ends[i])
            damaged[i] |= tag < 0
            if tag == FIRST:
                step_starts[count], step_ends[count] = start, at
                count += 1
        offsets[i + 1] = count


@helper
def _read_list(
    data: Bytes, at: int, end: int, kind: int, count: int, values: OutInts, value_ends: OutInts
) -> int:
    """Append a list's values, and return the new count, or -1 if the list is damaged."""
    while at < end:
        tag, start, at = read_field(data, at, end)
        if kind == FIRST and tag == FIRST:
            values[count], value_ends[count] = start, at
            count += 1
        elif kind == SECOND and tag in (FIRST, ONE_FLOAT):
            if (at - start) % 4:
                return DAMAGED
            for first in range(start, at, 4):
                values[count] = 0
                for byte in range(4):
                    values[count] |= byte_at(data, first + byte) << (8 * byte)
                count += 1
        elif kind == THIRD and tag in (FIRST, ONE_INT):
            while start < at:
                values[count], start = read_varint(data, start, at)
                if start < 0:
                    return DAMAGED
                count += 1
        elif tag < 0:
            return DAMAGED
    return count


@kernel
def read_features(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    kinds: OutInts,
    offsets: OutInts,
    values: OutInts,
    value_ends: OutInts,
) -> None:
    """Read each Feature's kind tag and values: integers, the bits of floats, or bounds of bytes."""
    offsets[0] = 0
    for i in range(len(starts)):
        at, kind, count = starts[i], NO_KIND, offsets[i]
        while at < ends[i] and kind != DAMAGED:
            tag, start, at = read_field(data, at, ends[i])
            if tag in (FIRST, SECOND, THIRD):
                count = count if tag == kind else offsets[i]
                count = _read_list(data, start, at, tag, count, values, value_ends)
                kind = tag
            if tag < 0 or count < 0:
                kind, count = DAMAGED, offsets[i]
        kinds[i], offsets[i + 1] = kind, count

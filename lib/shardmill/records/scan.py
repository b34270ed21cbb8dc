"""Kernels that walk serialized Examples. Every length is checked against its enclosing field."""

from shardmill.kernels.jit import (
    Bytes,
    Grid,
    Ints,
    OutBytes,
    OutFlags,
    OutGrid,
    OutInts,
    helper,
    kernel,
)
from shardmill.kernels.memory import append, prefetch, store_word
from shardmill.records.names import find_name
from shardmill.records.wire import FIRST, FIXED32, SECOND, THIRD, VARINT, read_field, read_varint

ABSENT, NO_KIND, DAMAGED = -1, 0, -1
WORD = 8
FIXED, RAGGED, NULLABLE = range(3)
"""How many values a row has: a feature's width, any multiple of that, or at most one."""
_ONE_INT, _ONE_FLOAT = 8 | VARINT, 8 | FIXED32  # Numbers may also come unpacked.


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
                    guess, row = name + 1, name + len(value_starts) // 2 * (section == SECOND)
                    value_starts[row, record], value_ends[row, record] = value, value_end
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
def _read_feature(
    data: Bytes, at: int, end: int, only: int, out: OutBytes, to: int, bounds: OutInts, bound: int
) -> tuple[int, int, int]:
    """Append a Feature's values at `to`. Returns its kind's tag, their end and their number.

    Numbers become int64s or float32s, and the ends of byte strings follow `bounds[bound]`. With a
    kind as `only`, any other field is damage. With NO_KIND, unknown fields are skipped, and the
    last kind counts, as in protobuf.
    """
    first, kind, count = to, NO_KIND, 0
    while at < end:
        tag, item, at = read_field(data, at, end)
        if tag < 0 or (only and tag != only):
            return DAMAGED, first, 0
        if tag != FIRST and tag != SECOND and tag != THIRD:
            continue
        if tag != kind:
            kind, to, count = tag, first, 0
        while item < at:
            field, start, item = read_field(data, item, at)
            if kind == FIRST and field == FIRST:
                to, count = append(out, to, len(out), data, start, item - start), count + 1
                bounds[bound + count] = to
            elif kind == SECOND and field in (FIRST, _ONE_FLOAT):
                if (item - start) & 3:
                    return DAMAGED, first, 0
                to = append(out, to, len(out), data, start, item - start)
                count += (item - start) >> 2
            elif kind == THIRD and field in (FIRST, _ONE_INT):
                while start < item:
                    value, start = read_varint(data, start, item)
                    if start < 0:
                        return DAMAGED, first, 0
                    store_word(out, to, value)
                    to, count = to + WORD, count + 1
            elif field < 0 or only:
                return DAMAGED, first, 0
    return kind, to, count


@kernel
def read_features(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    kinds: OutInts,
    counts: OutInts,
    sizes: OutInts,
    out: OutBytes,
    bounds: OutInts,
) -> None:
    """Lay Features of any kinds end to end in `out`, and note each one's values and bytes."""
    to = total = bounds[0] = 0
    for i in range(len(starts)):
        kind, end, count = _read_feature(data, starts[i], ends[i], NO_KIND, out, to, bounds, total)
        kinds[i], counts[i], sizes[i] = kind, count, end - to
        to, total = end, total + count


@kernel
def read_flat(
    data: Bytes,
    starts: Grid,
    ends: Grid,
    held: Ints,
    plan: Grid,
    defaults: Bytes,
    out: OutBytes,
    bounds: OutInts,
    lists: OutGrid,
    extents: OutGrid,
) -> int:
    """Lay whole columns end to end in `out`. Returns the first that does not fit, or -1.

    `extents` gets where each starts in `out` and in `bounds`, and its number of values. Each
    that is not FIXED has a row of `lists`, for the offsets of the records among its items.
    """
    to = bound = ragged = 0
    for slot in range(len(plan)):
        kind, width, form, fill, fill_end = plan[slot]
        to = extents[slot, 0] = bounds[bound] = (to + WORD - 1) & -WORD
        total, firsts, lasts = 0, starts[slot], ends[slot]
        for record in range(len(held)):
            prefetch(data, firsts[min(record + 16, len(held) - 1)])
            at, end = firsts[record], lasts[record]
            found, to, count = _read_feature(data, at, end, kind, out, to, bounds, bound + total)
            for _ in range(0 if count else held[record]):
                at = bound + total + count
                _, to, more = _read_feature(defaults, fill, fill_end, kind, out, to, bounds, at)
                count += more
            total += count
            if form == FIXED:
                fits = count == width * held[record]
            elif form == RAGGED:
                fits, lists[ragged, record + 1] = count % width == 0, total // width
            else:
                fits, lists[ragged, record + 1] = count <= held[record], total
            if found == DAMAGED or not fits:
                return slot
        extents[slot, 1], extents[slot, 2] = bound, total
        bound, ragged = bound + (total + 1) * (kind == FIRST), ragged + (form != FIXED)
    return -1


@kernel
def count_values(kept: Ints, held: Ints, gaps: Ints, missing: Ints, offsets: OutInts) -> bool:
    """Turn the offsets of packed records among a nullable feature's values into those of rows.

    `gaps` are the records' offsets among the `missing` rows. Returns whether they add up.
    """
    first = offsets[0] = 0
    for record in range(len(held)):
        counts = offsets[first + 1 : first + 1 + held[record]]
        counts[:] = kept[record + 1] > kept[record]
        for row in missing[gaps[record] : gaps[record + 1]]:
            if not 0 <= row < len(counts):
                return False
            counts[row] = 0
        total = kept[record]
        for row in range(len(counts)):
            total = counts[row] = total + counts[row]
        if total != kept[record + 1]:
            return False
        first += len(counts)
    return True

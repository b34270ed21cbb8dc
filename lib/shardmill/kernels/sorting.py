"""The order of rows by several columns: a radix sort of each, among the rows that still tie."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import as_flags, empty, is_present, numbers_of
from shardmill.kernels.jit import Flags, Ints, OutFlags, OutInts, helper, kernel
from shardmill.kernels.memory import shift_right

_MOST_BITS = 11  # More buckets than this do not stay in the cache.
_FEW = 24


def sort_order(rows: pa.RecordBatch, by: Sequence[str]) -> Ints:
    """The rows' indices, rising, with nulls last. Rows that tie in all of `by` keep their order."""
    count = len(rows)
    order, starts = np.arange(count), np.zeros(count + 1, bool)
    starts[[0, count]] = True
    room = [*(empty(count + 1) for _ in range(4)), empty((1 << _MOST_BITS) + 1)]
    for name in by:
        for values in _as_numbers(rows[name], order, starts):
            _sort_ties(values, order, starts, *room)
            if starts.all():
                return order
    return order


def _as_numbers(values: pa.Array, order: Ints, starts: Flags) -> Iterator[Ints]:
    """Columns that sort as the values do, where rows tie until the next of the `starts`."""
    if values.null_count:
        yield (~is_present(values)).astype(np.int64)
    if values.null_count == len(values):
        return
    if pa.types.is_integer(values.type):
        numbers = numbers_of(values.fill_null(0) if values.null_count else values)
        sign = np.int64(np.iinfo(np.int64).min)
        yield numbers.view(np.int64) ^ sign if numbers.dtype == "u8" else np.asarray(numbers, "i8")
        return
    # Texts are slow to rank, and after a hash of them they seldom differ.
    ranked = values.take(order)
    if (as_flags(pc.not_equal(ranked[1:], ranked[:-1])) & ~starts[1:-1]).any():
        yield numbers_of(pc.rank(values, tiebreaker="dense")).view(np.int64)


@kernel
def _sort_ties(
    values: Ints,
    order: OutInts,
    starts: OutFlags,
    keys: OutInts,
    spare_keys: OutInts,
    spare_order: OutInts,
    stack: OutInts,
    ends: OutInts,
) -> None:
    """Sort each run that `starts` delimit by its values, and start a run wherever they differ."""
    for at in range(len(order)):
        if not (starts[at] and starts[at + 1]):
            keys[at] = values[order[at]]
    done = top = 0
    while top or done < len(order):
        if top:
            top -= 2
            first, end = stack[top], stack[top + 1]
        else:
            first, end = done, done + 1
            while not starts[end]:
                end += 1
            done = end
        if end - first <= _FEW:
            _sort_few(keys, order, starts, first, end)
            continue
        least = most = keys[first]
        for at in range(first, end):
            least, most = min(least, keys[at]), max(most, keys[at])
        if least == most:
            continue
        buckets, shift = 2, 0
        while buckets < min((end - first) // 2, 1 << _MOST_BITS):
            buckets *= 2
        while not 0 <= shift_right(most - least, shift) < buckets:
            shift += 1
        for bucket in range(buckets + 1):
            ends[bucket] = 0
        for at in range(first, end):
            ends[shift_right(keys[at] - least, shift) + 1] += 1
        ends[0] = first
        for bucket in range(buckets):
            starts[ends[bucket]] = True
            if ends[bucket + 1] > 1:
                stack[top], stack[top + 1] = ends[bucket], ends[bucket] + ends[bucket + 1]
                top += 2
            ends[bucket + 1] += ends[bucket]
        for at in range(first, end):
            bucket = shift_right(keys[at] - least, shift)
            spare_keys[ends[bucket]], spare_order[ends[bucket]] = keys[at], order[at]
            ends[bucket] += 1
        for at in range(first, end):
            keys[at], order[at] = spare_keys[at], spare_order[at]


@helper
def _sort_few(keys: OutInts, order: OutInts, starts: OutFlags, first: int, end: int) -> None:
    for row in range(first + 1, end):
        key, index, at = keys[row], order[row], row
        while at > first and keys[at - 1] > key:
            keys[at], order[at] = keys[at - 1], order[at - 1]
            at -= 1
        keys[at], order[at] = key, index
    for at in range(first + 1, end):
        starts[at] = keys[at] != keys[at - 1]

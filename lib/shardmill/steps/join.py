"""`join`: each row's match among the rows of a side input.

All three kinds are one search, for the last row of the key that is not after the row's time. An
`after` join negates the times and the order of ties, and a lookup has only the time 0.
"""

import datetime as dt
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardmill.conform.sql import as_sql_type
from shardmill.errors import InputError
from shardmill.kernels.arrays import (
    Strings,
    empty,
    is_present,
    list_array,
    list_parts,
    number_array,
    numbers_of,
    offsets_of,
)
from shardmill.kernels.jit import Flags, Ints, OutInts, kernel
from shardmill.kernels.memory import shift_right
from shardmill.schema.feature import TEXT_TYPES, Column
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import Join
from shardmill.steps.step import Columns, Rows, Step, hashed_key, key_starts, where, with_columns

KEY, TIME = ["key 0", "key 1"], "time"
TIES = ["tie 0", "tie 1", "tie 2"]
"""Of a side's row: the date that it is filed under, its position, and its place in a list."""
JOIN, IS_ASKING = "join", "is asking"
"""In a shuffle: the join's number, and 0 for a side's row or 1 for one that looks for a match."""
BATCH = "batch"
"""A hash of all the keys of the batch that asked."""
_MILLISECOND = dt.timedelta(milliseconds=1)
_TAKEN_BYTES = 16 << 20


def search_keys(join: Join, columns: Mapping[str, pa.Array], *, of_side: bool) -> pa.RecordBatch:
    """KEY and TIME. A row with a null in either matches nothing."""
    halves = hashed_key([columns[name] for name in join.by])
    if join.order is None:
        times = number_array(np.zeros(len(halves[0]), np.int64))
    else:
        given = numbers_of(columns[join.order])
        numbers = -given if join.after else given - (not of_side)
        times = number_array(numbers, is_present(columns[join.order]))
    return pa.record_batch([*halves, times], [*KEY, TIME])


def has_key(rows: pa.RecordBatch) -> Flags:
    return is_present(rows[KEY[0]]) & is_present(rows[TIME])


def tie_columns(join: Join, ties: Sequence[Ints]) -> Columns:
    return {n: number_array(-t if join.after else t) for n, t in zip(TIES, ties, strict=True)}


def as_carried(values: pa.Array, column: Column) -> pa.Array:
    """A side's column. A vector goes as its bytes, since Arrow moves a list item by item."""
    if not _is_vector(column):
        return as_sql_type(values, column)
    offsets, items = list_parts(values)
    data = Strings(numbers_of(items).view(np.uint8), offsets * column.dtype.itemsize)
    return data.to_arrow(is_present(values))


def as_joined(values: pa.Array, column: Column) -> pa.Array:
    """Undoes `as_carried` for values that were taken from those."""
    if not _is_vector(column):
        return values
    data, offsets = Strings.of(values)
    items = number_array(data[: offsets[-1]].view(column.dtype))
    return list_array(offsets // column.dtype.itemsize, items, is_present(values))


def _is_vector(column: Column) -> bool:
    return len(column.shape) == 1 and column.type not in (*TEXT_TYPES, "bool", "timestamp")


def check_unique(name: str, pipeline: Pipeline, rows: pa.RecordBatch) -> None:
    """Refuse a lookup's sorted rows if two have one key."""
    join = pipeline.join[name]
    if join.order is None and len(rows) and not (starts := key_starts(rows, KEY)).all():
        row = int(np.argmin(starts))
        key = ", ".join(f"{by} = {rows[f'{name}.{by}'][row].as_py()!r:.80}" for by in join.by)
        raise InputError(
            f"join.{name}: {pipeline.source.also[name].describe(None)} has more than one row with "
            f"{key}. Remove the others, add a column to `by`, or choose by time with `order` and "
            "`before`."
        )


class SideIndex:
    """Some of a side's rows, which are sorted by KEY, TIME and TIES."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows
        self._columns = _numbers(rows)
        # Hashes are spread evenly, so their top bits lead to within a few rows of a key.
        self._bits = max(len(rows).bit_length() - 2, 1)
        ranges = (self._columns[0] >> (64 - self._bits)) + (1 << (self._bits - 1))
        self._starts = offsets_of(np.bincount(ranges, minlength=1 << self._bits))

    def find(self, join: Join, keys: pa.RecordBatch) -> pa.Array:
        """The index of each row's match, or null."""
        reach = (join.after or join.before or dt.timedelta()) // _MILLISECOND - bool(join.before)
        found, wanted = empty(len(keys)), _numbers(keys)
        _search(*self._columns, *wanted, self._starts, self._bits, reach, found)
        return number_array(found, (found >= 0) & has_key(keys))


class JoinStep(Step):
    """For sides that no task can hold: gives each BATCH the rows that may be its matches.

    A batch that has none gets a row without a time. No pipeline names this step.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline, None)
        self.key, self.order = [JOIN, *KEY], [TIME, IS_ASKING, *TIES]

    def apply(self, batches: Rows) -> Rows:
        last: list[pa.RecordBatch] = []
        for batch in batches:
            rows = pa.concat_batches([*last, batch])
            is_asking = numbers_of(rows[IS_ASKING]) == 1
            side = where(rows, ~is_asking)
            last = [side[-1:]]
            for number, name in enumerate(self.pipeline.join):
                if self.pipeline.join[name].order is None:
                    check_unique(name, self.pipeline, where(side, numbers_of(side[JOIN]) == number))
            indices = np.arange(len(rows))
            latest = np.maximum.accumulate(np.where(is_asking, -1, indices))
            firsts = np.maximum.accumulate(indices * key_starts(rows, self.key))
            matches = np.where(latest >= firsts, latest, -1)[is_asking]
            asking = {name: numbers_of(rows[name])[is_asking] for name in (JOIN, BATCH)}
            pairs = pa.table(asking | {"match": matches})
            distinct = pairs.group_by(pairs.column_names, use_threads=False).aggregate([])
            size = max(_TAKEN_BYTES * len(side) // max(side.nbytes, 1), 1 << 10)
            for some in distinct.to_batches(size):
                chosen = numbers_of(some["match"])
                taken = rows.take(number_array(chosen, chosen >= 0))
                yield with_columns(taken, {name: some[name] for name in asking})


def _numbers(rows: pa.RecordBatch) -> tuple[Ints, Ints, Ints]:
    return numbers_of(rows[KEY[0]]), numbers_of(rows[KEY[1]]), numbers_of(rows[TIME])


@kernel
def _search(
    highs: Ints,
    lows: Ints,
    times: Ints,
    wanted_highs: Ints,
    wanted_lows: Ints,
    wanted_times: Ints,
    starts: Ints,
    bits: int,
    reach: int,
    found: OutInts,
) -> None:
    sign = 1 << (bits - 1)
    for row in range(len(found)):
        wanted = wanted_highs[row], wanted_lows[row], wanted_times[row]
        first = low = starts[shift_right(wanted[0], 64 - bits) ^ sign]
        high = starts[(shift_right(wanted[0], 64 - bits) ^ sign) + 1]
        while low < high:
            middle = (low + high) // 2
            if (highs[middle], lows[middle], times[middle]) <= wanted:
                low = middle + 1
            else:
                high = middle
        is_key = low > first and highs[low - 1] == wanted[0] and lows[low - 1] == wanted[1]
        found[row] = low - 1 if is_key and times[low - 1] >= wanted[2] - reach else -1

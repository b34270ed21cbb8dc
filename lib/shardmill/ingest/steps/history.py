"""Lists of earlier events, from one pass over rows that are sorted by key and time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructField, StructType

from shardmill.records.arrays import (
    as_flags,
    is_present,
    list_array,
    number_array,
    numbers_of,
    offsets_of,
)
from shardmill.records.jit import Flags, Ints

_MOST_VALUES = 1 << 20


class Lookback(NamedTuple):
    values: str
    """The column of the events' values. A null is no event."""
    result: str
    last: int
    span: int | None = None
    """How far back in time an event may lie."""


def history(
    rows: DataFrame,
    by: Sequence[str],
    order: Sequence[str],
    lookbacks: Sequence[Lookback],
    is_event_only: str | None = None,
) -> DataFrame:
    """Give each row the latest values of its key from strictly before its time, oldest first.

    `order` starts with the time, a whole number, and leaves no ties. A row with no key or time
    has empty lists and is in none. Rows that `is_event_only` marks are left out of the result.
    """
    lists = [StructField(b.result, ArrayType(rows.schema[b.values].dataType)) for b in lookbacks]

    def look_back(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        size = max(1, _MOST_VALUES // sum(lookback.last for lookback in lookbacks))
        memories = [_Memory(by, order[0], lookback) for lookback in lookbacks]
        for batch in (b.slice(at, size) for b in batches for at in range(0, len(b), size)):
            wanted = ~as_flags(batch[is_event_only]) if is_event_only else np.ones(len(batch), bool)
            result = batch if wanted.all() else batch.filter(wanted)
            for lookback, memory in zip(lookbacks, memories, strict=True):
                result = result.append_column(lookback.result, memory.recall(batch, wanted))
            yield result

    # Rows with no key need no company, and must not all burden one task.
    spread = F.when(F.expr(" OR ".join(f"`{name}` IS NULL" for name in by)), F.xxhash64(*order))
    ordered = rows.repartition(*by, spread).sortWithinPartitions(*by, *order)
    return ordered.mapInArrow(look_back, StructType([*rows.schema, *lists]))


class _Memory:
    """Holds no more of the past than the next rows can need, however long a key goes on."""

    def __init__(self, by: Sequence[str], time: str, lookback: Lookback) -> None:
        self._by, self._time, self._lookback = by, time, lookback
        self._held: pa.RecordBatch | None = None

    def recall(self, batch: pa.RecordBatch, wanted: Flags) -> pa.Array:
        """The list of each wanted row."""
        values, _, last, span = self._lookback
        rows = batch.select(list(dict.fromkeys([*self._by, self._time, values])))
        rows = rows if self._held is None else pa.concat_batches([self._held, rows])
        placed = np.logical_and.reduce([is_present(rows[name]) for name in (*self._by, self._time)])
        is_event = placed & is_present(rows[values])
        events, before = np.flatnonzero(is_event), offsets_of(is_event)

        times = np.where(placed, numbers_of(rows[self._time]), 0)
        new_key = np.logical_or.reduce([~placed, *(_changes(rows[name]) for name in self._by)])
        new_key[1:] |= ~placed[:-1]
        ends = before[_run_starts(new_key | _changes(rows[self._time]))]
        firsts = _run_starts(new_key)
        if span is not None:
            firsts = _first_since(times - span, times, firsts)
        starts = np.clip(before[firsts], ends - last, ends)

        # Later rows need the last row's list, and the latest of the events that tie with it.
        ties = events[max(ends[-1], len(events) - last) :]
        self._held = rows.take(np.concatenate([events[starts[-1] : ends[-1]], ties]))
        starts, ends = (bounds[len(rows) - len(batch) :][wanted] for bounds in (starts, ends))
        offsets = offsets_of(ends - starts)
        chosen = events[np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(ends - starts)]
        items = rows[values].take(number_array(chosen))
        return list_array(offsets, items).cast(pa.list_(items.type))


def _changes(column: pa.Array) -> Flags:
    """Where a value differs from the one before it."""
    return np.append(True, ~as_flags(pc.equal(column[1:], column[:-1])))


def _run_starts(is_start: Flags) -> Ints:
    return np.maximum.accumulate(np.arange(len(is_start)) * is_start)


def _first_since(earliest: Ints, times: Ints, firsts: Ints) -> Ints:
    """For each row, the first row of its key whose time is not before `earliest`."""
    ladder = np.sort(times)
    key_part = firsts * (len(times) + 1)
    places = key_part + np.searchsorted(ladder, times)
    return np.searchsorted(places, key_part + np.searchsorted(ladder, earliest))

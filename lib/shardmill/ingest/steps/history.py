"""Lists of earlier events, from one pass over rows that are sorted by key and time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructField, StructType

from shardmill.kernels.arrays import (
    as_flags,
    empty,
    is_present,
    list_array,
    number_array,
    numbers_of,
)
from shardmill.kernels.jit import Flags, Ints, OutInts, kernel

_MOST_VALUES = 1 << 20


class Lookback(NamedTuple):
    values: str
    """The column of the events' values. A null is no event."""
    result: str
    last: int
    span: int | None = None
    """How far back in time an event may lie."""
    known_at: str | None = None
    """The column of the times after which the events count. A null is never."""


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
        values, _, last, span, known_at = self._lookback
        names = [*self._by, self._time, values, known_at or self._time]
        rows = batch.select(list(dict.fromkeys(names)))
        rows = rows if self._held is None else pa.concat_batches([self._held, rows])
        placed = np.logical_and.reduce([is_present(rows[name]) for name in (*self._by, self._time)])
        events = np.flatnonzero(placed & is_present(rows[values]) & is_present(rows[names[-1]]))

        times = np.where(placed, numbers_of(rows[self._time]), 0)
        new_key = np.logical_or.reduce([~placed, *(_changes(rows[name]) for name in self._by)])
        new_key[1:] |= ~placed[:-1]
        firsts = np.maximum.accumulate(np.arange(len(rows)) * new_key)
        known = np.maximum(times, numbers_of(rows[names[-1]]))[events]
        due = np.lexsort([known, firsts[events]]) if known_at else np.arange(len(events))

        wanted = np.append(np.zeros(len(rows) - len(batch), bool), wanted)
        offsets, room = np.zeros(wanted.sum() + 1, np.int64), empty(len(events))
        chosen = empty(min(last, len(events)) * (len(offsets) - 1))
        arrays = times, firsts, wanted, events[due], known[due]
        start, end = _look_back(*arrays, last, -1 if span is None else span, room, offsets, chosen)

        # Later rows need the last row's list, and the events that it could not know yet. Of those
        # that tie with it, the latest will do.
        is_waiting = (events >= firsts[-1]) & (known >= times[-1])
        ties, later = (
            events[is_waiting & test] for test in (known == times[-1], known > times[-1])
        )
        self._held = rows.take(np.sort(np.concatenate([room[start:end], ties[-last:], later])))
        items = rows[values].take(number_array(chosen[: offsets[-1]]))
        return list_array(offsets, items).cast(pa.list_(items.type))


def _changes(column: pa.Array) -> Flags:
    """Where a value differs from the one before it."""
    return np.append(True, ~as_flags(pc.equal(column[1:], column[:-1])))


@kernel
def _look_back(
    times: Ints,
    firsts: Ints,
    wanted: Flags,
    events: Ints,
    known: Ints,
    last: int,
    span: int,
    room: OutInts,
    offsets: OutInts,
    chosen: OutInts,
) -> tuple[int, int]:
    """List the events of each wanted row. They come by key, and then as they become `known`.

    `room[start:end]` holds the latest of those known so far, in order. Returns its last bounds.
    """
    start = end = due = lists = 0
    for row in range(len(times)):
        if firsts[row] == row:
            start = end
        while due < len(events) and events[due] < firsts[row]:
            due += 1
        while due < len(events) and firsts[events[due]] == firsts[row] and known[due] < times[row]:
            at, end = end, end + 1
            while at > start and room[at - 1] > events[due]:
                room[at], at = room[at - 1], at - 1
            room[at], due, start = events[due], due + 1, max(start, end - last)
        while span >= 0 and start < end and times[room[start]] < times[row] - span:
            start += 1
        if wanted[row]:
            for item in range(end - start):
                chosen[offsets[lists] + item] = room[start + item]
            lists += 1
            offsets[lists] = offsets[lists - 1] + end - start
    return start, end

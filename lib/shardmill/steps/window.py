"""The latest events of a key, from one pass over rows that are sorted by key and time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import empty, is_present, list_array, number_array, numbers_of
from shardmill.kernels.jit import Flags, Ints, OutInts, kernel
from shardmill.steps.step import key_starts


class Lookback(NamedTuple):
    values: str
    """The column of the events' values. A null is no event."""
    last: int
    span: int | None = None
    """How far back in time an event may lie."""
    known_at: str | None = None
    """The column of the times after which the events count. A null is never."""


class Window:
    """Gives each row the latest values of its key from strictly before its time, oldest first.

    It holds no more of the past than the next rows can need, however long a key goes on. A row
    with no key or time has an empty list, and is in none.
    """

    def __init__(self, by: Sequence[str], time: str, lookback: Lookback) -> None:
        self._by, self._time, self._lookback = by, time, lookback
        self._held: pa.RecordBatch | None = None

    def lists(self, batch: pa.RecordBatch, wanted: Flags) -> pa.Array:
        """For the next batch. Rows that are not `wanted` are events, but get empty lists."""
        values, last, span, known_at = self._lookback
        names = [*self._by, self._time, values, known_at or self._time]
        rows = batch.select(list(dict.fromkeys(names)))
        rows = rows if self._held is None else pa.concat_batches([self._held, rows])
        is_keyed = np.logical_and.reduce(
            [is_present(rows[name]) for name in (*self._by, self._time)]
        )
        events = np.flatnonzero(is_keyed & is_present(rows[values]) & is_present(rows[names[-1]]))

        times = np.where(is_keyed, numbers_of(rows[self._time]), 0)
        new_key = key_starts(rows, self._by) | ~is_keyed
        new_key[1:] |= ~is_keyed[:-1]
        firsts = np.maximum.accumulate(np.arange(len(rows)) * new_key)
        known = np.maximum(times, numbers_of(rows[names[-1]]))[events]
        due = np.lexsort([known, firsts[events]]) if known_at else np.arange(len(events))

        wanted = np.append(np.zeros(len(rows) - len(batch), bool), wanted)
        offsets, room = np.zeros(len(rows) + 1, np.int64), empty(len(events))
        chosen = empty(min(last, len(events)) * int(wanted.sum()))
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
        return list_array(offsets[-len(batch) - 1 :], items)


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
    start = end = due = 0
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
        offsets[row + 1] = offsets[row] + (end - start) * wanted[row]
        for item in range(offsets[row + 1] - offsets[row]):
            chosen[offsets[row] + item] = room[start + item]
    return start, end

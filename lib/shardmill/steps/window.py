"""The latest events of a key, from one pass over rows that are sorted by key and time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import (
    empty,
    is_present,
    list_array,
    number_array,
    numbers_of,
    offsets_of,
)
from shardmill.kernels.jit import Flags, Ints, OutInts, kernel
from shardmill.kernels.sorting import sort_order
from shardmill.kernels.spill import MappedRows
from shardmill.steps.group import latest

_TIME, _VALUE, _KNOWN, _NUMBER = "time", "value", "known", "number"
_MAPPED_ROWS, _GATHERED_ROWS = 1 << 16, 1 << 20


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

    It holds no more of the past than the next rows can need, however long a key goes on.
    """

    def __init__(self, time: str, lookback: Lookback) -> None:
        self._time, self._lookback, self._count = time, lookback, 0
        self._held: list[pa.RecordBatch] = []
        self._unknown = _Unknown()

    def __call__(self, batch: pa.RecordBatch, starts: Flags, wanted: Flags) -> pa.Array:
        """For the `wanted` rows of the next batch, whose keys change at `starts`."""
        _, last, span, known_at = self._lookback
        rows = self._with_held(batch, starts, wanted)
        held = np.zeros(len(rows) - len(batch), bool)
        starts, wanted = np.append(held, starts), np.append(held, wanted)
        events = np.flatnonzero(is_present(rows[_VALUE]) & is_present(rows[_KNOWN]))
        times, firsts = (
            numbers_of(rows[_TIME]),
            np.maximum.accumulate(np.arange(len(rows)) * starts),
        )
        known = numbers_of(rows[_KNOWN])[events]
        if known_at:
            keys = pa.record_batch([firsts[events], known], ["key", _KNOWN])
            due = sort_order(keys, keys.schema.names)
            events, known = events[due], known[due]

        size = int(np.count_nonzero(wanted))
        offsets, room = np.zeros(size + 1, np.int64), empty(len(events))
        chosen = empty(min(last, len(events)) * size)
        arrays = times, firsts, wanted, events, known
        start, end = _look_back(*arrays, last, -1 if span is None else span, room, offsets, chosen)

        # Later rows need the last row's list, and the events that it could not know yet. Of those
        # that tie with it, the latest will do.
        is_last_key = events >= firsts[-1]
        ties, later = events[is_last_key & (known == times[-1])], is_last_key & (known > times[-1])
        self._held = [rows.take(np.append(room[start:end], ties[-last:]))]
        if later.any():
            self._unknown.add(rows.take(events[later]))
        return list_array(offsets, rows[_VALUE].take(number_array(chosen[: offsets[-1]])))

    def _with_held(self, batch: pa.RecordBatch, starts: Flags, wanted: Flags) -> pa.RecordBatch:
        """The batch, after those events of its first key that it may need."""
        values, last, _, known_at = self._lookback
        numbers, self._count = np.arange(len(batch)) + self._count, self._count + len(batch)
        times, given = numbers_of(batch[self._time]), batch[known_at or self._time]
        known = number_array(np.maximum(times, numbers_of(given)), is_present(given))
        columns = [batch[self._time], batch[values], known, numbers]
        rows = pa.record_batch(columns, [_TIME, _VALUE, _KNOWN, _NUMBER])
        end, unknown = int(np.argmax(starts)) if starts.any() else len(batch), self._unknown
        if end < len(batch):
            self._unknown = _Unknown()
        if not end:
            return rows
        held, room = self._held, _GATHERED_ROWS
        for due in unknown.pop_before(times[end - 1]):
            held, room = [*held, due], room - len(due)
            if room < 0:
                moments = np.append(times[:end][wanted[:end]], times[end - 1])
                held, room = [_thinned(pa.concat_batches(held), moments, last)], _GATHERED_ROWS
        events = pa.concat_batches(held)
        return pa.concat_batches([events.take(sort_order(events, [_NUMBER])), rows])


class _Unknown:
    """One key's events that are not known yet, in runs that are sorted by when they will be."""

    def __init__(self) -> None:
        self._runs: list[tuple[pa.RecordBatch, MappedRows | None]] = []

    def add(self, events: pa.RecordBatch) -> None:
        if self._runs and not self._runs[-1][1]:
            events = pa.concat_batches([self._runs.pop()[0], events])
            events = events.take(sort_order(events, [_KNOWN]))
        mapped = MappedRows(events) if len(events) >= _MAPPED_ROWS else None
        self._runs.append((mapped.rows if mapped else events, mapped))

    def pop_before(self, time: int) -> Iterator[pa.RecordBatch]:
        runs, self._runs = self._runs, []
        for events, mapped in runs:
            count = int(np.searchsorted(numbers_of(events[_KNOWN]), time))
            if count < len(events):
                self._runs.append((events[count:], mapped))
            if count:
                yield events.take(np.arange(count))  # A copy, so that the file can be released.
            if mapped:
                mapped.release()


def _thinned(events: pa.RecordBatch, moments: Ints, last: int) -> pa.RecordBatch:
    """Of the events that become known between two moments, only the `last` can be in a list."""
    gaps = np.searchsorted(moments, numbers_of(events[_KNOWN]), side="right")
    keys = pa.record_batch([gaps, events[_NUMBER]], ["gap", _NUMBER])
    kept, _ = latest(offsets_of(np.bincount(gaps)), last)
    return events.take(sort_order(keys, keys.schema.names)[kept])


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
    start = end = due = done = 0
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
                chosen[offsets[done] + item] = room[start + item]
            offsets[done + 1], done = offsets[done] + end - start, done + 1
    return start, end

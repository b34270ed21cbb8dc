"""`aggregates`: a number for each row, made of its key's events in a window that ends at it.

Events enter the window as they become known, and leave it as they grow old. Sums are kept exactly,
as integers in bins of 32 bits, so a result depends on nothing but the events that are in it.
"""

import datetime as dt

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import empty, is_present, number_array, numbers_of
from shardmill.kernels.jit import Flags, Ints, OutFloats, OutGrid, OutInts, helper, kernel
from shardmill.kernels.spill import Room
from shardmill.schema.feature import Feature
from shardmill.schema.steps import Aggregate
from shardmill.steps.step import sortable

_COUNT, _INTEGERS, _FLOATS, _LEAST = range(4)
_NEVER = np.iinfo(np.int64).max
_MOST_MOVES = 1 << 18  # How much of a mapped file one call of the kernel may use.

# The state between two calls. Events are numbered from 1, and `_BASE` is the queue's first.
_ROW, _BASE, _HEAD, _TAIL, _WAITING, _ENTERED, _LOW, _HIGH = range(8)
# The columns of the queue of events; and of the heap of those that are not known yet.
_TIME, _VALUE, _TREE = range(3)
_KNOWN, _EVENT = range(2)

_INFINITY, _MINUS_INFINITY, _NAN, _BINS = range(66, 70)
_MASK = (1 << 32) - 1
_HEADROOM = 2.0**64  # So that the largest floats can cancel without an overflow.
_SCALES = np.ldexp(1.0, 32 * np.arange(_INFINITY) - 1075 - 64)


class AggregateWindow:
    """Works out one aggregate, from batches that are sorted by key and time.

    It holds one key's events of one window, and puts them in a temporary file if they are many.
    """

    def __init__(
        self,
        aggregate: Aggregate,
        feature: Feature,
        time: str,
        values: str | None,
        known_at: str | None,
    ) -> None:
        """The last three name columns. A row with a null in one of them is no event."""
        self._op, self._feature = aggregate.op, feature
        self._span = aggregate.window // dt.timedelta(milliseconds=1)
        self._time, self._values, self._known_at = time, values, known_at
        self._queue, self._heap = Room(2 if self._op in ("count", "sum", "mean") else 3), Room(2)
        self._state = np.array([0, 1, 1, 1, 0, 0, _BINS, 0], np.int64)
        self._bins = np.zeros(_BINS, np.int64)

    def __call__(self, batch: pa.RecordBatch, starts: Flags, wanted: Flags) -> pa.Array:
        """For the `wanted` rows of the next batch, whose keys change at `starts`."""
        times = known = numbers_of(batch[self._time])
        if self._known_at:
            known = np.maximum(times, numbers_of(batch[self._known_at]))
        for name in filter(None, (self._values, self._known_at)):
            if batch[name].null_count:
                known = np.where(is_present(batch[name]), known, _NEVER)
        kind, values = self._operands(batch)
        counts, integers, sums = self._slide(starts, wanted, times, known, values, kind)

        results: np.ndarray
        with np.errstate(all="ignore"):
            match self._op:
                case "count":
                    return number_array(counts)
                case "sum" if kind == _INTEGERS:  # Null, if it has wrapped round.
                    return number_array(integers, np.abs(sums - integers) < 2.0**63)
                case "sum":
                    return number_array(sums.astype(np.float32))
                case "mean":
                    results = sums / counts
                case "since_last":
                    results = (times[wanted] - ~integers) / 1000
                case _:
                    results = ~integers if self._op == "max" else integers
                    if self._feature.type == "float32":
                        results = (results ^ (results >> 63 & _NEVER)).view(np.float64)
            return number_array(results.astype(self._feature.dtype), counts > 0)

    def _operands(self, batch: pa.RecordBatch) -> tuple[int, Ints]:
        """What the kernel does, and with which 64 bits of each event."""
        times = numbers_of(batch[self._time])
        if self._op in ("count", "since_last") or not self._values:
            return (_COUNT, times) if self._op == "count" else (_LEAST, ~times)
        values = batch[self._values]
        if self._op in ("min", "max"):
            numbers = numbers_of(sortable(values))
            return _LEAST, ~numbers if self._op == "max" else numbers
        if pa.types.is_integer(values.type):
            return _INTEGERS, numbers_of(values)
        return _FLOATS, numbers_of(values).astype(np.float64).view(np.int64)

    def _slide(
        self, starts: Flags, wanted: Flags, times: Ints, known: Ints, values: Ints, kind: int
    ) -> tuple[Ints, Ints, OutFloats]:
        size, rows = int(np.count_nonzero(wanted)), (starts, wanted, times, known, values)
        counts, integers, sums = empty(size), empty(size), empty(size, np.float64)
        queue, heap, state, done = self._queue, self._heap, self._state, 0
        state[_ROW] = 0
        while state[_ROW] < len(times):
            if state[_TAIL] - state[_BASE] == len(queue.rows):
                queue.renew(state[_HEAD] - state[_BASE], len(queue.rows))
                state[_BASE] = state[_HEAD]
            if state[_WAITING] == len(heap.rows):
                heap.renew(0, len(heap.rows))
            held = _MOST_MOVES, state, queue.rows, heap.rows, self._bins
            done += _slide(
                *rows, self._span, kind, *held, counts[done:], integers[done:], sums[done:]
            )
            queue.release()
            heap.release()
        return counts, integers, sums


def as_operands(values: pa.Array) -> pa.Array:
    """Numbers in a type that `AggregateWindow` takes."""
    if np.can_cast(numbers_of(values).dtype, np.int64):
        return values.cast(pa.int64())
    return values if values.type == pa.float32() else values.cast(pa.float64(), safe=False)


@kernel
def _slide(
    starts: Flags,
    wanted: Flags,
    times: Ints,
    known: Ints,
    values: Ints,
    span: int,
    kind: int,
    moves: int,
    state: OutInts,
    queue: OutGrid,
    heap: OutGrid,
    bins: OutInts,
    counts: OutInts,
    integers: OutInts,
    sums: OutFloats,
) -> int:
    """Go on until the rows, the room or the moves run out. Returns how many results it gave."""
    row, base, head, tail = state[_ROW], state[_BASE], state[_HEAD], state[_TAIL]
    waiting, entered, done = state[_WAITING], state[_ENTERED], 0
    while row < len(times) and tail - base < len(queue) and waiting < len(heap):
        time = times[row]
        if starts[row]:
            head, waiting, entered = tail, 0, 0
            _clear(bins, state)
        while moves > 0 and waiting and heap[0, _KNOWN] < time:
            event, waiting = heap[0, _EVENT], waiting - 1
            _pop(heap, waiting)
            if kind == _LEAST:
                _lower(queue, base, head, event)
            else:
                _add(bins, state, kind, queue[event - base, _VALUE], 1)
            entered, moves = entered + 1, moves - 1
        # Only events that become known in time are queued, so all these have entered.
        while moves > 0 and head < tail and queue[head - base, _TIME] < time - span:
            _add(bins, state, kind, queue[head - base, _VALUE], -1)
            head, entered, moves = head + 1, entered - 1, moves - 1
        if moves <= 0:
            break
        if wanted[row]:
            counts[done] = entered
            if kind == _LEAST:
                integers[done] = _least(queue, base, head, tail)
            elif kind == _INTEGERS:
                integers[done] = (bins[1] << 32) + bins[0]
                sums[done] = (bins[1] + (bins[0] >> 32)) * 2.0**32 + (bins[0] & _MASK)
            elif kind == _FLOATS:
                sums[done] = _total(bins, state)
            done += 1
        if known[row] < time + span:
            queue[tail - base, _TIME], queue[tail - base, _VALUE] = time, values[row]
            if kind == _LEAST:
                queue[tail - base, _TREE] = _NEVER
            _push(heap, waiting, known[row], tail)
            tail, waiting = tail + 1, waiting + 1
        row, moves = row + 1, moves - 1
    state[_ROW], state[_HEAD], state[_TAIL] = row, head, tail
    state[_WAITING], state[_ENTERED] = waiting, entered
    return done


@helper
def _push(heap: OutGrid, size: int, known: int, event: int) -> None:
    at = size
    while at and heap[(at - 1) >> 1, _KNOWN] > known:
        parent = (at - 1) >> 1
        heap[at, _KNOWN], heap[at, _EVENT], at = heap[parent, _KNOWN], heap[parent, _EVENT], parent
    heap[at, _KNOWN], heap[at, _EVENT] = known, event


@helper
def _pop(heap: OutGrid, size: int) -> None:
    """Remove the top. `size` is that of what is left."""
    known, event, at, child = heap[size, _KNOWN], heap[size, _EVENT], 0, 1
    while child < size:
        child += heap[child + 1, _KNOWN] < heap[child, _KNOWN] and child + 1 < size
        if heap[child, _KNOWN] >= known:
            break
        heap[at, _KNOWN], heap[at, _EVENT] = heap[child, _KNOWN], heap[child, _EVENT]
        at, child = child, 2 * child + 1
    heap[at, _KNOWN], heap[at, _EVENT] = known, event


@helper
def _lower(queue: OutGrid, base: int, head: int, event: int) -> None:
    """A Fenwick tree: event n holds the least of the next `n & -n`, of those that have entered."""
    value = queue[event - base, _VALUE]
    while event >= head and queue[event - base, _TREE] > value:
        queue[event - base, _TREE] = value
        event -= event & -event


@helper
def _least(queue: OutGrid, base: int, head: int, tail: int) -> int:
    least = _NEVER
    while head < tail:
        least, head = min(least, queue[head - base, _TREE]), head + (head & -head)
    return least


@helper
def _clear(bins: OutInts, state: OutInts) -> None:
    for index in range(state[_LOW], state[_HIGH]):
        bins[index] = 0
    bins[0] = bins[1] = bins[_INFINITY] = bins[_MINUS_INFINITY] = bins[_NAN] = 0
    state[_LOW], state[_HIGH] = _BINS, 0


@helper
def _add(bins: OutInts, state: OutInts, kind: int, bits: int, sign: int) -> None:
    """No bin carries into the next, so each has room for two billion events."""
    if kind == _INTEGERS:
        bins[0] += sign * (bits & _MASK)
        bins[1] += sign * (bits >> 32)
    elif kind == _FLOATS and bits << 1:
        exponent, digits = bits >> 52 & 0x7FF, bits & ((1 << 52) - 1)
        if exponent == 0x7FF:
            bins[_NAN if digits else _INFINITY + (bits < 0)] += sign
            return
        digits, exponent = digits | (exponent > 0) << 52, max(exponent, 1)
        index, shift, sign = exponent >> 5, exponent & 31, -sign if bits < 0 else sign
        bins[index] += sign * (digits << shift & _MASK)
        bins[index + 1] += sign * (digits >> (32 - shift) & _MASK)
        bins[index + 2] += sign * (digits >> (32 - shift) >> 32)
        state[_LOW], state[_HIGH] = min(state[_LOW], index), max(state[_HIGH], index + 3)


@helper
def _total(bins: OutInts, state: OutInts) -> float:
    if bins[_NAN] or (bins[_INFINITY] and bins[_MINUS_INFINITY]):
        return np.nan
    if bins[_INFINITY] or bins[_MINUS_INFINITY]:
        return np.inf if bins[_INFINITY] else -np.inf
    total = 0.0
    for index in range(state[_HIGH] - 1, state[_LOW] - 1, -1):  # What cancels does so first.
        total += bins[index] * _SCALES[index]
    return total * _HEADROOM

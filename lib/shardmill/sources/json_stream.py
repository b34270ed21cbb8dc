"""A stream of JSON in any layout as blocks of whole rows, in bounded memory.

A row is a value at the top level, or an element of an array there. With a path, those are
documents, and the rows are the elements of the array that the path leads to in each.

Rows are told apart by their brackets and quotes alone, so a row with a mistake inside is rejected
alone. But one that lacks a bracket or a quote would take in the rows after it. That stops the read.
"""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from shardmill.kernels.arrays import Spans, empty, filled_part
from shardmill.kernels.jit import Bytes, Flags, Ints, OutBytes, OutGrid, OutInts, helper, kernel
from shardmill.kernels.memory import WINDOW, byte_at, equal_bytes, lowest_bit, shift_right
from shardmill.sources.faults import BadFile
from shardmill.sources.json_scan import (
    BACKSLASH,
    CLOSE,
    COLON,
    COMMA,
    MAX_DEPTH,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    TOO_DEEP,
    N,
    next_is,
    skip_key,
    skip_space,
    skip_value,
    unescape,
)
from shardmill.sources.lines import MAX_LINE_BYTES, check_is_text

MAX_ROW_BYTES = MAX_LINE_BYTES
_KEPT_OF_LONG_ROW, _SHOWN_BYTES = 4096, 60
_DOT = ord(".")
_ENDS_SCALAR = np.isin(np.arange(256), [*range(33), *b'",:[]{}'])
_FOLLOWS_VALUE = np.isin(np.arange(256), list(b",]}"))

# What `_close` knows of a value that it has not seen the end of.
_DEPTH, _OBJECTS, _IN_STRING, _IS_ESCAPED, _IS_SUSPECT = range(5)
# The columns of the stack, which has a line for the top level and for each open bracket.
_BRACKET, _START, _REACHED, _HAS_PATH, _WANTS_COMMA = range(5)
# Why `_find_rows` stopped.
_FULL, _NEEDS_MORE, _IN_ROW, _IN_MEMBER, _LOST = range(5)


class Rows(NamedTuple):
    """Rows that are not yet checked. Of one that is too long, only the start is there."""

    spans: Spans
    too_long: Flags
    lack_path: Flags
    """These are no rows, but documents in which the path leads to no array."""


class RowReader:
    """Reads at most `size` bytes of a stream, which is at `offset`, between top-level values."""

    def __init__(
        self,
        stream: BinaryIO,
        path: str | None,
        block_bytes: int,
        most_rows: int,
        size: int = 1 << 62,
        offset: int = 0,
    ) -> None:
        self._stream, self._block_bytes, self._most_rows = stream, block_bytes, most_rows
        self._left, self._offset = size, offset
        self._path = np.frombuffer(f"{path}.".encode() if path else b"", np.uint8)
        self._stack = np.zeros((2 * bytes(self._path).count(_DOT) + 2, 5), np.int64)
        self._data: Bytes = np.empty(0, np.uint8)
        self._at = self._level = self.fetched = 0

    @property
    def consumed(self) -> int:
        return self.fetched - len(self._data) + self._at

    def __iter__(self) -> Iterator[Rows]:
        self._fill(0)
        check_is_text(self._data[: 1 << 20].tobytes())
        key, value = np.empty(6 * len(self._path) + 8, np.uint8), np.zeros(5, np.int64)
        while True:
            data = self._data
            found = empty(3 * self._most_rows).reshape(3, -1)
            count, self._at, self._level, start, stop = _find_rows(
                data,
                self._at,
                not self._left,
                self._path,
                self._stack,
                self._level,
                key,
                value,
                found,
            )
            if count:
                yield _rows(data, *found[:, :count])
            if stop == _FULL:
                continue
            is_long = len(data) - self._at > MAX_ROW_BYTES
            if is_long and stop in (_IN_ROW, _IN_MEMBER):
                head = data[start : start + _KEPT_OF_LONG_ROW].copy()
                self._skip_rest_of(value)
                if stop == _IN_ROW:
                    yield _rows(head, np.array([0]), np.array([MAX_ROW_BYTES + 1]), np.array([0]))
            elif stop == _LOST:
                raise _lost(self._place())
            elif is_long:
                limit = f"{MAX_ROW_BYTES >> 20} MiB"
                raise BadFile(f"is not JSON at {self._place()}, or has a string of over {limit}")
            elif self._left:
                self._fill(self._first_needed())
            elif self._at < len(data):
                raise _unfinished(self._place())
            elif self._level:
                raise BadFile(f"is cut short: it ends at byte {self._byte:,}, with a bracket open")
            else:
                return

    @property
    def _byte(self) -> int:
        return self._offset + self.consumed

    def _place(self) -> str:
        text = self._data[self._at : self._at + 8 * _SHOWN_BYTES].tobytes().decode(errors="replace")
        return f"byte {self._byte:,} ({' '.join(text.split())[:_SHOWN_BYTES]!r})"

    def _first_needed(self) -> int:
        """A document that may yet lack the path is kept, to be shown."""
        bracket, start, _, has_path, _ = self._stack[self._level]
        may_lack = bracket == OPEN_OBJECT and not has_path and self._at - start < MAX_ROW_BYTES
        return int(start) if may_lack else self._at

    def _fill(self, first: int) -> None:
        """Keep what there is from `first` on, and add one more block."""
        held = self._data[first:]
        more = max(self._block_bytes, min(len(held), MAX_ROW_BYTES // 2))
        data = empty(len(held) + min(more, self._left), np.uint8)
        data[: len(held)], size = held, len(held)
        while size < len(data) and self._left:
            got = self._stream.readinto(data[size:].data)  # type: ignore[attr-defined]
            size, self._left = size + got, self._left - got if got else 0
        self.fetched += size - len(held)
        self._data, self._at = filled_part(data, size), self._at - first
        self._stack[:, _START] = np.maximum(self._stack[:, _START] - first, 0)

    def _skip_rest_of(self, value: Ints) -> None:
        place, end = self._place(), -1
        while end < 0:
            if not self._left:
                raise _unfinished(place)
            self._at = len(self._data)
            self._fill(self._at)
            end = _resume(self._data, value)
        if value[_IS_SUSPECT]:
            raise _lost(place)
        self._at, self._stack[self._level, _WANTS_COMMA] = end, 1


def _rows(data: Bytes, starts: Ints, ends: Ints, lack_path: Ints) -> Rows:
    too_long = ends - starts > MAX_ROW_BYTES
    ends = np.where(too_long, starts + _KEPT_OF_LONG_ROW, ends)
    return Rows(Spans(data, starts, ends), too_long, lack_path > 0)


def _lost(place: str) -> BadFile:
    return BadFile(
        f"is not JSON from {place} on, so its rows cannot be told apart: mend the file, or, if "
        "it has an object on each line, set `source.format: jsonl`, which rejects such lines"
    )


def _unfinished(place: str) -> BadFile:
    return BadFile(f"is cut short, or lacks a bracket or a quote: the value at {place} never ends")


@helper
def _is_misplaced(data: Bytes, at: int, in_object: int) -> bool:
    """Whether no value may start at `at`."""
    at -= 1
    while at >= 0 and byte_at(data, at) <= 32:
        at -= 1
    if at < 0:
        return False
    return byte_at(data, at) != COLON if in_object else byte_at(data, at) not in (COMMA, OPEN_ARRAY)


@helper
def _close(data: Bytes, at: int, value: OutInts) -> int:
    """The end of an object or array, or -1. `value` holds what is needed to go on in more data.

    It looks at 64 bytes at once, with a bit for each. A value is suspect if it may hold the start
    of another row: a bracket that is out of place, or `{"` where a string ends.
    """
    depth, objects = value[_DEPTH], value[_OBJECTS]
    in_string, is_escaped = value[_IN_STRING], value[_IS_ESCAPED]
    while at < len(data):
        size = min(WINDOW, len(data) - at)
        escaped, slashes, is_escaped = is_escaped, equal_bytes(data, at, BACKSLASH, 0), 0
        slashes &= ~escaped
        while slashes:
            first = lowest_bit(slashes)
            escaped, slashes = escaped | 2 << first, slashes & ~(3 << first)
            is_escaped = first == size - 1
        strings = equal_bytes(data, at, QUOTE, 0) & ~escaped
        for shift in (1, 2, 4, 8, 16, 32):
            strings ^= strings << shift
        strings ^= in_string
        in_string = strings >> 63
        # An array's brackets differ from an object's in one bit.
        brackets = equal_bytes(data, at, OPEN_OBJECT, 32)
        brackets |= equal_bytes(data, at, OPEN_OBJECT + CLOSE, 32) & ~strings
        while brackets:
            first, brackets = lowest_bit(brackets), brackets & brackets - 1
            here = at + first
            byte = byte_at(data, here)
            if shift_right(strings, first) & 1:
                after = skip_space(data, here + 1, len(data))
                value[_IS_SUSPECT] |= byte == OPEN_OBJECT and next_is(data, after, len(data), QUOTE)
            elif byte in (OPEN_OBJECT, OPEN_ARRAY):
                if 0 < depth <= MAX_DEPTH:
                    value[_IS_SUSPECT] |= _is_misplaced(data, here, objects & 1)
                if depth < MAX_DEPTH:
                    objects = objects << 1 | (byte == OPEN_OBJECT)
                depth += 1
            else:
                depth -= 1
                if depth < MAX_DEPTH:
                    value[_IS_SUSPECT] |= (byte == OPEN_OBJECT + CLOSE) != objects & 1
                    objects = shift_right(objects, 1)
                if not depth:
                    return here + 1
                after = skip_space(data, here + 1, len(data))
                value[_IS_SUSPECT] |= after < len(data) and not _FOLLOWS_VALUE[byte_at(data, after)]
        at += WINDOW
    value[_DEPTH], value[_OBJECTS] = depth, objects
    value[_IN_STRING], value[_IS_ESCAPED] = in_string, is_escaped
    return -1


@kernel
def _resume(data: Bytes, value: OutInts) -> int:
    return _close(data, 0, value)


@helper
def _follow(path: Bytes, reached: int, data: Bytes, at: int, end: int, key: OutBytes) -> int:
    """How much of the path is reached through the key between `at` and `end`, or -1."""
    size = unescape(data, at, end, key, 0) if end - at <= len(key) else -1
    if size < 0 or reached + size >= len(path) or path[reached + size] != _DOT:
        return -1
    for index in range(size):
        if key[index] != path[reached + index]:
            return -1
    return reached + size + 1


@kernel
def _find_rows(
    data: Bytes,
    at: int,
    is_last: bool,
    path: Bytes,
    stack: OutGrid,
    level: int,
    key: OutBytes,
    value: OutInts,
    found: OutGrid,
) -> tuple[int, int, int, int, int]:
    """Fills `found` with each row's start, its end, and whether it lacks the path.

    Returns their count, where to go on, the level there, the start of an unfinished value, and
    why it stopped.
    """
    count, end = 0, len(data)
    while count < found.shape[1]:
        at = skip_space(data, at, end)
        if at == end:
            return count, at, level, at, _NEEDS_MORE
        byte, bracket, reached = byte_at(data, at), stack[level, _BRACKET], stack[level, _REACHED]
        if byte == COMMA:
            at, stack[level, _WANTS_COMMA] = at + 1, 0
            continue
        if byte == 0xEF and not level:  # Joined files have a byte order mark before any document.
            if at + 3 > end:
                return count, at, level, at, _NEEDS_MORE
            if data[at + 1] == 0xBB and data[at + 2] == 0xBF:
                at += 3
                continue
        if level and byte == bracket + CLOSE:
            at += 1
            if bracket == OPEN_OBJECT and not stack[level, _HAS_PATH]:
                found[0, count], found[1, count], found[2, count] = stack[level, _START], at, 1
                count += 1
            level -= 1
            continue
        is_member, start = bracket == OPEN_OBJECT, at
        if (level and stack[level, _WANTS_COMMA]) or (is_member and byte != QUOTE):
            return count, at, level, at, _LOST
        if is_member:
            key_end, _, start = skip_key(data, at, end)
            if not 0 <= start < end:
                return count, at, level, at, _NEEDS_MORE
            byte, reached = (
                byte_at(data, start),
                _follow(path, reached, data, at + 1, key_end - 1, key),
            )

        is_way_in = byte == OPEN_ARRAY and bracket != OPEN_ARRAY
        if reached >= 0 and (is_way_in or (byte == OPEN_OBJECT and reached < len(path))):
            stack[level, _HAS_PATH] = stack[level, _WANTS_COMMA] = 1
            at, level = start + 1, level + 1
            stack[level, _BRACKET], stack[level, _START] = byte, start
            stack[level, _REACHED] = reached
            stack[level, _HAS_PATH] = stack[level, _WANTS_COMMA] = 0
            continue

        if byte in (OPEN_OBJECT, OPEN_ARRAY):
            value[:] = 0
            stop = _close(data, start, value)
            if stop < 0:
                return count, at, level, start, _IN_MEMBER if is_member else _IN_ROW
            if value[_IS_SUSPECT] and skip_value(data, start, stop) not in (stop, TOO_DEEP):
                return count, at, level, at, _LOST
        else:
            stop = skip_value(data, start, end) if byte == QUOTE else start
            while byte != QUOTE and stop < end and not _ENDS_SCALAR[byte_at(data, stop)]:
                stop += 1
            if stop < 0 or (stop == end and (level or not is_last)):
                return count, at, level, at, _NEEDS_MORE
            if skip_value(data, start, stop) != stop:
                return count, at, level, at, _LOST
        if not is_member:
            found[0, count], found[1, count], found[2, count] = start, stop, reached < len(path)
            count += 1
        elif byte == N and reached == len(path):  # Go writes an empty list as null.
            stack[level, _HAS_PATH] = 1
        at, stack[level, _WANTS_COMMA] = stop, 1
    return count, at, level, at, _FULL

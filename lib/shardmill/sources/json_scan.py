"""Kernels that find values in JSON text without converting them.

General parsers turn 1.10 into 1.1 and give up on a whole block for one bad line. These keep every
value's exact text, and report each line on its own.
"""

import numpy as np

from shardmill.kernels.jit import Bytes, Ints, OutBytes, OutGrid, OutInts, helper, kernel
from shardmill.kernels.memory import (
    byte_at,
    copy_bytes,
    load_word,
    lowest_bit,
    prefetch,
    put_byte,
    store_word,
)
from shardmill.records.names import find_name

MAX_DEPTH = 64
VALID, MALFORMED, TOO_DEEP, NOT_AN_OBJECT = 0, -1, -2, -3
NULL, SCALAR, CONTAINER, BAD_ESCAPE = range(4)
QUOTE, BACKSLASH, COMMA, COLON, OPEN_OBJECT, OPEN_ARRAY, N = b'"\\,:{[n'
CLOSE = 2  # What turns an opening bracket into its closing one.
_ONES, _HIGH_BITS = 0x0101010101010101, -0x7F7F7F7F7F7F7F80

_IN_NUMBER = np.isin(np.arange(256), list(b"0123456789+-.eE"))
_WORDS = np.frombuffer(b"null true false NaN Infinity -Infinity ", np.uint8)
_ESCAPES = np.zeros(256, np.int64)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.array([int(c, 16) if c in "0123456789abcdefABCDEF" else -1 for c in map(chr, range(256))])


@helper
def skip_space(data: Bytes, at: int, end: int) -> int:
    while at < end and byte_at(data, at) <= 32:
        at += 1
    return at


@helper
def next_is(data: Bytes, at: int, end: int, byte: int) -> bool:
    return 0 <= at < end and byte_at(data, at) == byte


@helper
def _bytes_equal_to(word: int, byte: int) -> int:
    """Nonzero if the word holds the byte; its lowest set bit is then in the first such byte."""
    differences = word ^ (_ONES * byte)
    return (differences - _ONES) & ~differences & _HIGH_BITS


@helper
def _skip_string(data: Bytes, at: int, end: int) -> tuple[int, bool]:
    """The position after the string that opens at `at`, and whether it has an escape."""
    at, escaped = at + 1, False
    while at < end:
        if at + 8 <= end:
            word = load_word(data, at)
            hits = _bytes_equal_to(word, QUOTE) | _bytes_equal_to(word, BACKSLASH)
            if not hits:
                at += 8
                continue
            at += lowest_bit(hits) >> 3
        byte = byte_at(data, at)
        if byte == QUOTE:
            return at + 1, escaped
        escaped |= byte == BACKSLASH
        at += 2 if byte == BACKSLASH else 1
    return MALFORMED, escaped


@helper
def _skip_scalar(data: Bytes, at: int, end: int) -> int:
    if byte_at(data, at) == QUOTE:
        return _skip_string(data, at, end)[0]
    stop = at + (byte_at(data, at) == 45)
    if stop < end and 48 <= byte_at(data, stop) <= 57:
        while stop < end and _IN_NUMBER[byte_at(data, stop)]:
            stop += 1
        return stop
    letter = 0
    while letter < len(_WORDS):
        stop = at
        while _WORDS[letter] != 32 and next_is(data, stop, end, _WORDS[letter]):
            letter, stop = letter + 1, stop + 1
        if _WORDS[letter] == 32:
            return stop
        while _WORDS[letter] != 32:
            letter += 1
        letter += 1
    return MALFORMED


@helper
def skip_key(data: Bytes, at: int, end: int) -> tuple[int, bool, int]:
    """Where the key at `at` ends, whether it has an escape, and where its value starts."""
    if not next_is(data, at, end, QUOTE):
        return at, False, MALFORMED
    key_end, escaped = _skip_string(data, at, end)
    colon = skip_space(data, key_end, end) if key_end > 0 else MALFORMED
    if not next_is(data, colon, end, COLON):
        return at, False, MALFORMED
    return key_end, escaped, skip_space(data, colon + 1, end)


@helper
def skip_value(data: Bytes, at: int, end: int) -> int:
    """The position after the value at `at`, or what is wrong with it."""
    depth = objects = 0  # One bit for each open bracket: 1 for an object.
    while 0 <= at < end:
        byte = byte_at(data, at)
        if byte in (OPEN_OBJECT, OPEN_ARRAY):
            if depth == MAX_DEPTH:
                return TOO_DEEP
            depth, objects = depth + 1, objects << 1 | (byte == OPEN_OBJECT)
            at = skip_space(data, at + 1, end)
            if not next_is(data, at, end, byte + CLOSE):
                at = skip_key(data, at, end)[2] if objects & 1 else at
                continue
        else:
            at = _skip_scalar(data, at, end)
        while depth and at >= 0:
            at = skip_space(data, at, end)
            if not next_is(data, at, end, (OPEN_OBJECT if objects & 1 else OPEN_ARRAY) + CLOSE):
                break
            at, depth, objects = at + 1, depth - 1, objects >> 1
        if not depth:
            return at
        if not next_is(data, at, end, COMMA):
            break
        at = skip_space(data, at + 1, end)
        at = skip_key(data, at, end)[2] if objects & 1 else at
    return MALFORMED


@helper
def _code_unit(data: Bytes, at: int, end: int) -> int:
    """The number that a \\u escape at `at` spells, or -1."""
    if at + 6 > end or byte_at(data, at) != BACKSLASH or byte_at(data, at + 1) != 117:
        return -1
    unit = 0
    for digit in range(at + 2, at + 6):
        unit = unit << 4 | _HEX[byte_at(data, digit)]
    return max(unit, -1)


@helper
def unescape(data: Bytes, at: int, end: int, out: OutBytes, to: int) -> int:
    """Copy a string's content as UTF-8. Returns the position after the copy, or -1."""
    while at < end:
        byte = byte_at(data, at)
        if byte != BACKSLASH or _ESCAPES[byte_at(data, at + 1)]:
            put_byte(out, to, _ESCAPES[byte_at(data, at + 1)] if byte == BACKSLASH else byte)
            at, to = at + 1 + (byte == BACKSLASH), to + 1
            continue
        point, at = _code_unit(data, at, end), at + 6
        if 0xD800 <= point < 0xDC00 and 0xDC00 <= _code_unit(data, at, end) < 0xE000:
            point, at = (
                0x10000 + (point - 0xD800 << 10) + _code_unit(data, at, end) - 0xDC00,
                at + 6,
            )
        if point < 0 or 0xD800 <= point < 0xE000:
            return -1
        more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
        put_byte(out, to, (0xFF80 >> more if more else 0) | point >> 6 * more)
        for index in range(1, more + 1):
            put_byte(out, to + index, 0x80 | (point >> 6 * (more - index) & 0x3F))
        to += more + 1
    return to


@kernel
def pick_members(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    names: Bytes,
    name_offsets: Ints,
    table: Ints,
    scratch: OutBytes,
    value_starts: OutGrid,
    value_ends: OutGrid,
    verdicts: OutInts,
) -> None:
    """Check that each span is one object, and find the values of the named members."""
    for row in range(len(starts)):
        end, guess = ends[row], 0
        at = skip_space(data, starts[row], end)
        if not next_is(data, at, end, OPEN_OBJECT):
            verdicts[row] = NOT_AN_OBJECT
            continue
        at = skip_space(data, at + 1, end)
        more = not next_is(data, at, end, OPEN_OBJECT + CLOSE)
        while more:
            key = at + 1
            key_end, escaped, value = skip_key(data, at, end)
            at = skip_value(data, value, end)
            if at < 0:
                break
            name = -1
            if not escaped:
                name = find_name(names, name_offsets, table, guess, data, key, key_end - 1)
            elif key_end - key <= len(scratch):
                size = max(unescape(data, key, key_end - 1, scratch, 0), 0)
                name = find_name(names, name_offsets, table, guess, scratch, 0, size)
            if name >= 0:
                value_starts[name, row], value_ends[name, row], guess = value, at, name + 1
            at = skip_space(data, at, end)
            more = next_is(data, at, end, COMMA)
            at = skip_space(data, at + 1, end) if more else at
        closed = next_is(data, at, end, OPEN_OBJECT + CLOSE)
        whole = closed and skip_space(data, at + 1, end) == end
        verdicts[row] = VALID if whole else min(at, MALFORMED)


@kernel
def trim_values(data: Bytes, starts: OutInts, ends: OutInts, verdicts: OutInts) -> None:
    """Check that each span is one value, and narrow it to that value."""
    for row in range(len(starts)):
        starts[row] = skip_space(data, starts[row], ends[row])
        at = skip_value(data, starts[row], ends[row])
        whole = at >= 0 and skip_space(data, at, ends[row]) == ends[row]
        verdicts[row], ends[row] = VALID if whole else min(at, MALFORMED), at


@kernel
def list_items(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    opening: int,
    want_keys: bool,
    offsets: OutInts,
    item_starts: OutInts,
    item_ends: OutInts,
) -> None:
    """The items of checked values that start with `opening`. Any other value is its own item."""
    count = offsets[0] = 0
    for row in range(len(starts)):
        prefetch(data, starts[min(row + 8, len(starts) - 1)])
        at, end = starts[row], ends[row]
        if next_is(data, at, end, opening):
            at = skip_space(data, at + 1, end)
            while at < end - 1:
                key, key_end = at, at
                if opening == OPEN_OBJECT:
                    key_end, _, at = skip_key(data, at, end)
                stop = skip_value(data, at, end)
                item_starts[count], item_ends[count] = (key, key_end) if want_keys else (at, stop)
                count += 1
                at = skip_space(data, skip_space(data, stop, end) + 1, end)
        elif at >= 0 and not next_is(data, at, end, N):
            item_starts[count], item_ends[count] = at, end
            count += 1
        offsets[row + 1] = count


@kernel
def scalar_texts(
    data: Bytes, starts: Ints, ends: Ints, out: OutBytes, offsets: OutInts, kinds: OutBytes
) -> None:
    """A string's content, and any other value's exact text. `out` needs eight spare bytes."""
    to = offsets[0] = 0
    for row in range(len(starts)):
        prefetch(data, starts[min(row + 16, len(starts) - 1)])
        at, end = starts[row], ends[row]
        first = byte_at(data, at) if at >= 0 else N
        kind = NULL if first == N else CONTAINER if first in (OPEN_OBJECT, OPEN_ARRAY) else SCALAR
        if first == QUOTE:
            at, end = at + 1, end - 1
            while at < end and at + 8 <= len(data):
                word = load_word(data, at)
                if _bytes_equal_to(word, BACKSLASH):
                    break
                store_word(out, to, word)
                step = min(8, end - at)
                at, to = at + step, to + step
            to = unescape(data, at, end, out, to)
            if to < 0:
                to, kind = offsets[row], BAD_ESCAPE
        elif kind != NULL:
            copy_bytes(out, to, data, at, end - at)
            to += end - at
        kinds[row], offsets[row + 1] = kind, to

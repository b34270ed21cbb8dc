"""Fields of a line as Arrow text, for the formats that may quote them."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Spans, Strings, empty
from shardmill.kernels.jit import Bytes, Ints, OutBytes, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at, load_word, lowest_bit, put_byte

QUOTE, SPACE = b'" '
_ONES, _HIGHS = 0x0101010101010101, -0x7F7F7F7F7F7F7F80


def field_texts(fields: Spans, escape: int | None, null: str | None) -> pa.Array:
    """An empty field is missing, and so is one that spells `null`.

    Given an `escape`, a field whose end is negated is never missing, and has its escapes undone.
    """
    data, starts, ends = fields.data, *map(np.ascontiguousarray, fields[1:])
    present = ends > starts
    if null:
        rows = np.flatnonzero(ends - starts == len(null))
        for offset, byte in enumerate(null.encode()):
            rows = rows[data[starts[rows] + offset] == byte]
        present[rows] = False
    if escape is None:
        return Spans(data, starts, ends).gather().to_arrow(present, text=True)
    texts = Strings(empty((np.abs(ends) - starts).sum(), np.uint8), empty(fields.size + 1))
    _unescape(data, starts, ends, escape, *texts)
    return texts.to_arrow(present | (ends < 0), text=True)


@helper
def find_byte(data: Bytes, at: int, end: int, byte: int) -> int:
    """Where the byte next stands, or `end`. It looks at eight bytes at once."""
    while at < end and at + 8 <= len(data):
        word = load_word(data, at) ^ (byte * _ONES)
        zeros = (word - _ONES) & ~word & _HIGHS
        if zeros:
            return min(at + (lowest_bit(zeros) >> 3), end)
        at += 8
    while at < end and byte_at(data, at) != byte:
        at += 1
    return min(at, end)


@helper
def _is_escape(data: Bytes, at: int, limit: int, escape: int) -> bool:
    """Whether the byte at `at` only says that the next one is text."""
    byte = byte_at(data, at)
    if (byte != QUOTE and byte != escape) or at + 1 == limit:
        return False
    return byte_at(data, at + 1) == QUOTE or byte_at(data, at + 1) == byte


@helper
def closing_quote(data: Bytes, at: int, limit: int, escape: int) -> tuple[int, bool]:
    """Where the quoted text that starts at `at` ends, and whether it has escapes."""
    has_escapes = False
    while at < limit:
        if _is_escape(data, at, limit, escape):
            at, has_escapes = at + 1, True
        elif byte_at(data, at) == QUOTE:
            break
        at += 1
    return at, has_escapes


@kernel
def _unescape(
    data: Bytes, starts: Ints, ends: Ints, escape: int, out: OutBytes, offsets: OutInts
) -> None:
    size = offsets[0] = 0
    for row in range(len(starts)):
        at, end = starts[row], abs(ends[row])
        while at < end:
            at += ends[row] < 0 and _is_escape(data, at, end, escape)
            put_byte(out, size, byte_at(data, at))
            at, size = at + 1, size + 1
        offsets[row + 1] = size

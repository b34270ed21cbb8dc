"""The TFRecord container: a length and its CRC before each record, and the record's CRC after."""

import io
import zlib
from collections.abc import Iterator
from typing import BinaryIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import Spans, Strings, empty, filled_part
from shardmill.kernels.crc import masked_crc
from shardmill.kernels.jit import Bytes, Ints, OutBytes, OutInts, helper, kernel
from shardmill.kernels.memory import load_word, put_byte, shift_right, store_word

HEADER, FOOTER = 12, 4
MAX_RECORD_BYTES = 1 << 30
READ_BYTES = 8 << 20
_DAMAGED = -1


class FramingError(ValueError):
    """A stream is not whole TFRecords. The caller knows which file it was."""


def frame(records: Spans) -> None:
    """Fill the room that `assemble` left around the records: their buffer is then a TFRecord."""
    _frame(*records)


def with_room(records: Spans) -> Spans:
    """A copy of some byte strings, with the room around each that `frame` fills."""
    header, footer, nothing = (pa.scalar(bytes(n), pa.large_binary()) for n in (HEADER, FOOTER, 0))
    padded = pc.binary_join_element_wise(header, records.gather().to_arrow(), footer, nothing)
    data, offsets = Strings.of(padded)
    return Spans(data[: offsets[-1]].copy(), offsets[:-1] + HEADER, offsets[1:] - FOOTER)


def starts_a_record(start: bytes) -> bool:
    """Whether these first bytes of a stream are a length with its CRC."""
    data = np.frombuffer(start[:HEADER], np.uint8)
    return len(data) == HEADER and _scan(data, empty(1), empty(1))[2] != _DAMAGED


def add_to_checksum(checksum: int, framed: Spans) -> int:
    """A shard's checksum is the CRC-32 of its records' footers, so it pins content and order."""
    footers = framed.data[framed.ends[:, None] + np.arange(FOOTER)]
    return zlib.crc32(footers.tobytes(), checksum)


def read_records(stream: BinaryIO, read_bytes: int = READ_BYTES) -> Iterator[Spans]:
    """The records of a stream, a few megabytes at a time, with every CRC checked."""
    rest, wanted, count = np.empty(0, np.uint8), read_bytes, 0
    while True:
        data = empty(len(rest) + wanted, np.uint8)
        data[: len(rest)] = rest
        if not (more := cast(io.RawIOBase, stream).readinto(data[len(rest) :].data)):
            break
        data = filled_part(data, len(rest) + more)
        starts, ends = (empty(len(data) // (HEADER + FOOTER)) for _ in range(2))
        found, used, next_size = _scan(data, starts, ends)
        if found:
            yield Spans(data, starts[:found], ends[:found])
        count += found
        if next_size == _DAMAGED:
            raise FramingError(
                f"record {count + 1} is damaged or no TFRecord, or the name lacks a .gz"
            )
        rest, wanted = data[used:], max(read_bytes, next_size)
    if len(rest):
        raise FramingError(f"it is cut short in record {count + 1}")


@helper
def _put_crc(data: OutBytes, start: int, end: int) -> None:
    crc = masked_crc(data, start, end)
    for byte in range(4):
        put_byte(data, end + byte, crc >> (8 * byte))


@helper
def _crc_holds(data: Bytes, start: int, end: int) -> bool:
    return shift_right(load_word(data, end - 4), 32) == masked_crc(data, start, end)


@kernel
def _frame(data: OutBytes, starts: Ints, ends: Ints) -> None:
    for i in range(len(starts)):
        store_word(data, starts[i] - HEADER, ends[i] - starts[i])
        _put_crc(data, starts[i] - HEADER, starts[i] - 4)
        _put_crc(data, starts[i], ends[i])


@kernel
def _scan(data: Bytes, starts: OutInts, ends: OutInts) -> tuple[int, int, int]:
    """The number of whole records, the bytes they take, and the size of the next one."""
    at = count = 0
    while at + HEADER <= len(data):
        size = load_word(data, at)
        if not (_crc_holds(data, at, at + 8) and 0 <= size <= MAX_RECORD_BYTES):
            return count, at, _DAMAGED
        start, end = at + HEADER, at + HEADER + size
        if end + FOOTER > len(data):
            return count, at, size
        if not _crc_holds(data, start, end):
            return count, at, _DAMAGED
        starts[count], ends[count] = start, end
        count += 1
        at = end + FOOTER
    return count, at, 0

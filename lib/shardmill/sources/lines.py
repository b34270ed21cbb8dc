"""A stream of text as blocks of whole lines, in bounded memory."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, cast

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Spans, Strings, empty, filled_part, not_utf8
from shardmill.kernels.jit import Bytes, Flags, Ints, OutFlags, OutInts, kernel
from shardmill.kernels.memory import byte_at
from shardmill.records.compression import compression_of
from shardmill.sources.faults import BadFile, Report

MAX_LINE_BYTES = 32 << 20
TOO_LONG = f"the line is longer than {MAX_LINE_BYTES >> 20} MiB; only its start is kept"
NOT_UTF8 = "the line is not UTF-8: set `source.encoding`, such as cp1252"
_KEPT_OF_LONG_LINE = 4096
_LF, _CR = b"\n\r"
_SIGNATURES = {
    codecs.BOM_UTF16_LE: "is UTF-16: set `source.encoding: utf-16`",
    codecs.BOM_UTF16_BE: "is UTF-16: set `source.encoding: utf-16`",
    b"PK\x03\x04": "is a zip archive or a workbook: unpack it, or save it as CSV",
    b"PAR1": "is Parquet: set `source.format: parquet`",
    b"Obj\x01": "is Avro: set `source.format: avro`",
}


@dataclass(frozen=True)
class Lines:
    """Lines without their endings. Those that cannot be read stay among the others, flagged."""

    spans: Spans
    numbers: Ints
    blank: Flags
    too_long: Flags
    not_utf8: Flags
    is_last: bool = True

    @classmethod
    def of(cls, spans: Spans, first: int = 0, *, is_last: bool = True) -> Lines:
        data, starts, ends = spans.data, spans.starts.copy(), spans.ends.copy()
        blank = empty(spans.size, bool)
        _trim(data, starts, ends, blank)
        too_long = ends - starts > MAX_LINE_BYTES
        ends[too_long] = starts[too_long] + _KEPT_OF_LONG_LINE
        broken = not_utf8(Strings(data, np.append(spans.starts, spans.ends[-1:])))
        numbers = np.arange(first + 1, first + spans.size + 1)
        return cls(Spans(data, starts, ends), numbers, blank, too_long, broken, is_last)

    def take(self, selection: Flags | Ints | slice) -> Lines:
        return Lines(
            self.spans.take(selection),
            self.numbers[selection],
            self.blank[selection],
            self.too_long[selection],
            self.not_utf8[selection],
            self.is_last,
        )

    def without_blanks(self) -> Lines:
        return self.take(~self.blank) if self.blank.any() else self

    def readable(self, report: Report) -> Spans:
        """The lines, with those that cannot be read reported and left empty."""
        report(self.too_long, TOO_LONG)
        report(self.not_utf8, NOT_UTF8)
        ends = np.where(self.too_long | self.not_utf8, self.spans.starts, self.spans.ends)
        return self.spans._replace(ends=ends)

    def raw(self, rows: Ints) -> pa.Array:
        return self.spans.take(rows).gather().to_arrow()


class LineReader:
    """Reads at most `size` bytes of a stream, which starts at the start of a line."""

    def __init__(
        self, stream: BinaryIO, block_bytes: int, most_lines: int, size: int = 1 << 62
    ) -> None:
        self._stream, self._block_bytes, self._left = stream, block_bytes, size
        self._rest: Bytes = np.empty(0, np.uint8)
        self._newline: int | None = None
        self._put_back = 0
        self.most_lines = most_lines
        """How many lines come at once, unless all of them were put back."""
        self.count = 0
        """How many lines have been handed out."""
        self.consumed = self.fetched = 0

    def __iter__(self) -> Iterator[Lines]:
        while self._left or len(self._rest):
            data = self._fill()
            ends = np.flatnonzero(data == self._newline)
            if not len(ends) and len(data) > MAX_LINE_BYTES:
                self._skip_line()
                ends = np.array([len(data)])
            elif not self._left and len(data) and data[-1] != self._newline:
                ends = np.append(ends, len(data))
            else:
                self._rest = data[ends[-1] + 1 :] if len(ends) else data
            yield from self._hand_out(data, ends)

    def put_back(self, count: int) -> None:
        """Have the last `count` of the latest lines come again, with more after them."""
        self._put_back = count
        self.count -= count
        self.consumed -= int(self._latest.ends[-1] + 1 - self._latest.starts[-count])

    def _hand_out(self, data: Bytes, ends: Ints) -> Iterator[Lines]:
        first, size = 0, self.most_lines
        while first < len(ends):
            own, start = ends[first : first + size], ends[first - 1] + 1 if first else 0
            self._latest, self._put_back = Spans(data, np.append(start, own[:-1] + 1), own), 0
            self.count += len(own)
            self.consumed += int(own[-1] + 1 - start)
            is_at_end = first + size >= len(ends)
            is_last = is_at_end and not self._left and not len(self._rest)
            yield Lines.of(self._latest, self.count - len(own), is_last=is_last)
            used = len(own) - self._put_back
            if is_at_end and not used:
                self._rest = np.concatenate([data[start : own[-1] + 1], self._rest])
                return
            first, size = first + used, self.most_lines if used else 2 * size

    def _fill(self) -> Bytes:
        """What was left over, and one more block."""
        held, self._rest = self._rest, self._rest[:0]
        data = empty(len(held) + min(max(self._block_bytes, len(held)), self._left), np.uint8)
        data[: len(held)] = held
        size = len(held)
        while size < len(data) and self._left:
            got = self._stream.readinto(data[size:].data)  # type: ignore[attr-defined]
            size, self._left = size + got, self._left - got if got else 0
        self.fetched += size - len(held)
        if self._newline is None:
            self._newline = _newline_of(data[: min(size, 1 << 20)].tobytes())
        return filled_part(data, size)

    def _skip_line(self) -> None:
        while self._left:
            data = self._fill()
            if len(ends := np.flatnonzero(data == self._newline)):
                self._rest = data[ends[0] + 1 :]
                return


def as_utf8(stream: BinaryIO, encoding: str) -> BinaryIO:
    if encoding == "utf-8":
        return stream
    return cast(
        BinaryIO, pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
    )


def next_line_start(stream: BinaryIO, offset: int, limit: int) -> int:
    """Where the first line starts at or after `offset`; `limit` if none does before that."""
    if offset == 0 or offset >= limit:
        return min(offset, limit)
    position = stream.seek(offset - 1)
    while position < limit and (text := stream.read(1 << 16)):
        if (found := text.find(b"\n")) >= 0:
            return min(position + found + 1, limit)
        position += len(text)
    return limit


def last_line_start(stream: BinaryIO, limit: int) -> int:
    """Where the lines end that are whole before `limit`."""
    while limit:
        start = stream.seek(max(limit - (1 << 16), 0))
        if (found := stream.read(limit - start).rfind(b"\n")) >= 0:
            return start + found + 1
        limit = start
    return 0


def check_is_text(head: bytes) -> None:
    """Raises if a file that starts so is plainly something else than UTF-8 text."""
    for signature, problem in _SIGNATURES.items():
        if head.startswith(signature):
            raise BadFile(problem)
    if (codec := compression_of(head)) != "none":
        raise BadFile(f"is compressed with {codec}: set `source.compression: {codec}`")
    if len(head) > 8 and 0 in (head[0], head[1]) and head[:8].count(0) == 4:
        raise BadFile("looks like UTF-16: set `source.encoding` to utf-16-le or utf-16-be")


def _newline_of(head: bytes) -> int:
    check_is_text(head)
    return _CR if _CR in head[:-1] and _LF not in head else _LF


@kernel
def _trim(data: Bytes, starts: OutInts, ends: OutInts, blank: OutFlags) -> None:
    """Drop byte order marks, which joined files have on any line, and carriage returns."""
    for line in range(len(starts)):
        at, end = starts[line], ends[line]
        if end - at >= 3 and data[at] == 0xEF and data[at + 1] == 0xBB and data[at + 2] == 0xBF:
            at += 3
        while end > at and byte_at(data, end - 1) == _CR:
            end -= 1
        starts[line], ends[line] = at, end
        while at < end and byte_at(data, at) <= 32:
            at += 1
        blank[line] = at == end

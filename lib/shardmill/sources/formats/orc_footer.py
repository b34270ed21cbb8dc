"""What an ORC file's footers say and Arrow does not pass on. The numbers are orc_proto.proto's."""

import io
from typing import Any, BinaryIO, NamedTuple, cast

from shardmill.records.block_codecs import decompressed_block
from shardmill.records.messages import fields_of, message_of
from shardmill.sources.faults import BadFile

_CODECS = {1: "deflate", 2: "snappy", 4: "lz4", 5: "zstd"}
_CHUNK_BYTES = 1 << 18
_STRIPES, _TYPES, _STATISTICS, _WRITER, _CALENDAR = 3, 4, 7, 9, 11
_KIND, _TIMESTAMP, _INSTANT = 1, 9, 18
_JULIAN = 1


class Stripe(NamedTuple):
    start: int
    footer_start: int
    end: int
    rows: int


class Footer:
    def __init__(self, stream: BinaryIO, tail: bytes) -> None:
        """`tail` is a FileTail message."""
        parts = dict(fields_of(tail))
        self._stream, self._postscript = stream, dict(fields_of(parts[1]))
        self._fields = list(fields_of(parts[2]))
        self._codec = self._postscript.get(2, 0)
        self._chunk_bytes = self._postscript.get(3, _CHUNK_BYTES)
        try:
            self._start = parts[3] - 1 - parts[4] - self._postscript[1]
            self.stripes, self.decoded_bytes = self._stripes(), self._decoded_bytes()
        except KeyError, TypeError:
            raise OSError("its footer is damaged") from None

    @property
    def has_old_calendar(self) -> bool:
        """Java's writer counts by the Julian calendar before 1582, unless it says otherwise."""
        fields = dict(self._fields)
        return bool(fields.get(_CALENDAR, 0 if fields.get(_WRITER) else _JULIAN) == _JULIAN)

    def writer_zone(self, stripe: Stripe) -> str:
        if self._codec and self._codec not in _CODECS:
            raise BadFile("has times, and a codec that only Java knows: set `source.reader: spark`")
        self._stream.seek(stripe.footer_start)
        stored = self._stream.read(stripe.end - stripe.footer_start)
        plain = bytearray() if self._codec else bytearray(stored)
        while self._codec and stored:
            size, is_plain = divmod(int.from_bytes(stored[:3], "little"), 2)
            chunk, stored = stored[3 : 3 + size], stored[3 + size :]
            codec = _CODECS[self._codec]
            plain += chunk if is_plain else decompressed_block(codec, chunk, self._chunk_bytes)
        return str(dict(fields_of(bytes(plain))).get(3, b"").decode(errors="replace") or "UTC")

    def with_instants(self) -> BinaryIO:
        """The file, with a footer that declares each time an instant, so none is shifted."""

        def as_instant(kind: bytes) -> bytes:
            is_time = (_KIND, _TIMESTAMP).__eq__
            return message_of((_KIND, _INSTANT) if is_time(f) else f for f in fields_of(kind))

        footer = message_of((n, as_instant(v) if n == _TYPES else v) for n, v in self._fields)
        if self._codec:  # Its chunks are marked as not compressed.
            size = self._chunk_bytes
            chunks = (footer[at : at + size] for at in range(0, len(footer), size))
            footer = b"".join((2 * len(each) + 1).to_bytes(3, "little") + each for each in chunks)
        postscript = message_of((self._postscript | {1: len(footer)}).items())
        tail = footer + postscript + bytes([len(postscript)])
        return cast(BinaryIO, _WithTail(self._stream, self._start, tail))

    def _stripes(self) -> list[Stripe]:
        stripes = []
        for each in self._messages(_STRIPES):
            start, index, data, footer, rows = (each.get(number, 0) for number in range(1, 6))
            stripes.append(Stripe(start, start + index + data, start + index + data + footer, rows))
        return stripes

    def _decoded_bytes(self) -> int:
        """About how many bytes all the file's values take in memory."""
        total = 0
        for column in self._messages(_STATISTICS):
            texts, blobs = (dict(fields_of(column.get(number, b""))) for number in (4, 8))
            total += 8 * column.get(1, 0) + (texts.get(3, 0) + blobs.get(1, 0)) // 2  # Zigzag.
        return total

    def _messages(self, number: int) -> list[dict[int, Any]]:
        return [dict(fields_of(value)) for field, value in self._fields if field == number]


class _WithTail(io.RawIOBase):
    """A stream's first bytes, and then others."""

    def __init__(self, stream: BinaryIO, size: int, tail: bytes) -> None:
        self._stream, self._size, self._tail, self._at = stream, size, tail, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size + len(self._tail))[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        self._stream.seek(min(self._at, self._size))
        data = self._stream.read(min(size, max(self._size - self._at, 0)))
        if (beyond := self._at + size - self._size) > 0:
            data += self._tail[max(self._at - self._size, 0) : beyond]
        self._at += len(data)
        return data

"""Compressed streams: ISA-L where it applies, because it is several times faster than zlib."""

import bz2
import codecs
import io
import lzma
import re
import zlib
from collections.abc import Buffer, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, cast

import cramjam
import pyarrow as pa
from isal import igzip, isal_zlib

from shardmill.kernels.jit import Bytes
from shardmill.records.block_codecs import decompressed_block
from shardmill.records.framing import FramingError

EXTENSIONS = {"none": "", "gzip": ".gz", "zlib": ".zlib"}
BY_EXTENSION = {
    **{".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".deflate": "zlib"},
    **{".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"},
    **{".lz4": "lz4", ".snappy": "snappy", ".sz": "snappy"},
}
DAMAGE: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    cramjam.DecompressionError,
    pa.ArrowException,
    FramingError,
)
"""What reading a cut or damaged stream raises."""

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_LZ4_FRAME, _SNAPPY_FRAMES, _SNAPPY_JAVA = b'\x04"M\x18', b"\xff\6\0\0sNaPpY", b"\x82SNAPPY\0"
_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"(P\*M\x18\x04\0\0\0....)?\(\xb5/\xfd",  # pzstd starts with a frame to skip.
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "lz4": re.escape(_LZ4_FRAME),
    "snappy": re.escape(_SNAPPY_FRAMES) + b"|" + re.escape(_SNAPPY_JAVA),
}
_READ_BYTES = 1 << 18
_MOST_BLOCK_BYTES = 64 << 20
_DECODERS: dict[str, Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, memlimit=256 << 20),  # -9 needs 65 MiB.
}


def compressed(chunks: Iterable[Bytes], compression: str) -> Iterator[bytes | memoryview]:
    if compression == "none":
        yield from (chunk.data for chunk in chunks)
        return
    compressor = isal_zlib.compressobj(1, isal_zlib.DEFLATED, _WINDOW_BITS[compression])
    yield from (compressor.compress(chunk.data) for chunk in chunks)
    yield compressor.flush()


def decompressed(stream: BinaryIO, compression: str) -> BinaryIO:
    if compression == "none":
        return stream
    if compression == "gzip":
        return cast(BinaryIO, igzip.IGzipFile(fileobj=stream, mode="rb"))
    if compression in _DECODERS:
        return io.BufferedReader(_Chunks(_joined_streams(stream, compression)))
    if compression in ("lz4", "snappy"):  # Each name stands for several formats.
        at, start = stream.tell(), stream.read(len(_SNAPPY_FRAMES))
        stream.seek(at)
        if not start.startswith(_LZ4_FRAME):
            return io.BufferedReader(_Chunks(_blocks(stream, start, compression)))
    # Arrow's gzip codec reads zlib streams too.
    codec = "gzip" if compression == "zlib" else compression
    return cast(BinaryIO, pa.CompressedInputStream(pa.PythonFile(stream, "r"), codec))


def compression_of(start: bytes) -> str:
    """The codec of a file that starts so, or "none". Hadoop's need their whole first block."""
    for compression, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return compression
    for compression in ("snappy", "lz4"):  # Hadoop writes no signature.
        with suppress(*DAMAGE):
            if next(_hadoop(io.BytesIO(start), compression), None):
                return compression
    return "zlib" if _is_zlib(start[: 1 << 14]) else "none"


class _Chunks(io.RawIOBase):
    """A stream of what an iterator gives."""

    def __init__(self, chunks: Iterator[Buffer]) -> None:
        self._chunks = (view for chunk in chunks if (view := memoryview(chunk)))
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        room, chunk = memoryview(buffer), self._rest or next(self._chunks, self._rest)
        size = min(len(room), len(chunk))
        room[:size], self._rest = chunk[:size], chunk[size:]
        return size


def _is_zlib(start: bytes) -> bool:
    """Text such as `x^2` has zlib's header, and may even inflate for a while."""
    inflater = zlib.decompressobj()
    try:
        inflater.decompress(start)
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except zlib.error:
        return False
    except UnicodeError:
        return inflater.eof or len(start) > 256
    return inflater.eof


def _joined_streams(stream: BinaryIO, compression: str) -> Iterator[bytes]:
    """`lzma.open` and `bz2.open` end in silence at padding, or at a stream that starts damaged."""
    rest = b""
    while rest := rest or stream.read(_READ_BYTES):
        if rest := rest.lstrip(b"\0"):
            decoder = _DECODERS[compression]()
            while not decoder.eof:
                if decoder.needs_input and not (rest := rest or stream.read(_READ_BYTES)):
                    raise EOFError("it ends inside a compressed block")
                yield decoder.decompress(rest, _READ_BYTES)
                rest = decoder.unused_data


def _blocks(stream: BinaryIO, start: bytes, compression: str) -> Iterator[Buffer]:
    if start == _SNAPPY_FRAMES:
        return _snappy_frames(stream)
    if start.startswith(_SNAPPY_JAVA):
        return _snappy_java(stream)
    return _hadoop(stream, compression)


def _hadoop(stream: BinaryIO, codec: str) -> Iterator[memoryview]:
    """Each block has its plain size, and then as many compressed parts as make that up."""
    for header in _headers(stream):
        left = int.from_bytes(header)
        while left:
            part = _take(stream, int.from_bytes(_take(stream, 4)))
            yield (plain := decompressed_block(codec, part, min(left, _MOST_BLOCK_BYTES)))
            left -= len(plain)


def _snappy_frames(stream: BinaryIO) -> Iterator[Buffer]:
    for header in _headers(stream):
        chunk = _take(stream, int.from_bytes(header[1:], "little"))
        yield cramjam.snappy.decompress(_SNAPPY_FRAMES + header + chunk)


def _snappy_java(stream: BinaryIO) -> Iterator[Buffer]:
    for header in _headers(stream):
        if _SNAPPY_JAVA.startswith(header):
            _take(stream, 12)  # The rest of the signature, and two version numbers.
        else:
            yield decompressed_block(
                "snappy", _take(stream, int.from_bytes(header)), _MOST_BLOCK_BYTES
            )


def _headers(stream: BinaryIO) -> Iterator[bytes]:
    """The four bytes that start each block. The caller reads the rest of it."""
    while first := stream.read(1):
        yield first + _take(stream, 3)


def _take(stream: BinaryIO, size: int) -> bytes:
    if size > _MOST_BLOCK_BYTES:
        raise OSError(f"a compressed block claims more than {_MOST_BLOCK_BYTES >> 20} MiB")
    if len(data := stream.read(size)) < size:
        raise EOFError("it ends inside a compressed block")
    return data

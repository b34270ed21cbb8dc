"""Compressed streams: ISA-L where it applies, because it is several times faster than zlib."""

import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, cast

import pyarrow as pa
from isal import igzip, isal_zlib

from shardmill.kernels.jit import Bytes
from shardmill.records.framing import FramingError

EXTENSIONS = {"none": "", "gzip": ".gz", "zlib": ".zlib"}
BY_EXTENSION = {
    **{".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".deflate": "zlib"},
    **{".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"},
}
DAMAGE: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    zlib.error,
    isal_zlib.error,
    pa.ArrowException,
    FramingError,
)
"""What reading a cut or damaged stream raises."""

_WINDOW_BITS = {"gzip": 31, "zlib": 15}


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
    # Arrow's gzip codec reads zlib streams too.
    codec = "gzip" if compression == "zlib" else compression
    return cast(BinaryIO, pa.CompressedInputStream(pa.PythonFile(stream, "r"), codec))

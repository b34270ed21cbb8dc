"""The codecs of single blocks, as Avro and ORC files hold them."""

import bz2
import lzma
from collections.abc import Buffer, Callable
from typing import Any

import cramjam
from isal import isal_zlib


def _zstd() -> Any:
    from compression import zstd  # Some builds of Python lack it.

    return zstd.ZstdDecompressor()


_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "deflate": lambda: isal_zlib.decompressobj(-isal_zlib.MAX_WBITS),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstd": _zstd,
}


def decompressed_block(codec: str, block: Buffer, most: int) -> memoryview:
    """Raises OSError if the block is damaged, or holds more than `most` bytes."""
    try:
        if codec == "lz4":
            room = bytearray(min(most, 255 * len(memoryview(block))))  # It packs no better.
            return memoryview(room)[: cramjam.lz4.decompress_block_into(block, room, len(room))]
        if codec == "snappy":
            if cramjam.snappy.decompress_raw_len(block) <= most:
                return memoryview(cramjam.snappy.decompress_raw(block))
        else:
            decompressor = _DECOMPRESSORS[codec]()
            plain = decompressor.decompress(block, most + 1)
            if decompressor.eof and len(plain) <= most:
                return memoryview(plain)
    except ImportError, MemoryError:
        raise
    except Exception as error:  # Each library has an error of its own.
        raise OSError(f"a {codec} block is damaged: {error}") from None
    raise OSError(f"a {codec} block is cut short, or holds more than {most:,} bytes")

"""Temporary files, for what would not fit in memory."""

import mmap
import os
import tempfile
from typing import IO

import numpy as np
import pyarrow as pa

from shardmill.errors import SetupError
from shardmill.kernels.jit import Bytes, OutGrid

_LEAST_ROWS = 1 << 14
_HELD_BYTES, _COPIED_BYTES = 2 << 20, 8 << 20


def append(file: IO[bytes], data: Bytes | pa.Buffer) -> int:
    """Add to a temporary file. Returns where the data starts."""
    try:
        start = file.seek(0, os.SEEK_END)
        file.write(memoryview(data))
        file.flush()
    except OSError as error:
        raise SetupError(
            f"cannot write the shuffle's temporary files ({error.strerror}): make room, or name "
            "a larger disk in TMPDIR, or on Spark in `spark.local.dir`"
        ) from None
    return start


class Room:
    """Rows of integers for a kernel to work in: in memory, or if many, in a mapped file."""

    def __init__(self, width: int) -> None:
        self.rows: OutGrid = np.empty((_LEAST_ROWS, width), np.int64)
        self._mapped: mmap.mmap | None = None

    def renew(self, first: int, end: int) -> None:
        """Move these rows to the start, with room for as many again. The others are lost."""
        kept, old = self.rows[first:end], self._mapped
        row_bytes = self.rows.strides[0]
        size = max(2 * len(kept), _LEAST_ROWS) * row_bytes
        self._mapped = _mapped_file(size) if size > _HELD_BYTES else None
        self.rows = np.frombuffer(self._mapped or bytearray(size), np.int64).reshape(
            -1, self.rows.shape[1]
        )
        count = _COPIED_BYTES // row_bytes
        for at in range(0, len(kept), count):
            self.rows[at : min(at + count, len(kept))] = kept[at : at + count]
            _release(old)
            self.release()

    def release(self) -> None:
        """Leave the pages of a file to the system, until they are used again."""
        _release(self._mapped)


class MappedRows:
    """A batch that lies in a temporary file."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        with tempfile.TemporaryFile() as file:
            append(file, rows.serialize())
            self._mapped = mmap.mmap(file.fileno(), 0, trackfd=False)
        self.rows = pa.ipc.read_record_batch(pa.py_buffer(self._mapped), rows.schema)

    def release(self) -> None:
        _release(self._mapped)


def _mapped_file(size: int) -> mmap.mmap:
    with tempfile.TemporaryFile() as file:
        # In a file with holes, a full disk would kill the process.
        zeros = np.zeros(min(size, _COPIED_BYTES), np.uint8)
        for at in range(0, size, len(zeros)):
            append(file, zeros[: size - at])
        return mmap.mmap(file.fileno(), size)


def _release(mapped: mmap.mmap | None) -> None:
    if mapped is not None:
        mapped.madvise(mmap.MADV_DONTNEED)

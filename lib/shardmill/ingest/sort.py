"""Sorting Arrow rows in bounded memory, however many there turn out to be."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import batched
from typing import IO

import numpy as np
import pyarrow as pa

from shardmill.errors import InputError
from shardmill.kernels.arrays import single_chunk
from shardmill.kernels.sorting import sort_order
from shardmill.kernels.spill import append

_BATCH_BYTES = 8 << 20
_CHUNKS_PER_RUN, _MERGED_CHUNKS = 320, 128


class Sorter(ExitStack):
    """Past `run_bytes`, rows wait in a temporary file as sorted runs, each cut into chunks.

    Sorting a run takes twice its size.
    """

    def __init__(self, by: Sequence[str], run_bytes: int) -> None:
        super().__init__()
        self._by, self._run_bytes = list(dict.fromkeys(by)), run_bytes
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._chunks: list[tuple[int, int]] = []
        self._first_rows: list[pa.RecordBatch] = []
        self._no_rows: dict[pa.Schema, pa.RecordBatch] = {}

    def add(self, rows: pa.RecordBatch, size: int) -> None:
        self._held.append(rows)
        self._held_bytes += size
        if self._held_bytes > self._run_bytes:
            self._spill()

    def sorted(self) -> Iterator[pa.RecordBatch]:
        """Nulls come last. A column that some of the rows lack is null in those."""
        if not self._chunks:
            yield from self._sorted_held(_BATCH_BYTES)
            return
        self._spill()
        # Chunks are read in the order of their first rows, so all rows up to the first of the
        # latest one are here. What is left over is at most a chunk of each run.
        order = self._order(concatenated(self._first_rows)).tolist()
        left = [concatenated(self._no_rows.values())]  # So every batch has all the columns.
        for numbers in batched(order, _MERGED_CHUNKS, strict=False):
            chunks = [self._read(*self._chunks[number]) for number in numbers]
            rows = concatenated([*left, *chunks])
            ranked, latest = self._order(rows), len(rows) - len(chunks[-1])
            ready = len(rows) if numbers[-1] == order[-1] else np.argmax(ranked == latest) + 1
            yield from _taken(rows, ranked[:ready], _BATCH_BYTES)
            left = [rows.take(ranked[ready:])]

    def _sorted_held(self, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        if self._held:
            rows, self._held, self._held_bytes = concatenated(self._held), [], 0
            yield from _taken(rows, self._order(rows), batch_bytes)

    def _order(self, rows: pa.RecordBatch) -> np.ndarray:
        return sort_order(rows, self._by)

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def _spill(self) -> None:
        for chunk in self._sorted_held(self._run_bytes // _CHUNKS_PER_RUN):
            write_rows(stream := pa.BufferOutputStream(), chunk)
            content = stream.getvalue()
            self._chunks.append((append(self._file, content), content.size))
            self._no_rows[chunk.schema] = pa.RecordBatch.from_pylist([], chunk.schema)
            self._first_rows.append(chunk.select(self._by).take([0]))

    def _read(self, start: int, size: int) -> pa.RecordBatch:
        self._file.seek(start)
        return read_rows(self._file.read(size))


def write_rows(stream: pa.NativeFile, rows: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_batch(rows)


def read_rows(content: pa.Buffer | bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(content).read_next_batch()


def concatenated(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    first, *others = parts = list(batches)
    if all(part.schema == first.schema for part in others):
        return pa.concat_batches(parts) if others else first
    try:
        table = pa.concat_tables(map(pa.table, parts), promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:  # Only SQL takes columns as they come.
        raise InputError(
            f"a column that SQL uses differs in type between files ({error}): declare its type "
            "in `source.types`"
        ) from None
    return pa.record_batch(list(map(single_chunk, table.columns)), table.schema)


def _taken(rows: pa.RecordBatch, order: np.ndarray, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    count = max(batch_bytes * len(rows) // rows.get_total_buffer_size(), 1)
    return (rows.take(order[first : first + count]) for first in range(0, len(order), count))

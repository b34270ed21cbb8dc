"""How rows are put into the blocks that an engine moves, and taken out again.

A step needs columns, so its blocks are Arrow's. The last shuffle needs only ids and cells, and
may have thousands of buckets, so its blocks are plain rows, which cost nothing extra for each.
"""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from shardmill.engines.engine import Blocks, addressed
from shardmill.ingest import sort
from shardmill.kernels.arrays import Spans, Strings, empty, number_array, numbers_of, offsets_of
from shardmill.kernels.jit import Bytes, Ints, OutBytes, OutInts, kernel
from shardmill.kernels.memory import copy_bytes, load_word, store_word
from shardmill.sources.reader import bundled
from shardmill.steps.step import where

BLOCK_BYTES = 256 << 10  # Larger values burden the JVM's garbage collector.
_ROW_HEAD = 16  # The id and the size of the cells.
_MOST_HELD_BYTES = 256 << 20
_MOST_PADDING = 128  # That Arrow adds to one buffer of a slice, with its offsets and metadata.


def arrow_blocks(rows: pa.RecordBatch, partitions: Ints, rank: int = 0) -> pa.RecordBatch:
    """The rows of one partition keep their order. `sort.read_rows` reads a block."""
    if np.ptp(partitions):
        # NumPy has a radix sort for narrow integers.
        narrow = np.result_type(*map(np.min_scalar_type, (partitions.min(), partitions.max())))
        order = np.argsort(partitions.astype(narrow), kind="stable")
        rows, partitions = rows.take(order), partitions[order]
    most = max(2 * BLOCK_BYTES * len(rows) // max(rows.nbytes, 1), 1)
    starts = np.flatnonzero(np.diff(partitions, prepend=-1)).tolist()
    firsts = [at for run in pairwise([*starts, len(rows)]) for at in range(*run, most)]
    data = empty(_most_bytes(rows, len(firsts)), np.uint8)  # A stream that grows copies itself.
    stream, offsets = pa.FixedSizeBufferWriter(pa.py_buffer(data)), [0]
    for first, end in pairwise([*firsts, len(rows)]):
        sort.write_rows(stream, rows[first:end])
        offsets.append(stream.tell())
    return addressed(Strings(data[: offsets[-1]], np.array(offsets)), partitions[firsts], rank)


def _most_bytes(rows: pa.RecordBatch, blocks: int) -> int:
    whole, nothing = pa.MockOutputStream(), pa.MockOutputStream()
    sort.write_rows(whole, rows)
    sort.write_rows(nothing, rows[:0])
    padding = _MOST_PADDING * sum(len(column.buffers()) for column in rows.columns)
    return int(whole.size() + blocks * (nothing.size() + padding))


def ranked_rows(blocks: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch, int]]:
    """Undoes `arrow_blocks`: each block's rank, rows and size.

    The rows of one rank share a buffer, and keep no other rank's alive.
    """
    ranks = numbers_of(blocks["rank"])
    for rank in np.unique(ranks).tolist():
        data, offsets = Strings.of(where(blocks, ranks == rank)["block"])
        for start, end in pairwise(offsets.tolist()):
            yield rank, sort.read_rows(pa.py_buffer(data[start:end])), end - start


def cell_blocks(ids: Ints, cells: Spans, buckets: Ints, tasks_of_buckets: Ints) -> pa.RecordBatch:
    """A block's rank is its bucket."""
    order = np.argsort(buckets)
    buckets, cells = buckets[order], cells.take(order)
    offsets = offsets_of(cells.ends - cells.starts + _ROW_HEAD)
    data = empty(offsets[-1], np.uint8)
    _pack(*cells, ids[order], offsets, data)
    is_full = np.diff(offsets[:-1] // BLOCK_BYTES, prepend=0)
    firsts = np.flatnonzero(np.diff(buckets, prepend=-1) | is_full)
    blocks = Strings(data, np.append(offsets[firsts], len(data)))
    return addressed(blocks, tasks_of_buckets[buckets[firsts]], buckets[firsts])


def sorted_cells(blocks: Blocks) -> Iterator[tuple[Ints, Spans]]:
    """The rows of one bucket's blocks, by their ids as unsigned numbers.

    They come in one part, unless the bucket was estimated too small: the start of an input need
    not be typical of it.
    """
    parts = (data[at[0] : at[-1]] for data, at in (Strings.of(batch["block"]) for batch in blocks))
    held, size = [], 0
    while size <= _MOST_HELD_BYTES and (part := next(parts, None)) is not None:
        held.append(part)
        size += len(part)
    if size > _MOST_HELD_BYTES:
        yield from _sorted_on_disk(chain((held.pop() for _ in range(len(held))), parts))
        return
    ids, cells = _unpacked(np.concatenate(held, out=empty(size, np.uint8)))
    held.clear()
    order = np.argsort(ids.view(np.uint64))
    yield ids[order], cells.take(order)


def _sorted_on_disk(parts: Iterator[Bytes]) -> Iterator[tuple[Ints, Spans]]:
    run_bytes = _MOST_HELD_BYTES // 8  # The first runs are sorted while the others are still held.
    with sort.Sorter(["id"], run_bytes) as sorter:
        for part in parts:
            ids, cells = _unpacked(part)
            columns = {"id": number_array(ids.view(np.uint64)), "cells": cells.gather().to_arrow()}
            sorter.add(pa.record_batch(columns), len(part))
        for batches in bundled(sorter.sorted(), lambda rows: rows.nbytes / run_bytes):
            rows = pa.concat_batches(batches)
            yield numbers_of(rows["id"]).view(np.int64), Strings.of(rows["cells"]).spans()


def _unpacked(blocks: Bytes) -> tuple[Ints, Spans]:
    ids, starts, ends = (empty(len(blocks) // _ROW_HEAD) for _ in range(3))
    count = _unpack(blocks, ids, starts, ends)
    return ids[:count], Spans(blocks, starts[:count], ends[:count])


@kernel
def _pack(data: Bytes, starts: Ints, ends: Ints, ids: Ints, offsets: Ints, out: OutBytes) -> None:
    for row in range(len(ids)):
        store_word(out, offsets[row], ids[row])
        store_word(out, offsets[row] + 8, ends[row] - starts[row])
        copy_bytes(out, offsets[row] + _ROW_HEAD, data, starts[row], ends[row] - starts[row])


@kernel
def _unpack(data: Bytes, ids: OutInts, starts: OutInts, ends: OutInts) -> int:
    at = count = 0
    while at < len(data):
        ids[count], starts[count] = load_word(data, at), at + _ROW_HEAD
        at = ends[count] = at + _ROW_HEAD + load_word(data, at + 8)
        count += 1
    return count

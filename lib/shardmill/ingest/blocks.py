"""Rows cross Spark's shuffle in blocks: one binary value holds many rows of one bucket."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from shardmill.ingest.rows import Rows
from shardmill.kernels.arrays import Spans, Strings, empty, number_array, numbers_of, offsets_of
from shardmill.kernels.jit import Bytes, Ints, OutBytes, OutInts, kernel
from shardmill.kernels.memory import copy_bytes, load_word, store_word

BLOCKS = pa.schema({"bucket": pa.int32(), "rows": pa.int64(), "block": pa.binary()})
ROW_HEAD = 16  # The key and the size of the cells.
_BLOCK_BYTES = 256 << 10  # Larger values burden the JVM's garbage collector.


def to_blocks(rows: Rows, buckets: Ints) -> pa.RecordBatch:
    order = np.argsort(buckets)
    buckets, cells = buckets[order], rows.cells.take(order)
    offsets = offsets_of(cells.ends - cells.starts + ROW_HEAD)
    data = empty(offsets[-1], np.uint8)
    _pack(*cells, rows.keys[order], offsets, data)
    firsts = np.flatnonzero(
        np.diff(buckets, prepend=buckets[0] - 1) | np.diff(offsets[:-1] // _BLOCK_BYTES, prepend=0)
    )
    blocks = Strings(data, np.append(offsets[firsts], len(data))).to_arrow().cast(pa.binary())
    heads = buckets[firsts].astype(np.int32), np.diff(firsts, append=len(buckets))
    return pa.record_batch([*map(number_array, heads), blocks], BLOCKS)


def by_bucket(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Iterator[Bytes]]]:
    """Each bucket's blocks, from batches in which those of one bucket come together."""

    def runs() -> Iterator[tuple[int, Bytes]]:
        for batch in batches:
            buckets, (data, offsets) = numbers_of(batch["bucket"]), Strings.of(batch["block"])
            firsts = np.flatnonzero(np.diff(buckets, prepend=-1))
            edges = np.append(offsets[firsts], offsets[-1])
            for bucket, start, end in zip(buckets[firsts], edges, edges[1:], strict=False):
                yield int(bucket), data[start:end]

    for bucket, parts in groupby(runs(), key=lambda run: run[0]):
        yield bucket, (blocks for _, blocks in parts)


def from_blocks(blocks: Iterable[Bytes], split: int) -> Rows:
    """The rows of some blocks, in the order of their keys."""
    parts = list(blocks)
    data = np.concatenate(parts, out=empty(sum(map(len, parts)), np.uint8))
    del parts
    keys, cells = unpack(data)
    order = np.argsort(keys.view(np.uint64))
    return Rows(keys[order], np.full(len(keys), split), cells.take(order))


def unpack(blocks: Bytes) -> tuple[Ints, Spans]:
    """The keys and cells in blocks that lie end to end."""
    keys, starts, ends = (empty(len(blocks) // ROW_HEAD) for _ in range(3))
    count = _unpack(blocks, keys, starts, ends)
    return keys[:count], Spans(blocks, starts[:count], ends[:count])


@kernel
def _pack(data: Bytes, starts: Ints, ends: Ints, keys: Ints, offsets: Ints, out: OutBytes) -> None:
    for row in range(len(keys)):
        store_word(out, offsets[row], keys[row])
        store_word(out, offsets[row] + 8, ends[row] - starts[row])
        copy_bytes(out, offsets[row] + ROW_HEAD, data, starts[row], ends[row] - starts[row])


@kernel
def _unpack(data: Bytes, keys: OutInts, starts: OutInts, ends: OutInts) -> int:
    at = count = 0
    while at < len(data):
        keys[count], starts[count] = load_word(data, at), at + ROW_HEAD
        at = ends[count] = at + ROW_HEAD + load_word(data, at + 8)
        count += 1
    return count

"""Blocks that wait in files on this machine, while only references to them are moved."""

import os
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa

from shardmill.engines.engine import Blocks
from shardmill.kernels.arrays import Strings, empty, offsets_of
from shardmill.kernels.spill import append

_LOADED_BYTES = 8 << 20


def store(blocks: pa.RecordBatch, file: IO[bytes], number: int) -> pa.RecordBatch:
    """Each block is replaced by its reference: the file's `number`, a start and an end."""
    data, offsets = Strings.of(blocks["block"])
    offsets = offsets - offsets[0] + append(file, data[offsets[0] : offsets[-1]])
    references = np.column_stack([np.full(len(blocks), number), offsets[:-1], offsets[1:]])
    bounds = np.arange(len(blocks) + 1) * references.strides[0]
    return _with_blocks(blocks, Strings(references.ravel().view(np.uint8), bounds))


def load(batches: Iterable[pa.RecordBatch], descriptor_of: Callable[[int], int]) -> Blocks:
    """Undoes `store`, a few megabytes at a time."""
    for batch in filter(len, batches):
        data, offsets = Strings.of(batch["block"])
        files, starts, ends = data[offsets[0] : offsets[-1]].view(np.int64).reshape(-1, 3).T
        cuts = np.flatnonzero(np.diff(offsets_of(ends - starts)[:-1] // _LOADED_BYTES)) + 1
        for first, end in pairwise([0, *cuts.tolist(), len(batch)]):
            bounds = offsets_of(ends[first:end] - starts[first:end])
            blocks = empty(bounds[-1], np.uint8)
            for index, (low, high) in enumerate(pairwise(bounds.tolist()), first):
                descriptor = descriptor_of(int(files[index]))
                if os.preadv(descriptor, [blocks[low:high].data], starts[index]) != high - low:
                    raise OSError("a temporary file of the shuffle has been cut short")
            yield _with_blocks(batch[first:end], Strings(blocks, bounds))


def _with_blocks(batch: pa.RecordBatch, blocks: Strings) -> pa.RecordBatch:
    index = batch.schema.get_field_index("block")
    return batch.set_column(index, "block", blocks.to_arrow().cast(pa.binary()))

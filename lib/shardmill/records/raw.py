"""Tensors stored as little-endian bytes."""

import math

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Strings, is_present, list_array, number_array, offsets_of
from shardmill.kernels.jit import Flags
from shardmill.schema.feature import Column


def unpack_tensors(blobs: pa.Array, column: Column) -> tuple[pa.Array, Flags]:
    """The tensors as nested lists of any outer length, and the blobs of an impossible size."""
    inner = [size for size in column.shape[1:] if size]
    row_bytes = math.prod(inner) * column.dtype.itemsize
    spans, present = Strings.of(blobs).spans(), is_present(blobs)
    sizes = (spans.ends - spans.starts) * present
    unfit = sizes % row_bytes != 0
    sizes[unfit] = 0
    data = spans._replace(ends=spans.starts + sizes).gather().data
    items = number_array(data.view(column.dtype))
    for size in reversed(inner):
        items = list_array(np.arange(len(items) // size + 1) * size, items)
    return list_array(offsets_of(sizes // row_bytes), items, present & ~unfit), unfit

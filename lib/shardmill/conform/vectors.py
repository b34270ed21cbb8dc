"""Spark ML vectors, which Parquet and Arrow hold as structs."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import (
    is_present,
    list_array,
    list_parts,
    number_array,
    numbers_of,
    offsets_of,
)

_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0


def is_ml_vector(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and [field.name for field in kind] == _FIELDS)


def densified(vectors: pa.Array) -> pa.Array:
    """Dense and sparse vectors alike, as lists of all their values."""
    kinds, sizes, indices, values = vectors.flatten()
    present = is_present(vectors)
    sparse = present & (numbers_of(kinds) == _SPARSE)
    given, items = list_parts(values)
    counts = np.diff(given)
    offsets = offsets_of(np.where(sparse, numbers_of(sizes), counts))
    places = np.arange(len(items)) - given[:-1].repeat(counts)
    places[sparse.repeat(counts)] = numbers_of(list_parts(indices.filter(sparse))[1])
    dense = np.zeros(offsets[-1])
    dense[offsets[:-1].repeat(counts) + places] = numbers_of(items)
    return list_array(offsets, number_array(dense), present)

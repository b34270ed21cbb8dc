"""Spark ML's vectors, which Arrow holds as structs. Each is dense or sparse."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import (
    any_in,
    is_list,
    is_present,
    list_parts,
    map_parts,
    number_array,
    numbers_of,
    offsets_of,
)
from shardmill.kernels.jit import Flags, Ints
from shardmill.sources.faults import Report

MAX_DENSE_SIZE = 1 << 23
_FIELDS, _SPARSE = ["type", "size", "indices", "values"], 0


def is_vector(kind: pa.DataType) -> bool:
    if not (pa.types.is_struct(kind) and kind.names == _FIELDS):
        return False
    tag, size, indices, values = (field.type for field in kind)
    are_lists = is_list(indices) and is_list(values)
    return (
        are_lists
        and all(map(pa.types.is_integer, (tag, size, indices.value_type)))
        and pa.types.is_floating(values.value_type)
    )


def are_sparse(vectors: pa.Array) -> Flags:
    tags = vectors.flatten()[0]
    return np.asarray(is_present(tags) & (numbers_of(tags) == _SPARSE))


def sizes_of(vectors: pa.Array) -> Ints:
    """A null vector has the size 0."""
    _, sizes, _, values = vectors.flatten()
    counts = numbers_of(values.value_lengths().fill_null(0))
    return np.where(are_sparse(vectors), numbers_of(sizes.fill_null(0)), counts).astype(np.int64)


class Entries(NamedTuple):
    """The values that vectors store, their indices, and the offsets that group both."""

    offsets: Ints
    indices: Ints
    values: pa.Array


def entries_of(vectors: pa.Array, report: Report) -> Entries:
    _, _, indices, values = vectors.flatten()
    offsets, items = list_parts(values)
    sparse, counts = are_sparse(vectors), np.diff(offsets)
    uneven = sparse & (numbers_of(indices.value_lengths().fill_null(0)) != counts)
    report(uneven, "is a sparse vector whose indices and values differ in number")
    sparse &= ~uneven
    positions = np.arange(len(items)) - offsets[:-1].repeat(counts)
    positions[sparse.repeat(counts)] = numbers_of(indices.filter(sparse).flatten().fill_null(-1))
    return Entries(offsets, positions, items)


def densified(vectors: pa.Array, report: Report) -> tuple[Ints, pa.Array]:
    """All the values of the vectors, zeros too, and the offsets that group them."""
    given, indices, values = entries_of(vectors, report)
    sizes, counts = sizes_of(vectors), np.diff(given)
    huge = are_sparse(vectors) & (sizes > MAX_DENSE_SIZE)
    report(huge, f"is a sparse vector of over {MAX_DENSE_SIZE:,} values: read it with `entries`")
    broken = any_in((indices < 0) | (indices >= sizes.repeat(counts)), given) | (sizes < 0)
    report(broken, "is a sparse vector with an index outside its size")
    sound = ~(huge | broken)
    offsets, kept = offsets_of(sizes * sound), sound.repeat(counts)
    dense = np.zeros(offsets[-1])
    dense[(offsets[:-1].repeat(counts) + indices)[kept]] = numbers_of(values)[kept]
    return offsets, number_array(dense)


def dense_sizes(values: pa.Array) -> Ints:
    """For each value, how many numbers the sparse vectors in it stand for."""
    kind = values.type
    if is_vector(kind):
        sizes = sizes_of(values)
        return np.where(are_sparse(values) & (sizes <= MAX_DENSE_SIZE), sizes.clip(0), 0)
    if not _has_vector(kind):
        return np.zeros(len(values), np.int64)
    if pa.types.is_struct(kind):
        return np.asarray(sum(map(dense_sizes, values.flatten())))
    offsets, items = map_parts(values) if pa.types.is_map(kind) else list_parts(values)
    return np.diff(offsets_of(dense_sizes(items))[offsets])


def _has_vector(kind: pa.DataType) -> bool:
    if not (is_list(kind) or pa.types.is_struct(kind) or pa.types.is_map(kind)):
        return False
    return is_vector(kind) or any(_has_vector(kind.field(i).type) for i in range(kind.num_fields))

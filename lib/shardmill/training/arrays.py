"""Arrow columns as NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from shardmill.kernels.arrays import list_parts, numbers_of
from shardmill.kernels.jit import Ints
from shardmill.schema.feature import Feature
from shardmill.training.options import Lists


class Ragged(NamedTuple):
    """Lists of any length: list i is `values[offsets[i] : offsets[i + 1]]`."""

    values: npt.NDArray[Any] | Ragged
    offsets: Ints


class Sparse(NamedTuple):
    """Lists of any length as coordinates, with a row of `indices` for each value."""

    indices: Ints
    values: npt.NDArray[Any]
    dense_shape: Ints


def to_numpy(column: pa.Array, feature: Feature, lists: Lists) -> Any:
    if not feature.is_ragged or lists == "ragged":
        return _nested(column, feature.shape)
    indices, values, shape = sparse = _sparse(column, feature.shape)
    if lists == "sparse":
        return sparse
    shape[1] = max(shape[1], feature.max_length or 0)
    filler = feature.filler.encode() if feature.type == "bytes" else feature.filler
    padded = np.full(shape, filler, feature.dtype)
    padded[tuple(indices.T)] = values
    return padded


def _nested(column: pa.Array, shape: tuple[int | None, ...]) -> Any:
    if None in shape:
        offsets, items = list_parts(column)
        return Ragged(_nested(items, shape[1:]), offsets)
    rows = len(column)
    for _ in shape:
        column = column.flatten()
    return _values(column).reshape(rows, *(size or 0 for size in shape))


def _sparse(column: pa.Array, shape: tuple[int | None, ...]) -> Sparse:
    places, sizes = [np.arange(len(column))], [len(column)]
    for size in shape:
        offsets, column = list_parts(column)
        lengths = np.diff(offsets)
        places = [np.repeat(place, lengths) for place in places]
        places.append(np.arange(len(column)) - np.repeat(offsets[:-1], lengths))
        sizes.append(size or int(lengths.max(initial=0)))
    return Sparse(np.stack(places, axis=1), _values(column), np.array(sizes))


def _values(flat: pa.Array) -> npt.NDArray[Any]:
    if flat.type in (pa.large_string(), pa.large_binary()):
        return np.asarray(flat.to_numpy(zero_copy_only=False))
    return numbers_of(flat).copy()  # PyTorch wants arrays that it may write to.

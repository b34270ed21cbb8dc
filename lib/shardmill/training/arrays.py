"""Arrow columns as NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from shardmill.kernels.arrays import numbers_of, unnested
from shardmill.kernels.jit import Ints
from shardmill.records.decode import with_fill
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
    levels, flat = unnested(with_fill(column, feature), len(feature.shape))
    if not feature.is_ragged or lists == "ragged":
        rank = max((n for n, size in enumerate(feature.shape, 1) if not size), default=0)
        rows: Any = _values(flat).reshape(-1, *(size or 0 for size in feature.shape[rank:]))
        for offsets in reversed(levels[:rank]):
            rows = Ragged(rows, offsets)
        return rows
    indices, values, shape = sparse = _sparse(levels, _values(flat), feature.shape)
    if lists == "sparse":
        return sparse
    shape[1] = max(shape[1], feature.max_length or 0)
    filler = feature.filler.encode() if feature.type == "bytes" else feature.filler
    padded = np.full(shape, filler, feature.dtype)
    padded[tuple(indices.T)] = values
    return padded


def _sparse(levels: list[Ints], values: npt.NDArray[Any], shape: tuple[int | None, ...]) -> Sparse:
    rows = len(levels[0]) - 1
    indices, sizes = [np.arange(rows)], [rows]
    for size, offsets in zip(shape, levels, strict=True):
        lengths = np.diff(offsets)
        indices = [np.repeat(index, lengths) for index in indices]
        indices.append(np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths))
        sizes.append(size or int(lengths.max(initial=0)))
    return Sparse(np.stack(indices, axis=1), values, np.array(sizes))


def _values(flat: pa.Array) -> npt.NDArray[Any]:
    if flat.type in (pa.large_string(), pa.large_binary()):
        return np.asarray(flat.to_numpy(zero_copy_only=False))
    return numbers_of(flat).copy()  # PyTorch wants arrays that it may write to.

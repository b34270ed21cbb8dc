"""Arrow columns become tensors. They cross as one array for each type, since each has a price."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import tensorflow as tf

from shardmill.kernels.arrays import Strings, list_parts, number_array, numbers_of
from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema

# Texts are many and short, so they cross joined. Bytes may be large, and joining would copy them.
_TEXT, _BYTES, _OFFSETS = "text", "string", "int64"


class Crossing:
    def __init__(self, schema: Schema) -> None:
        self._features = schema.features
        self._dtypes = {name: _dtype_of(feature) for name, feature in schema.features.items()}
        parts = self._parts(schema.arrow_schema().empty_table().to_struct_array().combine_chunks())
        self.signature = {
            dtype: (tf.TensorSpec([len(arrays)], tf.int64), *_specs(dtype))
            for dtype, arrays in parts.items()
        }

    def pack(self, rows: pa.RecordBatch) -> dict[str, tuple[Any, ...]]:
        """For each type: the sizes of its arrays, and their values end to end."""
        return {
            dtype: ([len(array) for array in arrays], *_joined(dtype, arrays))
            for dtype, arrays in self._parts(rows.to_struct_array()).items()
        }

    def unpack(self, packed: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
        """In TensorFlow's graph: the tensors that the schema's feature spec would give."""
        parts = {dtype: iter(_split(*tensors)) for dtype, tensors in packed.items()}
        columns = {}
        for name, feature in self._features.items():
            depth = _ragged_rank(feature)
            offsets = [next(parts[_OFFSETS]) for _ in range(depth)]
            column = next(parts[self._dtypes[name]])
            if inner := feature.shape[depth:]:
                column = tf.reshape(column, [-1, *inner])
            for dimension in reversed(range(depth)):
                if dimension and (size := feature.shape[dimension]):
                    column = tf.RaggedTensor.from_uniform_row_length(column, size, validate=False)
                else:
                    column = tf.RaggedTensor.from_row_splits(
                        column, offsets[dimension], validate=False
                    )
            columns[name] = column
        return columns

    def _parts(self, rows: pa.StructArray) -> dict[str, list[pa.Array]]:
        parts = defaultdict(list)
        for (name, feature), column in zip(self._features.items(), rows.flatten(), strict=True):
            *offsets, values = _levels(column, feature)
            for level in offsets:
                parts[_OFFSETS].append(level)
            parts[self._dtypes[name]].append(values)
        return parts


def _dtype_of(feature: Feature) -> str:
    return {"string": _TEXT, "bytes": _BYTES}.get(feature.type, feature.dtype.name)


def _ragged_rank(feature: Feature) -> int:
    return max((place + 1 for place, size in enumerate(feature.shape) if not size), default=0)


def _levels(column: pa.Array, feature: Feature) -> Iterator[pa.Array]:
    for dimension in range(len(feature.shape)):
        offsets, column = list_parts(column)
        if dimension < _ragged_rank(feature):
            yield number_array(offsets)
    yield column


def _specs(dtype: str) -> list[tf.TensorSpec]:
    if dtype == _TEXT:
        return [tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.string)]
    return [tf.TensorSpec([None], dtype)]


def _joined(dtype: str, arrays: list[pa.Array]) -> list[Any]:
    if dtype == _BYTES:
        return [pa.chunked_array(arrays).to_numpy()]
    if dtype != _TEXT:
        return [numbers_of(pa.concat_arrays(arrays))]
    data, offsets = Strings.of(pa.concat_arrays(arrays))
    return [offsets, data[: offsets[-1]].tobytes()]


def _split(sizes: Any, values: Any, text: Any = None) -> list[Any]:
    if text is None:
        return list(tf.split(values, sizes))
    spans = (tf.split(part, sizes) for part in (values[:-1], values[1:] - values[:-1]))
    return [tf.strings.substr(text, *span) for span in zip(*spans, strict=True)]

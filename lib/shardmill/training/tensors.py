"""Columns as TensorFlow's dense, ragged and sparse tensors."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from shardmill.kernels.arrays import Strings, as_flags, number_array, numbers_of, unnested
from shardmill.records.decode import with_fill
from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema
from shardmill.training.options import Lists

# Texts are many and short, so they are joined. Bytes may be large, and joining would copy them.
_TEXT, _BYTES, _OFFSETS, _FLAGS = "text", "string", "int64", "bool"

_PRESENCE = Feature(type="bool")


class TensorPacker:
    """Passes Arrow columns to a graph as one array for each type, since each has a price."""

    def __init__(self, schema: Schema, presence: Mapping[str, str] = {}) -> None:
        """`presence` names a further tensor for some nullable features."""
        self._features, self._presence = schema.features, presence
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

        def cut(values: Any, _: int) -> Any:
            return tf.RaggedTensor.from_row_splits(values, next(parts[_OFFSETS]), validate=False)

        return {
            name: nested_tensor(next(parts[self._dtypes[name]]), _parsed_shape(feature), cut)
            for name, feature in self._features.items()
        } | {key: next(parts[_FLAGS]) for key in self._presence.values()}

    def _parts(self, rows: pa.StructArray) -> dict[str, list[pa.Array]]:
        """In the order that `unpack` takes them: values, then offsets from the inside out."""
        parts = defaultdict(list)
        for (name, feature), column in zip(self._features.items(), rows.flatten(), strict=True):
            levels, values = unnested(with_fill(column, feature), len(feature.shape))
            parts[self._dtypes[name]].append(values)
            for dimension, size in reversed(list(enumerate(_parsed_shape(feature)))):
                if size is None:
                    parts[_OFFSETS].append(number_array(levels[dimension]))
        for name in self._presence:
            parts[_FLAGS].append(rows.field(name).is_valid())
        return parts


def nested_tensor(values: Any, shape: Sequence[int | None], cut: Callable[[Any, int], Any]) -> Any:
    """Flat values in rows of a shape. `cut` makes the lists of a free dimension, inmost first."""
    for dimension, size in reversed(list(enumerate(shape))):
        if size is None:
            values = cut(values, dimension)
        elif isinstance(values, tf.RaggedTensor):
            values = tf.RaggedTensor.from_uniform_row_length(values, size)
        else:
            values = tf.reshape(values, [-1, size, *values.shape[1:]])
    return values


def laid_out(
    columns: Mapping[str, Any], schema: Schema, lists: Lists, rows: int | None = None
) -> dict[str, Any]:
    """Parsed columns with their lists in the form asked for, and every known size declared."""
    return {
        name: _laid_out(column, schema.features.get(name, _PRESENCE), lists, rows)
        for name, column in columns.items()
    }


def _laid_out(column: Any, feature: Feature, lists: Lists, rows: int | None) -> Any:
    if feature.is_ragged and lists != "padded":
        return column.to_sparse() if lists == "sparse" else column
    if feature.is_ragged:
        least = [0, feature.max_length or 0, *(size or 0 for size in feature.shape[1:])]
        shape = tf.maximum(column.bounding_shape(), least)
        filler = tf.constant(feature.dtype.type(feature.filler), column.dtype)
        column = column.to_tensor(filler, shape=shape)
    return tf.ensure_shape(column, [rows, *feature.shape])


def _dtype_of(feature: Feature) -> str:
    return {"string": _TEXT, "bytes": _BYTES}.get(feature.type, feature.dtype.name)


def _parsed_shape(feature: Feature) -> tuple[int | None, ...]:
    """TensorFlow's parser leaves the outer length of any ragged feature open."""
    return (None, *feature.shape[1:]) if feature.is_ragged else feature.shape


def _specs(dtype: str) -> list[tf.TensorSpec]:
    if dtype == _TEXT:
        return [tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.string)]
    return [tf.TensorSpec([None], dtype)]


def _joined(dtype: str, arrays: list[pa.Array]) -> list[Any]:
    if dtype == _BYTES:
        return [pa.chunked_array(arrays).to_numpy()]
    if dtype == _FLAGS:
        return [as_flags(pa.concat_arrays(arrays))]
    if dtype != _TEXT:
        return [numbers_of(pa.concat_arrays(arrays))]
    data, offsets = Strings.of(pa.concat_arrays(arrays))
    return [offsets, data[: offsets[-1]].tobytes()]


def _split(sizes: Any, values: Any, text: Any = None) -> list[Any]:
    if text is None:
        return list(tf.split(values, sizes))
    spans = (tf.split(part, sizes) for part in (values[:-1], values[1:] - values[:-1]))
    return [tf.strings.substr(text, *span) for span in zip(*spans, strict=True)]

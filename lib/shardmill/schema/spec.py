"""The TensorFlow feature spec of some features."""

import importlib
from collections.abc import Mapping
from typing import Any

from shardmill.errors import require
from shardmill.schema.feature import Feature, Slot, inner_dimensions, slots_of

_DTYPES = {"bytes": "string", "float": "float32", "int64": "int64"}


def tensorflow() -> Any:
    require("tensorflow", "tensorflow")
    return importlib.import_module("tensorflow")


def build_spec(tf: Any, features: Mapping[str, Feature], in_sequence: bool) -> tuple[Any, ...]:
    """The specs of the context (or the whole Example) and of the feature lists.

    A third table has the type and shape of each tensor that parsing leaves flat or as bytes.
    """
    context: dict[str, Any] = {}
    sequence: dict[str, Any] = {}
    tensors = {}
    for name, feature in features.items():
        slots, shape = slots_of(name, feature, in_sequence), list(feature.shape)
        dtype = getattr(tf, _DTYPES[slots[0].kind])
        if feature.encoding == "raw":
            context[name] = tf.io.FixedLenFeature([], dtype, **_default(feature))
            tensors[name] = getattr(tf, feature.type), shape
        elif feature.is_ragged:
            (sequence if slots[0].stepped else context)[name] = _ragged(tf, dtype, feature, slots)
            if slots[0].stepped and None not in shape[1:]:
                tensors[name] = dtype, shape
        else:
            context[name] = tf.io.FixedLenFeature(shape, dtype, **_default(feature))
    return context, sequence, tensors


def _default(feature: Feature) -> dict[str, Any]:
    if (default := feature.tensor_default) is None:
        return {} if feature.is_required else {"default_value": b""}
    if feature.encoding == "raw":
        return {"default_value": default.astype(default.dtype.newbyteorder("<")).tobytes()}
    return {"default_value": default.tolist()}


def _ragged(tf: Any, dtype: Any, feature: Feature, slots: list[Slot]) -> Any:
    length_keys = {slot.lengths_of: slot.key for slot in slots}
    partitions = [
        tf.io.RaggedFeature.UniformRowLength(size)
        if (size := feature.shape[dimension])
        else tf.io.RaggedFeature.RowLengths(length_keys[dimension])
        for dimension in inner_dimensions(feature, slots[0].stepped)
    ]
    keys = {"partitions": partitions} if partitions else {}
    return tf.io.RaggedFeature(dtype, **keys, row_splits_dtype=tf.int64)

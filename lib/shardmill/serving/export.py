"""A Keras model as a SavedModel that parses its requests with the dataset's own schema."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from shardmill.errors import PipelineError
from shardmill.schema.feature import Feature, presence_key
from shardmill.schema.schema import Schema
from shardmill.schema.tf_parser import build_parser
from shardmill.training.ids import with_ids
from shardmill.training.keras_inputs import check_ids_agree, check_lists, dtype_of, inputs_of
from shardmill.training.options import Lists
from shardmill.training.preprocessing import Preprocessing, or_zero
from shardmill.training.tensors import laid_out, nested_tensor


def export(
    model: Any,
    schema: Schema,
    path: str,
    features: Sequence[str] | None,
    lists: Lists | None,
    presence: bool,
) -> None:
    declared = getattr(model, "input", None)
    if declared is not None and not isinstance(declared, Mapping):
        raise PipelineError("the model's inputs must be a dict by feature, as from `keras_inputs`")
    inputs, taken = _inputs(schema, features, declared or {}, presence)
    ids = _id_layers(model, inputs)
    check_ids_agree(declared or {}, ids)
    keys = taken | schema.presence_keys(ids)
    lists = lists or _lists_of(declared)
    check_lists(lists)
    parse = build_parser(inputs, keys)

    def score(columns: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: columns[name] for name in declared or [*inputs.features, *taken.values()]}
        for name, layer in ids.items():  # What the reader did in training.
            values = tf.ragged.map_flat_values(partial(layer.convert, name), columns[name])
            given[name] = or_zero(values, columns[keys[name]]) if name in keys else values
        return _named(model(laid_out(given, with_ids(inputs, ids), lists), training=False))

    def from_examples(examples: Any) -> dict[str, Any]:
        return score(parse(examples))

    def from_tensors(tensors: Mapping[str, Any]) -> dict[str, Any]:
        columns = {name: _column(name, f, tensors) for name, f in inputs.features.items()}
        for name, key in keys.items():  # As in training, whatever was sent for a missing value.
            fill = tf.constant(inputs.features[name].tensor_default, columns[name].dtype)
            columns |= {name: tf.where(tensors[key], columns[name], fill), key: tensors[key]}
        return score(columns)

    specs = {s.name: s for name, f in inputs.features.items() for s in _tensor_specs(name, f)}
    specs |= {key: tf.TensorSpec([None], tf.bool, key) for key in keys.values()}
    # tf.saved_model.save of a Keras 3 model can load in Python and still fail in a server.
    archive = keras.export.ExportArchive()
    archive.track(model)
    requests = tf.TensorSpec([None], tf.string, "examples")
    archive.add_endpoint("serving_default", from_examples, [requests])
    archive.add_endpoint("tensors", from_tensors, [specs])
    archive.write_out(path, verbose=False)


def _inputs(
    schema: Schema, features: Sequence[str] | None, declared: Mapping[str, Any], presence: bool
) -> tuple[Schema, dict[str, str]]:
    """The features to parse, and the presence keys that the model takes."""
    keys = {name: presence_key(name) for name in schema.nullable}
    owners = {k: name for name, k in keys.items() if k in declared and k not in schema.features}
    inputs = inputs_of(schema, features or [owners.get(name, name) for name in declared] or None)
    return inputs, schema.presence_keys(inputs.features if presence else owners.values())


def _id_layers(model: Any, inputs: Schema) -> dict[str, Preprocessing]:
    """For each feature that the model takes as ids, the layer that knows how they were made."""
    layers = (layer for layer in model._flatten_layers() if isinstance(layer, Preprocessing))
    return {n: layer for layer in layers for n in layer.given_as_ids if n in inputs.features}


def _lists_of(declared: Mapping[str, Any] | None) -> Lists:
    if declared is None or any(tensor.ragged for tensor in declared.values()):
        return "ragged"
    return "sparse" if any(tensor.sparse for tensor in declared.values()) else "padded"


def _named(outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    if isinstance(outputs, list | tuple):
        return {f"scores_{number}": output for number, output in enumerate(outputs)}
    return {"scores": outputs}


def _lengths_name(name: str, dimension: int) -> str:
    return f"{name}_row_lengths_{dimension}"


def _tensor_specs(name: str, feature: Feature) -> list[Any]:
    """A list comes as its values, end to end, and the row lengths of each free dimension."""
    if not feature.is_ragged:
        return [tf.TensorSpec([None, *feature.shape], dtype_of(feature), name)]
    return [tf.TensorSpec([None], dtype_of(feature), name)] + [
        tf.TensorSpec([None], tf.int64, _lengths_name(name, dimension))
        for dimension, size in enumerate(feature.shape)
        if size is None
    ]


def _column(name: str, feature: Feature, tensors: Mapping[str, Any]) -> Any:
    def cut(values: Any, dimension: int) -> Any:
        return tf.RaggedTensor.from_row_lengths(values, tensors[_lengths_name(name, dimension)])

    return nested_tensor(tensors[name], feature.shape if feature.is_ragged else (), cut)

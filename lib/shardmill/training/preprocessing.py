"""A Keras layer from stored features to ids and normalised numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill.dataset.selection import Selection
from shardmill.errors import PipelineError
from shardmill.schema.feature import ID_TYPES, Feature
from shardmill.schema.schema import Schema
from shardmill.stats.figures import FeatureStatistics
from shardmill.stats.stored import statistics_of
from shardmill.stats.vocabularies import Value, load_vocabularies
from shardmill.training.keras_inputs import inputs_of

PADDING, UNKNOWN, FIRST_KNOWN = 0, 1, 2
type Rule = dict[str, Any]
"""As JSON: `vocabulary` (`is_hex` for bytes), or `bins`, or `mean` and `deviation`.

A value becomes 0 where it equals `padding`, or where the input that `presence` names is false.
"""


@keras.saving.register_keras_serializable("shardmill")
class Preprocessing(keras.layers.Layer):  # type: ignore[misc]
    """A dict of features in, a dict of dense tensors out: int64 ids or float32 numbers.

    Lists, ragged or padded, come out padded with 0, which is no value's id. A missing value is 0
    too: as a number, that is the mean.
    """

    def __init__(self, rules: Mapping[str, Rule], **keys: Any) -> None:
        # Mixed precision must not round a number before it is normalised.
        super().__init__(**keys | {"dtype": "float32", "autocast": False})
        self._convert_input_args, self._allow_non_tensor_positional_args = False, True
        self.supports_jit = False
        self._rules = _Untracked(rules)
        for number, rule in enumerate(rules.values()):
            if rule.get("vocabulary"):  # As an attribute, a table is exported with the model.
                setattr(self, f"_table_{number}", _table(rule))
        self.built = True

    @property
    def sizes(self) -> dict[str, int]:
        """For each feature that becomes ids, the `input_dim` of its embedding."""
        return {
            name: rule["bins"] + 1 if "bins" in rule else len(rule["vocabulary"]) + FIRST_KNOWN
            for name, rule in self._rules.by_name.items()
            if "mean" not in rule
        }

    def call(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = {}
        for number, (name, rule) in enumerate(self._rules.by_name.items()):
            column = inputs[name]
            if isinstance(column, tf.SparseTensor):
                converted = column.with_values(self._convert(column.values, rule, number))
                outputs[name] = tf.sparse.to_dense(converted)
            elif isinstance(column, tf.RaggedTensor):
                converted = self._convert(column.flat_values, rule, number)
                outputs[name] = column.with_flat_values(converted).to_tensor()
            else:
                outputs[name] = self._convert(column := tf.convert_to_tensor(column), rule, number)
                if "presence" in rule:
                    outputs[name] = _or_zero(outputs[name], inputs[rule["presence"]])
                elif "padding" in rule:
                    outputs[name] = _or_zero(outputs[name], column != rule["padding"])
            outputs[name] = _with_a_step(outputs[name], rule["shape"])
        return outputs

    def compute_output_spec(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: keras.KerasTensor(inputs[name].shape, "float32" if "mean" in rule else "int64")
            for name, rule in self._rules.by_name.items()
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rules": self._rules.by_name}

    def _convert(self, values: Any, rule: Rule, number: int) -> Any:
        if "mean" in rule:
            scaled = (tf.cast(values, tf.float64) - _double(rule["mean"])) / _double(
                rule["deviation"]
            )
            return tf.cast(tf.where(tf.math.is_finite(scaled), scaled, _double(0)), tf.float32)
        if "bins" in rule:
            text = values if values.dtype == tf.string else tf.strings.as_string(values)
            return tf.strings.to_hash_bucket_fast(text, rule["bins"]) + 1
        if not rule["vocabulary"]:
            return tf.fill(tf.shape(values), tf.constant(UNKNOWN, tf.int64))
        return getattr(self, f"_table_{number}").lookup(values)


class _Untracked:
    """Keras and TensorFlow would otherwise walk every value of every vocabulary."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self.by_name = dict(rules)


def _or_zero(values: Any, kept: Any) -> Any:
    return tf.where(tf.cast(kept, tf.bool), values, tf.zeros_like(values))


def _double(number: float) -> Any:
    return tf.constant(number, tf.float64)


def _table(rule: Rule) -> Any:
    values = list(map(bytes.fromhex, rule["vocabulary"])) if rule["is_hex"] else rule["vocabulary"]
    with tf.init_scope():
        keys = tf.constant(values, tf.int64 if isinstance(values[0], int) else tf.string)
        ids = tf.range(FIRST_KNOWN, FIRST_KNOWN + len(values), dtype=tf.int64)
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ids), UNKNOWN)


def _with_a_step(dense: Any, shape: Sequence[int | None]) -> Any:
    """A recurrent layer fails on no steps at all, as in a request with one empty list."""
    if None not in shape:
        return dense
    least = tf.constant([0, *(size or 1 for size in shape)])
    after = tf.maximum(least - tf.shape(dense), 0)
    padded = tf.pad(dense, tf.stack([tf.zeros_like(after), after], axis=1))
    return tf.ensure_shape(padded, [None, *shape])


def build_preprocessing(
    data: Selection,
    features: Sequence[str] | None,
    hashed: Mapping[str, int],
    version: int | None,
    presence: bool,
) -> Preprocessing:
    inputs = inputs_of(data.schema, features)
    for name, feature in inputs.only(*hashed).features.items():
        if feature.type not in ID_TYPES or hashed[name] < 1:
            raise PipelineError(f"hashed: '{name}' must be text or int64, with 1 bin or more")
    vocabularies = load_vocabularies(data.store, version)
    statistics = statistics_of(data.select("train") if "train" in data.splits else data)
    rules: dict[str, Rule] = {}
    for name, feature in inputs.features.items():
        if name in hashed:
            rules[name] = {"bins": hashed[name]}
        elif name in vocabularies:
            rules[name] = _lookup(vocabularies[name], feature)
        elif feature.dtype.kind == "O":
            raise PipelineError(
                f"'{name}' has no vocabulary: run `shardmill vocab {data.store.root} {name}`, pass "
                f"hashed={{'{name}': BINS}}, or leave it out of `features`"
            )
        else:
            moments = statistics[name].as_read(feature)
            mean, deviation = (moments.mean, moments.deviation) if moments else (0, 1)
            rules[name] = {"mean": mean or 0, "deviation": deviation or 1}
        rules[name]["shape"] = list(feature.shape)
        if feature.is_ragged:
            rules[name]["padding"] = feature.filler
    if presence:
        for name, key in data.schema.presence_keys(inputs.features).items():
            rules[name]["presence"], rules[key] = key, {"mean": 0, "deviation": 1, "shape": []}
    else:
        for name, fill in _distinct_fills(data, inputs).items():
            rules[name]["padding"] = fill
    return Preprocessing(rules)


def _distinct_fills(data: Selection, inputs: Schema) -> dict[str, Any]:
    """The fills that tell a missing value from all real ones. NaN needs no rule to do so."""
    fills = {
        name: fill
        for name in inputs.nullable
        for fill in [np.asarray(inputs.features[name].tensor_default).item()]
        if not isinstance(fill, float) or math.isfinite(fill)
    }
    statistics = statistics_of(data) if fills else {}
    real = [n for n, fill in fills.items() if _may_hold(statistics[n], inputs.features[n], fill)]
    if unclear := [f"'{name}' ({fills[name]!r})" for name in real if statistics[name].missing]:
        raise PipelineError(
            f"a missing value would look like a real one in {', '.join(unclear)}: pass "
            "presence=True to keras_preprocessing, keras_inputs and to_tf, or set `fill` to a "
            "value that never occurs"
        )
    return {name: fill for name, fill in fills.items() if name not in real}


def _may_hold(found: FeatureStatistics, feature: Feature, fill: Any) -> bool:
    """Of many texts only the common ones are known, so a `fill` that was chosen is trusted."""
    if feature.dtype.kind == "O":
        is_unknown = feature.fill is None and "top_values" in found.estimates
        return is_unknown or bool(found.top and fill in found.top.counts)
    if found.top and "top_values" not in found.estimates:
        return str(fill) in found.top.counts
    return found.minimum is not None and bool(found.minimum <= fill <= found.maximum)


def _lookup(vocabulary: list[Value], feature: Feature) -> Rule:
    values = [value.hex() if isinstance(value, bytes) else value for value in vocabulary]
    return {"vocabulary": values, "is_hex": feature.type == "bytes"}

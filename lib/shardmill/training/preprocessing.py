"""A Keras layer from stored features to ids and normalised numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill.dataset.selection import Selection
from shardmill.errors import PipelineError
from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema
from shardmill.stats.figures import FeatureStatistics
from shardmill.stats.stored import statistics_of
from shardmill.stats.vocabularies import read_version
from shardmill.training.ids import FIRST_BIN, FIRST_KNOWN, UNKNOWN, bins_of, no_vocabulary
from shardmill.training.keras_inputs import check_ids_agree, inputs_of
from shardmill.training.options import IdRules

type Rule = dict[str, Any]
"""As JSON: `vocabulary` (`is_hex` for bytes), or `shares` (the feature whose rule has it), or
`bins`, or `mean` and `deviation`.

A value becomes 0 where it equals `padding`, or where the input that `presence` names is false.
With `is_id`, the reader has applied the rule already. `is_text` is of the stored values.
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
        for name, rule in rules.items():
            if any(value is not None for value in rule.get("vocabulary", ())):
                # As an attribute, a table is exported with the model.
                setattr(self, f"_table_{self._rules.numbers[name]}", _table(rule))
        self.built = True

    @property
    def sizes(self) -> dict[str, int]:
        """For each feature that becomes ids, the `input_dim` of its embedding."""
        return {
            name: FIRST_BIN + r["bins"] if "bins" in r else FIRST_KNOWN + len(r["vocabulary"])
            for name in self._rules.by_name
            if "mean" not in (r := self._rules.by_name[self._owner(name)])
        }

    @property
    def given_as_ids(self) -> list[str]:
        """The features that come from the reader as ids."""
        return [name for name, rule in self._rules.by_name.items() if rule.get("is_id")]

    def embeddings(self, output_dim: int, **keys: Any) -> dict[str, Any]:
        """A new Embedding for each feature in `sizes`; one for all that share a vocabulary."""
        sizes = self.sizes
        layers = {
            name: keras.layers.Embedding(size, output_dim, **keys)
            for name, size in sizes.items()
            if name == self._owner(name)
        }
        return {name: layers[self._owner(name)] for name in sizes}

    def call(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = {}
        for name, rule in self._rules.by_name.items():
            column = inputs[name]
            if isinstance(column, tf.SparseTensor):
                converted = column.with_values(self._prepare(name, column.values))
                outputs[name] = tf.sparse.to_dense(converted)
            elif isinstance(column, tf.RaggedTensor):
                converted = self._prepare(name, column.flat_values)
                # Inside empty lists, TensorFlow would make even a fixed dimension empty.
                fixed = [0, *(size or 0 for size in rule["shape"])]
                shape = tf.maximum(column.bounding_shape(), fixed)
                outputs[name] = column.with_flat_values(converted).to_tensor(shape=shape)
            else:
                outputs[name] = self._prepare(name, column := tf.convert_to_tensor(column))
                if "presence" in rule:
                    outputs[name] = or_zero(outputs[name], inputs[rule["presence"]])
                elif "padding" in rule:
                    outputs[name] = or_zero(outputs[name], column != rule["padding"])
            outputs[name] = _with_a_step(outputs[name], rule["shape"])
        return outputs

    def convert(self, name: str, values: Any) -> Any:
        """A dense tensor of a feature's stored values, as ids or normalised numbers."""
        rule = self._rules.by_name[owner := self._owner(name)]
        if "mean" in rule:
            scaled = (tf.cast(values, tf.float64) - _double(rule["mean"])) / _double(
                rule["deviation"]
            )
            return tf.cast(tf.where(tf.math.is_finite(scaled), scaled, _double(0)), tf.float32)
        if "bins" in rule:
            text = values if values.dtype == tf.string else tf.strings.as_string(values)
            return tf.strings.to_hash_bucket_fast(text, rule["bins"]) + FIRST_BIN
        if (table := getattr(self, f"_table_{self._rules.numbers[owner]}", None)) is None:
            return tf.fill(tf.shape(values), tf.constant(UNKNOWN, tf.int64))
        return table.lookup(values)

    def compute_output_spec(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        check_ids_agree({name: inputs[name] for name in self._rules.by_name}, self.given_as_ids)
        return {
            name: keras.KerasTensor(inputs[name].shape, "float32" if "mean" in rule else "int64")
            for name, rule in self._rules.by_name.items()
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rules": self._rules.by_name}

    def _owner(self, name: str) -> str:
        return str(self._rules.by_name[name].get("shares", name))

    def _prepare(self, name: str, values: Any) -> Any:
        rule = self._rules.by_name[name]
        if rule.get("is_text") and (values.dtype == tf.string) == ("is_id" in rule):
            raise PipelineError(
                f"'{name}' came as {values.dtype.name}: give to_tf and keras_preprocessing the "
                "same `ids`"
            )
        return values if rule.get("is_id") else self.convert(name, values)


class _Untracked:
    """Keras and TensorFlow would otherwise walk every value of every vocabulary."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self.by_name = dict(rules)
        self.numbers = {name: number for number, name in enumerate(rules)}


def or_zero(values: Any, kept: Any) -> Any:
    return tf.where(tf.cast(kept, tf.bool), values, tf.zeros_like(values))


def _double(number: float) -> Any:
    return tf.constant(number, tf.float64)


def _table(rule: Rule) -> Any:
    ids = {v: n for n, v in enumerate(rule["vocabulary"], FIRST_KNOWN) if v is not None}
    values = list(map(bytes.fromhex, ids) if rule["is_hex"] else ids)
    with tf.init_scope():
        keys = tf.constant(values, tf.int64 if isinstance(values[0], int) else tf.string)
        pairs = tf.lookup.KeyValueTensorInitializer(keys, tf.constant([*ids.values()], tf.int64))
        return tf.lookup.StaticHashTable(pairs, UNKNOWN)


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
    ids: IdRules,
) -> Preprocessing:
    inputs = inputs_of(data.schema, features)
    for name in hashed.keys() & ids.keys():
        raise PipelineError(f"'{name}' is in both `hashed` and `ids`: leave it out of one")
    bins = bins_of(inputs, hashed, "hashed") | bins_of(data.schema, ids)
    vocabularies = read_version(data.store, data.vocabulary if version is None else version)
    names, owners = vocabularies.names_in(inputs), dict[str, str]()
    statistics = statistics_of(data.select("train") if "train" in data.splits else data)
    rules: dict[str, Rule] = {}
    for name, feature in inputs.features.items():
        if name in bins:
            rules[name] = {"bins": bins[name]}
        elif name in names:
            values = vocabularies.features[names[name]].values
            own = {"vocabulary": values, "is_hex": feature.type == "bytes"}
            owner = owners.setdefault(names[name], name)
            rules[name] = own if owner == name else {"shares": owner}
        elif feature.dtype.kind == "O" or name in ids:
            raise no_vocabulary(data, name, "ids" if name in ids else "hashed")
        else:
            moments = statistics[name].as_read(feature)
            mean, deviation = (moments.mean, moments.deviation) if moments else (0, 1)
            rules[name] = {"mean": mean or 0, "deviation": deviation or 1}
        rules[name] |= {"shape": list(feature.shape), "is_text": feature.dtype.kind == "O"}
        if name in ids:
            rules[name]["is_id"] = True
        elif feature.is_ragged:
            rules[name]["padding"] = feature.filler
    if presence:
        for name, key in data.schema.presence_keys(inputs.features).items():
            rules[name]["presence"], rules[key] = key, {"mean": 0, "deviation": 1, "shape": []}
    else:
        as_stored = inputs.only(*(name for name in rules if name not in ids))
        for name, fill in _distinct_fills(data, as_stored).items():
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

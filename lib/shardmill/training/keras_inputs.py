"""Keras inputs that fit what `to_tf` yields."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

import keras
from keras.layers import InputLayer

from shardmill.errors import PipelineError
from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema
from shardmill.training.ids import bins_of, with_ids
from shardmill.training.options import IdRules, Lists


@keras.saving.register_keras_serializable("shardmill")
class IdsInput(InputLayer):  # type: ignore[misc]
    """Takes a feature's ids. Unlike a mark on its tensor, the class is saved with the model."""


def inputs_of(schema: Schema, features: Sequence[str] | None) -> Schema:
    """What a served model receives: plain records, without labels or weights."""
    names = [features] if isinstance(features, str) else features
    inputs = schema.unpacked.only(*(schema.names("input") if names is None else names))
    for name, feature in inputs.features.items():
        if feature.role != "input":
            raise PipelineError(f"'{name}' is a {feature.role}, so a served model never gets it")
    return inputs


def check_lists(lists: str) -> None:
    if lists not in (forms := get_args(Lists.__value__)):
        raise PipelineError(f"lists: '{lists}' is not one of {', '.join(forms)}")


def dtype_of(feature: Feature) -> str:
    return "string" if feature.dtype.kind == "O" else feature.dtype.name


def check_ids_agree(inputs: Mapping[str, Any], ids: Collection[str]) -> None:
    """Refuse Keras inputs that take other features as ids: an int64 would pass for either."""
    for name, tensor in inputs.items():
        layer = getattr(getattr(tensor, "_keras_history", None), "operation", None)
        if isinstance(layer, InputLayer) and isinstance(layer, IdsInput) != (name in ids):
            raise PipelineError(
                f"'{name}' is in the `ids` of only one of keras_inputs and keras_preprocessing: "
                "give both the `ids` of to_tf, and make that layer part of the model"
            )


def keras_inputs(
    schema: Schema, features: Sequence[str] | None, lists: Lists, presence: bool, ids: IdRules
) -> dict[str, Any]:
    check_lists(lists)
    bins_of(schema, ids)
    inputs = with_ids(inputs_of(schema, features), ids).features
    keys = schema.presence_keys(inputs).values() if presence else ()
    return {
        name: (IdsInput if name in ids else InputLayer)(
            feature.shape,
            dtype=dtype_of(feature),
            ragged=feature.is_ragged and lists == "ragged",
            sparse=feature.is_ragged and lists == "sparse",
            name=name.replace("/", "_"),
        ).output
        for name, feature in inputs.items()
    } | {key: keras.Input((), dtype="bool", name=key.replace("/", "_")) for key in keys}

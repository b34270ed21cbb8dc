"""Keras inputs that fit what `to_tf` yields."""

from collections.abc import Sequence
from typing import Any, get_args

import keras

from shardmill.errors import PipelineError
from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema
from shardmill.training.options import Lists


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


def keras_inputs(
    schema: Schema, features: Sequence[str] | None, lists: Lists, presence: bool
) -> dict[str, Any]:
    check_lists(lists)
    inputs = inputs_of(schema, features).features
    keys = schema.presence_keys(inputs).values() if presence else ()
    return {
        name: keras.Input(
            feature.shape,
            dtype=dtype_of(feature),
            ragged=feature.is_ragged and lists == "ragged",
            sparse=feature.is_ragged and lists == "sparse",
            name=name.replace("/", "_"),
        )
        for name, feature in inputs.items()
    } | {key: keras.Input((), dtype="bool", name=key.replace("/", "_")) for key in keys}

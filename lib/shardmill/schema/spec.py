"""The TensorFlow feature spec of some features, as live objects or as stand-alone Python."""

import importlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from shardmill.errors import require
from shardmill.schema.feature import Feature, Slot, inner_dimensions, slots_of


@dataclass(frozen=True)
class _Tf:
    """An attribute of the tensorflow module, called when there are arguments."""

    path: str
    args: tuple[Any, ...] = ()
    keys: dict[str, Any] = field(default_factory=dict)


_DTYPES = {"bytes": _Tf("string"), "float": _Tf("float32"), "int64": _Tf("int64")}


def build_spec(features: Mapping[str, Feature], in_sequence: bool) -> tuple[dict[str, Any], ...]:
    """The specs of the context (or the whole Example) and of the feature lists.

    A third table has the type and shape of each tensor that parsing leaves flat or as bytes.
    """
    return tuple(_build(tensorflow(), _describe(features, in_sequence)))


def spec_source(features: Mapping[str, Feature], in_sequence: bool) -> list[str]:
    """The same three tables as Python."""
    return list(map(table_source, _describe(features, in_sequence)))


def table_source(table: dict[str, Any]) -> str:
    lines = "".join(f"    {key!r}: {_render(entry)},\n" for key, entry in table.items())
    return f"{{\n{lines}}}" if table else "{}"


def tensorflow() -> Any:
    require("tensorflow", "tensorflow")
    return importlib.import_module("tensorflow")


def _describe(features: Mapping[str, Feature], in_sequence: bool) -> tuple[dict[str, Any], ...]:
    context: dict[str, Any] = {}
    sequence: dict[str, Any] = {}
    tensors: dict[str, Any] = {}
    for name, feature in features.items():
        slots = slots_of(name, feature, in_sequence)
        if feature.encoding == "raw":
            context[name] = _raw_bytes(feature)
            tensors[name] = (_Tf(feature.type), list(feature.shape))
        elif feature.is_ragged:
            (sequence if slots[0].stepped else context)[name] = _ragged(feature, slots)
            if slots[0].stepped and None not in feature.shape[1:]:
                tensors[name] = (_DTYPES[slots[0].kind], list(feature.shape))
        else:
            default = feature.default_array
            keys = {} if default is None else {"default_value": default.tolist()}
            arguments = (list(feature.shape), _DTYPES[slots[0].kind])
            context[name] = _Tf("io.FixedLenFeature", arguments, keys)
    return context, sequence, tensors


def _raw_bytes(feature: Feature) -> _Tf:
    default = feature.default_array
    omitted = b"" if default is None else default.astype(default.dtype.newbyteorder("<")).tobytes()
    keys = {} if feature.is_required else {"default_value": omitted}
    return _Tf("io.FixedLenFeature", ([], _DTYPES["bytes"]), keys)


def _ragged(feature: Feature, slots: list[Slot]) -> _Tf:
    length_keys = {slot.lengths_of: slot.key for slot in slots}
    partitions = [
        _Tf("io.RaggedFeature.UniformRowLength", (size,))
        if (size := feature.shape[dimension])
        else _Tf("io.RaggedFeature.RowLengths", (length_keys[dimension],))
        for dimension in inner_dimensions(feature, slots[0].stepped)
    ]
    keys: dict[str, Any] = {"partitions": partitions} if partitions else {}
    keys["row_splits_dtype"] = _Tf("int64")
    return _Tf("io.RaggedFeature", (_DTYPES[slots[0].kind],), keys)


def _build(tf: Any, node: Any) -> Any:
    if isinstance(node, _Tf):
        target = attrgetter(node.path)(tf)
        return target(*_build(tf, node.args), **_build(tf, node.keys)) if node.args else target
    if isinstance(node, dict):
        return {key: _build(tf, value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(_build(tf, item) for item in node)
    return node


def _render(node: Any) -> str:
    if isinstance(node, _Tf):
        keys = (f"{key}={_render(value)}" for key, value in node.keys.items())
        arguments = ", ".join([*map(_render, node.args), *keys])
        return f"tf.{node.path}({arguments})" if node.args else f"tf.{node.path}"
    if isinstance(node, list | tuple):
        return f"[{', '.join(map(_render, node))}]"
    if isinstance(node, float) and not math.isfinite(node):
        return f"float('{node}')"
    return repr(node)

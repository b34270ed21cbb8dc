"""A schema's TensorFlow feature spec, as live objects or as stand-alone Python."""

import importlib
import inspect
import math
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

from shardmill.errors import require
from shardmill.schema.feature import Feature
from shardmill.schema.schema import ROW_COUNT, Schema
from shardmill.schema.slots import Slot, inner_dimensions
from shardmill.schema.tf_parser import parse_records, unpack_rows


@dataclass(frozen=True)
class _Tf:
    """An attribute of the tensorflow module, called when there are arguments."""

    path: str
    args: tuple[Any, ...] = ()
    keys: dict[str, Any] = field(default_factory=dict)


_DTYPES = {"bytes": _Tf("string"), "float": _Tf("float32"), "int64": _Tf("int64")}


def build_spec(schema: Schema) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parsing specs of the context (or the whole Example) and of the feature lists."""
    context, sequence, _ = _build(_tensorflow(), _describe(schema))
    return context, sequence


def build_parser(schema: Schema) -> Any:
    """A function from a batch of serialized records to a dict of tensors."""
    tf = _tensorflow()
    context, sequence, tensors = _build(tf, _describe(schema.as_stored))
    parse = partial(parse_records, tf, context=context, sequence=sequence, tensors=tensors)
    if schema.rows_per_record == 1:
        return parse

    def parse_packed(records: Any) -> Any:
        parsed = parse(records)
        return unpack_rows(tf, parsed, parsed[ROW_COUNT], _packed(schema))

    return parse_packed


def python_source(schema: Schema) -> str:
    """A module that defines the spec and `parse(records)`, and needs only TensorFlow."""
    names = ("FEATURE_SPEC", "SEQUENCE_SPEC", "TENSORS")
    tables = dict(zip(names, _describe(schema.as_stored), strict=True))
    functions = [inspect.getsource(parse_records)]
    body = f"return parse_records(tf, records, {', '.join(names)})"
    if schema.rows_per_record > 1:
        tables["PACKED"] = _packed(schema)
        functions.append(inspect.getsource(unpack_rows))
        body = body.replace("return", "parsed =")
        body += f"\n    return unpack_rows(tf, parsed, parsed[{ROW_COUNT!r}], PACKED)"
    constants = [
        '"""Made by `shardmill spec`. Use: dataset.batch(n).map(parse)."""\n',
        "from typing import Any\n\nimport tensorflow as tf\n",
        *(f"{name} = {_render_table(table)}" for name, table in tables.items()),
        f"LABELS = {schema.names('label')!r}",
        f"WEIGHTS = {schema.names('weight')!r}\n",
    ]
    return "\n\n".join(["\n".join(constants), *functions, f"def parse(records):\n    {body}"])


def _render_table(table: dict[str, Any]) -> str:
    lines = "".join(f"    {key!r}: {_render(entry)},\n" for key, entry in table.items())
    return f"{{\n{lines}}}" if table else "{}"


def _packed(schema: Schema) -> dict[str, Any]:
    """Each feature's shape and default, and whether some records may lack it."""
    return {
        name: (
            list(feature.shape),
            None if default is None else default.tolist(),
            not feature.is_required,
        )
        for name, feature in schema.features.items()
        for default in [feature.default_array]
    }


def _tensorflow() -> Any:
    require("tensorflow", "tensorflow")
    return importlib.import_module("tensorflow")


def _describe(schema: Schema) -> tuple[dict[str, Any], ...]:
    context: dict[str, Any] = {}
    sequence: dict[str, Any] = {}
    tensors: dict[str, Any] = {}
    for name, feature in schema.features.items():
        slots = schema.slots(name)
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

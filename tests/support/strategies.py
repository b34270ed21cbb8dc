"""Hypothesis strategies for schemas and rows, and what a reader should give back for them."""

import math

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from shardmill import Feature, Schema
from shardmill.schema.schema import arrow_type

SHAPES = [(), (), (), (3,), (2, 2), (None,), (None,), (None, None), (None, 2), (2, None)]
SHAPES += [(None, None, None), (None, 2, None), (None, None, 2)]
RAW_SHAPES = [(), (3,), (2, 2), (None,), (None, 2)]


def values_of(type_):
    if type_ == "string":
        return st.text(max_size=6) | st.text("ab", min_size=120, max_size=135)
    if type_ == "bytes":
        return st.binary(max_size=6)
    if type_ == "bool":
        return st.integers(0, 1)
    if type_ == "timestamp":
        return st.integers(-(10**12), 10**13)
    if type_.startswith("float"):
        return st.floats(width=int(type_[5:]))
    return st.integers(int(np.iinfo(type_).min), int(np.iinfo(type_).max))


def tensors_of(type_, shape):
    if not shape:
        return values_of(type_)
    return st.lists(tensors_of(type_, shape[1:]), min_size=shape[0] or 0, max_size=shape[0] or 3)


@st.composite
def features(draw, shapes=SHAPES, raw=True):
    if raw and draw(st.integers(0, 5)) == 0:
        type_ = draw(st.sampled_from(["float64", "float32", "float16", "uint8", "int16", "int64"]))
        keys = {"type": type_, "shape": draw(st.sampled_from(RAW_SHAPES)), "encoding": "raw"}
    else:
        type_ = draw(st.sampled_from(["int64", "float32", "string", "bytes", "bool", "timestamp"]))
        keys = {"type": type_, "shape": draw(st.sampled_from(shapes))}
        keys["context"] = draw(st.integers(0, 4)) == 0
    stand_ins = st.text("abé", max_size=2) if type_ in ("string", "bytes") else values_of(type_)
    if not keys["shape"] and draw(st.booleans()):
        keys |= {"nullable": True, "fill": draw(st.none() | stand_ins)}
    elif None not in keys["shape"] and draw(st.booleans()):
        keys["default"] = draw(stand_ins)
    return Feature(**keys)


@st.composite
def schemas_with_rows(draw, records=("example", "sequence_example"), **limits):
    names = st.text("abcé_ 1", min_size=1, max_size=4) | st.just("k" * 130)
    schema = Schema(
        features=draw(st.dictionaries(names, features(**limits), min_size=1, max_size=5)),
        record=draw(st.sampled_from(records)),
    )
    row = st.fixed_dictionaries(
        {
            name: tensors_of(f.type, f.shape) | (st.nothing() if f.is_required else st.none())
            for name, f in schema.features.items()
        }
    )
    return schema, draw(st.lists(row, min_size=1, max_size=5))


def to_columns(schema, rows):
    return {
        name: pa.array([row[name] for row in rows], arrow_type(feature))
        for name, feature in schema.features.items()
    }


def with_defaults(schema, rows):
    def filled(feature, value):
        if value is not None or feature.nullable:
            return value
        return [] if feature.is_ragged else feature.default_array.tolist()

    return [{name: filled(f, row[name]) for name, f in schema.features.items()} for row in rows]


def as_in_tensors(schema, rows, presence=False):
    def fill(feature):
        usual = {"O": "", "f": math.nan}.get(feature.dtype.kind, 0)
        return np.array(usual if feature.fill is None else feature.fill, feature.dtype).item()

    return [
        row
        | {name: fill(schema.features[name]) for name in schema.nullable if row[name] is None}
        | {f"{name}_present": row[name] is not None for name in schema.nullable if presence}
        for row in with_defaults(schema, rows)
    ]


def comparable(value):
    """Makes NaN equal to itself, and text equal to its UTF-8 bytes."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, str):
        return value.encode()
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def rows_of_tensors(tensors):
    columns = {
        name: tensor.to_list() if hasattr(tensor, "to_list") else tensor.numpy().tolist()
        for name, tensor in tensors.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

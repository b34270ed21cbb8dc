"""Features for TFRecord files, and for a TensorFlow Metadata schema."""

import math
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import InputError, require
from shardmill.infer.leaves import unseen_value
from shardmill.infer.proposal import Guess, Proposal
from shardmill.kernels.arrays import Spans, Strings, not_utf8
from shardmill.records.examples import Examples
from shardmill.schema.pbtxt import SEQUENCE_PARENT
from shardmill.schema.source import Source


def add_example_features(proposal: Proposal, records: Spans) -> None:
    keys: list[str] = []
    while more := [key for key in Examples(records, keys).other_keys() if key not in keys]:
        keys += more
    examples = Examples(records, keys)
    if any(map(examples.is_stepped, keys)):
        proposal.record = "sequence_example"
    for key in sorted(keys):
        stepped = examples.is_stepped(key)
        lists, _ = examples.read(key, (None,) if stepped else (), "bytes")
        groups = lists.flatten() if stepped else lists
        values, counts = groups.flatten(), pc.min_max(groups.value_lengths().fill_null(0)).as_py()
        guess = Guess({"type": _type_of(values)})
        if stepped:
            guess.keys["shape"] = [None] if counts == {"min": 1, "max": 1} else [None, None]
        elif counts["max"] > 1:
            guess.keys |= _list_keys(proposal)
        elif counts["min"] == 0:
            guess.keys["default"] = unseen_value(guess, values, Source())
            guess.notes.append("sometimes missing" if len(values) else "no value seen")
        proposal.features[key] = guess


def add_metadata_features(proposal: Proposal, text: str, where: str) -> None:
    require("tensorflow_metadata", "tensorflow")
    from google.protobuf import text_format
    from tensorflow_metadata.proto.v0 import schema_pb2

    try:
        schema = text_format.Parse(text, schema_pb2.Schema(), allow_unknown_field=True)
    except text_format.ParseError as error:
        raise InputError(f"{where} is not a TensorFlow Metadata schema: {error}") from None
    types = {schema_pb2.BYTES: "string", schema_pb2.INT: "int64", schema_pb2.FLOAT: "float32"}
    steps = [
        f
        for parent in schema.feature
        if parent.name == SEQUENCE_PARENT
        for f in parent.struct_domain.feature
    ]
    proposal.record = "sequence_example" if steps else "example"
    for feature in _in_use(schema.feature, types):
        type_, sizes = types[feature.type], [dimension.size for dimension in feature.shape.dim]
        guess = Guess({"type": "bytes" if feature.HasField("image_domain") else type_})
        if feature.HasField("shape") and math.prod(sizes) > 1:
            guess.keys["shape"] = sizes
        elif feature.HasField("shape") or feature.value_count.max == 1:
            # Such a schema counts a feature as present even where it holds no value.
            guess.keys["default"] = "" if type_ == "string" else -1
        else:
            guess.keys |= _list_keys(proposal)
        proposal.features[feature.name] = guess
    for feature in _in_use(steps, types):
        proposal.features[feature.name] = Guess(
            {"type": types[feature.type], "shape": [None, None]}
        )


def _in_use(features: Iterable[Any], types: Iterable[int]) -> list[Any]:
    return [feature for feature in features if feature.type in types and not feature.deprecated]


def _list_keys(proposal: Proposal) -> dict[str, Any]:
    return {"shape": [None]} | ({"context": True} if proposal.record != "example" else {})


def _type_of(values: pa.Array) -> str:
    if values.type == pa.large_binary():
        return "bytes" if not_utf8(Strings.of(values)).any() else "string"
    return "int64" if values.type == pa.int64() else "float32"

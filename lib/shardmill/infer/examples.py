"""Features for TFRecord files, and for a TensorFlow Metadata schema."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardmill.errors import InputError, require
from shardmill.infer.proposal import Guess, Proposal
from shardmill.kernels.arrays import Spans, Strings, not_utf8
from shardmill.records.examples import DecodeError, Examples, Flat
from shardmill.records.wire import KIND_TAGS
from shardmill.schema.pbtxt import SEQUENCE_PARENT
from shardmill.schema.schema import RecordType


@dataclass
class Usage:
    """How some records use one key."""

    kinds: set[str] = field(default_factory=set)
    """Of its values."""
    empty_kind: str = "bytes"
    stepped: bool = False
    in_context: bool = False
    """Whether some record has it outside the feature lists."""
    is_binary: bool = False
    records: int = 0
    """How many have it."""
    has_empty: bool = False
    has_several: bool = False

    def add(self, flat: Flat) -> None:
        for kind, tag in KIND_TAGS.items():
            if len(counts := flat.counts[flat.kinds == tag]):
                self.kinds |= {kind} if counts.any() else set()
                self.empty_kind = kind
        self.stepped |= flat.steps is not None
        self.in_context |= bool((flat.present if flat.steps is None else flat.unfit).any())
        self.records += int(flat.present.sum())
        self.has_empty |= not (flat.counts if self.stepped else flat.counts[flat.present]).all()
        self.has_several |= bool((flat.counts > 1).any())
        if flat.values.type == pa.large_binary() and not self.is_binary:
            self.is_binary = bool(not_utf8(Strings.of(flat.values)).any())

    @property
    def is_mixed(self) -> bool:
        """Whether no one spec parses it."""
        return len(self.kinds) > 1 or (self.stepped and self.in_context)

    @property
    def type(self) -> str:
        kinds = self.kinds or {self.empty_kind}
        if "bytes" in kinds:
            return "bytes" if self.is_binary else "string"
        return "float32" if "float" in kinds else "int64"


class Survey:
    """The keys of all the records that it has been given."""

    def __init__(self) -> None:
        self.usages: dict[str, Usage] = {}
        self.records, self.is_damaged = 0, False

    def add(self, records: Spans) -> None:
        while records.size:
            examples = Examples.with_all_keys(records, self.usages)
            for key in filter(examples.has, examples.keys):
                self.usages.setdefault(key, Usage()).add(examples.flat(key))
            self.records += (count := len(examples.damaged))
            self.is_damaged |= bool(examples.damaged.any())
            records = records.take(slice(count, None))

    @property
    def record(self) -> RecordType:
        return "sequence_example" if any(u.stepped for u in self.usages.values()) else "example"

    def feature_keys(self, key: str) -> dict[str, Any]:
        """Those of a feature that holds every value seen."""
        usage = self.usages[key]
        keys: dict[str, Any] = {"type": usage.type}
        if usage.stepped:
            return keys | {"shape": [None] * (1 + (usage.has_several or usage.has_empty))}
        if usage.has_several:
            return keys | _list_keys(self.record)
        is_missing = usage.has_empty or usage.records < self.records
        return keys | ({"nullable": True} if is_missing else {})


def add_example_features(proposal: Proposal, records: Spans) -> None:
    survey = Survey()
    try:
        survey.add(records)
    except DecodeError as error:
        raise InputError(f"{error}: write the pipeline file for those that you need") from None
    proposal.record = survey.record
    for key, usage in sorted(survey.usages.items()):
        guess = proposal.features[key] = Guess(survey.feature_keys(key))
        if "nullable" in guess.keys:
            guess.notes.append("sometimes missing" if usage.kinds else "no value seen")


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
            guess.keys["nullable"] = True
        else:
            guess.keys |= _list_keys(proposal.record)
        proposal.features[feature.name] = guess
    for feature in _in_use(steps, types):
        proposal.features[feature.name] = Guess(
            {"type": types[feature.type], "shape": [None, None]}
        )


def _in_use(features: Iterable[Any], types: Iterable[int]) -> list[Any]:
    return [feature for feature in features if feature.type in types and not feature.deprecated]


def _list_keys(record: str) -> dict[str, Any]:
    return {"shape": [None]} | ({"context": True} if record != "example" else {})

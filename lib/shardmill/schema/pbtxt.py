"""A schema as TensorFlow Metadata's `schema.pbtxt`."""

import math
from collections.abc import Iterator
from typing import Any

from shardmill.schema.feature import Feature, Slot
from shardmill.schema.schema import Schema

SEQUENCE_PARENT = "##SEQUENCE##"
"""The struct under which TensorFlow Metadata expects feature lists."""

type Message = list[tuple[str, Any]]


def pbtxt_source(schema: Schema) -> str:
    """Describes the records as stored, where a value that has a default may be absent."""
    schema = schema.as_stored
    context: Message = []
    steps: Message = []
    for name, feature in schema.features.items():
        for slot in schema.slots(name):
            (steps if slot.stepped else context).append(("feature", _describe(slot, feature)))
    if steps:
        parent = [("name", _quoted(SEQUENCE_PARENT)), ("type", "STRUCT"), ("struct_domain", steps)]
        context.append(("feature", parent))
    return "\n".join(_lines(context))


def _describe(slot: Slot, feature: Feature) -> Message:
    kind = {"bytes": "BYTES", "float": "FLOAT", "int64": "INT"}[slot.kind]
    message: Message = [("name", _quoted(slot.key)), ("type", kind)]
    sizes = [] if slot.single else [size for size in feature.shape if size]
    if feature.is_required:
        message.append(("presence", [("min_fraction", 1.0), ("min_count", 1)]))
        message.append(("shape", [("dim", [("size", size)]) for size in sizes]))
    elif not feature.is_ragged:
        # TensorFlow Metadata allows `shape` only for a feature that is always present.
        count = math.prod(sizes)
        message.append(("value_count", [("min", count), ("max", count)]))
    return message


def _quoted(text: str) -> str:
    plain = range(ord(" "), ord("~") + 1)
    letters = (chr(b) if b in plain and b not in b'"\\' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(letters)}"'


def _lines(message: Message) -> Iterator[str]:
    for key, value in message:
        if isinstance(value, list):
            yield f"{key} {{"
            yield from (f"  {line}" for line in _lines(value))
            yield "}"
        else:
            yield f"{key}: {value}"

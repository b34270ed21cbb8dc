"""Where a feature's values lie in a record."""

from dataclasses import dataclass
from typing import Literal

from shardmill.schema.feature import Column, Feature

type Kind = Literal["bytes", "float", "int64"]


@dataclass(frozen=True)
class Slot:
    """One key of an Example, or of a SequenceExample's context or feature lists."""

    key: str
    kind: Kind
    stepped: bool
    """Whether it is a feature list, with one Feature for each step."""
    single: bool = False
    """Whether it always holds exactly one value."""
    lengths_of: int | None = None
    """The dimension whose row lengths it holds; None for the values themselves."""


def slots_of(name: str, feature: Feature, in_sequence: bool) -> list[Slot]:
    """The slot of the feature's values, then one for each inner dimension of free length."""
    if feature.encoding == "raw":
        return [Slot(name, "bytes", stepped=False, single=True)]
    stepped = in_sequence and feature.shape[:1] == (None,) and not feature.context
    return [Slot(name, kind_of(feature), stepped, single=not feature.shape)] + [
        Slot(lengths_key(name, dimension), "int64", stepped, lengths_of=dimension)
        for dimension in inner_dimensions(feature, stepped)
        if feature.shape[dimension] is None
    ]


def kind_of(column: Column) -> Kind:
    return "bytes" if column.dtype.kind == "O" else "float" if column.dtype.kind == "f" else "int64"


def lengths_key(name: str, dimension: int) -> str:
    return f"{name}.row_lengths_{dimension}"


def inner_dimensions(feature: Feature, stepped: bool) -> range:
    """The dimensions that a record does not delimit by itself."""
    return range(2 if stepped else 1, len(feature.shape))

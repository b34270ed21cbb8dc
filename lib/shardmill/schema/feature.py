"""One feature: how it is read from the source, what it means, and which record keys hold it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import numpy as np
import numpy.typing as npt
from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from shardmill.schema.model import Model, Several

type PlainType = Literal["int64", "float32", "string", "bytes", "bool", "timestamp"]
type RawOnlyType = Literal[
    "float64", "float16", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8"
]
type Kind = Literal["bytes", "float", "int64"]
TEXT_TYPES = ("string", "bytes", "json")
ID_TYPES = ("string", "bytes", "int64")
"""The types whose values can be given ids, by a vocabulary or by a hash."""
EPOCH_UNITS_PER_SECOND = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
MAX_RANK = 8
_BATCH_BYTES, _MOST_BATCH_ROWS = 128 << 20, 1 << 17

type Side = Annotated[
    Literal["start", "end"] | None,
    BeforeValidator(lambda side: "end" if side is True else side or None),
]
type Text = Annotated[str, BeforeValidator(lambda text: str(text) if type(text) is int else text)]
type _Token = Annotated[
    str, BeforeValidator(lambda text: str(text) if type(text) in (int, float) else text)
]


class Column(Model):
    """How a source value is read. `source.types` holds these; a feature adds its meaning."""

    type: Literal[PlainType, RawOnlyType, "json"]
    shape: tuple[PositiveInt | None, ...] = Field((), max_length=MAX_RANK)
    from_: str | None = Field(None, alias="from", min_length=1)
    format: str | None = None
    missing: Several[_Token] = ()
    optional: bool = False
    separator: str | None = Field(None, min_length=1)
    entries: Literal["keys", "values"] | None = None
    nulls: Literal["reject", "drop", "fill"] = "reject"
    fill: Any = None
    pad: Side = None
    truncate: Side = None
    max_length: PositiveInt | None = None

    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        return {"type": given} if isinstance(given, str) else given

    @property
    def is_ragged(self) -> bool:
        return None in self.shape

    @property
    def shape_in_a_list(self) -> tuple[int | None, ...]:
        """The shape of a list of these values. A missing list is empty, whatever its shape."""
        return (None, None, *self.shape[1:]) if self.is_ragged else (None, *self.shape)

    @property
    def is_json(self) -> bool:
        """Whether an object or array is a value too, read as its JSON text."""
        return "json" in (self.type, self.format)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of one value, as readers hand it back."""
        if self.type in TEXT_TYPES:
            return np.dtype(object)
        return np.dtype("int64" if self.type in ("bool", "timestamp") else self.type)

    @property
    def is_nullable(self) -> bool:
        """Whether a missing value is stored as missing. Only a feature is stored."""
        return False

    @property
    def filler(self) -> Any:
        """What pads a short list, and stands for a null in a tensor or under `nulls: fill`."""
        if self.fill is not None:
            return self.fill
        if self.is_nullable and self.dtype.kind == "f":
            return math.nan
        return "" if self.type in TEXT_TYPES else 0

    @model_validator(mode="after")
    def _check_list_keys(self) -> Column:
        if self.fill is not None and not (self.shape or self.is_nullable):
            raise ValueError(
                "`fill` is for lists and nullable features: add a shape, such as "
                "`shape: [null]`, or `nullable: true`"
            )
        for key in ("separator", "entries", "nulls", "pad", "truncate", "max_length"):
            if not self.shape and getattr(self, key) != Column.model_fields[key].default:
                raise ValueError(f"`{key}` is for lists: add a shape, such as `shape: [null]`")
        fixed = any(self.shape)
        if self.pad and not fixed:
            raise ValueError("`pad` needs a length to pad to, such as `shape: [20]`")
        if self.max_length and self.shape[0] is not None:
            raise ValueError("`max_length` is for a shape that starts with null")
        if self.truncate and not (fixed or self.max_length):
            raise ValueError("`truncate` needs a length to cut to: a fixed shape or `max_length`")
        if self.fill is not None:
            self._check_value("fill", self.fill)
        return self

    @model_validator(mode="after")
    def _check_format(self) -> Column:
        if self.format is None:
            return self
        if self.type == "timestamp":
            if self.format not in EPOCH_UNITS_PER_SECOND and "%" not in self.format:
                raise ValueError(
                    "a timestamp's `format` is a strptime pattern such as '%d/%m/%Y %H:%M', or "
                    + ", ".join(EPOCH_UNITS_PER_SECOND)
                )
        elif self.format not in {"bytes": ["base64", "hex"], "string": ["json"]}.get(self.type, []):
            raise ValueError(
                "`format` is for a timestamp, for bytes (base64, hex) or a string (json)"
            )
        return self

    def _check_value(self, key: str, value: Any) -> None:
        if self.type in TEXT_TYPES:
            fits, hint = isinstance(value, str), ": put it in quotes"
        elif self.dtype.kind == "f":
            largest = float(np.finfo(self.dtype).max)
            fits, hint = isinstance(value, int | float) and not largest < abs(value) < math.inf, ""
        else:
            limits = np.iinfo(self.dtype)
            low, high = (0, 1) if self.type == "bool" else (limits.min, limits.max)
            fits = isinstance(value, int | float) and low <= value <= high and value == int(value)
            hint = ": give epoch milliseconds" if self.type == "timestamp" else ""
        if not fits:
            raise ValueError(f"`{key}` {value!r} is not a value of type {self.type}{hint}")


class Feature(Column):
    """A value in every record. The keys are those of the pipeline file; `from` is `from_`."""

    type: Literal[PlainType, RawOnlyType]
    expr: str | None = Field(None, min_length=1)
    default: Any = None
    nullable: bool = False
    role: Literal["input", "label", "weight"] = "input"
    encoding: Literal["raw"] | None = None
    context: bool = False
    vocabulary: str | None = Field(None, min_length=1)
    """Features that name the same vocabulary share it. By default it has the feature's name."""

    @property
    def is_nullable(self) -> bool:
        return self.nullable

    @property
    def is_required(self) -> bool:
        return self.default is None and not (self.is_ragged or self.nullable)

    @property
    def default_array(self) -> npt.NDArray[Any] | None:
        """The default, spread over the feature's shape."""
        if self.default is None or self.is_ragged:
            return None
        sizes = [size for size in self.shape if size]
        return np.broadcast_to(np.array(self.default, self.dtype), sizes)

    @property
    def can_be_listed(self) -> bool:
        """Whether a list may hold a missing value's stand-in. An unasked 0 would pass for real."""
        return not self.nullable or self.fill is not None or self.dtype.kind == "f"

    @property
    def tensor_default(self) -> npt.NDArray[Any] | None:
        """What a tensor, which has no nulls, holds for a missing value."""
        return np.array(self.filler, self.dtype) if self.nullable else self.default_array

    @model_validator(mode="after")
    def _check_meaning(self) -> Feature:
        if self.expr and self.from_:
            raise ValueError("give `from` or `expr`, not both")
        if self.encoding is None and self.type in get_args(RawOnlyType.__value__):
            raise ValueError(
                f"an Example has no {self.type}: use int64 or float32, or add `encoding: raw`"
            )
        if self.encoding and self.type in (*TEXT_TYPES, "bool", "timestamp"):
            raise ValueError("`encoding: raw` is for numeric types")
        if self.encoding and None in self.shape[1:]:
            raise ValueError("with `encoding: raw`, only the first dimension can be null")
        if self.role == "weight" and (self.type != "float32" or self.shape or self.encoding):
            raise ValueError("a weight is a float32 scalar")
        if self.vocabulary and self.type not in ID_TYPES:
            raise ValueError("`vocabulary` is for string, bytes or int64 features")
        return self

    @model_validator(mode="after")
    def _check_nullable(self) -> Feature:
        if not self.nullable:
            return self
        if self.role != "input":
            raise ValueError(
                f"a {self.role} cannot be `nullable`: leave out the key, so that a row without "
                "one is rejected, or give it a `default`"
            )
        if self.default is not None:
            raise ValueError(
                "give `default` or `nullable`, not both: `fill` sets what a nullable feature's "
                "tensors hold for a missing value"
            )
        if self.shape:
            raise ValueError(
                "`nullable` is for scalars: a missing list is empty with `shape: [null]`, and "
                "one of a fixed length takes a `default` or `pad`"
            )
        return self

    @model_validator(mode="after")
    def _check_default(self) -> Feature:
        if self.default is None or (self.is_ragged and self.default == []):
            return self
        if self.is_ragged:
            raise ValueError("a list of any length takes no `default`: a missing list is empty")
        values = np.array(self.default, object)
        if values.shape not in ((), self.shape):
            raise ValueError(f"`default` must be one value or have the shape {list(self.shape)}")
        for value in values.flat:
            self._check_value("default", value)
        return self


def batch_rows(columns: Iterable[Column | None]) -> int:
    """How many rows to work on at once. A row of a few bytes may become very much more."""
    return min(max(_BATCH_BYTES // (1 + sum(map(_added_bytes, columns))), 1), _MOST_BATCH_ROWS)


def _added_bytes(column: Column | None) -> int:
    """About what a value takes while it is worked on, even if the row lacks it."""
    default = getattr(column, "default", None)
    if column is None or not (column.pad or default is not None):
        return 64
    texts = sum(len(text) for text in (default, column.fill) if isinstance(text, str))
    return 48 + (32 + 3 * texts) * math.prod(size or 1 for size in column.shape)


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


def missing_rows_key(name: str) -> str:
    """Under which a packed record lists its rows that lack a nullable feature."""
    return f"{name}.missing_rows"


def presence_key(name: str) -> str:
    """Under which a reader says which rows have a nullable feature. It is not stored."""
    return f"{name}_present"


def inner_dimensions(feature: Feature, stepped: bool) -> range:
    """The dimensions that a record does not delimit by itself."""
    return range(2 if stepped else 1, len(feature.shape))

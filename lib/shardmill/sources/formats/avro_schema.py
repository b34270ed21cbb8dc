"""An Avro schema as the decoder is given it, and what makes Spark's values of its result.

The decoder sees no names, text or logical types but decimals. It would refuse a whole file for one
odd name, one string that is not UTF-8 or one malformed UUID.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import number_array, numbers_of
from shardmill.sources.faults import BadFile
from shardmill.sources.formats.legacy_calendar import Calendar, as_gregorian

_MOST_DEPTH, _MOST_TYPES = 64, 100_000
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_PRIMITIVES = {
    **{"boolean": pa.bool_(), "int": pa.int32(), "long": pa.int64()},
    **{"float": pa.float32(), "double": pa.float64(), "bytes": pa.binary(), "string": pa.string()},
}
_LOGICAL = {
    ("int", "date"): pa.date32(),
    **{("long", f"timestamp-{name}"): pa.timestamp(u, "UTC") for name, u in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(u) for name, u in _UNITS.items()},
}
_WIDER = {pa.int64(): pa.int32(), pa.float64(): pa.float32()}


class AvroType(NamedTuple):
    encoded: Any
    """The schema for the decoder. It stands for the same bytes."""
    type: pa.DataType
    convert: Callable[[pa.Array], pa.Array]
    """From the decoder's array, unsliced, to Spark's values."""
    nullable: bool = False


def columns_of(schema: Any, calendar: Calendar) -> list[tuple[str, AvroType]]:
    """A file of anything but records has the one column `value`."""
    if not (isinstance(schema, dict) and schema["type"] == "record"):
        schema = {"type": "record", "name": "", "fields": [{"name": "value", "type": schema}]}
    return _Parser(calendar).fields(schema, "", ())


def record_of(types: list[AvroType], name: str) -> dict[str, Any]:
    fields = [{"name": f"f{index}", "type": each.encoded} for index, each in enumerate(types)]
    return {"type": "record", "name": name, "fields": fields}


def with_names(field: pa.Field, encoded: Any) -> pa.Field:
    """The decoder's field with its types' names. DataFusion drops them, and then misses them."""
    kind = field.type
    if pa.types.is_union(kind):
        return field.with_type(pa.dense_union(list(map(with_names, kind, encoded, strict=True))))
    if isinstance(encoded, list):
        encoded = next(member for member in encoded if member != "null")
    if pa.types.is_struct(kind):
        types = (each["type"] for each in encoded["fields"])
        kind = pa.struct(map(with_names, kind, types, strict=True))
    elif pa.types.is_map(kind):
        kind = pa.map_(kind.key_field, with_names(kind.item_field, encoded["values"]))
    elif pa.types.is_list(kind):
        kind = pa.list_(with_names(kind.value_field, encoded["items"]))
    is_named = isinstance(encoded, dict) and "name" in encoded
    return field.with_type(kind).with_metadata({"avro.name": encoded["name"]} if is_named else {})


class _Parser:
    """Writes out each use of a named type, under a new name."""

    def __init__(self, calendar: Calendar) -> None:
        self._calendar, self._numbers = calendar, count()
        self._named: dict[str, tuple[Any, str]] = {}

    def fields(self, record: Any, space: str, above: tuple[str, ...]) -> list[tuple[str, AvroType]]:
        name = self._define(record, space)
        if name in above:
            raise BadFile(f"has the record '{name}' inside itself, which no column can hold")
        space, above = name.rpartition(".")[0], (*above, name)
        return [
            (each["name"], self._parse(each["type"], space, above)) for each in record["fields"]
        ]

    def _define(self, schema: Any, space: str) -> str:
        name = _full_name(schema["name"], schema.get("namespace", space))
        self._named[name] = schema, space
        return name

    def _parse(self, schema: Any, space: str, above: tuple[str, ...]) -> AvroType:
        if (number := next(self._numbers)) > _MOST_TYPES or len(above) > _MOST_DEPTH:
            raise BadFile(
                f"has a schema of over {_MOST_TYPES:,} types or over {_MOST_DEPTH} levels"
            )
        name, inner = f"t{number}", partial(self._parse, space=space, above=(*above, "[]"))
        if isinstance(schema, list):
            return _union([inner(member) for member in schema], name)
        schema = {"type": schema} if isinstance(schema, str) else schema
        match kind := schema["type"]:
            case "record" | "error":
                return _record(self.fields(schema, space, above), name)
            case "array":
                return _array(inner(schema["items"]))
            case "map":
                return _map(inner(schema["values"]))
            case "enum":
                self._define(schema, space)
                symbols = pa.array(schema["symbols"], pa.string())
                return AvroType("int", pa.string(), symbols.take)
            case "fixed":
                self._define(schema, space)
                return _bytes({"type": kind, "name": name, "size": schema["size"]}, schema)
            case "null":  # The decoder takes it only in a union. An empty record is as long.
                return AvroType(record_of([], name), pa.null(), lambda v: pa.nulls(len(v)), True)
            case "bytes":
                return _bytes({"type": kind}, schema)
            case str() if kind in _PRIMITIVES:
                return self._primitive(kind, schema.get("logicalType"))
            case str():
                named = self._named.get(_full_name(kind, space)) or self._named[kind]
                return self._parse(*named, above)
        return inner(kind)

    def _primitive(self, kind: str, logical: str | None) -> AvroType:
        target, calendar = _LOGICAL.get((kind, logical or ""), _PRIMITIVES[kind]), self._calendar
        if calendar.has_old_times and pa.types.is_temporal(target):

            def convert(values: pa.Array) -> pa.Array:
                return as_gregorian(values.view(target), calendar.zone)

            return AvroType(kind, convert(pa.array([], _PRIMITIVES[kind])).type, convert)
        if kind == "string":
            return AvroType("bytes", target, _as_text)
        return AvroType(kind, target, lambda values: values.view(target))


def _as_text(values: pa.Array) -> pa.Array:
    """Bytes stay bytes if some are not UTF-8, so that only their rows are rejected."""
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        return values


def _full_name(name: str, space: str | None) -> str:
    return f"{space}.{name}" if space and "." not in name else name


def _bytes(encoded: dict[str, Any], schema: dict[str, Any]) -> AvroType:
    digits, scale = schema.get("precision", 0), schema.get("scale", 0)
    target = pa.binary()
    if schema.get("logicalType") == "decimal" and 0 <= int(scale) <= int(digits) > 0:
        digits, scale = int(digits), int(scale)
        encoded |= {"logicalType": "decimal", "precision": digits, "scale": scale}
        target = (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    return AvroType(encoded, target, lambda values: values.cast(target))


def _record(fields: list[tuple[str, AvroType]], name: str) -> AvroType:
    types = [each for _, each in fields]
    target = pa.struct([(key, each.type) for key, each in fields])

    def convert(values: pa.Array) -> pa.Array:
        if not fields:
            return values
        children = [each.convert(values.field(index)) for index, each in enumerate(types)]
        return pa.StructArray.from_arrays(children, target.names, mask=values.is_null())

    return AvroType(record_of(types, name), target, convert)


def _array(item: AvroType) -> AvroType:
    def convert(values: pa.Array) -> pa.Array:
        items = item.convert(values.values)
        return pa.ListArray.from_arrays(values.offsets, items, mask=values.is_null())

    return AvroType({"type": "array", "items": item.encoded}, pa.list_(item.type), convert)


def _map(item: AvroType) -> AvroType:
    def convert(values: pa.Array) -> pa.Array:
        items = item.convert(values.items)
        return pa.MapArray.from_arrays(values.offsets, values.keys, items, mask=values.is_null())

    encoded = {"type": "map", "values": item.encoded}
    return AvroType(encoded, pa.map_(pa.string(), item.type), convert)


def _union(members: list[AvroType], name: str) -> AvroType:
    """One type, the wider of two numbers, or else a struct of `member0`, `member1` and so on."""
    given = {index: each for index, each in enumerate(members) if each.type != pa.null()}
    nullable, types = len(given) < len(members), [each.type for each in given.values()]
    encoded: list[Any] = ["null"] * len(members)
    if len(given) == 1 and nullable:
        [(index, only)] = given.items()
        encoded[index] = only.encoded
        return only._replace(encoded=encoded, nullable=True)
    for index, each in given.items():  # Records add no bytes, and keep equal members apart.
        encoded[index] = record_of([each], f"{name}_{index}")
    wide = next((kind for kind, less in _WIDER.items() if set(types) == {kind, less}), None)
    one = wide if len(types) == 2 else None if len(types) > 2 else [*types, pa.null()][0]
    fields = [(f"member{index}", kind) for index, kind in enumerate(types)]
    target = pa.struct(fields) if one is None else one

    def convert(values: pa.Array) -> pa.Array:
        codes, offsets = numbers_of(values.type_codes), numbers_of(values.offsets)
        children = [
            each.convert(values.field(index).field(0)).take(number_array(offsets, codes == index))
            for index, each in given.items()
        ]
        if one is None:
            is_null = pa.array(~np.isin(codes, list(given)))
            return pa.StructArray.from_arrays(children, target.names, mask=is_null)
        if len(children) == 2:
            return children[0].cast(one).fill_null(children[1].cast(one))
        return children[0] if children else pa.nulls(len(values))

    return AvroType(encoded, target, convert, nullable)

"""SQL that Spark and DuckDB both take, with different meanings. It needs the `sql` key."""

import math
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardmill.conform.duckdb_sql import Node, arguments, nodes, parse
from shardmill.errors import PipelineError

type Readings = tuple[str, str]
"""Spark's, and DuckDB's."""

_SUNDAY = "1 for Sunday", "0 for Sunday"
_SHORT_NAME = "three letters", "the whole name"
_GROUP = "group 1", "the whole match"
_TRIM = "the second text without the first", "the first text without the second"
# By the function's name, and its number of arguments where that matters.
_FUNCTIONS: dict[str | tuple[str, int], Readings] = {
    ("log", 1): ("the natural logarithm", "the logarithm to base 10"),
    "dayofweek": _SUNDAY,
    "weekday": ("0 for Monday", "0 for Sunday"),
    **dict.fromkeys(["dayname", "monthname"], _SHORT_NAME),
    "concat": ("NULL if any part is", "the other parts if one is NULL"),
    **dict.fromkeys([("regexp_extract", 2), ("regexp_extract_all", 2)], _GROUP),
    ("regexp_replace", 3): ("every match replaced", "the first match replaced"),
    "split": ("split at a regular expression", "split at plain text"),
    **dict.fromkeys([("trim", 2), ("ltrim", 2), ("rtrim", 2)], _TRIM),
    "array_distinct": ("in order, with one NULL", "in any order, with no NULL"),
    "array_intersect": ("in order", "in any order"),
    "array_position": ("0 if the item is absent", "NULL if the item is absent"),
    "element_at": ("the map's value", "a list of the map's value"),
    "hash": ("Murmur3, of 32 bits", "DuckDB's own, of 64 bits"),
    "bin": ("the bits of a number", "the bits of a number or of a text's bytes"),
    "to_binary": ("the bytes that a text spells", "the bits as text"),
    "url_encode": ("+ for a space", "%20 for a space"),
    "typeof": ("Spark's name for the type", "DuckDB's name for it"),
    "^": ("exclusive or", "a power"),
}
_DATE_PARTS = {"dow": _SUNDAY, "dayofweek": _SUNDAY, "second": ("with a fraction", "whole")}
# These differ only for some values, such as the logarithm of 0, or the capital of ß.
_SOMETIMES = {
    *("ln", "log", "log2", "log10", "round", "ceil", "ceiling", "floor", "sign", "isnan", "pow"),
    *("power", "upper", "ucase", "lower", "lcase", "trim", "ltrim", "rtrim", "reverse", "left"),
    *("right", "substr", "substring", "concat_ws", "||", "array_append", "array_contains"),
    *("flatten", "json_array_length", "date_trunc", "regexp_extract", "regexp_extract_all"),
}
_WHOLE_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")


def check_unambiguous(expression: str, key: str, columns: pa.Schema | None) -> None:
    """Some constructs show their meaning only once the types of the `columns` are known."""
    text = f"SELECT {expression}".encode()
    for node, _ in nodes(parse(expression, key)):
        start = node.get("query_location", len(text))
        end = start + node.get("query_location_length", 0)
        written = text[start:end].decode(errors="replace")
        for name, readings in _readings(node, written, columns):
            raise _ambiguous(key, name, readings)


def differs_for_some_values(expression: str, key: str) -> bool:
    return any(
        node["class"] == "CAST" or node.get("function_name", "").lower() in _SOMETIMES
        for node, _ in nodes(parse(expression, key))
    )


def check_same(expression: str, key: str, in_spark: pa.Array, in_duckdb: pa.Array) -> None:
    """Each array has the expression's values, for the rows in which neither reading fails."""
    if pa.types.is_temporal(in_spark.type) and in_spark.type != in_duckdb.type:
        return  # The same time, with and without its zone.
    if in_spark.type == in_duckdb.type and in_spark.equals(in_duckdb):
        return
    for spark, duckdb in zip(in_spark.to_pylist(), in_duckdb.to_pylist(), strict=True):
        if not _are_same(spark, duckdb):
            shown = ["NULL" if value is None else f"{value!r:.80}" for value in (spark, duckdb)]
            raise _ambiguous(key, f"for one row, {expression}", (shown[0], shown[1]))


def _are_same(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_are_same, one, other, strict=True))
    if hasattr(one, "as_integer_ratio") and hasattr(other, "as_integer_ratio"):
        # Spark keeps six places of a decimal's quotient.
        is_close = math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-5)
        return is_close or (math.isnan(one) and math.isnan(other))
    return bool(one == other)


def _ambiguous(key: str, name: str, readings: Readings) -> PipelineError:
    return PipelineError(
        f"{key}: {name} is {readings[0]} in Spark, and {readings[1]} in DuckDB. Say which you "
        "mean, with `sql: spark` or `sql: duckdb` at the top of the pipeline; days that were "
        "built without that key had DuckDB's."
    )


def _readings(
    node: Node, written: str, columns: pa.Schema | None
) -> Iterator[tuple[str, Readings]]:
    name, given = node.get("function_name", "").lower(), arguments(node)
    readings = _FUNCTIONS.get(name) or _FUNCTIONS.get((name, len(given)))
    if readings and not (readings is _TRIM and re.search(r"(?i)\bfrom\b", written)):
        yield name if node["is_operator"] else f"{name}()", readings
    if name in ("date_part", "datepart") and given and _text(given[0]).lower() in _DATE_PARTS:
        yield f"the date part '{_text(given[0])}'", _DATE_PARTS[_text(given[0]).lower()]
    if "\\" in _text(node) and written.startswith("'"):
        yield f"the backslash in {written}", ("the start of an escape", "a character")
    if node["class"] == "COLUMN_REF" and re.fullmatch(r'"[A-Za-z_]\w*"', written):
        yield written, ("a text", "a column")
    if node["type"] == "ARRAY_EXTRACT" and columns is not None:
        container, index = node["children"]
        if not (_text(index) or pa.types.is_map(_type_of(container, columns))):
            yield "an index such as [1]", ("the second item", "the first item")
    if node["class"] == "CAST":
        target = node["type_expr"]
        if target.get("type_name") == "DECIMAL" and not target["children"]:
            yield "DECIMAL", ("a whole number", "a number with three places")
        if target.get("type_name") in _WHOLE_TYPES and _has_fraction(node["child"], columns):
            yield "a cast of 1.5 to a whole number", ("1", "2")


def _text(node: Node) -> str:
    constant = node.get("literal") or {}
    return str(constant["text"]) if constant.get("kind") == "STRING" else ""


def _type_of(node: Node, columns: pa.Schema) -> pa.DataType:
    name = ".".join(node.get("column_names", [])).lower()
    return next((field.type for field in columns if field.name.lower() == name), pa.null())


def _has_fraction(node: Node, columns: pa.Schema | None) -> bool:
    if node["class"] == "CONSTANT":
        return not _text(node) and "." in str(node["literal"].get("text"))
    kind = pa.null() if columns is None else _type_of(node, columns)
    return bool(pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale))

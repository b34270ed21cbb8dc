"""A translated expression with its Spark type, and the rules by which Spark mixes types."""

import itertools
import re
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill.kernels.arrays import is_list

NULL, BOOLEAN, STRING, DATE = pa.null(), pa.bool_(), pa.string(), pa.date32()
INT, BIGINT, FLOAT, DOUBLE = pa.int32(), pa.int64(), pa.float32(), pa.float64()
TIMESTAMP, LOCAL_TIME = pa.timestamp("us", "UTC"), pa.timestamp("us")
MOST_DIGITS = 38
FAIL = "CAST('error' AS INTEGER)"
"""Fails the rows that reach it. DuckDB's own error() cannot be caught row by row."""

_DIGITS = {8: 3, 16: 5, 32: 10, 64: 20}
_NAMES = {
    **{NULL: "void", BOOLEAN: "boolean", STRING: "string", DATE: "date", FLOAT: "float"},
    **{DOUBLE: "double", TIMESTAMP: "timestamp", LOCAL_TIME: "timestamp_ntz"},
}
_SQL_NAMES = {STRING: "VARCHAR", TIMESTAMP: "TIMESTAMPTZ", LOCAL_TIME: "TIMESTAMP", NULL: "INTEGER"}
_LONGEST_REPEATED = 300
_numbers = itertools.count()


class Unsupported(Exception):
    """Names what cannot be translated."""


class Value(NamedTuple):
    sql: str
    type: pa.DataType
    constant: Any = None
    """The value of a literal."""


def new_name() -> str:
    return f"__v{next(_numbers)}"


def fill(template: str, *parts: Value | str) -> str:
    """Put the parts for $0, $1 and so on, and a fresh name for each lambda's @x."""
    texts = [part if isinstance(part, str) else part.sql for part in parts]
    names: dict[str, str] = {}
    shared = {}
    for index, text in enumerate(texts):
        # Repeating a long part would double the SQL at each level of nesting.
        if len(text) > _LONGEST_REPEATED and template.count(f"${index}") > 1:
            texts[index] = name = new_name()
            shared[name] = text
    sql = re.sub(
        r"\$(\d)|@[a-z]\b",
        lambda m: f"({texts[int(m[1])]})" if m[1] else names.setdefault(m[0], new_name()),
        template,
    )
    for name, text in shared.items():
        sql = f"list_transform([{text}], lambda {name}: {sql})[1]"
    return f"({sql})"


def spark_type(kind: pa.DataType) -> pa.DataType:
    """One Arrow type for each of Spark's."""
    if pa.types.is_dictionary(kind):
        return spark_type(kind.value_type)
    if is_list(kind):
        return pa.list_(spark_type(kind.value_type))
    if pa.types.is_map(kind):
        return pa.map_(spark_type(kind.key_type), spark_type(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, spark_type(field.type)) for field in kind)
    if pa.types.is_timestamp(kind):
        return TIMESTAMP if kind.tz else LOCAL_TIME
    if pa.types.is_decimal(kind) and kind.precision <= MOST_DIGITS:
        return pa.decimal128(kind.precision, kind.scale)
    others = {
        **{pa.large_string(): STRING, pa.string_view(): STRING, pa.large_binary(): pa.binary()},
        **{pa.uint8(): pa.int16(), pa.uint16(): INT, pa.uint32(): BIGINT},
        pa.uint64(): pa.decimal128(20),
    }
    return others.get(kind, kind)


def family(kind: pa.DataType) -> str:
    """The type's name, without its width or its items."""
    tests = {"int": pa.types.is_integer, "decimal": pa.types.is_decimal, "array": is_list}
    tests |= {"map": pa.types.is_map, "struct": pa.types.is_struct}
    return next((name for name, test in tests.items() if test(kind)), _NAMES.get(kind, str(kind)))


def is_number(kind: pa.DataType) -> bool:
    return family(kind) in ("int", "decimal", "float", "double")


def sql_type(kind: pa.DataType) -> str:
    """Whole numbers of any width are worked on as 64 bits."""
    match family(kind):
        case "int":
            return "BIGINT"
        case "decimal":  # With no digit before the point, DuckDB would write .5 for 0.5.
            return f"DECIMAL({min(max(kind.precision, kind.scale + 1), MOST_DIGITS)}, {kind.scale})"
        case "array":
            return f"{sql_type(kind.value_type)}[]"
    if kind not in _NAMES:
        raise Unsupported(f"a {family(kind)} in this place")
    return _SQL_NAMES.get(kind, _NAMES[kind])


def digits_of(kind: pa.DataType) -> tuple[int, int]:
    """How many digits an exact number has before and after the point."""
    if family(kind) == "int":
        return _DIGITS[kind.bit_width], 0
    return kind.precision - kind.scale, kind.scale


def common_type(*kinds: pa.DataType) -> pa.DataType:
    """What values are compared as, or become when they are alternatives."""
    distinct = set(kinds) - {NULL}
    families = set(map(family, distinct))
    if len(distinct) <= 1:
        return distinct.pop() if distinct else NULL
    if families == {"array"}:
        return pa.list_(common_type(*(kind.value_type for kind in distinct)))
    if families == {"int"}:
        return max(distinct, key=lambda kind: kind.bit_width)
    if families <= {"int", "decimal"}:
        whole, scale = map(max, zip(*map(digits_of, distinct), strict=True))
        return pa.decimal128(min(whole + scale, MOST_DIGITS), min(scale, MOST_DIGITS - whole))
    if families == {"int", "string"}:
        return BIGINT
    if families <= {"int", "decimal", "float", "double", "string"}:
        return DOUBLE
    if families <= {"string", "date", "timestamp_ntz", "timestamp"}:
        return next(kind for kind in (TIMESTAMP, LOCAL_TIME, DATE) if kind in distinct)
    if families == {"boolean", "string"}:
        return BOOLEAN
    raise Unsupported(f"mixing {' and '.join(sorted(families))}")

"""Operators on numbers, and mathematical functions."""

from functools import partial

import pyarrow as pa

from shardmill.conform.spark_sql.casts import cast, unified
from shardmill.conform.spark_sql.signatures import function, template
from shardmill.conform.spark_sql.values import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    FAIL,
    MOST_DIGITS,
    Unsupported,
    Value,
    common_type,
    digits_of,
    family,
    fill,
    is_number,
    sql_type,
)

_LEAST_SCALE = 6


def operate(operator: str, left: Value, right: Value, *, by_zero: str = FAIL) -> Value:
    """`operator` is one of + - * / %."""
    kind = common_type(left.type, right.type)
    if not is_number(kind):
        raise Unsupported(f"{family(left.type)} {operator} {family(right.type)}")
    if family(kind) == "decimal":
        left, right = (cast(v, kind) if family(v.type) == "void" else v for v in (left, right))
        sql, kind = _on_decimals(operator, _digits(left), _digits(right))
    else:
        kind = DOUBLE if operator == "/" else kind
        left, right = (cast(value, kind) for value in unified(left, right))
        sql = f"$0 {operator} $1"
    if operator in "/%" and not right.constant:
        sql = f"CASE WHEN $1 = 0 AND $0 IS NOT NULL THEN {by_zero} ELSE {sql} END"
    return Value(fill(sql, left, right), kind)


def _digits(value: Value) -> tuple[int, int]:
    """Beside a decimal, a whole literal has just the digits that it needs."""
    return (
        (len(str(abs(value.constant))), 0) if type(value.constant) is int else digits_of(value.type)
    )


def _on_decimals(
    operator: str, left: tuple[int, int], right: tuple[int, int]
) -> tuple[str, pa.DataType]:
    """Spark rounds the result to a scale that follows from the operands' types."""
    (whole1, scale1), (whole2, scale2) = left, right
    whole, scale = {
        "*": (whole1 + whole2 + 1, scale1 + scale2),
        "/": (whole1 + scale2, max(_LEAST_SCALE, scale1 + whole2 + scale2 + 1)),
        "%": (min(whole1, whole2), max(scale1, scale2)),
    }.get(operator, (max(whole1, whole2) + 1, max(scale1, scale2)))
    scale = min(scale, max(MOST_DIGITS - whole, _LEAST_SCALE))
    kind = pa.decimal128(min(whole + scale, MOST_DIGITS), scale)
    one, other = f"$0::DECIMAL(38, {scale1})", f"$1::DECIMAL(38, {scale2})"
    if operator not in "/%":
        return f"({one} {operator} {other})::{sql_type(kind)}", kind
    # DuckDB would divide as doubles. This divides whole numbers, and rounds a half away from zero.
    shift = (scale if operator == "/" else 0) - scale1 + scale2
    above = f"(({one} * {10**scale1})::HUGEINT * {10 ** max(shift, 0)})"
    below = f"(({other} * {10**scale2})::HUGEINT * {10 ** max(-shift, 0)})"
    quotient = f"({above} + sign({above}) * (abs({below}) // 2)) // {below}"
    quotient = quotient if operator == "/" else f"{above} % {below}"
    unit = f"'1e-{scale}'::DECIMAL(38, {scale})"
    return f"(({quotient})::DECIMAL(38, 0) * {unit})::{sql_type(kind)}", kind


function("mod", "number number")(partial(operate, "%"))
function("try_divide", "number number")(partial(operate, "/", by_zero="NULL"))
template(
    "div",
    "bigint bigint",
    BIGINT,
    f"CASE WHEN $1 = 0 AND $0 IS NOT NULL THEN {FAIL} ELSE $0 // $1 END",
)


@function("pmod", "number number")
def _pmod(left: Value, right: Value) -> Value:
    rest = operate("%", left, right)
    if family(rest.type) == "decimal":
        raise Unsupported("pmod of a decimal")
    sql = fill("CASE WHEN $0 < 0 THEN ($0 + $1) % $1 ELSE $0 END", rest, cast(right, rest.type))
    return Value(sql, rest.type)


@function("negative", "number")
def negative(value: Value) -> Value:
    return Value(f"(- {cast(value, value.type).sql})", value.type)


@function("abs", "number")
def _abs(value: Value) -> Value:
    return Value(f"abs({cast(value, value.type).sql})", value.type)


def _whole(name: str, value: Value) -> Value:
    if family(value.type) == "int":
        return cast(value, BIGINT)
    if family(value.type) == "decimal":
        whole, scale = digits_of(value.type)
        kind = pa.decimal128(min(whole + bool(scale), MOST_DIGITS))
        return Value(f"{name}({value.sql})::{sql_type(kind)}", kind)
    sql = fill(f"CASE WHEN isnan($0) THEN 0 ELSE {name}($0::DOUBLE)::BIGINT END", value)
    return Value(sql, BIGINT)


function("ceil ceiling", "number")(partial(_whole, "ceil"))
function("floor", "number")(partial(_whole, "floor"))


@function("round", "number", "number COUNT")
def _round(value: Value, places: int = 0) -> Value:
    if not -9 <= places <= 15:
        raise Unsupported(f"round to {places} places")
    if family(value.type) == "int":
        return Value(f"round({value.sql}::DECIMAL(38, 0), {min(places, 0)})::BIGINT", value.type)
    if family(value.type) == "decimal":
        whole, scale = digits_of(value.type)
        scale = max(min(scale, places), 0)
        kind = pa.decimal128(min(max(whole, -places) + 1 + scale, MOST_DIGITS), scale)
        sql = f"round({value.sql}::DECIMAL(38, {value.type.scale}), {places})::{sql_type(kind)}"
        return Value(sql, kind)
    # Spark rounds the digits that the number is written with, so 1.005 becomes 1.01.
    digits = f"$0::DOUBLE::VARCHAR::DECIMAL(38, {places if places >= 0 else 12})"
    rounded = f"round({digits}, {places})::VARCHAR::{sql_type(value.type)}"
    sql = f"CASE WHEN abs($0) < 1e-20 THEN 0 WHEN abs($0) < 1e22 THEN {rounded} ELSE $0 END"
    return Value(fill(sql, value), value.type)


_NAN = "'nan'::DOUBLE"
for _name in ("exp", "cbrt", "atan", "tanh", "radians", "degrees"):
    template(_name, "double", DOUBLE, f"{_name}($0)")
for _name in ("sin", "cos", "tan"):
    template(_name, "double", DOUBLE, f"CASE WHEN isinf($0) THEN {_NAN} ELSE {_name}($0) END")
for _name in ("asin", "acos"):
    template(_name, "double", DOUBLE, f"CASE WHEN abs($0) > 1 THEN {_NAN} ELSE {_name}($0) END")
for _names, _name in {"ln log": "ln", "log10": "log10", "log2": "log2"}.items():
    template(_names, "double", DOUBLE, f"CASE WHEN $0 > 0 THEN {_name}($0) END")
template("log", "double double", DOUBLE, "CASE WHEN $0 > 0 AND $1 > 0 THEN ln($1) / ln($0) END")
# The last factor undoes the rounding of 1 + x.
_LOG1P = "WHEN $0 + 1 = 1 OR NOT isfinite($0) THEN $0 ELSE ln($0 + 1) * ($0 / ($0 + 1 - 1))"
template("log1p", "double", DOUBLE, f"CASE WHEN $0 <= -1 THEN NULL {_LOG1P} END")
template("sqrt", "double", DOUBLE, f"CASE WHEN $0 < 0 THEN {_NAN} ELSE sqrt($0) END")
_POWER = f"CASE WHEN abs($0) = 1 AND NOT isfinite($1) THEN {_NAN} ELSE pow($0, $1) END"
template("pow power", "double double", DOUBLE, _POWER)
template("atan2", "double double", DOUBLE, "atan2($0 + 0.0, $1 + 0.0)")
template("sign signum", "double", DOUBLE, "CASE WHEN isnan($0) THEN $0 ELSE sign($0) END")
template("pi", "", DOUBLE, "pi()")
template("isnan", "double", BOOLEAN, "coalesce(isnan($0), false)")

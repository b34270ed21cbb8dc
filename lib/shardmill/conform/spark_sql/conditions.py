"""Comparisons, choices and the handling of nulls."""

from collections.abc import Sequence
from functools import partial

from shardmill.conform.spark_sql.casts import cast, unified
from shardmill.conform.spark_sql.signatures import function, template
from shardmill.conform.spark_sql.values import (
    BOOLEAN,
    DOUBLE,
    INT,
    NULL,
    Unsupported,
    Value,
    family,
    fill,
)


def comparable(*values: Value) -> list[Value]:
    if nested := {family(value.type) for value in values} & {"array", "map", "struct"}:
        raise Unsupported(f"comparing a whole {nested.pop()}")
    return unified(*values)


def without_text_casts(*values: Value) -> Sequence[Value]:
    """For the functions in which Spark turns no text into another type."""
    families = {family(value.type) for value in values} - {"void"}
    if "string" in families and len(families) > 1:
        raise Unsupported(f"mixing {' and '.join(sorted(families))} in this place")
    return values


def compare(operator: str, left: Value, right: Value) -> Value:
    return Value(fill(f"$0 {operator} $1", *comparable(left, right)), BOOLEAN)


def condition(value: Value) -> str:
    if value.type not in (BOOLEAN, NULL):
        raise Unsupported(f"{family(value.type)} as a condition")
    return cast(value, BOOLEAN).sql


def connect(operator: str, parts: Sequence[Value]) -> Value:
    """AND or OR. As in Spark, a part that settles it keeps the later ones from failing."""
    conditions, scaled = list(map(condition, parts)), operator == "OR"
    early = " ".join(f"WHEN {sql} = {scaled} THEN {scaled}" for sql in conditions[:-1])
    return Value(f"(CASE {early} ELSE {f' {operator} '.join(conditions)} END)", BOOLEAN)


def choose(conditions: Sequence[Value], results: Sequence[Value]) -> Value:
    """The last result is for when no condition holds."""
    *results, otherwise = unified(*results)
    branches = (
        f"WHEN {condition(c)} THEN {r.sql}" for c, r in zip(conditions, results, strict=True)
    )
    return Value(f"(CASE {' '.join(branches)} ELSE {otherwise.sql} END)", otherwise.type)


def _of_alternatives(name: str, *values: Value) -> Value:
    alike = unified(*values)
    return Value(f"{name}({', '.join(value.sql for value in alike)})", alike[0].type)


function("coalesce", "any...")(partial(_of_alternatives, "coalesce"))
function("nvl ifnull", "any any")(partial(_of_alternatives, "coalesce"))
for _name in ("greatest", "least"):
    function(_name, "scalar scalar...")(
        lambda *values, name=_name: _of_alternatives(name, *without_text_casts(*values))
    )
template("isnull", "any", BOOLEAN, "$0 IS NULL")
template("isnotnull", "any", BOOLEAN, "$0 IS NOT NULL")


@function("if", "boolean any any")
def _if(test: Value, *results: Value) -> Value:
    return choose([test], results)


@function("nvl2", "any any any")
def _nvl2(value: Value, *results: Value) -> Value:
    return choose([Value(f"({value.sql} IS NOT NULL)", BOOLEAN)], results)


@function("nullif", "scalar scalar")
@function("nullifzero", "number")
def _nullif(value: Value, other: Value = Value("0", INT, 0)) -> Value:  # noqa: B008
    return choose([compare("=", value, other)], [Value("NULL", NULL), value])


@function("zeroifnull", "number")
def _zeroifnull(value: Value) -> Value:
    return _of_alternatives("coalesce", value, Value("0", INT, 0))


template("nanvl", "double double", DOUBLE, "CASE WHEN isnan($0) THEN $1 ELSE $0 END")

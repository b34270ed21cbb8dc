"""Spark's casts."""

import pyarrow as pa

from shardmill.conform.spark_sql.values import (
    FAIL,
    NULL,
    Unsupported,
    Value,
    common_type,
    family,
    fill,
    new_name,
    sql_type,
)

_BLANKS = r"[\x00-\x20\x7f]"
_DIGITS = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_DATE = r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[ T](?s:.*))?)?)?"
_TIME = (
    r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[ T](\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?"
    r"\s*(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?)?)?)?)?"
)
# Spark also reads longer years, zones by name, and a time alone, which it puts on today's date.
_OTHER_TIMES = r"^(([+-]\d{4,7}|\d{5,7})(-|$)|T?\d\d?:|T\d|[\d-]+[ T][\d:.]+\s*[A-Za-z+-])"
_WIDTHS = {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}


def cast(value: Value, to: pa.DataType, *, or_null: bool = False) -> Value:
    """`or_null` makes it a TRY_CAST."""
    pair = family(value.type), family(to)
    if value.type == to and pair[0] != "int":
        return value
    if value.type == NULL:
        sql = f"CAST(NULL AS {sql_type(to)})" if pair[1] not in ("map", "struct") else "NULL"
        return Value(sql, to)
    if pair == ("array", "array"):
        item = Value(new_name(), value.type.value_type)
        body = cast(item, to.value_type, or_null=or_null)
        return Value(f"list_transform({value.sql}, lambda {item.sql}: {body.sql})", to)
    given = _trimmed(value.sql) if pair[0] == "string" else value.sql
    template = _template(value.type, to)
    if or_null:  # The first test lets the operand's own failure through.
        template = f"CASE WHEN $0 IS NULL THEN NULL ELSE TRY({template}) END"
        if pair[0] == "string" and pa.types.is_temporal(to):
            template = (
                f"CASE WHEN regexp_matches($0, '{_OTHER_TIMES}') THEN {_template(value.type, to)} "
                f"ELSE {template} END"
            )
    return Value(fill(template, given), to, value.constant if pair == ("int", "int") else None)


def unified(*values: Value) -> list[Value]:
    kind = common_type(*(value.type for value in values))
    return [cast(value, kind) for value in values]


def instant(clock: str, near: str | None = None) -> str:
    """When the clock shows this time. If it does so twice, Java takes the offset of `near`, or else
    the first time; DuckDB would take the second.
    """
    if near is None:
        before = "($0 - INTERVAL 1 DAY)"
        guess = f"to_timestamp(0) + to_microseconds(epoch_us({before}::TIMESTAMPTZ) + 86400000000)"
        return fill(
            f"CASE WHEN ({guess})::TIMESTAMP = $0 THEN {guess} ELSE $0::TIMESTAMPTZ END", clock
        )
    guess = "($1 + to_microseconds(epoch_us($0) - epoch_us($1::TIMESTAMP)))"
    template = f"CASE WHEN {guess}::TIMESTAMP = $0 THEN {guess} ELSE {instant('$0')} END"
    return fill(template, clock, near)


def from_micros(micros: str) -> str:
    return f"(to_timestamp(0) + to_microseconds({micros}))"


def floor_divided(whole: str, by: int) -> str:
    return fill(f"$0 // {by} - ($0 % {by} < 0)::BIGINT", whole)


def _trimmed(text: str) -> str:
    return f"regexp_replace({text}, '^{_BLANKS}+|{_BLANKS}+$', '', 'g')"


def _matching(pattern: str, result: str, kind: str) -> str:
    failure = f"CAST(CASE WHEN $0 IS NOT NULL THEN 'error' END AS {kind})"
    return f"CASE WHEN regexp_full_match($0, '{pattern}') THEN {result} ELSE {failure} END"


def _template(given: pa.DataType, to: pa.DataType) -> str:
    target = sql_type(to) if family(to) not in ("map", "struct") else ""
    narrow = f"::{_WIDTHS[to.bit_width]}::BIGINT" if family(to) == "int" else ""
    exact = f"::DECIMAL({to.precision}, {to.scale})::{target}" if family(to) == "decimal" else ""
    match family(given), family(to):
        case "int", "int":
            return f"$0{narrow}" if given.bit_width > to.bit_width else "$0::BIGINT"
        case "boolean", "int":
            return "$0::BIGINT"
        case "decimal" | "float" | "double", "int":
            return f"trunc($0){narrow}"
        case "string", "int":
            return _matching(r"[+-]?\d+", f"$0{narrow}", target)
        case "timestamp", "int":
            return floor_divided("epoch_us($0)", 10**6) + narrow
        case "boolean" | "int" | "float" | "double", "float" | "double":
            return f"$0::{target}"
        case "decimal", "float" | "double":  # By its text, a long decimal is rounded only once.
            return f"$0::{target}" if given.precision < 8 else f"$0::VARCHAR::{target}"
        case "string", "float" | "double":
            plain = f"regexp_replace($0, '([\\d.])[dDfF]$', '\\1')::{target}"
            return _matching(f"{_DIGITS}[dDfF]?|(?i)[+-]?inf(inity)?|nan", plain, target)
        case "timestamp", "double":
            return "epoch_us($0) / 1e6"
        case "int" | "decimal", "decimal":
            return f"$0{exact}"
        case "float" | "double", "decimal":
            return f"CASE WHEN isfinite($0) THEN $0::DOUBLE::VARCHAR{exact} END"
        case "string", "decimal":
            return _matching(_DIGITS, f"$0{exact}", target)
        case "int" | "decimal" | "float" | "double", "boolean":
            return "$0 <> 0"
        case "string", "boolean":
            return _matching("(?i)t|true|y|yes|1|f|false|n|no|0", "$0::BOOLEAN", target)
        case "boolean" | "int" | "decimal" | "date" | "timestamp_ntz", "string":
            return "$0::VARCHAR"
        case "float" | "double", "string":
            return _float_as_text()
        case "timestamp", "string":
            return "$0::TIMESTAMP::VARCHAR"
        case "timestamp" | "timestamp_ntz" | "date", "date" | "timestamp_ntz":
            return f"$0::TIMESTAMP::{target}"
        case "date" | "timestamp_ntz", "timestamp":
            return instant("$0::TIMESTAMP")
        case "int", "timestamp":
            return from_micros("$0::BIGINT * 1000000")
        case "double", "timestamp":
            return from_micros("trunc($0 * 1e6)::BIGINT")
        case "string", "date":
            return _matching(_DATE, _with_groups(_DATE, 3, _day_of("@g")), target)
        case "string", "timestamp" | "timestamp_ntz":
            return _matching(_TIME, _with_groups(_TIME, 8, _time_of("@g", bool(to.tz))), target)
    raise Unsupported(f"a cast from {family(given)} to {family(to)}")


def _with_groups(pattern: str, count: int, body: str) -> str:
    groups = f"regexp_extract($0, '^{pattern}$', {list('abcdefgh'[:count])})"
    return f"list_transform([{groups}], lambda @g: {body})[1]"


def _number(group: str, otherwise: int) -> str:
    return f"coalesce(nullif({group}, '')::INTEGER, {otherwise})"


def _day_of(groups: str) -> str:
    return (
        f"make_date({groups}.a::INTEGER, {_number(f'{groups}.b', 1)}, {_number(f'{groups}.c', 1)})"
    )


def _time_of(groups: str, is_instant: bool) -> str:
    hour, minute, second = (_number(f"{groups}.{name}", 0) for name in "def")
    seconds = f"{hour} * 3600 + {minute} * 60 + {second}"
    checked = (
        f"CASE WHEN {hour} < 24 AND {minute} < 60 AND {second} < 60 THEN {seconds} ELSE {FAIL} END"
    )
    micros = f"({checked})::BIGINT * 1000000 + rpad({groups}.g, 6, '0')::INTEGER"
    clock = f"({_day_of(groups)} + to_microseconds({micros}))"
    zone = f"{groups}.h"
    with_offset = f"({clock}::VARCHAR || CASE WHEN {zone} < 'A' THEN {zone} ELSE 'Z' END)"
    in_range = f"regexp_full_match({zone}, '[A-Z]+|.((0\\d|1[0-7])(:?[0-5]\\d)?|18(:?00)?)')"
    if not is_instant:
        return f"CASE WHEN {zone} = '' OR {in_range} THEN {clock} ELSE 'error'::TIMESTAMP END"
    return (
        f"CASE WHEN {zone} = '' THEN list_transform([{clock}], lambda @c: {instant('@c')})[1] "
        f"ELSE (CASE WHEN {in_range} THEN {with_offset} ELSE 'error' END)::TIMESTAMPTZ END"
    )


def _float_as_text() -> str:
    """As Java writes it: with the same digits, but as 1.0E7 from there on, and below 0.001."""
    mantissa = "regexp_extract($0::VARCHAR, '[\\d.]+')"
    every = f"replace({mantissa}, '.', '')"
    digits = f"trim({every}, '0')"
    power = _number("regexp_extract($0::VARCHAR, 'e(.*)', 1)", 0)
    leading_zeros = f"(len({every}) - len(ltrim({every}, '0')))"
    exponent = f"{power} + len(split_part({mantissa}, '.', 1)) - 1 - {leading_zeros}"
    return (
        "CASE WHEN isnan($0) THEN 'NaN' "
        "WHEN isinf($0) THEN replace($0::VARCHAR, 'inf', 'Infinity') "
        "WHEN $0 = 0 OR (abs($0) >= 0.001 AND abs($0) < 1e7) THEN $0::VARCHAR "
        f"ELSE CASE WHEN $0 < 0 THEN '-' ELSE '' END || {digits}[1] || '.' "
        f"|| coalesce(nullif({digits}[2:], ''), '0') || 'E' || ({exponent}) END"
    )

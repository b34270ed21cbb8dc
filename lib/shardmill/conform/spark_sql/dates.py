"""Functions of dates and times, and Spark's patterns for them."""

import re
from functools import partial
from zoneinfo import available_timezones

from shardmill.conform.spark_sql.casts import cast, floor_divided, from_micros, instant
from shardmill.conform.spark_sql.signatures import call, function, template
from shardmill.conform.spark_sql.values import (
    BIGINT,
    DATE,
    INT,
    LOCAL_TIME,
    STRING,
    TIMESTAMP,
    Unsupported,
    Value,
    family,
    fill,
)
from shardmill.sources.database import literal

_DAY_MICROS = 86_400 * 10**6
_UNIT_MICROS = {"second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6, "day": _DAY_MICROS}
_UNIT_MONTHS = {"month": 1, "year": 12}
_USUAL = "yyyy-MM-dd HH:mm:ss"
# Each of Spark's fields: DuckDB's, and the text that Spark takes for it, if it can be parsed.
_FIELDS = {
    **{"yyyy": ("%Y", r"\d{4}"), "yy": ("%y", ""), "DDD": ("%j", ""), "D": ("%-j", "")},
    **{"MM": ("%m", r"\d\d"), "M": ("%-m", r"\d\d?")},
    **{"dd": ("%d", r"\d\d"), "d": ("%-d", r"\d\d?")},
    **{"MMM": ("%b", "[A-Za-z]{3}"), "MMMM": ("%B", "[A-Za-z]+"), "EEEE": ("%A", "")},
    **{"E": ("%a", ""), "EE": ("%a", ""), "EEE": ("%a", ""), "a": ("%p", "[AaPp][Mm]")},
    **{"HH": ("%H", r"(?:[01]\d|2[0-3])"), "H": ("%-H", r"(?:[01]?\d|2[0-3])")},
    **{"hh": ("%I", r"\d\d"), "h": ("%-I", r"\d\d?")},
    **{"mm": ("%M", r"\d\d"), "m": ("%-M", r"\d\d?")},
    **{"ss": ("%S", r"[0-5]\d"), "s": ("%-S", r"[0-5]?\d")},
    **{"SSS": ("%g", r"\d{1,3}"), "SSSSSS": ("%f", r"\d{1,6}")},
}
_HOURS = r"[+-](?:0\d|1[0-7])"
_OFFSETS = {
    "XXX": rf"(?:Z|{_HOURS}:[0-5]\d)",
    "XX": rf"(?:Z|{_HOURS}[0-5]\d)",
    "Z": rf"{_HOURS}[0-5]\d",
}

for _names, _sql in {
    **{name: f"{name}($0)" for name in ("year", "quarter", "month", "dayofyear", "weekofyear")},
    **{"day dayofmonth": "day($0)", "dayofweek": "dayofweek($0) + 1", "weekday": "isodow($0) - 1"},
}.items():
    template(_names, "date", INT, _sql)
template("unix_date", "day", INT, "$0 - DATE '1970-01-01'")
template("datediff date_diff", "date date", INT, "$0 - $1")
template("date_add dateadd", "date int32", DATE, "$0 + $1::INTEGER")
template("date_sub", "date int32", DATE, "$0 - $1::INTEGER")
template("add_months", "date int", DATE, "($0 + to_months($1::INTEGER))::DATE")
template("last_day", "date", DATE, "last_day($0)")
template("make_date", "int int int", DATE, "make_date($0, $1, $2)")
template("unix_micros", "instant", BIGINT, "epoch_us($0)")
template("unix_millis", "instant", BIGINT, floor_divided("epoch_us($0)", 1000))
template("unix_seconds", "instant", BIGINT, floor_divided("epoch_us($0)", 10**6))
for _name, _micros in {"seconds": 10**6, "millis": 1000, "micros": 1}.items():
    template(f"timestamp_{_name}", "bigint", TIMESTAMP, from_micros(f"$0 * {_micros}"))


def _clock(time: Value) -> str:
    """What a clock in the pipeline's zone shows at that time."""
    return time.sql if time.type == LOCAL_TIME else f"{cast(time, TIMESTAMP).sql}::TIMESTAMP"


def _clock_field(name: str, time: Value) -> Value:
    return Value(f"{name}({_clock(time)})", INT)


for _name in ("hour", "minute", "second"):
    function(_name, "time")(partial(_clock_field, _name))


@function("date_part datepart", "TEXT time")
def date_part(field: str, time: Value) -> Value:
    names = {
        name: name for name in ("year", "quarter", "month", "day", "hour", "minute", "dayofweek")
    }
    names |= {"week": "weekofyear", "dow": "dayofweek", "doy": "dayofyear"}
    if field.lower() not in names:
        raise Unsupported(f"the date part '{field}'")
    return call(names[field.lower()], time)


def _unit(given: str, units: list[str]) -> str:
    others = {"yyyy": "year", "yy": "year", "mm": "month", "mon": "month", "dd": "day"}
    if (unit := others.get(given.lower(), given.lower())) not in units:
        raise Unsupported(f"truncating to '{given}'")
    return unit


@function("trunc", "date TEXT")
def _trunc(day: Value, unit: str) -> Value:
    unit = _unit(unit, ["year", "quarter", "month", "week"])
    return Value(f"date_trunc('{unit}', {day.sql})::DATE", DATE)


@function("date_trunc", "TEXT timestamp")
def _date_trunc(unit: str, time: Value) -> Value:
    unit = _unit(unit, ["year", "quarter", "month", "week", *_UNIT_MICROS])
    clock = f"date_trunc('{unit}', $0::TIMESTAMP)"
    return Value(fill(instant(clock, "$0" if unit in _UNIT_MICROS else None), time), TIMESTAMP)


@function("from_utc_timestamp", "timestamp TEXT")
def _from_utc_timestamp(time: Value, zone: str) -> Value:
    if zone not in available_timezones() or not ("/" in zone or zone == "UTC"):
        raise Unsupported(f"the time zone '{zone}'; give a name such as Europe/Paris")
    return Value(f"timezone('UTC', timezone({literal(zone)}, {time.sql}))", TIMESTAMP)


def shifted(time: Value, count: int, unit: str) -> Value:
    """Plus an interval. Whole days and months go by the calendar, and the rest by the second."""
    unit = unit.lower().removesuffix("s")
    count, unit = (7 * count, "day") if unit == "week" else (count, unit)
    if unit not in _UNIT_MICROS | _UNIT_MONTHS or time.type not in (DATE, TIMESTAMP, LOCAL_TIME):
        raise Unsupported(f"{family(time.type)} with an interval of {unit}s")
    days, micros = divmod(abs(count) * _UNIT_MICROS.get(unit, 0), _DAY_MICROS)
    sign, months = "-" if count < 0 else "+", abs(count) * _UNIT_MONTHS.get(unit, 0)
    calendar = f"{sign} to_months({months}) {sign} to_days({days})"
    if time.type == DATE and unit in ("day", *_UNIT_MONTHS):
        return Value(f"({time.sql} {calendar})::DATE", DATE)
    if time.type == LOCAL_TIME:
        return Value(f"({time.sql} {calendar} {sign} to_microseconds({micros}))", LOCAL_TIME)
    moved = instant(f"($0::TIMESTAMP {calendar})", "$0") if days or months else "$0"
    sql = fill(f"{moved} {sign} to_microseconds({micros})", cast(time, TIMESTAMP))
    return Value(sql, TIMESTAMP)


def _tokens(pattern: str) -> list[tuple[str, str]]:
    """Each field of a pattern, or else a text."""
    tokens = []
    for match in re.finditer(r"([A-Za-z])\1*|'((?:[^']|'')+)'|(.)", pattern, re.DOTALL):
        if match[3] in tuple("[]{}#'") or (match[1] and match[0] not in _FIELDS | _OFFSETS):
            raise Unsupported(f"'{match[0]}' in the date pattern '{pattern}'")
        tokens.append(
            (match[0], "") if match[1] else ("", (match[2] or match[3]).replace("''", "'"))
        )
    return tokens


def _format(tokens: list[tuple[str, str]]) -> str:
    parts = (
        "%z" if field in _OFFSETS else _FIELDS[field][0] if field else text.replace("%", "%%")
        for field, text in tokens
    )
    return literal("".join(parts))


@function("date_format", "timestamp TEXT")
def _date_format(time: Value, pattern: str) -> Value:
    tokens = _tokens(pattern)
    if not tokens or any(field in _OFFSETS for field, _ in tokens):
        raise Unsupported(f"writing a time as '{pattern}'")
    return Value(f"strftime({_clock(time)}, {_format(tokens)})", STRING)


@function("from_unixtime", "number", "number TEXT")
def _from_unixtime(seconds: Value, pattern: str = _USUAL) -> Value:
    return _date_format(cast(cast(seconds, BIGINT), TIMESTAMP), pattern)


def _parsed(text: Value, pattern: str, *, or_null: bool = False) -> Value:
    tokens = _tokens(pattern)
    fields = {field[0] for field, _ in tokens if field}
    shapes = [_OFFSETS.get(f) or _FIELDS[f][1] if f else re.escape(words) for f, words in tokens]
    is_whole = "y" in fields and ("h" in fields) == ("a" in fields)
    if not (all(shapes) and is_whole) or any(field in _OFFSETS for field, _ in tokens[:-1]):
        raise Unsupported(f"reading a time as '{pattern}'")
    # DuckDB alone would also take other widths, and spaces around the text.
    given = "regexp_replace($0, '[Zz]$', '+00')" if "X" in fields else "$0"
    fitting = (
        f"CASE WHEN regexp_full_match($0, $1) THEN {given} WHEN $0 IS NOT NULL THEN 'error' END"
    )
    parse = f"{'try_' * or_null}strptime({fitting}, $2)"
    clock = fill(parse, text, literal(f"(?i){''.join(shapes)}"), _format(tokens))
    return Value(clock if fields & {"X", "Z"} else instant(clock), TIMESTAMP)


@function("to_timestamp", "time", "time TEXT")
def _to_timestamp(time: Value, pattern: str | None = None, *, or_null: bool = False) -> Value:
    if pattern is not None and time.type == STRING:
        return _parsed(time, pattern, or_null=or_null)
    return cast(time, TIMESTAMP, or_null=or_null)


function("try_to_timestamp", "time", "time TEXT")(partial(_to_timestamp, or_null=True))
function("to_timestamp", "bigint")(lambda seconds: cast(seconds, TIMESTAMP))


@function("to_date", "time", "time TEXT")
def _to_date(time: Value, pattern: str | None = None) -> Value:
    return cast(time if pattern is None else _to_timestamp(time, pattern), DATE)


@function("unix_timestamp to_unix_timestamp", "time", "time TEXT")
def _unix_timestamp(time: Value, pattern: str = _USUAL) -> Value:
    time = time if time.type == LOCAL_TIME else _to_timestamp(time, pattern)
    return Value(f"(epoch_us({time.sql}) // 1000000)", BIGINT)

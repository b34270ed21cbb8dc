"""Anything that tells a time, to epoch milliseconds."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform import numbers
from shardmill.errors import PipelineError
from shardmill.kernels.arrays import as_flags, is_present, number_array, numbers_of
from shardmill.kernels.jit import Flags, Ints
from shardmill.schema.feature import EPOCH_UNITS_PER_SECOND
from shardmill.schema.source import Source
from shardmill.sources.database import literal, select
from shardmill.sources.faults import Report

_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_402_300_799_999  # The years 1 to 9999.
_RECENT_S = (1e9, 2.2e9)  # The years 2001 to 2039.
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# DuckDB alone would also take "01-02-03", "infinity", and zone names that have several meanings.
_OFFSET = r"[+-]([01]\d|2[0-3])(:?[0-5]\d)?"
_ISO = rf"\d{{4}}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?(Z| UTC|{_OFFSET})?)?)?"
_WRONG_OFFSET = r"[+-](2[4-9]|[3-9]\d|\d\d:?[6-9]\d)[\d:]*"
_ZONE_NAME = r"(^|[^A-Za-z])(UTC|GMT|Z|[A-Za-z]{3,}/[A-Za-z_]+(/[A-Za-z_]+)?)($|[^A-Za-z])"
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_MONTH_NUMBERS = {
    name: f"{number:02}"
    for number, month in enumerate(_MONTHS.split(), 1)
    for name in (month, month[:3])
} | {"SEPT": "09"}
_WEEKDAY = r"(?:(?:MON|TUES?|WED(?:NES)?|THU(?:RS?)?|FRI|SAT(?:UR)?|SUN)(?:DAY)?\.?,? +)?"
_DAY, _NAME, _YEAR = r"(\d\d?)(?:ST|ND|RD|TH)?", r"([A-Z]{3,9})", r"(\d{4})"
_GAP, _TO_CLOCK = r"[-/.,\s]+", r"(?:$|(?:,? +AT +|,? +|[T:])(\d))"
# A month's name and a year of four digits leave no doubt, in any order.
_WORDED = [
    (rf"^{_WEEKDAY}{_DAY}(?:{_GAP})?{_NAME}(?:{_GAP})?{_YEAR}{_TO_CLOCK}", r"\3-\2-\1 \4"),
    (rf"^{_WEEKDAY}{_NAME}{_GAP}{_DAY}{_GAP}{_YEAR}{_TO_CLOCK}", r"\3-\1-\2 \4"),
    (rf"^{_WEEKDAY}{_NAME} +{_DAY} (\d\d:.*) {_YEAR}$", r"\4-\1-\2 \3"),
    (rf"^{_YEAR}{_GAP}{_NAME}{_GAP}{_DAY}{_TO_CLOCK}", r"\1-\2-\3 \4"),
]
_WORDED_PARTS = (
    r"^(?P<year>\d{4})-(?P<month>[A-Z]+)-(?P<day>\d\d?) "
    r"(?:(?P<hour>\d\d?)(?P<clock>:[\d:.]+)[ \x{202f}]?(?P<half>[AP]M)?(?P<zone>.*))?$"
)
_RESPELLINGS = [
    (r"^(\d{4})\.?(\d\d)\.?(\d\d)($|[T ])", r"\1-\2-\3\4"),
    (r"^([^T ]+)[T ]+(\d\d)(\d\d)(\d\d)", r"\1T\2:\3:\4"),
    (r"^([^T ]+)[T ]+(\d\d?:\d\d)($|[^:])", r"\1T\2:00\3"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"(:\d\d(?:\.\d+)?) *(?:UTC|GMT)?([+-]\d\d(?::?\d\d)?)$", r"\1\2"),
    (r" *(?:Z|UTC|GMT)$", "Z"),
]


def to_epoch_ms(values: pa.Array, format_: str | None, source: Source, report: Report) -> pa.Array:
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(values.type):
        times, given = _from_timestamps(values, source.timezone), is_present(values)
    elif format_ in EPOCH_UNITS_PER_SECOND:
        times, given = _from_epoch(values.cast(pa.large_string()), format_, source.decimal, report)
    else:
        texts = pc.ascii_trim_whitespace(values.cast(pa.large_string()))
        times = _from_text(texts, format_, source.timezone)
        given = numbers_of(pc.binary_length(texts).fill_null(0)) > 0
    milliseconds = numbers_of(times)
    valid = is_present(times)
    if not pa.types.is_timestamp(values.type):  # A typed time far away is meant as "never".
        valid = valid & _is_in_calendar(milliseconds)
    reason = (
        f"is not a time in the years 1 to 9999 under `format: {format_}`"
        if format_
        else "is not an ISO 8601 time: set `format` to a strptime pattern, epoch_s or epoch_ms"
    )
    if "%Z" in (format_ or ""):
        reason += ", with a zone that is UTC, GMT or a name such as Asia/Kolkata"
    report(given & ~valid, reason, values)
    return number_array(milliseconds, valid)


def _from_timestamps(values: pa.Array, timezone: str) -> pa.Array:
    ticks = numbers_of(values.view(pa.int64()))
    times = number_array(_rescaled(ticks, _UNITS_PER_SECOND[values.type.unit]), is_present(values))
    if values.type.tz or timezone == "UTC":
        return times
    # No zone has rules for a time that far away, and DuckDB fails on some.
    milliseconds = numbers_of(times)
    near = number_array(milliseconds, is_present(times) & _is_in_calendar(milliseconds))
    return pc.coalesce(_instants("v::TIMESTAMPTZ", near.view(pa.timestamp("ms")), timezone), times)


def _is_in_calendar(milliseconds: Ints) -> Flags:
    return (milliseconds >= _FIRST_MS) & (milliseconds <= _LAST_MS)


def _from_epoch(
    texts: pa.Array, format_: str, point: str, report: Report
) -> tuple[pa.Array, Flags]:
    per_second = EPOCH_UNITS_PER_SECOND[format_]
    kinds, wholes, reals = numbers.parse_numbers(texts, point)
    for unit, coarser in EPOCH_UNITS_PER_SECOND.items():
        if coarser < per_second:
            is_recent = (reals >= _RECENT_S[0] * coarser) & (reals < _RECENT_S[1] * coarser)
            report(is_recent & (kinds != numbers.EMPTY), f"would be in 1970: is it {unit}?", texts)
    fractional = (kinds == numbers.FRACTION) & (np.abs(reals) < 2.0**62 / 10**6 * per_second)
    # Rounding to microseconds first undoes the float's error in a time such as 1.001 s.
    micros = np.round(np.where(fractional, reals, 0) * (10**6 / per_second)).astype(np.int64)
    times = np.where(fractional, micros // 1000, _rescaled(wholes, per_second))
    return number_array(times, fractional | (kinds == numbers.WHOLE)), kinds != numbers.EMPTY


def _rescaled(ticks: Ints, per_second: int) -> Ints:
    if per_second == 1:
        return np.asarray(np.clip(ticks, -(2**53), 2**53) * 1000)
    return ticks // (per_second // 1000)


def _from_text(texts: pa.Array, format_: str | None, timezone: str) -> pa.Array:
    if format_:
        import duckdb

        try:
            parsed = f"try_strptime(v, {literal(format_)})::TIMESTAMPTZ"
            return _instants(
                f"CASE WHEN {_has_sound_zone(format_)} THEN {parsed} END", texts, timezone
            )
        except duckdb.Error as error:
            problem = str(error).partition("\n")[0]
            raise PipelineError(
                f"`format: {format_}` is not a strptime pattern: {problem}"
            ) from None
    if (stamps := _if_all_regular(texts)) is not None:
        return _from_timestamps(stamps, timezone)
    strict = f"CASE WHEN regexp_full_match(v, '{_ISO}') THEN try_cast(v AS TIMESTAMPTZ) END"
    times = _instants(strict, texts, timezone)
    if times.null_count == texts.null_count:
        return times
    unread = pc.and_(times.is_null(), texts.is_valid())
    others = _with_month_numbers(pc.ascii_upper(texts.filter(as_flags(unread))))
    for pattern, replacement in _RESPELLINGS:
        others = pc.replace_substring_regex(others, pattern, replacement)
    return pc.replace_with_mask(times, unread, _instants(strict, others, timezone))


def _with_month_numbers(texts: pa.Array) -> pa.Array:
    """Dates such as `31 JAN 2024 3:04 PM` in ISO's order. Other texts stay as they are."""
    if not pc.any(pc.match_substring_regex(texts, "|".join(_MONTH_NUMBERS))).as_py():
        return texts
    coded = texts.dictionary_encode()
    worded = coded.dictionary
    for pattern, replacement in _WORDED:
        worded = pc.replace_substring_regex(worded, pattern, replacement)
    year, name, day, hour, clock, half, zone = pc.extract_regex(worded, _WORDED_PARTS).flatten()
    month = pa.array(_MONTH_NUMBERS.values(), texts.type).take(
        pc.index_in(name, pa.array(list(_MONTH_NUMBERS), texts.type))
    )
    hours = numbers.parse_numbers(hour)[1]
    is_am, is_pm = (as_flags(pc.equal(half, mark)) for mark in ("AM", "PM"))
    is_sound = ~(is_am | is_pm) | ((hours >= 1) & (hours <= 12))
    hours = number_array(np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours), is_sound)
    dash, space, nothing, midnight = pa.array(["-", " ", "", ":00"], texts.type)
    clock = pc.if_else(pc.equal(clock, nothing), midnight, clock)
    parts = [year, dash, month, dash, day, space, hours.cast(texts.type), clock, zone]
    iso = pc.binary_join_element_wise(*parts, nothing)
    return pc.coalesce(iso, coded.dictionary).take(coded.indices)


def _has_sound_zone(format_: str) -> str:
    """DuckDB takes any offset, and guesses what a short name such as IST means."""
    codes = {match[1]: match.end() for match in re.finditer("%(.)", format_)}
    tests = ["true"]
    if "Z" in codes:
        tests.append(f"regexp_matches(v, '{_ZONE_NAME}')")
    if "z" in codes:
        after = format_[codes["z"] :].replace("%-", "%")
        rest = f"[^+-]*([+-][^+-]*){{{len(re.findall('[+-]', after))}}}" if after else ""
        tests.append(f"NOT regexp_matches(v, '{_WRONG_OFFSET}{rest}$')")
    return " AND ".join(tests)


def _if_all_regular(texts: pa.Array) -> pa.Array | None:
    """Arrow reads the usual spelling many times faster than DuckDB, but all of a column or none."""
    shortest = pc.min(pc.binary_length(texts)).as_py() or 0
    for zone, to_the_second in (("UTC", "2026-01-31T12:00:00Z"), (None, "2026-01-31T12:00:00")):
        if shortest >= len(to_the_second):
            with suppress(pa.ArrowInvalid):
                texts[:16].cast(pa.timestamp("us", zone))  # A failure is slow, so try a few first.
                return texts.cast(pa.timestamp("us", zone))
    return None


def _instants(expression: str, values: pa.Array, timezone: str) -> pa.Array:
    [micros] = select([f"epoch_us({expression})"], pa.table({"v": values}), timezone)
    return number_array(numbers_of(micros) // 1000, is_present(micros))

"""Single values to a declared type. A value that would change on the way is a fault."""

import functools
from decimal import Decimal

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform import numbers
from shardmill.conform.times import to_epoch_ms
from shardmill.kernels.arrays import (
    Strings,
    as_flags,
    is_present,
    not_utf8,
    number_array,
    numbers_of,
)
from shardmill.kernels.jit import Flags, Ints
from shardmill.records.json_rows import are_far_times, json_texts
from shardmill.schema.feature import Column
from shardmill.schema.schema import arrow_value_type
from shardmill.schema.source import Source
from shardmill.sources.database import select
from shardmill.sources.faults import Report

_TEXTS = (pa.large_string(), pa.string())
_BINARIES = (pa.large_binary(), pa.binary())
_YES_NO = {"yes": "1", "y": "1", "t": "1", "on": "1", "no": "0", "n": "0", "f": "0", "off": "0"}
_BEYOND_A_MIDDLE = (1 << 28) - 1  # The bits of a float64 that are 0 half way between two float32.
_DECODERS = {"base64": "from_base64(translate(v, '-_', '+/'))", "hex": "unhex(v)"}


def cast(values: pa.Array, column: Column, source: Source, report: Report) -> pa.Array:
    """The values as the column's type, null where they are missing or at fault."""
    target = arrow_value_type(column)
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if column.is_json and (pa.types.is_nested(values.type) or pa.types.is_interval(values.type)):
        values = pc.if_else(values.is_valid(), json_texts(values), None)
    if pa.types.is_duration(values.type):
        values = values.cast(pa.int64())
    if pa.types.is_nested(values.type):
        reason = "is a list, struct or map, not a single value: check `shape` and `from`"
        report(is_present(values), reason)
        return pa.nulls(len(values), target)
    if values.type in _BINARIES and (column.type != "bytes" or column.format):
        values = as_text(values, report)
    is_decimal = pa.types.is_decimal(values.type)
    point = "." if is_decimal else source.decimal
    if is_decimal:
        values = _plain_digits(values)
    elif pa.types.is_timestamp(values.type) and values.type.tz:
        values = values.cast(pa.timestamp(values.type.unit, "UTC"))  # Its text shows the zone.
    elif is_text(values) and source.thousands and column.dtype.kind != "O":
        values = numbers.ungrouped(without_missing(values, column), source.thousands, point)
    values = without_missing(values, column, point, by_value=is_decimal or column.dtype.kind != "O")
    if column.type == "timestamp":
        return to_epoch_ms(values, column.format, source, report)
    if column.dtype.kind == "O":
        report(are_far_times(values), "is a time too far off for text: use `type: timestamp`")
    if column.type == "bytes":
        return _to_bytes(values, column.format, report)
    if column.dtype.kind == "O":
        return values.cast(target)
    if pa.types.is_temporal(values.type):
        report(is_present(values), "is a time, not a number: use `type: timestamp`", values)
        return pa.nulls(len(values), target)
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if is_text(values):
        return _from_text(values, column, point, report)
    return _from_numbers(values, column, report, values)


def is_text(values: pa.Array) -> bool:
    return values.type in _TEXTS


def as_text(blobs: pa.Array, report: Report) -> pa.Array:
    strings = Strings.of(blobs)
    invalid = not_utf8(strings) & is_present(blobs)
    report(invalid, "is not UTF-8 text: use `type: bytes`", blobs)
    return strings.to_arrow(is_present(blobs) & ~invalid, text=True)


def without_missing(
    values: pa.Array, column: Column, point: str = ".", *, by_value: bool = False
) -> pa.Array:
    """The values with null instead of those that the column lists as `missing`.

    Numbers compare by value; with `by_value`, so does text that spells one.
    """
    if not column.missing:
        return values
    gone, listed = np.zeros(len(values), bool), _missing_numbers(column.missing)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        for number in listed:
            with np.errstate(over="ignore"):
                stored = numbers_of(values)
                gone |= stored == number if number == number else np.isnan(stored)
    else:
        texts = values if values.type in (*_TEXTS, *_BINARIES) else values.cast(pa.large_string())
        gone = as_flags(pc.is_in(texts, pa.array(column.missing).cast(texts.type)))
        if listed and (by_value or pa.types.is_decimal(values.type)) and is_text(texts):
            kinds, wholes, reals = numbers.parse_numbers(texts, point)
            is_number = (kinds != numbers.EMPTY) & (kinds != numbers.NOT_A_NUMBER)
            for number in listed:
                if isinstance(number, int):
                    gone = gone | (kinds == numbers.WHOLE) & (wholes == number)
                else:
                    is_same = reals == number if number == number else np.isnan(reals)
                    gone = gone | is_number & is_same
    return pc.if_else(pa.array(gone), pa.scalar(None, values.type), values)


@functools.cache
def _missing_numbers(tokens: tuple[str, ...]) -> list[int | float]:
    spelled = [token for token in tokens if token.strip().lower() not in ("true", "false")]
    parsed = zip(*numbers.parse_numbers(pa.array(spelled, pa.large_string())), strict=True)
    return [
        int(whole) if kind == numbers.WHOLE else float(real)
        for kind, whole, real in parsed
        if kind not in (numbers.EMPTY, numbers.NOT_A_NUMBER)
    ]


def _plain_digits(decimals: pa.Array) -> pa.Array:
    """Arrow writes a small decimal with an exponent, as in 0E-10."""
    texts = decimals.cast(pa.large_string())
    has_exponent = pc.match_substring(texts, "E").fill_null(False)
    coded = texts.filter(has_exponent).dictionary_encode()
    if not len(coded):
        return texts
    digits = pa.array((f"{Decimal(text):f}" for text in coded.dictionary.to_pylist()), texts.type)
    return pc.replace_with_mask(texts, has_exponent, digits.take(coded.indices))


def _to_bytes(values: pa.Array, format_: str | None, report: Report) -> pa.Array:
    if format_:
        texts = pa.table({"v": values.cast(pa.large_string())})
        whole = "len(v) % 2 = 0" if format_ == "hex" else "true"
        [decoded] = select([f"CASE WHEN {whole} THEN TRY({_DECODERS[format_]}) END"], texts, "UTC")
        report(is_present(values) & ~is_present(decoded), f"is not {format_}", values)
        values = decoded
    elif values.type not in _BINARIES:
        values = values.cast(pa.large_string())
    return values.cast(pa.large_binary())


def _from_text(texts: pa.Array, column: Column, point: str, report: Report) -> pa.Array:
    spelled = texts
    if column.type == "bool":
        words = pc.ascii_lower(pc.ascii_trim_whitespace(texts))
        indices = pc.index_in(words, pa.array(list(_YES_NO)))
        spelled = pc.coalesce(pa.array(_YES_NO.values(), texts.type).take(indices), texts)
    kinds, wholes, reals = numbers.parse_numbers(spelled, point)
    worst = kinds.max(initial=0)
    if worst == numbers.NOT_A_NUMBER:
        _report_words(kinds == numbers.NOT_A_NUMBER, texts, column, report)
    if column.dtype.kind == "f":
        valid = (kinds != numbers.EMPTY) & (kinds != numbers.NOT_A_NUMBER)
        inexact = valid & ((kinds != numbers.WHOLE) | (np.abs(reals) > 2**53))
        _avoid_ties(reals, inexact, texts, point, column)
        report(np.isinf(reals) & valid & (kinds != numbers.NOT_FINITE), _too_large(column), texts)
        return _from_numbers(number_array(reals, valid), column, report, texts)
    valid = kinds == numbers.WHOLE
    if worst > numbers.WHOLE:
        is_not_whole = (kinds == numbers.FRACTION) | (kinds == numbers.NOT_FINITE)
        report(is_not_whole, _not_whole(column), texts)
        huge = kinds == numbers.HUGE
        if column.type == "uint64":
            return _with_high_half(texts, wholes, valid, huge, column, report)
        report(huge, _too_large(column), texts)
    return _from_numbers(number_array(wholes, valid), column, report, texts)


def _avoid_ties(
    reals: npt.NDArray[np.float64], inexact: Flags, texts: pa.Array, point: str, column: Column
) -> None:
    """Text just beside the middle of two narrow floats must not be rounded onto that middle."""
    if column.dtype.itemsize == 8:
        return
    rows = np.flatnonzero(inexact & (reals.view(np.int64) & _BEYOND_A_MIDDLE == 0))
    with np.errstate(over="ignore"):
        rows = rows[np.isfinite(reals[rows]) & (reals[rows].astype(column.dtype) != reals[rows])]
    for row, text in zip(rows, texts.take(rows).to_pylist(), strict=True):
        if side := Decimal(text.replace(point, ".")).compare(Decimal(reals[row])):
            reals[row] = np.nextafter(reals[row], float(side) * np.inf)


def _with_high_half(
    texts: pa.Array, wholes: Ints, valid: Flags, huge: Flags, column: Column, report: Report
) -> pa.Array:
    """A uint64 also holds the numbers from 2**63 up, which the scanner calls huge."""
    [high] = select(["try_cast(v AS UBIGINT)"], pa.table({"v": texts}), "UTC")
    fits = (valid & (wholes >= 0)) | (huge & is_present(high))
    report((valid | huge) & ~fits, _too_large(column), texts)
    return number_array(np.where(huge, numbers_of(high), wholes.view(np.uint64)), fits)


def _report_words(wrong: Flags, texts: pa.Array, column: Column, report: Report) -> None:
    if column.type == "bool":
        report(wrong, _not_whole(column), texts)
        return
    separated = wrong.copy()
    separated[wrong] = as_flags(
        pc.match_substring_regex(texts.filter(wrong), r"^[ +-]*\d[\d.,' ]*$")
    )
    reason = "has a separator: set `source.decimal` for a decimal comma, or `source.thousands`"
    report(separated, reason, texts)
    report(wrong, "is not a number: list it in `missing`, or use `type: string`", texts)


def _from_numbers(values: pa.Array, column: Column, report: Report, shown: pa.Array) -> pa.Array:
    if values.type == arrow_value_type(column) and column.type != "bool":
        return values
    given, valid = numbers_of(values), is_present(values)
    with np.errstate(over="ignore", invalid="ignore"):
        converted = given.astype(column.dtype)
        if column.dtype.kind == "f":
            unfit = np.isinf(converted)
            unfit = unfit & np.isfinite(given) if unfit.any() else unfit
        else:
            limits = np.iinfo(column.dtype)
            low, high = (0, 1) if column.type == "bool" else (limits.min, limits.max)
            if given.dtype.kind == "f":
                report(valid & (given != np.floor(given)), _not_whole(column), shown)
                unfit = (given != converted) | (given >= float(high + 1)) | (given < low)
            else:
                unfit = (given > high) | (given < low)
    reason = _not_whole(column) if column.type == "bool" else _too_large(column)
    report(valid & unfit, reason, shown)
    return number_array(converted, valid & ~unfit)


def _not_whole(column: Column) -> str:
    if column.type == "bool":
        return "is not true, false, 1 or 0"
    return "is not a whole number: use `type: float32`, or list it in `missing`"


def _too_large(column: Column) -> str:
    return f"is outside the range of {column.type}: use a wider type, or `type: string`"

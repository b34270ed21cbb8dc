"""The narrowest type that keeps all of a column's sampled values."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform import numbers
from shardmill.conform.casts import is_text
from shardmill.conform.times import to_epoch_ms
from shardmill.infer.proposal import Guess
from shardmill.kernels.arrays import Strings, not_utf8
from shardmill.schema.source import Source
from shardmill.sources.faults import Report

_NEVER_TEXT = ["nan", "NaN", "\\N", "NULL"]
_NO_VALUE = [*_NEVER_TEXT, "", "-", "?", "NA", "N/A", "n/a", "#N/A", "null", "None"]
# No leading zero or plus, and no bare exponent: 02136, +4930123 and 2106e595 are identifiers.
_NUMBER = r"^ *-?((0|[1-9]\d*)([eE][+-]\d+)?|(0|[1-9]\d*)?P\d+([eE][+-]?\d+)?|[iI]nf(inity)?) *$"
_GROUPED = r"^-?\d{1,3}([,' \x{a0}]\d{3})+([.,]\d+)?$|^[1-9]\d{0,2}(\.\d{3}){2,}$"
_TIME_NAME = re.compile(r"(^|[_. ])(ts|time|timestamp|date|datetime|at)([_. ]m?s)?$", re.IGNORECASE)
_NUMERIC_DATES = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y")
_WORDED_DATES = ("%d-%b-%Y", "%b %d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_TIME_FORMATS = [
    "%d/%b/%Y:%H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S %z",
    *(date + clock for date in _NUMERIC_DATES + _WORDED_DATES for clock in _CLOCKS),
]
_YEAR_1990_S, _YEAR_2100_S = 631_152_000, 4_102_444_800


def guess_leaves(name: str, values: pa.Array, source: Source, *, quoted: bool = False) -> Guess:
    """`values` has no nulls. `quoted` says that the source itself calls them text."""
    kind = values.type
    if pa.types.is_temporal(kind):
        is_instant = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        return Guess({"type": "timestamp" if is_instant else "string"})
    if pa.types.is_boolean(kind):
        return Guess({"type": "bool"})
    if pa.types.is_float32(kind) or pa.types.is_float16(kind):
        return Guess({"type": "float32"})
    if not len(values):
        is_number = pa.types.is_floating(kind) or pa.types.is_integer(kind)
        return Guess(
            {"type": "float32" if is_number else "string"}, ["no value seen, so check the type"]
        )
    if kind in (pa.binary(), pa.large_binary()):
        return Guess({"type": "bytes" if not_utf8(Strings.of(values)).any() else "string"})
    distinct = values.unique()
    if pa.types.is_floating(kind) and _all(pc.or_(pc.is_nan(distinct), _is_small_whole(distinct))):
        texts = pa.array(["nan" if math.isnan(v) else str(int(v)) for v in distinct.to_pylist()])
    else:
        texts = distinct.cast(pa.large_string())
    point = source.decimal if is_text(values) else "."
    blanks = pc.is_in(texts, pa.array(_NO_VALUE, texts.type))
    real, missing = texts.filter(pc.invert(blanks)), sorted(texts.filter(blanks).to_pylist())
    guess = None
    if len(real):
        guess = None if quoted else _bool(real) or _number(name, real, point)
        guess = guess or _time(real, source)
    if guess is None:
        return _text(real, missing, quoted)
    return Guess(guess.keys | ({"missing": missing} if missing else {}), guess.notes, guess.doubt)


def unseen_value(guess: Guess, values: pa.Array, source: Source) -> Any:
    """A default that no sampled value can be taken for."""
    if guess.keys["type"] in ("string", "bytes"):
        return ""
    if guess.keys["type"] == "timestamp":
        return 0
    kinds, _, reals = numbers.parse_numbers(values.cast(pa.large_string()), source.decimal)
    lowest = reals[(kinds == numbers.WHOLE) | (kinds == numbers.FRACTION)].min(initial=0)
    return -1 if lowest > -1 else max(-(10 ** len(str(int(-lowest)))), -(2**63))


def _all(flags: pa.Array) -> bool:
    return bool(pc.all(flags).as_py())


def _is_small_whole(floats: pa.Array) -> pa.Array:
    return pc.and_(pc.equal(floats, pc.floor(floats)), pc.less(pc.abs(floats), 2.0**63))


def _bool(texts: pa.Array) -> Guess | None:
    is_bool = _all(pc.is_in(pc.ascii_lower(texts), pa.array(["true", "false"], texts.type)))
    return Guess({"type": "bool"}) if is_bool else None


def _number(name: str, texts: pa.Array, point: str) -> Guess | None:
    if not _all(pc.match_substring_regex(texts, _NUMBER.replace("P", f"[{point}]"))):
        return None
    kinds, _, reals = numbers.parse_numbers(texts, point)
    is_integer = np.array(pc.match_substring_regex(texts, r"^[ \d-]+$"))
    if ((is_integer | np.isinf(reals)) & (kinds == numbers.HUGE)).any():
        return None
    for format_, scale in (("epoch_s", 1), ("epoch_ms", 1000)):
        in_range = _YEAR_1990_S * scale <= reals.min() <= reals.max() <= _YEAR_2100_S * scale
        is_to_the_ms = (reals.round(3 if scale == 1 else 0) == reals).all()
        if in_range and is_to_the_ms and _TIME_NAME.search(name):
            return Guess({"type": "timestamp", "format": format_})
    if (kinds == numbers.WHOLE).all():
        return Guess({"type": "int64"})
    if (is_integer & (np.abs(reals) >= 2**53)).any():
        return None
    with np.errstate(over="ignore"):
        singles = reals.astype(np.float32)
    if ((singles == reals) | (singles.astype(str).astype(float) == reals)).all():
        return Guess({"type": "float32"})
    note = "float32 would round these; use it if that is fine"
    return Guess({"type": "float64", "encoding": "raw"}, [note])


def _time(texts: pa.Array, source: Source) -> Guess | None:
    def fits(format_: str | None, some: pa.Array) -> bool:
        return not to_epoch_ms(some, format_, source, Report.unheeded(len(some))).null_count

    if not _all(pc.match_substring_regex(texts, r"\d{4}[-/.T:]\d|[-/. ]\d{4}\b")):
        return None
    if fits(None, texts):
        finer = pc.any(pc.match_substring_regex(texts, r":\d\d[.,]\d{3}0*[1-9]")).as_py()
        return Guess({"type": "timestamp"}, ["stored to the millisecond"] if finer else [])
    formats = [
        format_ for format_ in _TIME_FORMATS if fits(format_, texts[:1]) and fits(format_, texts)
    ]
    if len(formats) > 1:
        return Guess({"type": "string"}, doubt=f"a timestamp, with format {' or '.join(formats)}?")
    return Guess({"type": "timestamp", "format": formats[0]}) if formats else None


def _text(texts: pa.Array, blanks: list[str], quoted: bool) -> Guess:
    missing = [text for text in blanks if text in _NEVER_TEXT]
    guess = Guess({"type": "string"} | ({"missing": missing} if missing else {}))
    if quoted or not len(texts):
        return guess
    others = texts.filter(pc.invert(pc.match_substring_regex(texts, r"^[+-]?\d+(\.\d+)?$")))
    if not len(others):
        guess.notes.append("text, to keep leading zeros or numbers past int64")
    elif 2 * len(others) <= len(texts) or _all(pc.match_substring_regex(others, _GROUPED)):
        guess.doubt = f"text, because {others[0].as_py()[:40]!r} is not a plain number"
    return guess

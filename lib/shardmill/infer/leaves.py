"""The narrowest type that keeps all of a column's sampled values."""

import math
import re
from itertools import chain, count
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform import numbers
from shardmill.conform.casts import is_text
from shardmill.conform.times import to_epoch_ms
from shardmill.infer.proposal import Guess
from shardmill.kernels.arrays import numbers_of
from shardmill.schema.feature import TEXT_TYPES
from shardmill.schema.paths import Node
from shardmill.schema.source import Source
from shardmill.sources.faults import Report

type Floats = npt.NDArray[np.float64]

_NO_VALUE_SEEN = "no value seen, so check the type"
_LOWEST = -(2**63)
_NEVER_TEXT = ["nan", "NaN", "\\N"]
_NO_VALUE = ["", "-", "--", "?", "\\n", "na", "n/a", "#n/a", "<na>", "nan", "nat", "nil", "none"]
_NO_VALUE += ["null", "(null)"]
# No leading zero or plus, and no bare exponent: 02136, +4930123 and 2106e595 are identifiers.
_NUMBER = r"^ *-?((0|[1-9]\d*)([eE][+-]\d+)?|(0|[1-9]\d*)?P\d+([eE][+-]?\d+)?|[iI]nf(inity)?) *$"
# With grouping, a currency or unit, an accountant's minus, or another script's digits.
_DECORATED_NUMBER = (
    r"^[-\x{2212}( ]*\p{Sc}? ?[-\x{2212}]?(\p{Nd}+|\p{Nd}{1,3}([.,' \x{a0}]\p{Nd}{3})+)"
    r"([.,\x{ff0e}]\p{Nd}+)?( ?[\p{Sc}%]| [\pL°]{1,3})?[-) ]*$"
)
_PLAIN_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:[\d:.+Z-]+)?$"
_TIME_NAME = re.compile(r"(^|[_. ])(ts|time|timestamp|date|datetime|at)([_. ]m?s)?$", re.IGNORECASE)
_DATE_NAME = re.compile(r"date|day|time|(^|[_ ])(ts|at|on)$", re.IGNORECASE)
_SERIAL_DAYS = (20_000, 60_000)  # The years 1954 to 2064, as a spreadsheet counts them.
_NUMERIC_DATES = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y")
_SHORT_DATES = ("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d.%m.%y", "%y.%m.%d")
_WORDED_DATES = ("%d-%b-%y", "%d %b %y", "%d/%b/%y", "%b %d, %y", "%d%b%Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_TIME_FORMATS = [
    "%d/%b/%Y:%H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S %z",
    *(date + clock for date in _NUMERIC_DATES + _SHORT_DATES + _WORDED_DATES for clock in _CLOCKS),
]
_TIME_SIGN = (
    r"(?i)\d{4}[-/.T:]\d|[-/. ]\d{4}\b|\d/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec"
)
_YEAR_1000_MS = -30_610_224_000_000  # `%Y` also takes a year of two digits, as that very year.
_YEAR_1990_S, _YEAR_2100_S = 631_152_000, 4_102_444_800


def guess_declared(node: Node, values: pa.Array, source: Source) -> Guess:
    """For values, with no nulls, whose file declares their type."""
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Guess({"type": "timestamp"})
    if pa.types.is_boolean(kind):
        return Guess({"type": "bool"})
    if pa.types.is_duration(kind):
        return Guess({"type": "int64"}, [f"a duration, in {kind.unit}"])
    if pa.types.is_uint64(kind):
        return Guess({"type": "uint64", "encoding": "raw"} if node.rank < 2 else {"type": "string"})
    if pa.types.is_integer(kind):
        format_ = _epoch_format(node.name, numbers_of(values).astype(float))
        return Guess(
            {"type": "int64"}, [f"if a timestamp, its format is {format_}"] * bool(format_)
        )
    if pa.types.is_float64(kind):
        return _double(numbers_of(values), node)
    if pa.types.is_floating(kind):
        return Guess({"type": "float32"})
    if pa.types.is_decimal(kind):
        return _decimal(values, node)
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return Guess({"type": "bytes"})
    if not is_text(values):
        return Guess({"type": "string"}, [_NO_VALUE_SEEN] * pa.types.is_null(kind))
    real, blanks = _without_blanks(values)
    guess = _text(real, blanks, quoted=True)
    if len(real) and (time := _time(real, source)) and time.keys["type"] == "timestamp":
        guess.notes.append(f"if a timestamp, its format is {time.keys.get('format', 'the usual')}")
    return guess


def guess_texts(node: Node, texts: pa.Array, source: Source, *, quoted: bool = False) -> Guess:
    """`texts` has no nulls. `quoted` says that the source writes them as it writes no number."""
    if not len(texts):
        return Guess({"type": "string"}, [_NO_VALUE_SEEN])
    (real, blanks), guess = _without_blanks(texts), None
    if len(real):
        digits = numbers.ungrouped(real, source.thousands, source.decimal)
        guess = None if quoted else _bool(real) or _number(node, digits, source.decimal)
        guess = guess or _time(real, source)
    if guess is None or guess.keys["type"] == "string":
        text = _text(real, blanks, quoted)
        return Guess(text.keys, text.notes, guess.doubt if guess else text.doubt)
    return Guess(guess.keys | ({"missing": blanks} if blanks else {}), guess.notes, guess.doubt)


def unseen_value(type_: str, values: pa.Array) -> Any:
    """What stands for a null in a list. No sampled value can be taken for it."""
    if type_ in TEXT_TYPES:
        taken = values.cast(pa.large_binary()) if _is_spelled(values) else pa.nulls(0, pa.binary())
        fillers = chain(["", "<null>"], (f"<null {number}>" for number in count(2)))
        return next(text for text in fillers if pc.index(taken, text.encode()).as_py() < 0)
    if type_.startswith("float"):
        return math.nan
    if type_ == "uint64":
        return 2**64 - 1
    if type_ == "timestamp" or pa.types.is_duration(values.type):
        return _LOWEST
    has_negatives = pc.any(pc.match_substring(values.cast(pa.large_string()), "-")).as_py()
    return _LOWEST if has_negatives else -1


def _is_spelled(values: pa.Array) -> bool:
    return is_text(values) or values.type in (pa.binary(), pa.large_binary())


def _all(flags: pa.Array) -> bool:
    return bool(pc.all(flags).as_py())


def _without_blanks(texts: pa.Array) -> tuple[pa.Array, list[str]]:
    """The distinct texts, and apart from them those that may stand for no value."""
    texts = texts.unique().cast(pa.large_string())
    words = pc.ascii_lower(pc.ascii_trim_whitespace(texts))
    blank = pc.is_in(words, pa.array(_NO_VALUE, texts.type))
    return texts.filter(pc.invert(blank)), sorted(texts.filter(blank).to_pylist())


def _double(reals: Floats, node: Node) -> Guess:
    with np.errstate(over="ignore"):
        distinct = np.unique(reals[np.isfinite(reals)])
        singles = distinct.astype(np.float32)
    shortest = numbers_of(pa.array(singles).cast(pa.string()).cast(pa.float64()))
    if ((singles == distinct) | (shortest == distinct)).all():
        return Guess({"type": "float32"})
    if node.rank < 2:
        note = "float32 would round these; use it if that is fine"
        return Guess({"type": "float64", "encoding": "raw"}, [note])
    return Guess({"type": "string"}, ["text, since float32 would round these numbers"])


def _decimal(values: pa.Array, node: Node) -> Guess:
    texts = values.unique().cast(pa.large_string())
    kinds, _, reals = numbers.parse_numbers(texts)
    if values.type.scale <= 0 and (kinds == numbers.WHOLE).all():
        return Guess({"type": "int64"})
    digits = pc.ascii_trim(pc.replace_substring_regex(texts, r"[-.]|E.*", ""), "0")
    if values.type.scale > 0 and numbers_of(pc.binary_length(digits)).max(initial=0) <= 15:
        return _double(reals, node)
    return Guess({"type": "string"}, ["text, to keep all the digits"])


def _bool(texts: pa.Array) -> Guess | None:
    is_bool = _all(pc.is_in(pc.ascii_lower(texts), pa.array(["true", "false"], texts.type)))
    return Guess({"type": "bool"}) if is_bool else None


def _number(node: Node, texts: pa.Array, point: str) -> Guess | None:
    if not _all(pc.match_substring_regex(texts, _NUMBER.replace("P", f"[{point}]"))):
        return None
    kinds, _, reals = numbers.parse_numbers(texts, point)
    is_integer = np.array(pc.match_substring_regex(texts, r"^[ \d-]+$"))
    if ((is_integer | np.isinf(reals)) & (kinds == numbers.HUGE)).any():
        return None
    if format_ := _epoch_format(node.name, reals):
        return Guess({"type": "timestamp", "format": format_})
    is_serial = _SERIAL_DAYS[0] <= reals.min() <= reals.max() <= _SERIAL_DAYS[1]
    if (kinds == numbers.WHOLE).all():
        guess = Guess({"type": "int64"})
    elif (is_integer & (np.abs(reals) >= 2**53)).any():
        return None
    else:
        guess = _double(reals, node)
    if is_serial and _DATE_NAME.search(node.name):
        guess.doubt = "numbers, but maybe a spreadsheet's count of days: save them as dates"
    return guess


def _epoch_format(name: str, reals: Floats) -> str | None:
    for format_, scale in (("epoch_s", 1), ("epoch_ms", 1000)) if _TIME_NAME.search(name) else ():
        in_range = (_YEAR_1990_S * scale <= reals) & (reals <= _YEAR_2100_S * scale)
        if len(reals) and (in_range & (reals.round(3 if scale == 1 else 0) == reals)).all():
            return format_
    return None


def _time(texts: pa.Array, source: Source) -> Guess | None:
    def fits(format_: str | None, some: pa.Array) -> bool:
        times = to_epoch_ms(some, format_, source, Report.unheeded(len(some)))
        return not times.null_count and (not format_ or numbers_of(times).min() >= _YEAR_1000_MS)

    if not _all(pc.match_substring_regex(texts, _TIME_SIGN)):
        return None
    if fits(None, texts[:1]) and fits(None, texts):
        finer = pc.any(pc.match_substring_regex(texts, r":\d\d[.,]\d{3}0*[1-9]")).as_py()
        return Guess({"type": "timestamp"}, ["stored to the millisecond"] if finer else [])
    formats = [
        format_ for format_ in _TIME_FORMATS if fits(format_, texts[:1]) and fits(format_, texts)
    ]
    if len(formats) > 1:
        return Guess({"type": "string"}, doubt=f"a timestamp, with format {' or '.join(formats)}?")
    return Guess({"type": "timestamp", "format": formats[0]}) if formats else None


def _text(texts: pa.Array, blanks: list[str], quoted: bool) -> Guess:
    missing = [text for text in blanks if text in _NEVER_TEXT or (text == "NULL" and not quoted)]
    guess = Guess({"type": "string"} | ({"missing": missing} if missing else {}))
    if not len(texts):
        return guess
    words = _unlike(texts, r"^[+-]?\d+(\.\d+)?$")
    if not len(words):
        why = "as in the source" if quoted else "to keep leading zeros or numbers past int64"
        guess.notes.append(f"text, {why}")
    if quoted or not len(words):
        return guess
    if not len(_unlike(words, _DECORATED_NUMBER)):
        guess.doubt = f"{_because(words)} is not a plain number: clean it with an `expr`"
    elif 2 * len(words) <= len(texts):
        totals = "; is that a row of totals or units?" * (len(words) == 1)
        guess.doubt = f"{_because(words)} is not a plain number{totals}"
    elif 0 < 2 * len(undated := _unlike(texts, _PLAIN_TIME)) <= len(texts):
        guess.doubt = f"{_because(undated)} is not a time like the others"
    return guess


def _because(texts: pa.Array) -> str:
    return f"text, because {texts[0].as_py()[:40]!r}"


def _unlike(texts: pa.Array, pattern: str) -> pa.Array:
    return texts.filter(pc.invert(pc.match_substring_regex(texts, pattern)))

"""Text to numbers, exactly or not at all."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import Strings, empty, is_present, numbers_of
from shardmill.kernels.jit import Bytes, Ints, OutBytes, OutFloats, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at
from shardmill.schema.source import THOUSANDS, grouped

# What a text turned out to be. WHOLE numbers are the ones that an int64 holds.
EMPTY, WHOLE, FRACTION, HUGE, NOT_FINITE, NOT_A_NUMBER = range(6)
_PLUS, _MINUS, _ZERO, _E = b"+-0e"
_POWERS = 10.0 ** np.arange(23)
_LOWEST = -(2**63)
_WORDS = {"true": 1.0, "false": 0.0, "nan": np.nan, "inf": np.inf, "infinity": np.inf}
_WORDS |= {sign + word: float(sign + word) for sign in "+-" for word in ("inf", "infinity", "nan")}


def parse_numbers(texts: pa.Array, point: str = ".") -> tuple[Bytes, Ints, npt.NDArray[np.float64]]:
    """What each text is, its value if it is WHOLE, and its nearest float64."""
    count = len(texts)
    kinds, wholes, reals = empty(count, np.uint8), empty(count), empty(count, np.float64)
    if _parse(*Strings.of(texts), ord(point), kinds, wholes, reals):
        long = np.flatnonzero(np.isnan(reals) & (kinds != NOT_A_NUMBER))
        digits = pc.utf8_ltrim(pc.ascii_trim_whitespace(texts.take(long)), "+")
        reals[long] = numbers_of(pc.replace_substring(digits, point, ".").cast(pa.float64()))

        others = np.flatnonzero(kinds == NOT_A_NUMBER)
        words = pc.ascii_lower(pc.ascii_trim_whitespace(texts.take(others)))
        indices = pc.index_in(words, pa.array(list(_WORDS), words.type))
        known = others[is_present(indices)]
        reals[known] = np.array(list(_WORDS.values()))[numbers_of(indices.drop_null())]
        kinds[known] = np.where(np.isfinite(reals[known]), WHOLE, NOT_FINITE)
        wholes[known] = reals[known] == 1
    if texts.null_count:
        kinds *= is_present(texts)
    return kinds, wholes, reals


def ungrouped(texts: pa.Array, thousands: str | None, point: str) -> pa.Array:
    """Without the `thousands` marks, in the numbers that have them in the right places."""
    if thousands is None:
        return texts
    mark = THOUSANDS[thousands]
    is_grouped = pc.match_substring_regex(texts, rf"^ *{grouped(mark)}([{point}]\d*)? *$")
    return pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)


@helper
def _is_blank(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@helper
def _read_sign(data: Bytes, at: int, end: int) -> tuple[bool, int]:
    byte = byte_at(data, at) if at < end else 0
    return byte == _MINUS, at + (byte in (_MINUS, _PLUS))


@helper
def _times_ten_plus(negated: int, digit: int) -> int:
    """Appends a digit to a number kept below zero, where -2**63 fits. 1 means overflow."""
    fits = negated <= 0 and (
        negated > _LOWEST // 10 + 1 or (negated == _LOWEST // 10 + 1 and digit <= 8)
    )
    return negated * 10 - digit if fits else 1


@helper
def _read_number(data: Bytes, at: int, end: int, point: int) -> tuple[int, int, float]:
    """A number's kind, whole value and float. The float is NaN where it takes more precision."""
    negative, at = _read_sign(data, at, end)
    negated = digits = zeros = exponent = 0
    after_point = False
    while at < end:
        digit = byte_at(data, at) - _ZERO
        if 0 <= digit <= 9:
            digits, exponent, zeros = digits + 1, exponent - after_point, zeros + 1
            while digit and zeros:  # Zeros wait, so that those at the end cannot overflow.
                zeros -= 1
                negated = _times_ten_plus(negated, 0 if zeros else digit)
        elif digit + _ZERO == point and not after_point:
            after_point = True
        else:
            break
        at += 1
    if digits and at < end and byte_at(data, at) | 32 == _E:
        downward, at = _read_sign(data, at + 1, end)
        power = digits = 0
        while at < end and 0 <= byte_at(data, at) - _ZERO <= 9:
            power, at, digits = min(power * 10 + byte_at(data, at) - _ZERO, 10**9), at + 1, 1
        exponent += -power if downward else power
    if not digits or at < end:
        return NOT_A_NUMBER, 0, np.nan
    exponent = exponent + zeros if negated else 0

    real = np.nan
    if -(2**53) <= negated <= 0 and abs(exponent) < len(_POWERS):
        scale = _POWERS[abs(exponent)]
        real = (-negated * scale if exponent >= 0 else -negated / scale) * (
            -1.0 if negative else 1.0
        )
    if exponent < 0:
        return FRACTION, 0, real
    while exponent and negated < 0:
        negated, exponent = _times_ten_plus(negated, 0), exponent - 1
    if negated > 0 or (negated == _LOWEST and not negative):
        return HUGE, 0, real
    return WHOLE, negated if negative else -negated, real


@helper
def _read_short(data: Bytes, at: int, end: int, point: int) -> tuple[int, int, float]:
    """As `_read_number`, but quicker, for a few digits and perhaps a point. EMPTY for all else."""
    if not 0 < end - at <= 15:
        return EMPTY, 0, 0.0
    sign = -1 if byte_at(data, at) == _MINUS else 1
    first, point_at, digits = at + (sign < 0), end, 0
    for place in range(first, end):
        digit = byte_at(data, place) - _ZERO
        if 0 <= digit <= 9:
            digits = digits * 10 + digit
        elif digit + _ZERO == point and point_at == end and first < place < end - 1:
            point_at = place
        else:
            return EMPTY, 0, 0.0
    if point_at == end:
        return WHOLE if first < end else EMPTY, sign * digits, sign * float(digits)
    real = sign * (digits / _POWERS[end - point_at - 1])
    return (WHOLE, int(real), real) if int(real) == real else (FRACTION, 0, real)


@kernel
def _parse(
    data: Bytes, offsets: Ints, point: int, kinds: OutBytes, wholes: OutInts, reals: OutFloats
) -> int:
    """Returns how many texts need a second look."""
    unsure = 0
    for i in range(len(kinds)):
        at, end = offsets[i], offsets[i + 1]
        kinds[i], wholes[i], reals[i] = _read_short(data, at, end, point)
        if kinds[i] != EMPTY:
            continue
        while at < end and _is_blank(byte_at(data, at)):
            at += 1
        while at < end and _is_blank(byte_at(data, end - 1)):
            end -= 1
        kind, whole, real = (EMPTY, 0, 0.0) if at == end else _read_number(data, at, end, point)
        kinds[i], wholes[i], reals[i] = kind, whole, real
        unsure += real != real
    return unsure

"""One pass over rows of cells that counts, sums, hashes and samples every feature's values."""

import math
from typing import Annotated, Any, NamedTuple

import numba
import numpy as np
import numpy.typing as npt

from shardmill.records.arrays import Spans, empty
from shardmill.records.hashing import hash_span
from shardmill.records.jit import Bytes, OutGrid, OutInts, helper, kernel
from shardmill.records.machine import byte_at, shift_right
from shardmill.records.wire import read_field, read_varint

# How a slot spells its values. The last three have a fixed width.
ONE_TEXT, TEXTS, VARINTS, FLOATS, SIGNED, UNSIGNED = range(6)
ALL_HASHES = 2**63 - 1
_BLOCK_ROWS = 64
_MOST_TENSOR_VALUES = 1 << 20

_PLAN = ("form", "width", "stepped", "is_tensor", "lengths", "per_item")
_COUNTS = ("present", "values", "examined", "nans", "infinities", "least", "most")
_SAMPLES = ("threshold", "hashes", "picks", "picked_rows")
_SUMS = ("low", "high", "origin", "total", "squares")
TALLY = np.dtype(
    [(name, np.int64) for name in (*_PLAN, *_COUNTS, *_SAMPLES)]
    + [(name, np.float64) for name in _SUMS]
)
"""What is known of one slot, or of the lengths of one feature's lists.

`lengths` is the tally that takes the cell's number of values divided by `per_item`, or 0. The sums
are of distances from `origin`, the first value, so that a large mean costs no precision. `least`
and `most` are the range of integers, which `low` and `high` would round.
"""
Tallies = Annotated[npt.NDArray[Any], numba.types.Array(numba.from_dtype(TALLY), 1, "C")]


class Gathered(NamedTuple):
    """Each grid has a row for each tally."""

    hashes: OutGrid
    """A table of every distinct hash under the tally's `threshold`; 0 is a free place."""
    picks: OutGrid
    """The first values: integers, the bits of float64s, or where texts start."""
    pick_ends: OutGrid


def tally_cells(cells: Spans, tallies: Tallies, slots: int, hashes: int, picks: int) -> Gathered:
    """Fill planned tallies, the first `slots` of which are the cells'. `hashes` is a power of 2."""
    tallies["threshold"], tallies["least"], tallies["most"] = ALL_HASHES, 2**63 - 1, -(2**63)
    tallies["low"], tallies["high"] = math.inf, -math.inf
    gathered = Gathered(
        np.zeros((len(tallies), 2 * hashes), np.int64),
        *(empty(len(tallies) * picks).reshape(-1, picks) for _ in range(2)),
    )
    _tally(cells.data, cells.starts.copy(), tallies, slots, *gathered)
    return gathered


@helper
def _insert(hashes: OutGrid, index: int, hashed: int) -> int:
    """Returns 1 if the hash is new."""
    mask = hashes.shape[1] - 1
    place = hashed & mask
    while hashes[index, place] and hashes[index, place] != hashed:
        place = (place + 1) & mask
    is_new = int(hashes[index, place] != hashed)
    hashes[index, place] = hashed
    return is_new


@helper
def _add_hash(tally: Any, hashes: OutGrid, index: int, hashed: int) -> None:
    hashed = shift_right(hashed, 1)
    if not 0 < hashed < tally.threshold:
        return
    tally.hashes += _insert(hashes, index, hashed)
    size = hashes.shape[1]
    while 2 * tally.hashes > size:
        tally.threshold >>= 1
        tally.hashes = free = 0
        while hashes[index, free]:
            free += 1
        # From a free place on, no hash is put back behind one that is yet to be taken out.
        for step in range(size):
            place = (free + step) & (size - 1)
            old, hashes[index, place] = hashes[index, place], 0
            if 0 < old < tally.threshold:
                tally.hashes += _insert(hashes, index, old)


@helper
def _mixed(bits: int) -> int:
    """SplitMix64's mixing, with its constants as signed numbers."""
    bits -= 0x61C8864680B583EB
    bits = (bits ^ shift_right(bits, 30)) * -0x40A7B892E31B1A47
    bits = (bits ^ shift_right(bits, 27)) * -0x6B2FB644ECCEEE15
    return bits ^ shift_right(bits, 31)


@helper
def _add_number(tally: Any, value: float) -> None:
    if not math.isfinite(value):
        tally.nans += value != value
        tally.infinities += value == value
        return
    if tally.low > tally.high:
        tally.origin = value
    tally.low, tally.high = min(tally.low, value), max(tally.high, value)
    distance = value - tally.origin
    tally.total += distance
    tally.squares += distance * distance


@helper
def _add_integer(tally: Any, value: int) -> None:
    tally.least, tally.most = min(tally.least, value), max(tally.most, value)
    _add_number(tally, float(value))


@helper
def _pick(tally: Any, picks: OutGrid, index: int, value: int) -> bool:
    tally.examined += 1
    if tally.picks == picks.shape[1]:
        return False
    picks[index, tally.picks] = value
    tally.picks += 1
    tally.picked_rows = tally.present
    return True


@helper
def _bits_at(data: Bytes, at: int, width: int) -> int:
    if width == 4:  # Spelled out, this is one load.
        low = byte_at(data, at) | byte_at(data, at + 1) << 8
        return low | byte_at(data, at + 2) << 16 | byte_at(data, at + 3) << 24
    bits = 0
    for byte in range(width):
        bits |= byte_at(data, at + byte) << (8 * byte)
    return bits


@helper
def _as_float(bits: int, form: int, width: int) -> float:
    if form == UNSIGNED:
        return float(np.uint64(bits))
    if width == 4:
        return float(np.int32(bits).view(np.float32))
    if width == 8:
        return float(np.int64(bits).view(np.float64))
    # A float16 is a float32 with shorter fields.
    exponent = 0x7F800000 if bits & 0x7C00 == 0x7C00 else 0
    widened = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | exponent
    return float(np.int32(widened).view(np.float32)) * 2.0**112


@helper
def _add_values(data: Bytes, at: int, end: int, tally: Any, index: int, out: Any) -> int:
    """Returns the number of values between `at` and `end`."""
    hashes, picks, pick_ends = out
    form, width, count = tally.form, tally.width, 0
    if tally.is_tensor and tally.examined >= _MOST_TENSOR_VALUES:
        return int((end - at) // width)
    while at < end or (form == ONE_TEXT and not count):
        count += 1
        if form <= TEXTS:
            value, at = (at, end) if form == ONE_TEXT else read_field(data, at, end)[1:]
            hashed = hash_span(data, value, at, 0)
        else:
            if form == VARINTS:
                value, at = read_varint(data, at, end)
            else:
                value, at = _bits_at(data, at, width), at + width
            if form == FLOATS or (form == UNSIGNED and width == 8):
                number = _as_float(value, form, width) + 0.0  # -0.0 becomes 0.0.
                _add_number(tally, number)
                value = int(np.float64(number).view(np.int64))
            else:
                spare = 64 - 8 * width if form == SIGNED else 0
                value = value << spare >> spare
                _add_integer(tally, value)
            hashed = 0 if tally.is_tensor else _mixed(value)
        _add_hash(tally, hashes, index, hashed)
        if _pick(tally, picks, index, value) and form <= TEXTS:
            pick_ends[index, tally.picks - 1] = at
    return count


@helper
def _read_step(data: Bytes, at: int, end: int, form: int) -> tuple[int, int]:
    """The bounds of the values in a feature list's next Feature."""
    _, start, end = read_field(data, at, end)
    start = read_field(data, start, end)[1]
    return (read_field(data, start, end)[1] if form != TEXTS and start < end else start), end


@helper
def _add_cell(data: Bytes, at: int, end: int, tallies: Tallies, index: int, out: Any) -> None:
    tally = tallies[index]
    tally.present += 1
    steps = values = 0
    while at < end or not (tally.stepped or steps):
        start, at = _read_step(data, at, end, tally.form) if tally.stepped else (at, end)
        values += _add_values(data, start, at, tally, index, out)
        steps += 1
    tally.values += values
    if tally.lengths:
        lengths, length = tallies[tally.lengths], steps if tally.stepped else values
        length //= tally.per_item
        lengths.present += 1
        lengths.values += 1
        _add_integer(lengths, length)
        _pick(lengths, out[1], tally.lengths, length)


@kernel
def _tally(
    data: Bytes,
    cursors: OutInts,
    tallies: Tallies,
    slots: int,
    hashes: OutGrid,
    picks: OutGrid,
    pick_ends: OutGrid,
) -> None:
    # Slot by slot within a few rows: the rows lie far apart, and their loads then overlap.
    for first in range(0, len(cursors), _BLOCK_ROWS):
        for index in range(slots):
            for row in range(first, min(first + _BLOCK_ROWS, len(cursors))):
                marker, at = read_varint(data, cursors[row], len(data))
                end = cursors[row] = at + max(marker - 1, 0)
                if marker:
                    _add_cell(data, at, end, tallies, index, (hashes, picks, pick_ends))

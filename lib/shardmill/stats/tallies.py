"""One pass over rows of cells that counts, sums, hashes and samples every feature's values."""

import math
from typing import Annotated, Any, NamedTuple

import numba
import numpy as np
import numpy.typing as npt

from shardmill.kernels.arrays import Spans, empty
from shardmill.kernels.hashing import hash_span
from shardmill.kernels.jit import Bytes, Ints, OutGrid, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at, load_word, prefetch, shift_right
from shardmill.records.wire import read_field, read_size, read_varint

_BLOCK_ROWS, _BLOCK_BYTES, _FETCHED_BYTES = 128, 256 << 10, 1024
_MOST_TENSOR_VALUES = 1 << 18

# How a slot spells its values. The last three have a fixed width.
TEXTS, VARINTS, FLOATS, SIGNED, UNSIGNED = range(5)

_PLAN = ("form", "width", "is_float", "is_tensor", "single", "stepped", "lengths", "per_item")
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
and `most` are the range of integers, which `low` and `high` would round. Of a tensor, only the
first values are `examined`, and none is hashed.
"""
type Tallies = Annotated[npt.NDArray[Any], numba.types.Array(numba.from_dtype(TALLY), 1, "C")]


class Gathered(NamedTuple):
    """Each grid has a row for each tally."""

    hashes: OutGrid
    """A table of every distinct hash under the tally's `threshold`; 0 is free."""
    picks: OutGrid
    """The first values, as `_read_words` gives them."""
    starts: OutGrid
    ends: OutGrid
    """Where the picked texts lie."""


def tally_cells(cells: Spans, tallies: Tallies, slots: int, hashes: int, picks: int) -> Gathered:
    """Fill planned tallies, the first `slots` of which are the cells'. `hashes` is a power of 2."""
    tallies["threshold"], tallies["least"], tallies["most"] = 2**63 - 1, 2**63 - 1, -(2**63)
    tallies["low"], tallies["high"] = math.inf, -math.inf
    gathered = Gathered(
        np.zeros((len(tallies), 2 * hashes), np.int64),
        *empty(3 * len(tallies) * picks).reshape(3, -1, picks),
    )
    # A value takes a byte or more, and pages that are never written cost nothing.
    most_values = _BLOCK_BYTES + int((cells.ends - cells.starts).max())
    lists, batch = (np.empty((3, size), np.int64) for size in (_BLOCK_ROWS, most_values))
    _tally(cells.data, cells.starts.copy(), cells.ends, tallies, slots, lists, batch, *gathered)
    return gathered


@helper
def _pick(tally: Any, words: Ints, picks: OutInts) -> int:
    """Returns how many of the words there was room for."""
    first = tally.picks
    count = min(len(words), len(picks) - first)
    for i in range(count):
        picks[first + i] = words[i]
    if count:
        tally.picked_rows += (tally.present - tally.picked_rows) * count // len(words)
    tally.picks += count
    tally.examined += len(words)
    return int(count)


@helper
def _read_step(data: Bytes, at: int, end: int, form: int) -> tuple[int, int]:
    """The bounds of the values in a feature list's next Feature."""
    _, start, end = read_field(data, at, end)
    start = read_field(data, start, end)[1]
    return (read_field(data, start, end)[1] if form != TEXTS and start < end else start), end


@helper
def _read_value(data: Bytes, at: int, end: int, form: int, width: int) -> tuple[int, int]:
    if form == TEXTS:
        size, start = read_size(data, at + 1)
        return start, start + size
    return at, read_varint(data, at, end)[1] if form == VARINTS else at + width


@helper
def _split_lists(data: Bytes, cells: OutGrid, rows: int, tally: Any, batch: OutGrid) -> int:
    """Returns how many values' bounds it put in `batch`. The lists' lengths go to `cells[2]`."""
    form, width, stepped, count = tally.form, tally.width, tally.stepped, 0
    room = _MOST_TENSOR_VALUES - tally.examined if tally.is_tensor else batch.shape[1]
    firsts, lasts = batch[0], batch[1]
    for row in range(rows):
        stop, end, steps, values = cells[0, row], cells[1, row], 0, 0
        while stop < end:
            at, stop = _read_step(data, stop, end, form) if stepped else (stop, end)
            while at < stop and count < room:
                firsts[np.uint64(count)], at = _read_value(data, at, stop, form, width)
                lasts[np.uint64(count)], count, values = at, count + 1, values + 1
            steps, values = steps + 1, values + ((stop - at) // width if at < stop else 0)
        tally.values += values
        cells[2, row] = (steps if stepped else values) // tally.per_item
    return count


@helper
def _block_end(starts: Ints, ends: Ints, first: int) -> int:
    last, size = first, 0
    while last < min(first + _BLOCK_ROWS, len(starts)) and size < _BLOCK_BYTES:
        size, last = size + ends[last] - starts[last], last + 1
    return last


@helper
def _fetch(data: Bytes, starts: Ints, ends: Ints) -> None:
    for row in range(len(starts)):
        for at in range(starts[row], min(ends[row], starts[row] + _FETCHED_BYTES) + 63, 64):
            prefetch(data, at)


@helper
def _next_cells(data: Bytes, cursors: OutInts, starts: OutInts, ends: OutInts) -> int:
    """Step over one cell of each row. Returns how many of those are present."""
    count = 0
    for row in range(len(cursors)):
        marker, start = read_size(data, cursors[row])
        index = np.uint64(count)  # Numba tests any signed index for being negative.
        starts[index] = start
        cursors[row] = ends[index] = start + marker - (marker > 0)
        count += marker > 0
    return count


@kernel
def _tally(
    data: Bytes,
    cursors: OutInts,
    ends: Ints,
    tallies: Tallies,
    slots: int,
    lists: OutGrid,
    batch: OutGrid,
    hashes: OutGrid,
    picks: OutGrid,
    picked_starts: OutGrid,
    picked_ends: OutGrid,
) -> None:
    last, share = 0, _BLOCK_ROWS // slots + 1
    while last < len(cursors):
        first, last = last, _block_end(cursors, ends, last)
        for slot in range(slots):
            # The rows lie far apart. Each slot fetches some of the next block's, to hide the wait.
            coming = last + slot * share
            _fetch(data, cursors[coming : min(coming + share, last + _BLOCK_ROWS)], ends[coming:])
            tally = tallies[slot]
            cells = batch if tally.single else lists
            rows = _next_cells(data, cursors[first:last], cells[0], cells[1])
            tally.present += rows
            tally.values += rows * tally.single
            count = rows if tally.single else _split_lists(data, lists, rows, tally, batch)
            words = batch[2][:count]
            _read_words(data, batch[0], batch[1], tally, words)
            before, picked = tally.picks, _pick(tally, words, picks[slot])
            if tally.form == TEXTS:
                for i in range(picked):
                    picked_starts[slot, before + i] = batch[0, i]
                    picked_ends[slot, before + i] = batch[1, i]
            else:
                _add_numbers(tally, words)
            if not tally.is_tensor:
                _add_hashes(tally, words, hashes[slot])
            if tally.lengths:
                lengths = tallies[tally.lengths]
                lengths.values = lengths.present = tally.present
                _pick(lengths, lists[2][:rows], picks[tally.lengths])
                _add_numbers(lengths, lists[2][:rows])


# Each job on a batch of one slot's values is a tight loop of its own.
@helper
def _read_words(data: Bytes, starts: Ints, ends: Ints, tally: Any, words: OutInts) -> None:
    """One word for each value: the hash of a text, an integer, or the bits of a float64."""
    form, width = tally.form, tally.width
    if form == TEXTS:
        for i in range(len(words)):
            words[i] = _hash_text(data, starts[i], ends[i])
    elif form == VARINTS:
        for i in range(len(words)):
            words[i] = read_varint(data, starts[i], ends[i])[0]
    elif form == FLOATS and width == 4:
        for i in range(len(words)):
            words[i] = _word_of(_float32(_bits_at(data, starts[i], 4)))
    else:
        for i in range(len(words)):
            words[i] = _raw_word(_bits_at(data, starts[i], width), form, width)


@helper
def _add_numbers(tally: Any, words: Ints) -> None:
    low, high, least, most = tally.low, tally.high, tally.least, tally.most
    origin, is_float = tally.origin, tally.is_float
    total = squares = 0.0
    for i in range(len(words)):
        word = words[i]
        value = _float64(word) if is_float else float(word)
        if not math.isfinite(value):
            tally.nans += value != value
            tally.infinities += value == value
            continue
        origin = value if low > high else origin
        low, high = value if value < low else low, value if value > high else high
        least, most = min(least, word), max(most, word)
        total += value - origin
        squares += (value - origin) * (value - origin)
    tally.low, tally.high, tally.least, tally.most, tally.origin = low, high, least, most, origin
    tally.total += total
    tally.squares += squares


@helper
def _add_hashes(tally: Any, words: OutInts, table: OutInts) -> None:
    """Keep the hashes under the threshold, which halves whenever the table is half full."""
    kept, threshold = 0, tally.threshold
    for i in range(len(words)):  # By itself, this loop takes several words at a time.
        words[i] = shift_right(_mixed(words[i]), 1) | 1
    for i in range(len(words)):
        hashed = words[np.uint64(kept)] = words[i]
        kept += hashed < threshold
    for hashed in words[:kept]:
        if hashed < tally.threshold:
            tally.hashes += _insert(table, hashed)
        while 2 * tally.hashes > len(table):
            tally.threshold >>= 1
            tally.hashes = _thin(table, tally.threshold)


@helper
def _insert(table: OutInts, hashed: int) -> int:
    """Returns 1 if the hash is new."""
    index = (hashed >> 1) & (len(table) - 1)
    while table[index] != hashed:
        if not table[index]:
            table[index] = hashed
            return 1
        index = (index + 1) & (len(table) - 1)
    return 0


@helper
def _thin(table: OutInts, threshold: int) -> int:
    """Returns how many hashes are left."""
    left = free = 0
    while table[free]:
        free += 1
    # From a free entry on, no hash is put back behind one that is yet to be taken out.
    for step in range(len(table)):
        index = (free + step) & (len(table) - 1)
        hashed, table[index] = table[index], 0
        if 0 < hashed < threshold:
            left += _insert(table, hashed)
    return left


@helper
def _hash_text(data: Bytes, start: int, end: int) -> int:
    size = end - start
    if size > 8:
        return hash_span(data, start, end, 0)
    return _bits_at(data, start, size) + size * 0x2545F4914F6CDD1D


@helper
def _mixed(bits: int) -> int:
    """SplitMix64's mixing, with its constants as signed numbers."""
    bits -= 0x61C8864680B583EB
    bits = (bits ^ shift_right(bits, 30)) * -0x40A7B892E31B1A47
    bits = (bits ^ shift_right(bits, 27)) * -0x6B2FB644ECCEEE15
    return bits ^ shift_right(bits, 31)


@helper
def _bits_at(data: Bytes, at: int, width: int) -> int:
    if width and at + width >= 8:  # Usually one load will do.
        return shift_right(load_word(data, at + width - 8), 64 - 8 * width)
    bits = 0
    for byte in range(width):
        bits |= byte_at(data, at + byte) << (8 * byte)
    return bits


@helper
def _raw_word(bits: int, form: int, width: int) -> int:
    if form == SIGNED:
        return bits << (64 - 8 * width) >> (64 - 8 * width)
    if form == UNSIGNED:
        return _word_of(float(np.uint64(bits))) if width == 8 else bits
    if width == 8:
        return _word_of(_float64(bits))
    # A float16 is a float32 with shorter fields.
    exponent = 0x7F800000 if bits & 0x7C00 == 0x7C00 else 0
    return _word_of(_float32((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | exponent) * 2.0**112)


@helper
def _float32(bits: int) -> float:
    return float(np.float64(np.int32(bits).view(np.float32)))


@helper
def _float64(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@helper
def _word_of(value: float) -> int:
    return int(np.float64(value + 0.0).view(np.int64))  # Adding makes -0.0 the same as 0.0.

"""Adding a batch of one slot's values to its tally. Each job is a tight loop of its own."""

import math
from typing import Any

import numpy as np

from shardmill.kernels.hashing import hash_span
from shardmill.kernels.jit import Bytes, Ints, OutInts, helper
from shardmill.kernels.memory import byte_at, load_word, shift_right
from shardmill.records.wire import read_varint

# How a slot spells its values. The last three have a fixed width.
TEXTS, VARINTS, FLOATS, SIGNED, UNSIGNED = range(5)


@helper
def read_words(data: Bytes, starts: Ints, ends: Ints, tally: Any, words: OutInts) -> None:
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
def add_numbers(tally: Any, words: Ints) -> None:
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
def add_hashes(tally: Any, words: OutInts, table: OutInts) -> None:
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
    place = (hashed >> 1) & (len(table) - 1)
    while table[place] != hashed:
        if not table[place]:
            table[place] = hashed
            return 1
        place = (place + 1) & (len(table) - 1)
    return 0


@helper
def _thin(table: OutInts, threshold: int) -> int:
    """Returns how many hashes are left."""
    left = free = 0
    while table[free]:
        free += 1
    # From a free place on, no hash is put back behind one that is yet to be taken out.
    for step in range(len(table)):
        place = (free + step) & (len(table) - 1)
        hashed, table[place] = table[place], 0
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

"""XXH64 of byte strings, and SplitMix64 of numbers. Splits and shuffle order depend on both."""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from shardmill.kernels.arrays import (
    Spans,
    Strings,
    as_flags,
    empty,
    is_list,
    is_present,
    list_parts,
    numbers_of,
    offsets_of,
)
from shardmill.kernels.jit import Bytes, Ints, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at, load_word, shift_right

_P1, _P2, _P3, _P4, _P5, _STEP, _MIX_1, _MIX_2 = (
    int(np.uint64(constant).astype(np.int64))
    for constant in (
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
        0x9E3779B97F4A7C15,
        0xBF58476D1CE4E5B9,
        0x94D049BB133111EB,
    )
)


def xxh64(strings: Spans, seed: int) -> Ints:
    """The hashes' 64 bits, as signed integers."""
    hashes = empty(strings.size)
    _hash_all(*strings, seed, hashes)
    return hashes


def hash_text(text: str, seed: int) -> int:
    return int(xxh64(Strings.of(pa.array([text.encode(errors="replace")])).spans(), seed)[0])


def hash_rows(columns: Iterable[pa.Array], count: int, seed: int = 0) -> Ints:
    """Equal for equal rows. Structs, maps and decimals count only by whether they are null."""
    hashes = np.zeros(count, np.int64)
    for values in columns:
        numbers = _as_numbers(values, seed)
        hashes += np.where(is_present(values), numbers, _P1) if values.null_count else numbers
        hashes = scrambled(hashes, seed + 1)
    return hashes


def _as_numbers(values: pa.Array, seed: int) -> Ints | int:
    kind = values.type
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return xxh64(Strings.of(values).spans(), seed)
    if is_list(kind):
        offsets, items = list_parts(values)
        ranks = np.arange(len(items)) - offsets[:-1].repeat(np.diff(offsets))
        return np.diff(offsets_of(scrambled(hash_rows([items], len(items)) + ranks, 0))[offsets])
    if kind == pa.bool_():
        return as_flags(values).astype(np.int64)
    if pa.types.is_primitive(kind) and kind != pa.null():
        return numbers_of(values.view(pa.type_for_alias(f"int{kind.bit_width}"))).astype(np.int64)
    return 0


def scrambled(numbers: Ints, seed: int) -> Ints:
    """Distinct numbers give distinct, evenly spread results."""
    results, signed = empty(len(numbers)), (int(seed) + 2**63) % 2**64 - 2**63
    _scramble(np.ascontiguousarray(numbers).view(np.int64), signed, results)
    return results


def as_fraction(hashes: Ints) -> npt.NDArray[np.float64]:
    """The top 53 bits of each hash, as a number in [0, 1)."""
    return (hashes.view(np.uint64) >> np.uint64(11)) * 2.0**-53


@helper
def rotate(word: int, bits: int) -> int:
    return (word << bits) | shift_right(word, 64 - bits)


@helper
def _round(state: int, word: int) -> int:
    return rotate(state + word * _P2, 31) * _P1


@helper
def hash_span(data: Bytes, at: int, end: int, seed: int) -> int:
    size = end - at
    state = seed + _P5
    if size >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while at + 32 <= end:
            a, b = _round(a, load_word(data, at)), _round(b, load_word(data, at + 8))
            c, d = _round(c, load_word(data, at + 16)), _round(d, load_word(data, at + 24))
            at += 32
        state = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18)
        for part in (a, b, c, d):
            state = (state ^ _round(0, part)) * _P1 + _P4
    state += size
    while at + 8 <= end:
        state = rotate(state ^ _round(0, load_word(data, at)), 27) * _P1 + _P4
        at += 8
    if at + 4 <= end:
        word = 0
        for byte in range(4):
            word |= byte_at(data, at + byte) << (8 * byte)
        state = rotate(state ^ (word * _P1), 23) * _P2 + _P3
        at += 4
    while at < end:
        state = rotate(state ^ (byte_at(data, at) * _P5), 11) * _P1
        at += 1
    state = (state ^ shift_right(state, 33)) * _P2
    state = (state ^ shift_right(state, 29)) * _P3
    return state ^ shift_right(state, 32)


@kernel
def _scramble(numbers: Ints, seed: int, results: OutInts) -> None:
    for i in range(len(numbers)):
        z = numbers[i] * _STEP + seed
        z = (z ^ shift_right(z, 30)) * _MIX_1
        z = (z ^ shift_right(z, 27)) * _MIX_2
        results[i] = z ^ shift_right(z, 31)


@kernel
def _hash_all(data: Bytes, starts: Ints, ends: Ints, seed: int, hashes: OutInts) -> None:
    for i in range(len(starts)):
        hashes[i] = hash_span(data, starts[i], ends[i], seed)

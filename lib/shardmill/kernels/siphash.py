"""SipHash-2-4, a keyed hash that cannot be run backwards as XXH64 can, and a search by it."""

import numpy as np

from shardmill.kernels.arrays import Spans, empty
from shardmill.kernels.hashing import rotate
from shardmill.kernels.jit import Bytes, Flags, Ints, OutFlags, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at, load_word, shift_right

SALT_BYTES = 16
_IS_WORD = np.array([bytes([byte]).isalnum() for byte in range(256)])
_BACKSLASH, _PERCENT, _U = b"\\%u"


def siphash(strings: Spans, salt: bytes) -> Ints:
    """The hashes' 64 bits, as signed integers."""
    hashes = empty(strings.size)
    _hash_all(*strings, np.frombuffer(salt, np.int64), hashes)
    return hashes


def has_hashed_word(texts: Spans, salt: bytes, hashes: Ints, lengths: Ints) -> Flags:
    """Which texts hold a string with one of the hashes, other than inside a longer word.

    The strings' `hashes` and their `lengths` both rise.
    """
    found = np.zeros(texts.size, bool)
    if len(hashes):
        _search(*texts, np.frombuffer(salt, np.int64), hashes, lengths, found)
    return found


@helper
def _rounds(a: int, b: int, c: int, d: int, count: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = a + b, c + d
        b, d = rotate(b, 13) ^ a, rotate(d, 16) ^ c
        a, c = rotate(a, 32) + d, c + b
        b, d = rotate(b, 17) ^ c, rotate(d, 21) ^ a
        c = rotate(c, 32)
    return a, b, c, d


@helper
def _hash(data: Bytes, start: int, end: int, salt: Ints) -> int:
    a, b = salt[0] ^ 0x736F6D6570736575, salt[1] ^ 0x646F72616E646F6D
    c, d = salt[0] ^ 0x6C7967656E657261, salt[1] ^ 0x7465646279746573
    for at in range(start, end + 1, 8):
        if at + 8 <= end:
            word = load_word(data, at)
        else:
            word = (end - start) << 56
            for byte in range(end - at):
                word |= byte_at(data, at + byte) << (8 * byte)
        a, b, c, d = _rounds(a, b, c, d ^ word, 2)
        a ^= word
    a, b, c, d = _rounds(a, b, c ^ 0xFF, d, 4)
    return a ^ b ^ c ^ d


@kernel
def _hash_all(data: Bytes, starts: Ints, ends: Ints, salt: Ints, hashes: OutInts) -> None:
    for i in range(len(starts)):
        hashes[i] = _hash(data, starts[i], ends[i], salt)


@helper
def _is_among(number: int, rising: Ints) -> bool:
    low, high = 0, len(rising) - 1
    while low < high:
        middle = shift_right(low + high, 1)
        low, high = (middle + 1, high) if rising[middle] < number else (low, middle)
    return bool(rising[low] == number)


@helper
def _is_inside_word(data: Bytes, at: int) -> bool:
    return bool(_IS_WORD[byte_at(data, at - 1)] and _IS_WORD[byte_at(data, at)])


@helper
def _follows_escape(data: Bytes, start: int, at: int) -> bool:
    r"""Such as \n, %22 or \u0022, whose last character is no part of a word."""
    if at - 2 >= start and byte_at(data, at - 2) == _BACKSLASH:
        return True
    if at - 3 >= start and byte_at(data, at - 3) == _PERCENT:
        return True
    return at - 6 >= start and byte_at(data, at - 6) == _BACKSLASH and byte_at(data, at - 5) == _U


@kernel
def _search(
    data: Bytes, starts: Ints, ends: Ints, salt: Ints, hashes: Ints, lengths: Ints, found: OutFlags
) -> None:
    for i in range(len(starts)):
        for at in range(starts[i], ends[i]):
            is_inside = at > starts[i] and _is_inside_word(data, at)
            if is_inside and not _follows_escape(data, starts[i], at):
                continue
            for index in range(len(lengths)):
                end = at + lengths[index]
                if end > ends[i]:
                    break
                if end == ends[i] or not _is_inside_word(data, end):
                    found[i] |= _is_among(_hash(data, at, end, salt), hashes)
            if found[i]:
                break

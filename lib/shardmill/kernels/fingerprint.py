"""FarmHash's Fingerprint64, the hash behind TensorFlow's `to_hash_bucket_fast`."""

import numpy as np

from shardmill.kernels.arrays import Strings, empty
from shardmill.kernels.jit import Bytes, Ints, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at, load_word, shift_right


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


_K0, _K1, _K2 = map(_signed, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_SEED = 81
# The state before a long string's first block.
_X, _Y = _signed(_SEED * _K2), _signed(_SEED * _K1 + 113)
_UNMIXED_Z = (_Y * _K2 + 113) % 2**64
_Z = _signed((_UNMIXED_Z ^ _UNMIXED_Z >> 47) * _K2)

type _State = tuple[int, int, int, int, int, int, int]


def hash_buckets(strings: Strings, count: int) -> Ints:
    """Each string's fingerprint, taken without a sign, modulo `count`."""
    buckets = empty(len(strings.offsets) - 1)
    _hash_buckets(*strings, count, buckets)
    return buckets


@kernel
def _hash_buckets(data: Bytes, offsets: Ints, count: int, buckets: OutInts) -> None:
    for i in range(len(buckets)):
        start, end = offsets[i], offsets[i + 1]
        if end - start <= 16:
            word = _of_short(data, start, end)
        elif end - start <= 64:
            word = _of_medium(data, start, end)
        else:
            word = _of_long(data, start, end)
        buckets[i] = np.uint64(word) % np.uint64(count)


@helper
def _rotate_right(word: int, bits: int) -> int:
    return shift_right(word, bits) | (word << (64 - bits))


@helper
def _mix(word: int) -> int:
    return word ^ shift_right(word, 47)


@helper
def _combine(first: int, second: int, factor: int) -> int:
    return _mix((second ^ _mix((first ^ second) * factor)) * factor) * factor


@helper
def _half_word(data: Bytes, at: int) -> int:
    low = byte_at(data, at) | byte_at(data, at + 1) << 8
    return low | byte_at(data, at + 2) << 16 | byte_at(data, at + 3) << 24


@helper
def _of_short(data: Bytes, start: int, end: int) -> int:
    size = end - start
    factor = _K2 + 2 * size
    if size >= 8:
        a, b = load_word(data, start) + _K2, load_word(data, end - 8)
        first, second = _rotate_right(b, 37) * factor + a, (_rotate_right(a, 25) + b) * factor
        return _combine(first, second, factor)
    if size >= 4:
        return _combine(size + (_half_word(data, start) << 3), _half_word(data, end - 4), factor)
    if size:
        y = byte_at(data, start) + (byte_at(data, start + (size >> 1)) << 8)
        z = size + (byte_at(data, end - 1) << 2)
        return _mix(y * _K2 ^ z * _K0) * _K2
    return _K2


@helper
def _of_medium(data: Bytes, start: int, end: int) -> int:
    size = end - start
    factor = _K2 + 2 * size
    a, b = load_word(data, start) * (_K1 if size <= 32 else _K2), load_word(data, start + 8)
    c, d = load_word(data, end - 8) * factor, load_word(data, end - 16) * _K2
    y = _rotate_right(a + b, 43) + _rotate_right(c, 30) + d
    z = _combine(y, a + _rotate_right(b + _K2, 18) + c, factor)
    if size <= 32:
        return z
    e, f = load_word(data, start + 16) * factor, load_word(data, start + 24)
    g, h = (y + load_word(data, end - 32)) * factor, (z + load_word(data, end - 24)) * factor
    first = _rotate_right(e + f, 43) + _rotate_right(g, 30) + h
    return _combine(first, e + _rotate_right(f + a, 18) + g, factor)


@helper
def _of_long(data: Bytes, start: int, end: int) -> int:
    state = (_X + load_word(data, start), _Y, _Z, 0, 0, 0, 0)
    for at in range(start, end - 64, 64):
        state = _after_block(data, at, state, _K1, 1)
    # The last block ends with the string, so it may overlap the one before it.
    x, y, z, v0, v1, w0, w1 = state
    factor = _K1 + ((z & 0xFF) << 1)
    w0 += (end - start - 1) & 63
    state = (x, y, z, v0 + w0, v1, v0 + 2 * w0, w1)
    x, y, z, v0, v1, w0, w1 = _after_block(data, end - 64, state, factor, 9)
    first = _combine(v0, w0, factor) + _mix(y) * _K0 + z
    return _combine(first, _combine(v1, w1, factor) + x, factor)


@helper
def _after_block(data: Bytes, at: int, state: _State, factor: int, weight: int) -> _State:
    x, y, z, v0, v1, w0, w1 = state
    x = (_rotate_right(x + y + v0 + load_word(data, at + 8), 37) * factor) ^ (w1 * weight)
    y = _rotate_right(y + v1 + load_word(data, at + 48), 42) * factor
    y += v0 * weight + load_word(data, at + 40)
    z = _rotate_right(z + w0, 33) * factor
    v0, v1 = _of_half_block(data, at, v1 * factor, x + w0)
    w0, w1 = _of_half_block(data, at + 32, z + w1, y + load_word(data, at + 16))
    return z, y, x, v0, v1, w0, w1


@helper
def _of_half_block(data: Bytes, at: int, a: int, b: int) -> tuple[int, int]:
    first, last = a + load_word(data, at), load_word(data, at + 24)
    three = first + load_word(data, at + 8) + load_word(data, at + 16)
    return three + last, _rotate_right(b + first + last, 21) + _rotate_right(three, 44) + first

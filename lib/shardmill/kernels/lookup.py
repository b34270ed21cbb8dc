"""A hash table from values to their places in a list, which is built once and asked often."""

import secrets

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Strings, empty, is_present, numbers_of
from shardmill.kernels.hashing import xxh64
from shardmill.kernels.jit import Bytes, Flags, Ints, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at, load_word, prefetch

_NUMBER = 0xFFFFFFFF
"""The low half of a slot is a place plus 1, or 0 if it is free. The rest is of the value's hash."""
_AHEAD = 16


class Lookup:
    """Of distinct int64s or byte strings. A null takes up a place, and is never found."""

    def __init__(self, values: pa.Array) -> None:
        self._seed = secrets.randbits(63)  # So that no values can be chosen to collide.
        self._known = _as_strings(values)
        self._slots = np.zeros(2 << len(values).bit_length(), np.int64)
        _insert(xxh64(self._known.spans(), self._seed), is_present(values), self._slots)

    def places(self, values: pa.Array) -> Ints:
        """-1 for a value that is not in the list."""
        strings, places = _as_strings(values), empty(len(values))
        _find(self._slots, *self._known, xxh64(strings.spans(), self._seed), *strings, places)
        return places


def _as_strings(values: pa.Array) -> Strings:
    if values.type != pa.int64():
        return Strings.of(values)
    return Strings(numbers_of(values).view(np.uint8), np.arange(0, 8 * len(values) + 1, 8))


@kernel
def _insert(hashes: Ints, present: Flags, slots: OutInts) -> None:
    mask = len(slots) - 1
    for place in range(len(hashes)):
        if present[place]:
            slot = hashes[place] & mask
            while slots[slot]:
                slot = (slot + 1) & mask
            slots[slot] = hashes[place] & ~_NUMBER | place + 1


@kernel
def _find(
    slots: Ints,
    known: Bytes,
    bounds: Ints,
    hashes: Ints,
    data: Bytes,
    offsets: Ints,
    places: OutInts,
) -> None:
    mask, last = len(slots) - 1, len(hashes) - 1
    for i in range(len(hashes)):
        # A rare value's slot, bounds and bytes would miss the cache one after another.
        prefetch(slots, hashes[min(i + 3 * _AHEAD, last)] & mask)
        prefetch(bounds, slots[hashes[min(i + 2 * _AHEAD, last)] & mask] & _NUMBER)
        prefetch(known, bounds[slots[hashes[min(i + _AHEAD, last)] & mask] & _NUMBER] - 1)
        slot = hashes[i] & mask
        while True:
            place = places[i] = (slots[slot] & _NUMBER) - 1
            is_alike = not (slots[slot] ^ hashes[i]) & ~_NUMBER
            if place < 0 or (is_alike and _is_same(known, bounds, place, data, offsets, i)):
                break
            slot = (slot + 1) & mask


@helper
def _is_same(known: Bytes, bounds: Ints, place: int, data: Bytes, offsets: Ints, i: int) -> bool:
    first, at, end = bounds[place], offsets[i], offsets[i + 1]
    if bounds[place + 1] - first != end - at:
        return False
    while at + 8 <= end and load_word(known, first) == load_word(data, at):
        first, at = first + 8, at + 8
    while at < end and byte_at(known, first) == byte_at(data, at):
        first, at = first + 1, at + 1
    return bool(at == end)

"""A hash table from values to their places in a list, which is built once and asked often."""

import secrets

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Strings, empty, is_present, numbers_of
from shardmill.kernels.hashing import scrambled, xxh64
from shardmill.kernels.jit import Bytes, Flags, Grid, Ints, OutGrid, OutInts, helper, kernel
from shardmill.kernels.memory import byte_at, load_word

ABSENT = -1
_HASH, _PLACE = range(2)
_NO_STRINGS = Strings(np.empty(0, np.uint8), np.empty(0, np.int64))


class Lookup:
    """Of distinct int64s or byte strings. A null takes up a place, and is never found."""

    def __init__(self, values: pa.Array) -> None:
        self._seed = secrets.randbits(63)  # So that no values can be chosen to collide.
        hashes, strings = self._hashed(values)
        self._strings = Strings(*map(np.array, strings))
        self._slots = np.full((2 << len(values).bit_length(), 2), ABSENT, np.int64)
        _insert(hashes, is_present(values), self._slots)

    def places(self, values: pa.Array) -> Ints:
        """ABSENT for a value that is not in the list."""
        hashes, strings = self._hashed(values)
        places = empty(len(values))
        _find(self._slots, *self._strings, hashes, *strings, places)
        return places

    def _hashed(self, values: pa.Array) -> tuple[Ints, Strings]:
        if values.type == pa.int64():  # No two numbers have the same hash.
            return scrambled(numbers_of(values), self._seed), _NO_STRINGS
        strings = Strings.of(values)
        return xxh64(strings.spans(), self._seed), strings


@kernel
def _insert(hashes: Ints, present: Flags, slots: OutGrid) -> None:
    for place in range(len(hashes)):
        if present[place]:
            slot = hashes[place] & (len(slots) - 1)
            while slots[slot, _PLACE] != ABSENT:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot, _HASH], slots[slot, _PLACE] = hashes[place], place


@kernel
def _find(
    slots: Grid,
    known: Bytes,
    known_offsets: Ints,
    hashes: Ints,
    data: Bytes,
    offsets: Ints,
    places: OutInts,
) -> None:
    # No load of this loop waits for another, so a large table's cache misses overlap.
    for i in range(len(hashes)):
        places[i] = slots[hashes[i] & (len(slots) - 1), _PLACE]
    for i in range(len(hashes)):
        slot = hashes[i] & (len(slots) - 1)
        while places[i] != ABSENT and not (
            slots[slot, _HASH] == hashes[i]
            and (not len(offsets) or _is_same(known, known_offsets, places[i], data, offsets, i))
        ):
            slot = (slot + 1) & (len(slots) - 1)
            places[i] = slots[slot, _PLACE]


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

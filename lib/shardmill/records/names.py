"""Looking up the keys of JSON objects and Examples inside a kernel."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Strings
from shardmill.kernels.hashing import hash_span, xxh64
from shardmill.kernels.jit import Bytes, Ints, helper
from shardmill.kernels.memory import byte_at


class Names(NamedTuple):
    """An open-addressed hash table from a name to its index."""

    text: Bytes
    offsets: Ints
    table: Ints


def name_table(names: Sequence[str]) -> Names:
    return _name_table(tuple(names))


@lru_cache(maxsize=256)
def _name_table(names: tuple[str, ...]) -> Names:
    strings = Strings.of(pa.array(names, pa.large_string()))
    table = np.full(4 << len(names).bit_length(), -1, np.int64)
    for index, slot in enumerate(xxh64(strings.spans(), 0) % len(table)):
        while table[slot] >= 0:
            slot = (slot + 1) % len(table)
        table[slot] = index
    return Names(*strings, table)


@helper
def _is_name(text: Bytes, offsets: Ints, index: int, data: Bytes, start: int, end: int) -> bool:
    first = offsets[index]
    if offsets[index + 1] - first != end - start:
        return False
    while start < end and byte_at(text, first) == byte_at(data, start):
        first += 1
        start += 1
    return start == end


@helper
def find_name(
    text: Bytes, offsets: Ints, table: Ints, guess: int, data: Bytes, start: int, end: int
) -> int:
    """The index of the name data[start:end], or -1. A right guess saves the hashing."""
    if guess < len(offsets) - 1 and _is_name(text, offsets, guess, data, start, end):
        return guess
    slot = hash_span(data, start, end, 0) & (len(table) - 1)
    while table[slot] >= 0 and not _is_name(text, offsets, table[slot], data, start, end):
        slot = (slot + 1) & (len(table) - 1)
    index: int = table[slot]
    return index

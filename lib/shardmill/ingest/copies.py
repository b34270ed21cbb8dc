"""Telling equal rows apart, by counting how often each key has come."""

import numpy as np

from shardmill.kernels.jit import Ints, OutGrid, OutInts, kernel


class Copies:
    def __init__(self) -> None:
        self._table, self._keys = np.zeros((0, 2), np.int64), 0

    def count(self, keys: Ints) -> Ints:
        """For each key, 1 if it is new, 2 if it has come once before, and so on."""
        if (places := 2 * (self._keys + len(keys))) > len(self._table):
            known, counts = self._table[self._table[:, 1] > 0].T.copy()
            self._table = np.zeros((1 << places.bit_length(), 2), np.int64)
            _add(known, counts, self._table)
        counts = np.ones(len(keys), np.int64)
        self._keys += _add(keys, counts, self._table)
        return counts


@kernel
def _add(keys: Ints, counts: OutInts, table: OutGrid) -> int:
    """Turns the counts into running totals. Returns the number of new keys, which are hashes."""
    new, last = 0, len(table) - 1
    for i in range(len(keys)):
        place = keys[i] & last
        while table[place, 1] and table[place, 0] != keys[i]:
            place = (place + 1) & last
        new += table[place, 1] == 0
        counts[i] += table[place, 1]
        table[place, 0], table[place, 1] = keys[i], counts[i]
    return new

"""A bucket's rows in the order of their keys, in bounded memory however large it turns out."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Self

import numpy as np

from shardmill.ingest.blocks import by_bucket, from_blocks, to_blocks, unpack
from shardmill.ingest.layout import BUCKET_BYTES
from shardmill.ingest.rows import Rows
from shardmill.kernels.arrays import empty
from shardmill.kernels.jit import Bytes

_MOST_HELD_BYTES = 256 << 20


class Spill:
    """Blocks by number. Past `most_held` bytes, they wait in a temporary file."""

    def __init__(self, most_held: int) -> None:
        self._file = tempfile.SpooledTemporaryFile(most_held)  # noqa: SIM115 - closed on exit.
        self._ranges: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def numbers(self) -> list[int]:
        return sorted(self._ranges)

    def add(self, number: int, blocks: Bytes) -> None:
        self._ranges[number].append((self.size, len(blocks)))
        self.size += self._file.write(blocks.data)

    def read(self, number: int) -> Iterator[Bytes]:
        """To be called once all blocks have been added."""
        for start, size in self._ranges[number]:
            blocks = empty(size, np.uint8)
            self._file.seek(start)
            self._file.readinto(blocks.data)
            yield blocks


def sorted_rows(blocks: Iterable[Bytes], split: int) -> Iterator[Rows]:
    """One part, unless the size was estimated too low: the input's start need not be typical."""
    held, size, blocks = [], 0, iter(blocks)
    for part in blocks:
        held.append(part)
        if (size := size + len(part)) > _MOST_HELD_BYTES:
            break
    # Each is let go as it is taken.
    taken = (held.pop() for _ in range(len(held)))
    if size > _MOST_HELD_BYTES:
        yield from _by_ranges(chain(taken, blocks), split)
    else:
        yield from_blocks(taken, split)


def _by_ranges(blocks: Iterable[Bytes], split: int) -> Iterator[Rows]:
    with Spill(1) as whole, Spill(1) as ranges:
        low, high = 2**64, 0
        for part in blocks:
            unsigned = unpack(part)[0].view(np.uint64)
            low, high = min(low, int(unsigned.min())), max(high, int(unsigned.max()))
            whole.add(0, part)
        width = (high - low) // math.ceil(whole.size / BUCKET_BYTES) + 1
        for part in whole.read(0):
            keys, cells = unpack(part)
            numbers = ((keys.view(np.uint64) - low) // width).astype(np.int64)
            for number, runs in by_bucket([to_blocks(Rows(keys, numbers, cells), numbers)]):
                ranges.add(number, next(runs))
        for number in ranges.numbers:
            yield from_blocks(ranges.read(number), split)

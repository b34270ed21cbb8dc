"""Batches, with where they came from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.dataset.store import Day, day_name
from shardmill.kernels.hashing import hash_text, scrambled
from shardmill.kernels.jit import Ints
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, numbered
from shardmill.sources.joining import bundled, form_of, joined
from shardmill.sources.reader import read_split
from shardmill.sources.splits import FileSplit

LINE_BITS = 40
_SMALL_FILE_BYTES, _JOINED_BYTES = 2 << 20, 6 << 20
_BATCH_COST = 16 << 10


class InputBatch(NamedTuple):
    batch: Batch
    origin: str
    split: int
    keys: Ints | None = None
    """From each row's file and place in it; None where Spark keeps no order to rely on."""
    is_cut: bool = False
    """Whether the file goes on in another split."""
    parts: Sequence[InputBatch] = ()
    """The parcels of small files that this one joins; `origin` and `split` are the first's."""
    offset: int = 0
    """Makes the rows' numbers rise through the file, where Spark hands it over in blocks."""

    @property
    def positions(self) -> Ints:
        """Numbers that rise through the whole input."""
        splits = self._for_rows([part.split for part in self._parts])
        return self.batch.numbers + self.offset + (splits << LINE_BITS)

    @property
    def is_from_file(self) -> bool:
        return self._parts[0].batch.file is not None

    def origins_of(self, rows: Ints) -> pa.Array:
        origins = pa.array([part.origin for part in self._parts])
        return origins.take(self._for_rows(range(len(origins)))[rows])

    @property
    def _parts(self) -> Sequence[InputBatch]:
        return self.parts or [self]

    def _for_rows(self, of_parts: Sequence[int]) -> Ints:
        return np.repeat(of_parts, [len(part.batch) for part in self._parts])


def read_splits(
    splits: Iterable[FileSplit], source: Source, requests: list[Request], most_rows: int, day: Day
) -> Iterator[InputBatch]:
    def read(split: FileSplit) -> Iterator[InputBatch]:
        file, count = split.file, 0
        seed = hash_text(f"{day_name(day)}\0{file.relative}\0{split.start}", 0)
        for batch in read_split(split, source, requests, most_rows):
            keys = scrambled(numbered(count, len(batch)), seed)
            yield InputBatch(batch, str(file.location), split.number, keys, split.end < file.size)
            count += len(batch)

    for are_small, run in groupby(splits, _is_small_file):
        parcels = (parcel for split in run for parcel in read(split))
        yield from _together(parcels, most_rows) if are_small else parcels


def _is_small_file(split: FileSplit) -> bool:
    return split.is_whole and split.file.size <= _SMALL_FILE_BYTES


def _together(parcels: Iterable[InputBatch], most_rows: int) -> Iterator[InputBatch]:
    def share(parcel: InputBatch) -> float:
        batch = parcel.batch
        return max((batch.unpacked + _BATCH_COST) / _JOINED_BYTES, len(batch) / most_rows)

    for _, alike in groupby(parcels, lambda parcel: form_of(parcel.batch)):
        yield from map(_as_one, bundled(alike, share))


def _as_one(parcels: list[InputBatch]) -> InputBatch:
    if len(parcels) == 1:
        return parcels[0]
    keys = np.concatenate([parcel.keys for parcel in parcels if parcel.keys is not None])
    return parcels[0]._replace(batch=joined([p.batch for p in parcels]), keys=keys, parts=parcels)

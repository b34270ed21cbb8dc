"""Batches, with where they came from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.dataset.store import day_name
from shardmill.ingest.job import Job
from shardmill.ingest.sources.batch import Batch, Request, numbered
from shardmill.ingest.sources.joining import bundled, form_of, joined
from shardmill.ingest.sources.pieces import Piece
from shardmill.ingest.sources.reader import read_piece
from shardmill.records.hashing import hash_text, scrambled
from shardmill.records.jit import Ints
from shardmill.schema.source import Source

LINE_BITS = 40
_SMALL_FILE_BYTES, _JOINED_BYTES = 2 << 20, 6 << 20
_BATCH_COST = 16 << 10


class Parcel(NamedTuple):
    batch: Batch
    origin: str
    piece: int
    keys: Ints | None = None
    """From each row's file and place in it; None where Spark keeps no order to rely on."""
    is_cut: bool = False
    """Whether the file goes on in another piece."""
    parts: Sequence[Parcel] = ()
    """The parcels of small files that this one joins; `origin` and `piece` are the first's."""
    offset: int = 0
    """Makes the rows' numbers rise through the file, where Spark hands it over in blocks."""

    @property
    def positions(self) -> Ints:
        """Numbers that rise through the whole input."""
        pieces = self._for_rows([part.piece for part in self._parts])
        return self.batch.numbers + self.offset + (pieces << LINE_BITS)

    @property
    def is_from_file(self) -> bool:
        return self._parts[0].batch.file is not None

    def origins_of(self, rows: Ints) -> pa.Array:
        origins = pa.array([part.origin for part in self._parts])
        return origins.take(self._for_rows(range(len(origins)))[rows])

    @property
    def _parts(self) -> Sequence[Parcel]:
        return self.parts or [self]

    def _for_rows(self, of_parts: Sequence[int]) -> Ints:
        return np.repeat(of_parts, [len(part.batch) for part in self._parts])


def read_parcels(
    pieces: Iterable[Piece], job: Job, source: Source, requests: list[Request]
) -> Iterator[Parcel]:
    most_rows = job.batch_rows(requests)

    def read(piece: Piece) -> Iterator[Parcel]:
        file, count = piece.file, 0
        seed = hash_text(f"{day_name(job.day)}\0{file.relative}\0{piece.start}", 0)
        for batch in read_piece(piece, source, requests, most_rows):
            keys = scrambled(numbered(count, len(batch)), seed)
            yield Parcel(batch, str(file.place), piece.number, keys, piece.end < file.size)
            count += len(batch)

    for are_small, run in groupby(pieces, _is_small_file):
        parcels = (parcel for piece in run for parcel in read(piece))
        yield from _together(parcels, most_rows) if are_small else parcels


def _is_small_file(piece: Piece) -> bool:
    return piece.is_whole and piece.file.size <= _SMALL_FILE_BYTES


def _together(parcels: Iterable[Parcel], most_rows: int) -> Iterator[Parcel]:
    def share(parcel: Parcel) -> float:
        batch = parcel.batch
        return max((batch.unpacked + _BATCH_COST) / _JOINED_BYTES, len(batch) / most_rows)

    for _, alike in groupby(parcels, lambda parcel: form_of(parcel.batch)):
        yield from map(_as_one, bundled(alike, share))


def _as_one(parcels: list[Parcel]) -> Parcel:
    if len(parcels) == 1:
        return parcels[0]
    keys = np.concatenate([parcel.keys for parcel in parcels if parcel.keys is not None])
    return parcels[0]._replace(batch=joined([p.batch for p in parcels]), keys=keys, parts=parcels)

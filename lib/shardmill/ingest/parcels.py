"""Batches, with where they came from."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardmill.dataset.store import Day, day_name
from shardmill.ingest.sources.batch import Batch, Request, numbered
from shardmill.ingest.sources.pieces import Piece
from shardmill.ingest.sources.reader import read_piece
from shardmill.records.hashing import hash_text, scrambled
from shardmill.records.jit import Ints
from shardmill.schema.source import Source

LINE_BITS = 40


class Parcel(NamedTuple):
    batch: Batch
    origin: str
    piece: int
    keys: Ints | None = None
    """From each row's file and place in it; None where Spark keeps no order to rely on."""
    is_cut: bool = False
    """Whether the file goes on in another piece."""

    @property
    def positions(self) -> Ints:
        """Numbers that rise through the whole input."""
        return self.batch.numbers + (self.piece << LINE_BITS)


def read_parcels(
    pieces: Iterable[Piece], source: Source, requests: list[Request], day: Day
) -> Iterator[Parcel]:
    for piece in pieces:
        file, count = piece.file, 0
        seed = hash_text(f"{day_name(day)}\0{file.relative}\0{piece.start}", 0)
        for batch in read_piece(piece, source, requests):
            keys = scrambled(numbered(count, len(batch)), seed)
            yield Parcel(batch, str(file.place), piece.number, keys, piece.end < file.size)
            count += len(batch)

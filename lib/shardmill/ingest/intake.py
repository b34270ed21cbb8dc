"""A task's first half: batches in; keyed, encoded rows and entries for the ledger out."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardmill.dataset.manifest import Accounts
from shardmill.ingest.conform.conformer import Conformer
from shardmill.ingest.job import Job
from shardmill.ingest.ledger import Tally, rejects_entry
from shardmill.ingest.rows import Rows
from shardmill.ingest.sources.batch import Batch, numbered
from shardmill.ingest.sources.faults import Report
from shardmill.ingest.sources.pieces import Piece
from shardmill.ingest.sources.reader import read_piece
from shardmill.ingest.splitting import assign_splits
from shardmill.records.arrays import is_present
from shardmill.records.cells import encode_cells
from shardmill.records.hashing import scrambled, xxh64
from shardmill.records.jit import Ints
from shardmill.schema.schema import Schema


class Intake:
    def __init__(self, job: Job) -> None:
        self._job, pipeline = job, job.pipeline
        self._schema = Schema.model_construct(
            features=pipeline.features, record=pipeline.output.record
        )
        keys = {pipeline.splits.by: pipeline.column(pipeline.splits.by)} if pipeline.splits else {}
        days = (job.day, job.day) if job.day else None
        self._conformer = Conformer(
            pipeline, pipeline.features | keys, where=pipeline.where, days=days
        )
        self.requests = self._conformer.requests
        self._accounts = Accounts()
        self._extents: dict[int, int] = {}

    def from_pieces(self, pieces: Iterable[Piece]) -> Iterator[Rows]:
        """A row's key comes from its file and its place there, so equal rows spread evenly."""
        for piece in pieces:
            seed, count = self._job.seed_for(piece.file.relative, piece.start), 0
            batches = read_piece(piece, self._job.pipeline.source, self.requests)
            for batch in batches:
                keys = scrambled(numbered(count, len(batch)), seed)
                yield from self.take(batch, keys, str(piece.file.place), piece.number)
                count += len(batch)
                if piece.end < piece.file.size:
                    self._extents[piece.number] = batch.extent
        yield self._tally()

    def from_batches(self, batches: Iterable[Batch], origin: str, partition: int) -> Iterator[Rows]:
        """A row's key comes from its content, since Spark keeps no order: equal rows share it."""
        for batch in batches:
            yield from self.take(batch, None, origin, partition)
        yield self._tally()

    def take(self, batch: Batch, keys: Ints | None, origin: str, piece: int) -> Iterator[Rows]:
        if not len(batch):
            return
        columns, faults = self._conformer(batch), batch.faults
        splits = self._splits(columns, batch)
        cells = encode_cells(self._schema, columns).spans()
        if keys is None:
            keys = scrambled(xxh64(cells, self._job.seed_for()) + splits, 0)
        kept = ~(faults.rejected | faults.ignored)
        self._accounts += Accounts(
            read=len(batch), filtered=int(faults.ignored.sum()), rejected=int(faults.rejected.sum())
        )
        if kept.any():
            yield Rows(keys, splits, cells).where(kept)
        if faults.rejected.any():
            yield rejects_entry(batch, origin, piece)

    def _splits(self, columns: Mapping[str, pa.Array], batch: Batch) -> Ints:
        pipeline = self._job.pipeline
        if pipeline.splits is None:
            return np.zeros(len(batch), np.int64)
        keys = columns[pipeline.splits.by]
        report = Report(batch.faults, pipeline.splits.by)
        report(~is_present(keys), "has no value, so the row belongs to no split")
        return assign_splits(keys, pipeline.splits, pipeline.source.timezone)

    def _tally(self) -> Rows:
        found, nearby = self._conformer.found, self._conformer.nearby
        return Tally(rows=self._accounts, found=found, nearby=nearby, extents=self._extents).entry()

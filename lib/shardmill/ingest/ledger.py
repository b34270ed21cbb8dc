"""Counts and rejected rows. They cross the shuffle as rows do, so a retry never counts twice."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from shardmill.conform.conformer import Conformer
from shardmill.dataset.manifest import Accounts
from shardmill.dataset.rejects import REJECTS
from shardmill.dataset.storage import Location
from shardmill.ingest.rows import Rows
from shardmill.kernels.arrays import numbers_of, single_chunk
from shardmill.sources.input_batch import LINE_BITS, InputBatch

TALLY = -1
"""The key of an entry that holds a tally; that of rejects is their position in the input."""
_ROW_GROUP_BYTES = 16 << 20
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class Tally(BaseModel):
    """What some tasks saw."""

    rows: Accounts = Accounts()
    found: set[str] = set()
    """The source columns that some row has."""
    nearby: set[str] = set()
    """Other columns, to suggest for one that no row has."""
    extents: dict[int, int] = {}
    """The number of lines in each piece that its file goes on after."""

    def entry(self) -> Rows:
        return Rows.for_ledger(TALLY, self.model_dump_json().encode())

    def add(self, other: Tally) -> None:
        self.rows += other.rows
        self.found |= other.found
        self.nearby |= other.nearby
        self.extents |= other.extents


class Clerk:
    """Keeps one task's accounts."""

    def __init__(self, conformer: Conformer, *, after_transform: bool = False) -> None:
        self._conformer, self._after_transform = conformer, after_transform
        self._tally = Tally()

    def note(self, parcel: InputBatch) -> Iterator[Rows]:
        """Count a parcel that has been conformed, and give the entry for its rejects, if any."""
        count, faults = len(parcel.batch), parcel.batch.faults
        # A transform's input was counted as read and as removed; its output takes that back.
        came = (
            Accounts(removed={"transform": -count})
            if self._after_transform
            else Accounts(read=count)
        )
        went = Accounts(filtered=int(faults.ignored.sum()), rejected=int(faults.rejected.sum()))
        self._tally.rows += came + went
        if parcel.is_cut:
            self._tally.extents[parcel.split] = parcel.batch.extent
        if went.rejected:
            yield _rejects_entry(parcel)

    def tally(self) -> Rows:
        self._tally.add(Tally(found=self._conformer.found, nearby=self._conformer.nearby))
        return self._tally.entry()


def _rejects_entry(parcel: InputBatch) -> Rows:
    batch, faults = parcel.batch, parcel.batch.faults.table()
    rows = numbers_of(single_chunk(faults["row"]))
    place = [parcel.origins_of(rows), pa.array(batch.numbers[rows])]
    columns = [*place, *faults.select(["feature", "reason", "value"]).columns, batch.raw(rows)]
    table = pa.table(columns, names=REJECTS.names).cast(REJECTS).combine_chunks()
    entry = pa.BufferOutputStream()
    # Each row repeats its file and reason, which can be a hundred times as long as the row.
    with pa.ipc.new_stream(entry, REJECTS, options=_COMPRESSED) as writer:
        writer.write_table(table)
    return Rows.for_ledger(int(parcel.positions[0]), entry.getvalue().to_pybytes())


def settle(entries: Iterable[Rows], rejects: Location, cut_from: Mapping[int, int]) -> Tally:
    """Add up the tallies, and write the rejects in the order of the input.

    `cut_from` gives, for each piece that does not start its file, the piece that does.
    """
    total, spooled = Tally(), []
    with tempfile.TemporaryFile() as spool:
        for rows in entries:
            for index, order in enumerate(rows.keys.tolist()):
                content = rows.cells.bytes_at(index)
                if order == TALLY:
                    total.add(Tally.model_validate_json(content))
                else:
                    spooled.append((order, spool.tell(), spool.write(content)))
        if spooled:
            lines = np.zeros(max([*cut_from, *total.extents], default=0) + 2, np.int64)
            lines[[piece + 1 for piece in total.extents]] = list(total.extents.values())
            lines = lines.cumsum()
            above = {piece: lines[piece] - lines[first] for piece, first in cut_from.items()}
            _write_rejects(spool, sorted(spooled), above, rejects)
    return total


def _write_rejects(
    spool: IO[bytes], spooled: list[tuple[int, int, int]], above: Mapping[int, int], place: Location
) -> None:
    with place.create() as stream, pq.ParquetWriter(stream, REJECTS, compression="zstd") as writer:
        group, size = [], 0
        for index, (order, offset, length) in enumerate(spooled, 1):
            spool.seek(offset)
            batch = pa.ipc.open_stream(spool.read(length)).read_next_batch()
            lines = numbers_of(batch["line"]) + above.get(order >> LINE_BITS, 0)
            group.append(batch.set_column(1, REJECTS.field("line"), pa.array(lines)))
            size += batch.nbytes
            if size > _ROW_GROUP_BYTES or index == len(spooled):
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0

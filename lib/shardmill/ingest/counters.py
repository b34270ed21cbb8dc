"""Counts and rejected rows. They travel as blocks, as rows do, so a retry never counts twice."""

import tempfile
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from shardmill.conform.cursor import plain
from shardmill.dataset.manifest import Accounts
from shardmill.dataset.rejects import REJECTS
from shardmill.dataset.storage import Location
from shardmill.engines.block_files import append
from shardmill.engines.engine import Blocks, addressed, by_address, each_block
from shardmill.kernels.arrays import Spans, Strings, numbers_of, offsets_of, single_chunk
from shardmill.kernels.hashing import hash_rows, xxh64
from shardmill.kernels.jit import Flags, Ints
from shardmill.sources.batch import LINE_BITS, Batch, Request, root_names
from shardmill.sources.json_values import Json
from shardmill.sources.reader import bundled

COUNTERS = -1
"""Their partition. Counts have the rank 0 in it, and rejects 1."""
_HASHED_COLUMNS = 4  # Enough to tell other rows from the same ones, at no cost that shows.
_ROW_GROUP_BYTES = 16 << 20
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class Counters(BaseModel):
    """What some tasks saw."""

    rows: Accounts = Accounts()
    found: set[str] = set()
    """The source columns that some row has."""
    nearby: set[str] = set()
    """Other columns, to suggest for one that no row has."""
    extents: dict[int, int] = {}
    """The number of lines in each split that its file goes on after."""
    files: dict[str, list[int]] = {}
    """By each file's URI: its rows, those that were used, and their checksum."""
    sizes: dict[int, list[int]] = {}
    """By split: the rows and their cells' bytes, and the same of the negatives among them."""

    def add(self, other: Counters) -> None:
        self.rows += other.rows
        self.found |= other.found
        self.nearby |= other.nearby
        self.extents |= other.extents
        for uri, counts in other.files.items():
            add_to(self.files, uri, counts)
        for split, sizes in other.sizes.items():
            add_to(self.sizes, split, sizes)

    def count_rows(self, batch: Batch, *, after_transform: bool = False) -> Blocks:
        """For a batch that has been conformed. Gives the block of its rejects, if it has any."""
        count, faults = len(batch), batch.faults
        # A transform's input was counted as read and as removed; its output takes that back.
        came = Accounts(removed={"transform": -count}) if after_transform else Accounts(read=count)
        went = Accounts(filtered=int(faults.ignored.sum()), rejected=int(faults.rejected.sum()))
        self.rows += came + went
        if batch.is_cut:
            self.extents[batch.split] = batch.extent
        if went.rejected:
            yield _rejects_block(batch)

    def count_files(self, batch: Batch, used: Flags, requests: list[Request]) -> None:
        """What a later rebuild of the day is compared with."""
        edges = offsets_of(np.array([len(part) for part in batch.parts]))
        hashes = _row_hashes(batch, requests) * used
        totals = np.diff([edges, offsets_of(used)[edges], offsets_of(hashes)[edges]]).T
        for part, total in zip(batch.parts, totals.tolist(), strict=True):
            assert part.file
            add_to(self.files, part.file.location.uri, total)

    def block(self) -> pa.RecordBatch:
        return _block(self.model_dump_json().encode(), 0)


def add_to[K](totals: dict[K, list[int]], key: K, numbers: list[int]) -> None:
    """In 64 bits, so a checksum wraps round."""
    totals[key] = np.add(totals.get(key, 0), numbers, dtype=np.int64).tolist()


def add_up(blocks: Blocks, on_rejects: Callable[[pa.Buffer], None] = lambda _: None) -> Counters:
    total = Counters()
    for _, rank, batches in by_address(blocks):
        for block in each_block(batches):
            if rank:
                on_rejects(block)
            else:
                total.add(Counters.model_validate_json(block.to_pybytes()))
    return total


def write_rejects(blocks: Blocks, location: Location, cut_from: Mapping[int, int]) -> Counters:
    """In the order of the input, if there are any. Returns the sum of the counts.

    `cut_from` gives, for each split that does not start its file, the split that does.
    """
    with tempfile.TemporaryFile() as spool:
        spooled = []

        def keep(block: pa.Buffer) -> None:
            spooled.append((int.from_bytes(block[:8]), append(spool, block[8:]), block.size - 8))

        total = add_up(blocks, keep)
        if not spooled:
            return total
        lines = np.zeros(max([*cut_from, *total.extents], default=0) + 2, np.int64)
        lines[[split + 1 for split in total.extents]] = list(total.extents.values())
        lines = lines.cumsum()
        above = {split: lines[split] - lines[first] for split, first in cut_from.items()}

        def read(position: int, start: int, size: int) -> pa.RecordBatch:
            spool.seek(start)
            batch = pa.ipc.open_stream(spool.read(size)).read_next_batch()
            numbers = numbers_of(batch["line"]) + above.get(position >> LINE_BITS, 0)
            return batch.set_column(1, REJECTS.field("line"), pa.array(numbers))

        batches = (read(*each) for each in sorted(spooled))
        with location.create() as out, pq.ParquetWriter(out, REJECTS, compression="zstd") as writer:
            for group in bundled(batches, lambda batch: batch.nbytes / _ROW_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group))
    return total


def _block(content: bytes | pa.Buffer, rank: int) -> pa.RecordBatch:
    data = np.frombuffer(content, np.uint8)
    return addressed(Strings(data, np.array([0, len(data)])), COUNTERS, rank)


def _rejects_block(batch: Batch) -> pa.RecordBatch:
    faults = batch.faults.table()
    rows = numbers_of(single_chunk(faults["row"]))
    origin = [batch.origins_of(rows), pa.array(batch.numbers[rows])]
    columns = [*origin, *faults.select(["feature", "reason", "value"]).columns, batch.raw(rows)]
    table = pa.table(columns, names=REJECTS.names).cast(REJECTS).combine_chunks()
    stream = pa.BufferOutputStream()
    stream.write(int(batch.positions[0]).to_bytes(8))
    # Each row repeats its file and reason, which can be a hundred times as long as the row.
    with pa.ipc.new_stream(stream, REJECTS, options=_COMPRESSED) as writer:
        writer.write_table(table)
    return _block(stream.getvalue(), 1)


def _row_hashes(batch: Batch, requests: list[Request]) -> Ints:
    times_first = sorted(requests, key=lambda r: not (r.column and r.column.type == "timestamp"))
    names = [name for name in root_names(times_first) if name in batch.columns][:_HASHED_COLUMNS]
    columns = [
        pa.array(xxh64(Spans(column.data, column.starts.clip(0), column.ends.clip(0)), 0))
        if isinstance(column := batch.columns[name], Json)
        else plain(column)
        for name in names
    ]
    return hash_rows((c for c in columns if not pa.types.is_nested(c.type)), len(batch))

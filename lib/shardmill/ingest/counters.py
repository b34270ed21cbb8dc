"""Counts and rejected rows. They travel as blocks, as rows do, so a retry never counts twice."""

import tempfile
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, PrivateAttr

from shardmill.conform.cursor import plain
from shardmill.dataset.lookback import RowFile
from shardmill.dataset.manifest import Accounts
from shardmill.dataset.rejects import REJECTS
from shardmill.dataset.storage import Location
from shardmill.engines.engine import Blocks, addressed, by_address, each_block
from shardmill.ingest.sort import Sorter
from shardmill.kernels.arrays import (
    Spans,
    Strings,
    number_array,
    numbers_of,
    offsets_of,
    single_chunk,
)
from shardmill.kernels.hashing import hash_rows, xxh64
from shardmill.kernels.jit import Flags, Ints
from shardmill.kernels.spill import append
from shardmill.sources.batch import LINE_BITS, Batch, Request, root_names
from shardmill.sources.faults import Faults
from shardmill.sources.json_values import Json
from shardmill.sources.reader import bundled
from shardmill.steps.step import ELEMENT, LINE, ORIGIN, POSITION, Columns

COUNTERS = -1
"""Their partition."""
_COUNTS, _REJECTS, _MIXED_REJECTS = range(3)
"""The ranks in it. The last is of rejects that may lie between those of another block."""
_HASHED_COLUMNS = 4  # Enough to tell other rows from the same ones, at no cost that shows.
_ROW_GROUP_BYTES = 16 << 20
_SPLIT = "split of the input"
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
    unexploded: int = 0
    """How many of the rejects are whole rows, where `explode` makes many of each."""
    written: list[RowFile] = []
    origins: set[str] = set()
    """What rows came from. One that a step rejects knows only the hash of it."""
    _late: list[pa.RecordBatch] = PrivateAttr(default_factory=list)

    def add(self, other: Counters) -> None:
        self.rows += other.rows
        self.found |= other.found
        self.nearby |= other.nearby
        self.extents |= other.extents
        self.unexploded += other.unexploded
        self.written += other.written
        self.origins |= other.origins
        for uri, counts in other.files.items():
            add_to(self.files, uri, counts)
        for split, sizes in other.sizes.items():
            add_to(self.sizes, split, sizes)

    def count_rows(self, batch: Batch, *, after: str | None = None) -> Blocks:
        """For a batch that has been conformed. Gives the block of its rejects, if it has any."""
        count = len(batch)
        # What a step was given was counted as read and as removed; its output takes that back.
        self.rows += Accounts(removed={after: -count}) if after else Accounts(read=count)
        self.origins.update(part.origin for part in batch.parts)
        if batch.is_cut:
            self.extents[batch.split] = batch.extent
        if self._count_faults(batch.faults):
            yield _rejects_block(batch)

    def count_late(self, rows: pa.RecordBatch, faults: Faults) -> None:
        """For rows that a step has judged, which have their `places` but no longer their text."""
        if self._count_faults(faults):
            self._late.append(_late_rejects_block(rows, faults))

    def late_rejects(self) -> Blocks:
        while self._late:
            yield self._late.pop()

    def _count_faults(self, faults: Faults) -> int:
        """Returns how many are rejected."""
        rejected, gone = int(faults.rejected.sum()), int(faults.forgotten.sum())
        filtered, removed = int(faults.ignored.sum()) - gone, {"forget": gone} if gone else {}
        self.rows += Accounts(filtered=filtered, rejected=rejected, removed=removed)
        return rejected

    def count_files(self, batch: Batch, used: Flags, requests: list[Request]) -> None:
        """What a later rebuild of the day is compared with."""
        edges = offsets_of(np.array([len(part) for part in batch.parts]))
        hashes = _row_hashes(batch, requests) * used
        totals = np.diff([edges, offsets_of(used)[edges], offsets_of(hashes)[edges]]).T
        for part, total in zip(batch.parts, totals.tolist(), strict=True):
            assert part.file
            add_to(self.files, part.file.location.uri, total)

    def block(self) -> pa.RecordBatch:
        return _block(self.model_dump_json().encode(), _COUNTS)


def places(batch: Batch) -> Columns:
    """What rows must carry if a step may reject them."""
    sizes, origins = zip(*((len(part), part.origin) for part in batch.parts), strict=True)
    lines = batch.numbers + (np.repeat([part.split for part in batch.parts], sizes) << LINE_BITS)
    hashes = _hashes(pa.array(origins)).repeat(sizes)
    return {ORIGIN: number_array(hashes), LINE: number_array(lines)}


def _hashes(origins: pa.Array) -> Ints:
    return xxh64(Strings.of(origins).spans(), 0)


def add_to[K](totals: dict[K, list[int]], key: K, numbers: list[int]) -> None:
    """In 64 bits, so a checksum wraps round."""
    totals[key] = np.add(totals.get(key, 0), numbers, dtype=np.int64).tolist()


def add_up(
    blocks: Blocks, on_rejects: Callable[[pa.Buffer, int], None] = lambda *_: None
) -> Counters:
    total = Counters()
    for _, rank, batches in by_address(blocks):
        for block in each_block(batches):
            if rank:
                on_rejects(block, rank)
            else:
                total.add(Counters.model_validate_json(block.to_pybytes()))
    return total


def write_rejects(blocks: Blocks, location: Location, cut_from: Mapping[int, int]) -> Counters:
    """In the order of the input, if there are any. Returns the sum of the counts.

    `cut_from` gives, for each split that does not start its file, the split that does.
    """
    with tempfile.TemporaryFile() as spool, Sorter([POSITION, ELEMENT], _ROW_GROUP_BYTES) as sorter:
        spooled, ranks = [], set()

        def keep(block: pa.Buffer, rank: int) -> None:
            spooled.append((int.from_bytes(block[:8]), append(spool, block[8:]), block.size - 8))
            ranks.add(rank)

        total = add_up(blocks, keep)
        if not spooled:
            return total
        lines = np.zeros(max([*cut_from, *total.extents], default=0) + 2, np.int64)
        lines[[split + 1 for split in total.extents]] = list(total.extents.values())
        lines, above = lines.cumsum(), np.zeros_like(lines)
        above[list(cut_from)] = lines[list(cut_from)] - lines[list(cut_from.values())]
        origins = pa.array(total.origins, pa.string())
        hashes = pa.array(_hashes(origins))

        def read(_: int, start: int, size: int) -> pa.RecordBatch:
            spool.seek(start)
            batch = pa.ipc.open_stream(spool.read(size)).read_next_batch()
            if ORIGIN in batch.schema.names:
                files = origins.take(pc.index_in(batch[ORIGIN], hashes))
                batch = batch.set_column(0, REJECTS.field("file"), files).drop_columns(ORIGIN)
            numbers = numbers_of(batch["line"]) + above.take(numbers_of(batch[_SPLIT]), mode="clip")
            return batch.set_column(1, REJECTS.field("line"), pa.array(numbers))

        batches: Iterator[pa.RecordBatch] = (read(*each) for each in sorted(spooled))
        if _MIXED_REJECTS in ranks:
            for batch in batches:
                sorter.add(batch, batch.nbytes)
            batches = sorter.sorted()
        with location.create() as out, pq.ParquetWriter(out, REJECTS, compression="zstd") as writer:
            for group in bundled(batches, lambda batch: batch.nbytes / _ROW_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group).select(REJECTS.names))
    return total


def _block(content: bytes | pa.Buffer, rank: int) -> pa.RecordBatch:
    data = np.frombuffer(content, np.uint8)
    return addressed(Strings(data, np.array([0, len(data)])), COUNTERS, rank)


def _rejects_block(batch: Batch) -> pa.RecordBatch:
    found = batch.faults.table()
    rows = numbers_of(single_chunk(found["row"]))
    positions = batch.positions[rows]
    elements = np.full(len(rows), -1) if batch.elements is None else batch.elements[rows]
    place = {"file": batch.origins_of(rows), "line": batch.numbers[rows], "raw": batch.raw(rows)}
    order = {POSITION: positions, ELEMENT: elements, _SPLIT: positions >> LINE_BITS}
    return _packed(found, place, order, _REJECTS if batch.elements is None else _MIXED_REJECTS)


def _late_rejects_block(batch: pa.RecordBatch, faults: Faults) -> pa.RecordBatch:
    found = faults.table()
    rows = batch.take(single_chunk(found["row"]))
    splits, lines = np.divmod(numbers_of(rows[LINE]), 1 << LINE_BITS)
    elements = rows[ELEMENT] if ELEMENT in rows.schema.names else np.full(len(rows), -1)
    place = {"file": pa.nulls(len(rows)), "line": lines, "raw": pa.repeat(b"", len(rows))}
    order = {POSITION: rows[POSITION], ELEMENT: elements, _SPLIT: splits, ORIGIN: rows[ORIGIN]}
    return _packed(found, place, order, _MIXED_REJECTS)


def _packed(found: pa.Table, place: Columns, order: Columns, rank: int) -> pa.RecordBatch:
    columns = dict(zip(found.column_names, found.columns, strict=True)) | place
    table = pa.table(columns).select(REJECTS.names).cast(REJECTS).combine_chunks()
    for name, values in order.items():
        table = table.append_column(name, pa.array(values, pa.int64()))
    stream = pa.BufferOutputStream()
    stream.write(table[POSITION][0].as_py().to_bytes(8, signed=True))
    # Each row repeats its file and reason, which can be a hundred times as long as the row.
    with pa.ipc.new_stream(stream, table.schema, options=_COMPRESSED) as writer:
        writer.write_table(table)
    return _block(stream.getvalue(), rank)


def _row_hashes(batch: Batch, requests: list[Request]) -> Ints:
    times_first = sorted(requests, key=lambda r: not (r.column and r.column.type == "timestamp"))
    names = root_names(times_first)
    hashes = _column_hashes(batch.columns, names, len(batch))
    if parents := batch.parents:  # Once for each parent, which may be as long as its list.
        hashes += _column_hashes(parents.columns, names, len(parents.offsets) - 1)[parents.owners]
    return hashes


def _column_hashes(given: Mapping[str, pa.Array | Json], names: list[str], count: int) -> Ints:
    columns = [
        pa.array(xxh64(Spans(column.data, column.starts.clip(0), column.ends.clip(0)), 0))
        if isinstance(column, Json)
        else plain(column)
        for column in [given[name] for name in names if name in given][:_HASHED_COLUMNS]
    ]
    return hash_rows((c for c in columns if not pa.types.is_nested(c.type)), count)

"""The write task: the blocks of some buckets in; staged shards and a list of them out."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from shardmill.dataset.erase_texts import erase_rejects
from shardmill.dataset.storage import Location
from shardmill.engines.engine import Blocks, by_address
from shardmill.ingest.blocks import sorted_cells
from shardmill.ingest.counters import COUNTERS, Counters, write_rejects
from shardmill.ingest.job import JobTask
from shardmill.ingest.layout import Layout
from shardmill.kernels.arrays import Spans
from shardmill.records.compression import compressed
from shardmill.records.framing import add_to_checksum, frame
from shardmill.records.packing import records_of
from shardmill.schema.schema import Schema
from shardmill.stats.describe import describe
from shardmill.stats.figures import Statistics
from shardmill.stats.stored import merge

RECORDS = pa.schema({"record": pa.binary()})


class WrittenShard(BaseModel):
    split: int
    number: int
    rows: int = 0
    checksum: int = 0
    file: str | None = None
    """Its name in the staging folder. The connector names its own, by task."""
    bytes: int | None = None


class TaskResult(BaseModel):
    """What one task wrote. Every attempt writes the same shards, so any one's result will do."""

    task: int | None = None
    shards: list[WrittenShard] = []
    statistics: dict[int, Statistics] = {}
    """By split."""
    counters: Counters | None = None
    rejects: str | None = None


@dataclass(frozen=True)
class WriteTask(JobTask[Blocks]):
    layout: Layout
    cut_from: Mapping[int, int]
    uses_connector: bool
    """Then the task gives its shard's records, as batches of `RECORDS`, and writes no file."""

    def run(self, blocks: Blocks) -> Iterator[pa.RecordBatch]:
        result, schema = TaskResult(), self.job.pipeline.schema
        for (split, number), parts in groupby(self._parts(blocks, schema, result), lambda p: p[:2]):
            result.shards.append(shard := WrittenShard(split=split, number=number))
            chunks = _framed(schema, (cells for _, _, cells in parts), shard)
            if self.uses_connector:
                for records in chunks:
                    yield pa.record_batch([records.gather().to_arrow().cast(pa.binary())], RECORDS)
            else:
                self._write(chunks, shard)
        if result.task is not None:
            content = result.model_dump_json().encode()
            (self.job.results / f"{result.task}.json").write(content, sync=False)

    def _parts(
        self, blocks: Blocks, schema: Schema, result: TaskResult
    ) -> Iterator[tuple[int, int, Spans]]:
        """The split, the shard and the sorted cells of each stretch of a shard."""
        buckets = by_address(blocks)
        for task, bucket, own in buckets:
            result.task = task
            if task == COUNTERS:
                result.rejects = f"rejects-{uuid.uuid4().hex}"
                everything = chain(own, (batch for _, _, later in buckets for batch in later))
                location = self.job.staged_files / result.rejects
                result.counters = self._write_rejects(everything, location)
                return
            split, before = self.layout.locate(bucket)
            for ids, cells in sorted_cells(own):
                found, before = describe(schema.unpacked, cells, before), before + 1
                result.statistics[split] = merge([result.statistics.get(split, {}), found])
                numbers, firsts = np.unique(self.layout.shards_of(ids, split), return_index=True)
                for number, first, last in zip(numbers, firsts, [*firsts[1:], None], strict=True):
                    yield split, int(number), cells.take(slice(first, last))
                del cells

    def _write_rejects(self, blocks: Blocks, location: Location) -> Counters:
        """A row that could not be conformed shows only here that it is a forgotten key's."""
        if not (keys := self.job.forgotten.keys):
            return write_rejects(blocks, location, self.cut_from)
        with tempfile.TemporaryDirectory() as folder:
            whole = Location.of(folder) / "rejects"
            counters = write_rejects(blocks, whole, self.cut_from)
            counters.rows += erase_rejects(whole, keys, location).accounts
        return counters

    def _write(self, chunks: Iterator[Spans], shard: WrittenShard) -> None:
        shard.file = f"{shard.split}-{shard.number}-{uuid.uuid4().hex}"
        location = self.job.staged_files / shard.file
        shard.bytes = write_shard(location, chunks, self.job.pipeline.output.compression)


def write_shard(location: Location, chunks: Iterable[Spans], compression: str) -> int:
    """Write the buffers of framed records. Returns the file's size."""
    with location.create() as stream:
        size = sum(map(stream.write, compressed((chunk.data for chunk in chunks), compression)))
        if location.is_local and hasattr(os, "posix_fadvise"):
            # This starts the writing to disk, so the sync before publishing waits less.
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return size


def _framed(schema: Schema, parts: Iterator[Spans], shard: WrittenShard) -> Iterator[Spans]:
    for records, rows in records_of(schema, parts):
        frame(records)
        shard.rows += rows
        shard.checksum = add_to_checksum(shard.checksum, records)
        yield records

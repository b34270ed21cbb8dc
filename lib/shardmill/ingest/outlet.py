"""A task's second half: blocks in; shards, and a receipt for them, out."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from shardmill.dataset.storage import Location
from shardmill.ingest.blocks import from_blocks
from shardmill.ingest.job import Job
from shardmill.ingest.layout import Layout
from shardmill.ingest.ledger import Tally, settle
from shardmill.ingest.rows import LEDGER
from shardmill.ingest.sorting import sorted_rows
from shardmill.kernels.arrays import Spans
from shardmill.kernels.jit import Bytes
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


class Receipt(BaseModel):
    """What one task wrote. Every attempt of a task writes the same shards, so any may sign."""

    task: int
    shards: list[WrittenShard] = []
    tally: Tally | None = None
    rejects: str | None = None
    statistics: dict[int, Statistics] = {}
    """By split."""


type Buckets = Iterable[tuple[int, Iterator[Bytes]]]
type Writer = Callable[[Job, WrittenShard, Iterator[Spans]], Iterator[pa.RecordBatch]]
"""Places one shard's framed records, by itself or by handing them on to Spark."""


def staged_files(job: Job) -> Location:
    return job.run.staging / "files"


def receipts_of(job: Job) -> Location:
    return job.run.staging / "receipts"


def write_natively(
    job: Job, shard: WrittenShard, chunks: Iterator[Spans]
) -> Iterator[pa.RecordBatch]:
    shard.file = f"{shard.split}-{shard.number}-{uuid.uuid4().hex}"
    with (staged_files(job) / shard.file).create() as stream:
        parts = compressed((chunk.data for chunk in chunks), job.pipeline.output.compression)
        shard.bytes = sum(map(stream.write, parts))
        if job.run.folder.is_local and hasattr(os, "posix_fadvise"):
            # This starts the writing to disk, so the sync before publishing has less to wait for.
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    yield from ()


def hand_to_connector(
    _: Job, __: WrittenShard, chunks: Iterator[Spans]
) -> Iterator[pa.RecordBatch]:
    for records in chunks:
        yield pa.record_batch([records.gather().to_arrow().cast(pa.binary())], RECORDS)


@dataclass(frozen=True)
class Outlet:
    job: Job
    layout: Layout
    writer: Writer
    cut_from: Mapping[int, int]

    @cached_property
    def _schema(self) -> Schema:
        return self.job.pipeline.schema

    def __call__(self, buckets: Buckets) -> Iterator[pa.RecordBatch]:
        """Takes the buckets of one task, rising, each with its blocks."""
        receipt = Receipt(task=-1)
        for (split, number), parts in groupby(self._parts(buckets, receipt), key=lambda p: p[:2]):
            shard = WrittenShard(split=split, number=number)
            yield from self.writer(self.job, shard, self._records(shard, (p[2] for p in parts)))
            receipt.shards.append(shard)
        if receipt.task >= 0:
            (receipts_of(self.job) / f"{receipt.task}.json").write(
                receipt.model_dump_json().encode()
            )

    def _parts(self, buckets: Buckets, receipt: Receipt) -> Iterator[tuple[int, int, Spans]]:
        """The split, the shard and the sorted cells of each stretch of a shard."""
        for bucket, blocks in buckets:
            receipt.task = int(self.layout.tasks_of_buckets[bucket])
            if (split := self.layout.split_of(bucket)) == LEDGER:
                receipt.rejects = f"rejects-{uuid.uuid4().hex}"
                entries = (from_blocks([part], LEDGER) for part in blocks)
                place = staged_files(self.job) / receipt.rejects
                receipt.tally = settle(entries, place, self.cut_from)
                continue
            before = bucket - int(self.layout.first_buckets[split])
            for rows in sorted_rows(blocks, split):
                found, before = describe(self._schema.unpacked, rows.cells, before), before + 1
                receipt.statistics[split] = merge([receipt.statistics.get(split, {}), found])
                shards = self.layout.shards_of(rows.keys, split)
                numbers, firsts = np.unique(shards, return_index=True)
                for number, first, last in zip(numbers, firsts, [*firsts[1:], None], strict=True):
                    yield split, int(number), rows.cells.take(slice(first, last))
                del rows

    def _records(self, shard: WrittenShard, parts: Iterator[Spans]) -> Iterator[Spans]:
        for records, rows in records_of(self._schema, parts):
            frame(records)
            shard.rows += rows
            shard.checksum = add_to_checksum(shard.checksum, records)
            yield records

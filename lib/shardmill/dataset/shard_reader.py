"""Shard files, read with every check that their manifests allow."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import pyarrow as pa

from shardmill.dataset.selection import Selection, Shard
from shardmill.dataset.storage import as_os_errors
from shardmill.errors import DatasetError
from shardmill.kernels.arrays import Spans
from shardmill.records.compression import DAMAGE, decompressed
from shardmill.records.decode import Decoder
from shardmill.records.examples import DecodeError
from shardmill.records.framing import READ_BYTES, add_to_checksum, read_records
from shardmill.schema.schema import Schema


def read_shard(
    shard: Shard,
    read_bytes: int = READ_BYTES,
    open_shard: Callable[[Shard], BinaryIO] = lambda shard: shard.location.open(),
) -> Iterator[Spans]:
    """The shard's records in stored order. Any damage raises a DatasetError that names it."""
    count = checksum = 0
    try:
        with as_os_errors(), open_shard(shard) as stream:
            for records in read_records(decompressed(stream, shard.compression), read_bytes):
                count += records.size
                checksum = add_to_checksum(checksum, records)
                yield records
    except FileNotFoundError:
        raise shard.damaged("it is missing") from None
    except DAMAGE as error:
        if isinstance(error, PermissionError | ConnectionError) or getattr(error, "errno", None):
            # The storage failed, so a new build is not the way out.
            raise DatasetError(f"cannot read the shard {shard.location}: {error}") from None
        raise shard.damaged(str(error)) from None
    if count != (expected := -(-shard.rows // shard.rows_per_record)):
        raise shard.damaged(f"it holds {count:,} records instead of {expected:,}")
    if checksum != shard.checksum:
        raise shard.damaged("its checksum differs from the manifest's")


def decode_shard(shard: Shard, schema: Schema) -> Iterator[pa.RecordBatch]:
    try:
        yield from Decoder(schema).batches(read_shard(shard))
    except DecodeError as error:
        raise shard.damaged(str(error)) from None


def problems_of(selection: Selection) -> Iterator[str | None]:
    """For each shard in turn, what is wrong with it, if anything. Every record is decoded."""

    def problem(shard: Shard) -> str | None:
        try:
            deque(decode_shard(shard, selection.schema), maxlen=0)
        except DatasetError as error:
            return str(error)
        return None

    pool = ThreadPoolExecutor(min(2 * (os.process_cpu_count() or 1), 16))
    try:
        yield from pool.map(problem, selection.shards)
    finally:
        pool.shutdown(cancel_futures=True)

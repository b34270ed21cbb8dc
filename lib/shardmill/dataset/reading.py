"""One shard file, read with every check that its manifest allows."""

from collections.abc import Iterator

import pyarrow as pa

from shardmill.dataset.selection import Shard
from shardmill.records.arrays import Spans
from shardmill.records.compression import DAMAGE, decompressed
from shardmill.records.decode import DecodeError, decode
from shardmill.records.framing import add_to_checksum, read_records
from shardmill.schema.schema import Schema


def read_shard(shard: Shard) -> Iterator[Spans]:
    """The shard's records in stored order. Any damage raises a DatasetError that names it."""
    rows = checksum = 0
    try:
        with shard.place.open() as stream:
            for records in read_records(decompressed(stream, shard.compression)):
                rows += records.size
                checksum = add_to_checksum(checksum, records)
                yield records
    except FileNotFoundError:
        raise shard.damaged("it is missing") from None
    except DAMAGE as error:
        raise shard.damaged(str(error)) from None
    if rows != shard.rows:
        raise shard.damaged(f"it holds {rows:,} records instead of {shard.rows:,}")
    if checksum != shard.checksum:
        raise shard.damaged("its checksum differs from the manifest's")


def decode_shard(shard: Shard, schema: Schema) -> Iterator[pa.RecordBatch]:
    try:
        for records in read_shard(shard):
            yield decode(schema, records)
    except DecodeError as error:
        raise shard.damaged(str(error)) from None

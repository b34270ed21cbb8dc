"""Parquet files, in batches that stay small once they are decoded."""

import io
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill.kernels.arrays import numbers_of
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, bind
from shardmill.sources.formats import Columns, Format, Scan
from shardmill.sources.formats.parquet_times import time_readers
from shardmill.sources.splits import InputFile
from shardmill.sources.tabular import typed_batch

_MOST_BATCH_ROWS = 1 << 15
_MOST_DECODED_BYTES = 32 << 20
_DICTIONARY_BYTES, _INDEX_BYTES = 2 << 20, 4  # Writers give a dictionary up at about 1 MiB.
_OPTIONS = {
    "buffer_size": 1 << 20,
    "pre_buffer": False,
    "coerce_int96_timestamp_unit": "us",
    "page_checksum_verification": True,
}


class Parquet(Format):
    """A split has the row groups that start in it."""

    spark_reader = "parquet"
    is_compressed = may_be_table = True

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        split = scan.split
        if split.file.compression != "none":  # Parquet is read from its end.
            stream = io.BytesIO(stream.read())
        file = pq.ParquetFile(stream, **_OPTIONS)
        names, metadata = file.schema_arrow.names, file.metadata
        bound = bind(scan.requests, names, str(split.file.location), split.file.partitions)
        wanted = list(dict.fromkeys(names[at] for at in bound.values()))
        groups = {
            index: group
            for index, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups)))
            if split.is_whole or split.start <= _first_byte(group) < split.end
        }
        rows, repetitive = _batching(list(groups.values()), wanted, scan.block_bytes)
        rows, readers = min(rows, scan.most_rows), time_readers(file)
        if repetitive:
            file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=repetitive, **_OPTIONS)
        count = unpacked = 0
        reads = file.iter_batches(rows, list(groups), wanted, use_threads=False) if groups else ()
        for part in chain.from_iterable(map(_decoded, reads)):
            values = {n: readers[n](part[n]) if n in readers else part[n] for n in wanted}
            columns = {name: values[names[at]] for name, at in bound.items()}
            batch = typed_batch(columns, count, len(part))
            count, unpacked = batch.extent, unpacked + part.get_total_buffer_size()
            batch.unpacked = unpacked
            batch.consumed = split.file.size * count / metadata.num_rows
            yield batch

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        # A page's header follows, or the footer of a file with no rows. Both start so.
        return {} if start.startswith(b"PAR1\x15") else None

    def columns(self, file: InputFile, source: Source) -> Columns:
        with file.open() as stream:
            return pq.read_schema(stream).names, {}

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        return True


def _first_byte(group: Any) -> int:
    column = group.column(0)
    return int(column.dictionary_page_offset or column.data_page_offset)


def _batching(groups: list[Any], wanted: list[str], block_bytes: int) -> tuple[int, list[str]]:
    """How many rows to read at once, and the text columns to read as dictionaries."""
    rows, repetitive = _MOST_BATCH_ROWS, set()
    for group in (group for group in groups if group.num_rows):
        rows = min(rows, block_bytes * group.num_rows // max(group.total_byte_size, 1))
        if group.total_byte_size * group.num_rows > _MOST_DECODED_BYTES:
            chunks = list(map(group.column, range(group.num_columns)))
            values = sum(chunk.num_values for chunk in chunks)
            rows = min(rows, _MOST_DECODED_BYTES * group.num_rows // (8 * values + 1))
            repetitive |= {chunk.path_in_schema for chunk in chunks if _is_repetitive(chunk)}
    return max(rows, 1), sorted(repetitive.intersection(wanted))


def _is_repetitive(chunk: Any) -> bool:
    """Whether it is just a dictionary and indices, which may stand for a great many bytes."""
    is_coded = chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    most = _DICTIONARY_BYTES + _INDEX_BYTES * chunk.num_values
    return bool(is_coded and chunk.total_uncompressed_size < most)


def _decoded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The rows with their texts instead of dictionaries, in as many parts as that needs."""
    coded = {
        name: column
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        if pa.types.is_dictionary(column.type)
        and column.type.value_type in (pa.string(), pa.binary(), pa.large_string())
    }
    sizes = np.zeros(len(batch), np.int64)
    for column in coded.values():
        lengths = pc.binary_length(column.dictionary)
        if numbers_of(lengths).max(initial=0) > _MOST_DECODED_BYTES / (len(batch) * len(coded) + 1):
            sizes += numbers_of(lengths.take(column.indices).fill_null(0))
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // _MOST_DECODED_BYTES)) + 1
    for start, end in pairwise([0, *cuts, len(batch)]):
        part = batch[start:end]
        for name in coded:
            index = part.schema.get_field_index(name)
            part = part.set_column(index, name, part[name].dictionary_decode())
        yield part

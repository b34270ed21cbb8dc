"""Parquet files, in batches that stay small once they are decoded."""

from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill.kernels.arrays import numbers_of
from shardmill.records.compression import decompressed
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.delta_file import DeltaFile
from shardmill.sources.formats import Scan
from shardmill.sources.formats.parquet_times import leaf_types, time_readers
from shardmill.sources.formats.parts import (
    MOST_BATCH_ROWS,
    Part,
    TypedFormat,
    batches_of,
    bind_schema,
    seekable,
)
from shardmill.sources.splits import FileSplit, InputFile

_MOST_DECODED_BYTES = 32 << 20
_DICTIONARY_BYTES, _INDEX_BYTES = 2 << 20, 4  # Writers give a dictionary up at about 1 MiB.
_OPTIONS = {
    "buffer_size": 1 << 20,
    "pre_buffer": False,
    "coerce_int96_timestamp_unit": "us",
    "page_checksum_verification": True,
}


class Parquet(TypedFormat):
    """A split has the row groups that start in it."""

    spark_reader = "parquet"
    is_compressed = may_be_table = True

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        stream, delta = seekable(stream, scan.split.file), scan.split.file.delta
        file = pq.ParquetFile(stream, **_OPTIONS)
        bound = bind_schema(delta.schema if delta else file.schema_arrow, scan)
        wanted = sorted(set(bound.values()))
        if delta:
            return batches_of(_table_parts(delta, file, stream, wanted, scan), bound, scan)
        return batches_of(_parts(file, stream, wanted, scan), bound, scan)

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        # A page's header follows, or the footer of a file with no rows. Both start so.
        return {} if start.startswith(b"PAR1\x15") else None

    def schema(self, file: InputFile, source: Source) -> pa.Schema:
        if file.delta:
            return file.delta.schema
        with file.open() as stream:
            return pq.read_schema(seekable(decompressed(stream, file.compression), file))

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        return True


def _parts(file: Any, stream: BinaryIO, wanted: list[int], scan: Scan) -> Iterator[Part]:
    schema, metadata = file.schema_arrow, file.metadata
    groups, firsts = _groups_of(metadata, scan.split)
    names = [schema.names[at] for at in wanted]
    rows, repetitive = _batching(list(groups.values()), names, scan.block_bytes)
    rows, readers = min(rows, scan.most_rows), time_readers(file)
    if repetitive:
        file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=repetitive, **_OPTIONS)
    # By index, since a name may be there twice, or look like the path of a nested field.
    edges = [0, *accumulate(len(list(leaf_types(field.type))) for field in schema)]
    leaves = [leaf for at in wanted for leaf in range(edges[at], edges[at + 1])]
    reads = file.reader.iter_batches(rows, list(groups), leaves, False) if groups else ()
    for part in chain.from_iterable(map(_decoded, reads)):
        columns = {
            at: readers[at](values) if at in readers else values
            for at, values in zip(wanted, part.columns, strict=True)
        }
        yield Part(columns, len(part), scan.split.file.size * len(part) / firsts[-1])


def _table_parts(
    delta: DeltaFile, file: Any, stream: BinaryIO, wanted: list[int], scan: Scan
) -> Iterator[Part]:
    """`wanted` and the parts' columns go by the table's schema."""
    fields, given = {at: delta.schema.field(at) for at in wanted}, scan.split.file.given or {}
    stored, live_rows = list(file.schema_arrow), delta.live_rows()
    places = {at: delta.place_of(f, stored) for at, f in fields.items() if f.name not in given}
    found = {at: place for at, place in places.items() if place is not None}
    groups, firsts = _groups_of(file.metadata, scan.split)
    first = firsts[min(groups, default=0)]
    for part in _parts(file, stream, sorted(set(found.values())), scan):
        columns = {
            at: delta.as_declared(field.type, part.columns[found[at]])
            if at in found
            else pa.repeat(given[field.name], part.rows)
            if field.name in given
            else pa.nulls(part.rows, field.type)
            for at, field in fields.items()
        }
        yield part._replace(columns=columns, is_live=live_rows(first, part.rows))
        first += part.rows


def _groups_of(metadata: Any, split: FileSplit) -> tuple[dict[int, Any], list[int]]:
    """The split's row groups, and the rows before each group of the file, and in all of them.

    Old writers leave 0 as the footer's own count of rows.
    """
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    own = {
        index: group
        for index, group in enumerate(groups)
        if group.num_rows and (split.is_whole or split.start <= _first_byte(group) < split.end)
    }
    return own, [0, *accumulate(group.num_rows for group in groups)]


def _first_byte(group: Any) -> int:
    column = group.column(0)
    return int(column.dictionary_page_offset or column.data_page_offset)


def _batching(groups: list[Any], wanted: list[str], block_bytes: int) -> tuple[int, list[str]]:
    """How many rows to read at once, and the text columns to read as dictionaries."""
    rows, repetitive = MOST_BATCH_ROWS, set()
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
        index: column
        for index, column in enumerate(batch.columns)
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
        for index in coded:
            part = part.set_column(index, "", part.column(index).dictionary_decode())
        yield part

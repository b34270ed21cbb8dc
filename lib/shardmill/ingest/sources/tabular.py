"""Sources that know their own types: Parquet files, and Arrow batches from Spark."""

from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.ingest.sources.batch import Batch, Request, bind, numbered
from shardmill.ingest.sources.faults import Faults
from shardmill.ingest.sources.pieces import Piece
from shardmill.records.jit import Ints
from shardmill.records.json_rows import json_rows

_MOST_BATCH_ROWS = 1 << 15


def typed_batch(columns: Mapping[str, pa.Array], first: int, count: int) -> Batch:
    def raw(rows: Ints) -> pa.Array:
        table = pa.table({name: values.take(rows) for name, values in columns.items()})
        return pa.array(json_rows(table) if columns else ["{}"] * len(rows), pa.large_binary())

    numbers, typed = numbered(first, count), frozenset(columns)
    return Batch(numbers, dict(columns), raw, Faults(count), extent=first + count, typed=typed)


def read_parquet(
    stream: BinaryIO, piece: Piece, requests: list[Request], block_bytes: int
) -> Iterator[Batch]:
    file = pq.ParquetFile(
        stream,
        buffer_size=1 << 20,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )
    names, metadata = file.schema_arrow.names, file.metadata
    places = bind(requests, names, str(piece.file.place), piece.file.partitions)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    own = [i for i, group in enumerate(groups) if piece.start <= _first_byte(group) < piece.end]
    row_bytes = sum(group.total_byte_size for group in groups) / max(metadata.num_rows, 1)
    rows = int(min(max(block_bytes / max(row_bytes, 1), 1), _MOST_BATCH_ROWS))
    # Spark writes instants as INT96, which Arrow would hand over as wall-clock times.
    instants = {leaf.path for leaf in file.schema if leaf.physical_type == "INT96"}
    wanted = list(dict.fromkeys(names[place] for place in places.values()))
    count = unpacked = 0
    for part in file.iter_batches(rows, own, wanted, use_threads=False) if own else ():
        columns = {
            name: values.cast(_as_instants(values.type)) if has_instants else values
            for name, place in places.items()
            for values in [part[names[place]]]
            for has_instants in [any(f"{p}.".startswith(f"{names[place]}.") for p in instants)]
        }
        batch = typed_batch(columns, count, part.num_rows)
        count, unpacked = batch.extent, unpacked + part.get_total_buffer_size()
        batch.unpacked = unpacked
        batch.consumed = piece.file.size * count // metadata.num_rows
        yield batch


def _first_byte(group: Any) -> int:
    column = group.column(0)
    return int(column.dictionary_page_offset or column.data_page_offset)


def _as_instants(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_as_instants(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_as_instants(kind.value_type))
    return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) else kind

"""Many rows in each Example, one list for each feature."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import (
    Spans,
    is_present,
    list_array,
    number_array,
    offsets_of,
    single_chunk,
)
from shardmill.kernels.jit import Ints
from shardmill.records.assemble import assemble
from shardmill.records.cells import encode_cells
from shardmill.records.decode import Decoder
from shardmill.schema.feature import missing_rows_key
from shardmill.schema.schema import ROW_COUNT, Schema

_BATCH_BYTES = 4 << 20
"""How much is packed at once, since each column of a batch has a price."""


def records_of(schema: Schema, cells: Iterable[Spans]) -> Iterator[tuple[Spans, int]]:
    """A shard's records as `assemble` gives them, each chunk with the number of rows in it."""
    plain = schema.unpacked
    chunks = (records for part in cells for records in assemble(plain, part))
    if schema.rows_per_record == 1:
        return ((records, records.size) for records in chunks)
    return pack(schema, Decoder(plain).batches(chunks))


def pack(schema: Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Spans, int]]:
    """As `records_of`, from decoded rows. Only the last record holds fewer than it could."""
    waiting, held, size = schema.arrow_schema().empty_table(), 0, schema.rows_per_record
    for rows in batches:
        waiting = pa.concat_tables([waiting, pa.table(rows)])
        if (held := held + rows.nbytes) >= _BATCH_BYTES:
            ready = len(waiting) // size * size
            yield from _packed(schema, waiting.slice(0, ready))
            waiting, held = waiting.slice(ready), 0
    yield from _packed(schema, waiting)


def _packed(schema: Schema, rows: pa.Table) -> Iterator[tuple[Spans, int]]:
    if not len(rows):
        return
    offsets = np.append(np.arange(0, len(rows), schema.rows_per_record), len(rows))
    columns = {name: list_array(offsets, single_chunk(rows[name])) for name in schema.features}
    columns[ROW_COUNT] = number_array(np.diff(offsets))
    for name in (name for name in schema.nullable if rows[name].null_count):
        columns[name], columns[missing_rows_key(name)] = _without_nulls(columns[name], offsets)
    stored = schema.as_stored
    first, stored = 0, stored.only(*(name for name in stored.features if name in columns))
    for records in assemble(stored, encode_cells(stored, columns).spans()):
        yield records, int(offsets[first + records.size] - offsets[first])
        first += records.size


def _without_nulls(lists: pa.Array, offsets: Ints) -> tuple[pa.Array, pa.Array]:
    """Each record's values, and which of its rows have none. A list that says nothing is null."""
    present = is_present(lists.values)
    kept, missing = offsets_of(present)[offsets], np.flatnonzero(~present)
    has_values, gaps = np.diff(kept) > 0, np.diff(offsets - kept)
    rows = number_array(missing - offsets[:-1].repeat(gaps))
    return (
        list_array(kept, lists.values.drop_null(), has_values),
        list_array(offsets - kept, rows, has_values & (gaps > 0)),
    )

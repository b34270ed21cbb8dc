"""Records back to Arrow columns of the schema's types."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Spans, is_present, list_parts, number_array, numbers_of
from shardmill.kernels.jit import Flags, Ints
from shardmill.records.defaults import with_defaults
from shardmill.records.examples import DecodeError, Examples, only_values
from shardmill.records.flat import FlatReader
from shardmill.records.raw import unpack_tensors
from shardmill.schema.feature import Column, batch_rows
from shardmill.schema.schema import ROW_COUNT, Schema, arrow_type
from shardmill.schema.slots import Kind, kind_of


class Decoder:
    """Gives the rows of some records as `schema.arrow_schema()`, with the defaults filled in."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._stored = schema, schema.as_stored
        self._flat, self._arrow_schema = FlatReader(schema), schema.arrow_schema()
        self._keys = [*self._flat.features, *(slot.key for slot in self._stored.slots())]

    def __call__(self, records: Spans) -> pa.RecordBatch:
        examples, is_packed = Examples(records, self._keys), self._schema.rows_per_record > 1
        examples.check()
        held = self._rows_held(examples) if is_packed else np.ones(records.size, np.int64)
        columns = self._flat(examples, held)
        for name in (name for name in self._schema.features if name not in self._flat.features):
            column = self._column(examples, name)
            columns[name] = self._unpacked(name, column, held) if is_packed else column
        in_order = [columns[name] for name in self._schema.features]
        return pa.RecordBatch.from_arrays(in_order, schema=self._arrow_schema)

    def batches(self, chunks: Iterable[Spans]) -> Iterator[pa.RecordBatch]:
        """In batches that stay small when the defaults are filled in."""
        size = max(batch_rows(self._schema.features.values()) // self._schema.rows_per_record, 1)
        return (self(records) for chunk in chunks for records in chunk.slices(size))

    def _column(self, examples: Examples, name: str) -> pa.Array:
        feature = self._stored.features[name]
        values, unfit = read_column(examples, name, feature, raw=feature.encoding == "raw")
        if feature.shape and feature.shape[0]:
            unfit |= (np.diff(list_parts(values)[0]) != feature.shape[0]) & is_present(values)
        if feature.is_required:
            unfit |= ~is_present(values)
        examples.check()
        stored_types = (arrow_type(feature), arrow_type(Column(type="bytes", shape=feature.shape)))
        if unfit.any() or values.type not in stored_types[: 1 + (feature.type == "string")]:
            raise DecodeError.unfit(name)
        try:
            return with_defaults(values.cast(stored_types[0]), feature)
        except pa.ArrowInvalid:
            raise DecodeError.not_text(name) from None

    def _rows_held(self, examples: Examples) -> Ints:
        held = numbers_of(self._column(examples, ROW_COUNT))
        if ((held < 1) | (held > self._schema.rows_per_record)).any():
            raise DecodeError("a packed record has an impossible number of rows")
        return held

    def _unpacked(self, name: str, lists: pa.Array, held: Ints) -> pa.Array:
        feature, (offsets, rows) = self._schema.features[name], list_parts(lists)
        lengths = np.diff(offsets)
        if ((lengths != held) & ((lengths > 0) | feature.is_required)).any():
            raise DecodeError.unfit(name)
        if lengths.all():
            return rows
        given = (lengths > 0).repeat(held)  # Records from before the feature was added lack it.
        return with_defaults(rows.take(number_array(given.cumsum() - 1, given)), feature)


def read_column(
    examples: Examples, key: str, column: Column, *, raw: bool
) -> tuple[pa.Array, Flags]:
    """A key's values in the column's shape, of any outer length; and the records that misfit."""
    kind: Kind = "bytes" if raw else kind_of(column)
    values, unfit = examples.read(key, () if raw else column.shape[1:], kind)
    if raw:
        blobs, several = only_values(values)
        if blobs.type != pa.large_binary():
            return pa.nulls(len(blobs), arrow_type(column)), unfit | is_present(values)
        values, wrong_size = unpack_tensors(blobs, column)
        unfit |= several | wrong_size
    if not column.shape:
        values, several = only_values(values)
        unfit |= several
    return values, unfit

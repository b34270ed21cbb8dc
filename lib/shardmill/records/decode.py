"""Records back to Arrow columns of the schema's types."""

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import (
    Spans,
    is_present,
    list_array,
    list_parts,
    number_array,
    numbers_of,
)
from shardmill.records.examples import Examples, only_values
from shardmill.records.jit import Flags
from shardmill.records.raw import unpack_tensors
from shardmill.schema.feature import Column, Feature
from shardmill.schema.schema import ROW_COUNT, Schema, arrow_type
from shardmill.schema.slots import Kind, kind_of


class DecodeError(ValueError):
    """Records do not hold what their schema says. The caller knows which file they are from."""


def decode(schema: Schema, records: Spans, *, fill: bool = True) -> pa.RecordBatch:
    """The records as `schema.arrow_schema()`. Without `fill`, an omitted value stays null."""
    if schema.rows_per_record > 1:
        return _unpacked(schema, decode(schema.as_stored, records))
    examples = Examples(records, (slot.key for slot in schema.slots()))
    columns = []
    for name, feature in schema.features.items():
        values, unfit = read_column(examples, name, feature, raw=feature.encoding == "raw")
        if feature.shape and feature.shape[0]:
            unfit |= (np.diff(list_parts(values)[0]) != feature.shape[0]) & is_present(values)
        if feature.is_required:
            unfit |= ~is_present(values)
        if examples.damaged.any():
            raise DecodeError("a record is not a valid Example")
        stored_types = (arrow_type(feature), arrow_type(Column(type="bytes", shape=feature.shape)))
        if unfit.any() or values.type not in stored_types[: 1 + (feature.type == "string")]:
            raise DecodeError(f"a record's '{name}' is not what the schema says")
        try:
            values = values.cast(stored_types[0])
        except pa.ArrowInvalid:
            raise DecodeError(f"a record's '{name}' is not UTF-8 text") from None
        columns.append(with_defaults(values, feature) if fill else values)
    return pa.RecordBatch.from_arrays(columns, schema=schema.arrow_schema())


def _unpacked(schema: Schema, packed: pa.RecordBatch) -> pa.RecordBatch:
    counts, columns = numbers_of(packed[ROW_COUNT]), []
    if ((counts < 1) | (counts > schema.rows_per_record)).any():
        raise DecodeError("a packed record has an impossible number of rows")
    for name, feature in schema.features.items():
        offsets, rows = list_parts(packed[name])
        lengths = np.diff(offsets)
        if ((lengths != counts) & ((lengths > 0) | feature.is_required)).any():
            raise DecodeError(f"a packed record's '{name}' does not have a value for each row")
        if not lengths.all():  # Records from before the feature was added lack it.
            given = (lengths > 0).repeat(counts)
            rows = with_defaults(rows.take(number_array(given.cumsum() - 1, given)), feature)
        columns.append(rows)
    return pa.RecordBatch.from_arrays(columns, schema=schema.arrow_schema())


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


def with_defaults(values: pa.Array, feature: Feature) -> pa.Array:
    """Put the default, or an empty list, in the place of each missing value."""
    if not values.null_count or feature.is_required:
        return values
    default = feature.default_array
    if default is None:
        return list_array(*list_parts(values))
    if default.dtype.kind == "O":
        filler = pa.array(default.ravel(), pa.large_string())
    else:
        filler = number_array(default.ravel())
    for size in reversed(default.shape):
        filler = list_array(np.arange(len(filler) // size + 1) * size, filler)
    choices = np.where(is_present(values), np.arange(len(values)), len(values))
    return pa.concat_arrays([values, filler.cast(values.type)]).take(number_array(choices))

"""Records back to Arrow columns of the schema's types."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import (
    Spans,
    Strings,
    empty,
    is_present,
    list_array,
    list_parts,
    nested,
    not_utf8,
    number_array,
    numbers_of,
)
from shardmill.kernels.jit import Bytes, Ints
from shardmill.records.assemble import encode
from shardmill.records.examples import DecodeError, Examples, read_column
from shardmill.records.scan import FIXED, NULLABLE, RAGGED, WORD, count_values, read_flat
from shardmill.records.wire import FIRST, KIND_TAGS, THIRD
from shardmill.schema.feature import Column, Feature, batch_rows, kind_of, missing_rows_key
from shardmill.schema.schema import ROW_COUNT, Schema, arrow_type

type _MissingRows = dict[str, tuple[Ints, Ints]]
"""By key: the offsets of packed records among the numbers of their null rows, and those."""


class Decoder:
    """Gives the rows of some records as `schema.arrow_schema()`, with the defaults filled in.

    Most features are flat: their values are one list under one key. Those are all read in one
    call, because a call for each would cost more than the reading.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema, self._stored = schema, schema.as_stored
        self._arrow_schema = schema.arrow_schema()
        self._flat = {n: f for n, f in schema.features.items() if _is_flat(self._stored, n)}
        if schema.rows_per_record > 1:  # First, since their features need them.
            keys = map(missing_rows_key, schema.nullable)
            self._flat = {key: self._stored.features[key] for key in keys} | self._flat
        self._keys = [*self._flat, *(slot.key for slot in self._stored.slots())]
        self._defaults, spans = _defaults_of(Schema.model_construct(features=self._flat))
        plan = [
            (KIND_TAGS[kind_of(f)], _width(f), _form(f), *spans[name])
            for name, f in self._flat.items()
        ]
        self._plan = np.array(plan, np.int64).reshape(-1, 5)

    def __call__(self, records: Spans) -> pa.RecordBatch:
        examples, is_packed = Examples(records, self._keys), self._schema.rows_per_record > 1
        examples.check()
        held = self._rows_held(examples) if is_packed else np.ones(records.size, np.int64)
        columns, missing = self._flat_columns(examples, held)
        for name in (name for name in self._schema.features if name not in self._flat):
            column = self._column(examples, name)
            columns[name] = self._unpacked(name, column, held, missing) if is_packed else column
        in_order = [columns[name] for name in self._schema.features]
        return pa.RecordBatch.from_arrays(in_order, schema=self._arrow_schema)

    def batches(self, chunks: Iterable[Spans]) -> Iterator[pa.RecordBatch]:
        """In batches that stay small when the defaults are filled in."""
        size = max(batch_rows(self._schema.features.values()) // self._schema.rows_per_record, 1)
        return (self(records) for chunk in chunks for records in chunk.slices(size))

    def _flat_columns(
        self, examples: Examples, held: Ints
    ) -> tuple[dict[str, pa.Array], _MissingRows]:
        """Record i holds `held[i]` rows."""
        starts, ends = (grid[: len(self._plan)] for grid in examples.features)
        kinds, _, forms, default_starts, default_ends = self._plan.T
        rows = int(held.sum())
        sizes = ends.sum(1) - starts.sum(1) + (default_ends - default_starts) * rows
        # A byte can hold an integer, and two can hold a text.
        out = empty((sizes * np.where(kinds == THIRD, WORD, 1) + WORD).sum(), np.uint8)
        bounds = empty((sizes[kinds == FIRST] // 2 + 1).sum() + 1)
        lists = empty((forms != FIXED).sum() * (len(held) + 1)).reshape(-1, len(held) + 1)
        lists[:, 0] = 0
        extents = np.empty((len(self._plan), 3), np.int64)
        records = examples.data, starts, ends, held
        unfit = read_flat(*records, self._plan, self._defaults, out, bounds, lists, extents)
        if unfit >= 0:
            raise _unfit(list(self._flat)[unfit])
        offsets, columns = iter(lists), {}
        missing: _MissingRows = {}
        for (name, feature), extent in zip(self._flat.items(), extents.tolist(), strict=True):
            if name not in self._schema.features:
                missing[name] = next(offsets), np.frombuffer(out, np.int64, extent[2], extent[0])
                continue
            values = _values(name, feature, out, bounds, *extent)
            if not feature.nullable:
                values = nested(values, [size or next(offsets) for size in feature.shape])
            elif (kept := next(offsets))[-1] < rows:
                values = self._with_nulls(name, values, kept, held, missing)
            columns[name] = values
        return columns, missing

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
            raise _unfit(name)
        try:
            return with_defaults(values.cast(stored_types[0]), feature)
        except pa.ArrowInvalid:
            raise _not_text(name) from None

    def _rows_held(self, examples: Examples) -> Ints:
        held = numbers_of(self._column(examples, ROW_COUNT))
        if ((held < 1) | (held > self._schema.rows_per_record)).any():
            raise DecodeError("a packed record has an impossible number of rows")
        return held

    def _unpacked(self, name: str, lists: pa.Array, held: Ints, missing: _MissingRows) -> pa.Array:
        feature, (offsets, rows) = self._schema.features[name], list_parts(lists)
        if feature.nullable:
            return self._with_nulls(name, rows, offsets, held, missing)
        lengths = np.diff(offsets)
        if ((lengths != held) & ((lengths > 0) | feature.is_required)).any():
            raise _unfit(name)
        if lengths.all():
            return rows
        given = (lengths > 0).repeat(held)  # Records from before the feature was added lack it.
        return with_defaults(rows.take(number_array(given.cumsum() - 1, given)), feature)

    def _with_nulls(
        self, name: str, values: pa.Array, kept: Ints, held: Ints, missing: _MissingRows
    ) -> pa.Array:
        """A nullable feature's rows, from its values and the records' offsets among them."""
        if self._schema.rows_per_record > 1:
            records, kept = kept, empty(int(held.sum()) + 1)
            if not count_values(records, held, *missing[missing_rows_key(name)], kept):
                raise _unfit(name)
        if not len(values):
            return pa.nulls(len(kept) - 1, values.type)
        present, feature = kept[1:] > kept[:-1], self._schema.features[name]
        if feature.dtype.kind == "O":
            return Strings.of(values).joined(kept).to_arrow(present, text=feature.type == "string")
        return number_array(numbers_of(values).take(kept[:-1], mode="clip"), present)


def with_defaults(values: pa.Array, feature: Feature) -> pa.Array:
    """The values with the default, or an empty list, for each missing one that has either."""
    if not values.null_count or feature.is_required or feature.nullable:
        return values
    if (default := feature.default_array) is None:
        return list_array(*list_parts(values))
    flat = default.ravel()
    filler = pa.array(flat, pa.large_string()) if flat.dtype.kind == "O" else number_array(flat)
    filler = nested(filler, default.shape).cast(values.type)
    choices = np.where(is_present(values), np.arange(len(values)), len(values))
    return pa.concat_arrays([values, filler]).take(number_array(choices))


def with_fill(values: pa.Array, feature: Feature) -> pa.Array:
    """The values for a tensor or a list, which hold no nulls: each becomes the `fill`."""
    if not (values.null_count and feature.nullable):
        return values
    present = is_present(values)
    if feature.dtype.kind != "O":
        fill = feature.dtype.type(feature.filler)
        return number_array(np.where(present, numbers_of(values), fill))
    texts = Strings.of(values)
    if feature.filler or ((texts.offsets[1:] > texts.offsets[:-1]) & ~present).any():
        return values.fill_null(pa.scalar(feature.filler, values.type))
    return texts.to_arrow(text=feature.type == "string")  # The nulls are empty already.


def _is_flat(schema: Schema, name: str) -> bool:
    feature, slots = schema.features[name], schema.slots(name)
    return len(slots) == 1 and not (slots[0].stepped or feature.encoding)


def _form(feature: Feature) -> int:
    return NULLABLE if feature.nullable else RAGGED if feature.is_ragged else FIXED


def _width(feature: Feature) -> int:
    """How many values make a row, or an item of a list of any length."""
    return math.prod(size or 1 for size in feature.shape)


def _defaults_of(schema: Schema) -> tuple[Bytes, dict[str, tuple[int, int]]]:
    """A record of the defaults, and the bounds of each in it, which are equal if it has none."""
    columns = {
        name: with_defaults(pa.nulls(1, arrow_type(feature)), feature)
        for name, feature in schema.features.items()
        if feature.default_array is not None
    }
    record = encode(schema.only(*columns), columns) if columns else pa.array([b""])
    examples = Examples(Strings.of(record).spans(), schema.features)
    bounds = zip(*(grid[:, 0].tolist() for grid in examples.features), strict=True)
    return examples.data, dict(zip(schema.features, bounds, strict=False))


def _values(
    name: str, feature: Feature, out: Bytes, bounds: Ints, start: int, bound: int, count: int
) -> pa.Array:
    if (dtype := feature.dtype).kind != "O":
        return number_array(np.frombuffer(out, dtype, count, start))
    texts, is_text = Strings(out, bounds[bound : bound + count + 1]), feature.type == "string"
    if is_text and out[start : texts.offsets[-1]].max(initial=0) > 127 and not_utf8(texts).any():
        raise _not_text(name)
    return texts.to_arrow(text=is_text)


def _unfit(name: str) -> DecodeError:
    return DecodeError(f"a record's '{name}' is not what the schema says")


def _not_text(name: str) -> DecodeError:
    return DecodeError(f"a record's '{name}' is not UTF-8 text")

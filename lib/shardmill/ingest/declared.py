"""A source's declared columns, strictly typed but not yet features: what a transform is given."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardmill.conform.conformer import Conformer
from shardmill.conform.days import Days
from shardmill.conform.sql import as_sql_type
from shardmill.ingest.ledger import Clerk
from shardmill.ingest.rows import Rows
from shardmill.kernels.arrays import Strings, gathered, is_present, numbers_of
from shardmill.schema.feature import Column, Feature
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import portable_type
from shardmill.sources.input_batch import InputBatch

_READING = {"format", "missing", "separator", "nulls", "fill"}
_SLICE_BYTES = 32 << 10  # Spark counts its batches in rows, so these must stay small.


def declared_columns(pipeline: Pipeline) -> dict[str, Column]:
    """By source name. Any may be absent, since the transform may be what makes it."""
    readers = {
        feature.from_ or name: _as_read(feature)
        for name, feature in reversed(pipeline.features.items())
        if not feature.expr
    }
    types = {column.from_ or name: column for name, column in pipeline.source.types.items()}
    return {name: c.model_copy(update={"optional": True}) for name, c in (readers | types).items()}


def _as_read(feature: Feature) -> Column:
    """Does only what can be done twice, because the feature is conformed again afterwards."""
    if feature.entries:
        return Column(type="json")
    keys = feature.model_dump(include=_READING) | {"shape": (None,) * len(feature.shape)}
    if feature.type == "bytes" and feature.format:
        return Column.model_validate(keys | {"type": "string", "format": None})
    return Column.model_validate(
        keys | {"type": "float64" if feature.dtype.kind == "f" else feature.type}
    )


class DeclaredIntake:
    """Gives whole Arrow batches, cut into slices, because Spark holds those faster than rows."""

    def __init__(
        self, pipeline: Pipeline, columns: Mapping[str, Column], days: Days | None
    ) -> None:
        """`days` are those being built. The transform gets the other days' rows too."""
        name = days and days.source.day
        self._time = (name and pipeline.column(name).from_) or name or ""
        is_known = self._time in columns and columns[self._time].type == "timestamp"
        self._days = days if is_known else None
        self._conformer = Conformer(pipeline, columns)
        self._columns = dict(columns)
        self.requests = self._conformer.requests
        self.names = {name: f"_declared_{index}" for index, name in enumerate(columns)}
        typed = {
            self.names[name]: as_sql_type(pa.nulls(0, portable_type(column)), column).type
            for name, column in columns.items()
        }
        self.schema = pa.schema(typed)

    def __call__(self, parcels: Iterable[InputBatch]) -> Iterator[Rows]:
        clerk = Clerk(self._conformer)
        for parcel in parcels:
            columns = self._conformer(parcel.batch) if len(parcel.batch) else {}
            if columns:
                typed = {
                    self.names[name]: as_sql_type(values, self._columns[name])
                    for name, values in columns.items()
                }
                batch, kept = pa.record_batch(typed).cast(self.schema), parcel.batch.faults.kept
                yield _sliced(batch if kept.all() else batch.filter(kept))
            yield from clerk.note(parcel)
            if self._days and columns:
                # Only now, so that they count as read but not as rows that the day took.
                times = columns[self._time]
                parcel.batch.faults.ignored |= is_present(times) & ~self._days.holds(
                    numbers_of(times)
                )
        yield clerk.tally()


def _sliced(batch: pa.RecordBatch) -> Rows:
    """Each slice's key says how many more follow."""
    data = np.frombuffer(batch.serialize(), np.uint8)
    slices = Strings(data, np.append(np.arange(0, len(data), _SLICE_BYTES), len(data))).spans()
    return Rows(np.arange(slices.size)[::-1], np.zeros(slices.size, np.int64), slices)


def joined_again(parts: Iterable[Rows], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The batches that `DeclaredIntake` sliced."""
    slices = []
    for rows in parts:
        for index, more in enumerate(rows.keys.tolist()):
            slices.append(rows.cells.take(slice(index, index + 1)))
            if not more:
                yield pa.ipc.read_record_batch(pa.py_buffer(gathered(slices).data), schema)
                slices = []

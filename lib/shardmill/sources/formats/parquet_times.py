"""The dates and times of a Parquet file as Spark reads them, where Arrow alone would differ."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from shardmill.kernels.arrays import with_children
from shardmill.sources.formats.legacy_calendar import Calendar, as_gregorian


def time_readers(file: Any) -> dict[int, Callable[[pa.Array], pa.Array]]:
    """What to do to each column that needs it, by its index."""
    calendar = Calendar.of(file.metadata.metadata or {})
    leaves = [leaf.physical_type == "INT96" for leaf in file.schema]
    readers: dict[int, Callable[[pa.Array], pa.Array]] = {}
    for index, field in enumerate(
        file.schema_arrow if calendar.has_old_times or any(leaves) else ()
    ):
        kinds = list(leaf_types(field.type))
        own, leaves = leaves[: len(kinds)], leaves[len(kinds) :]
        if any(own) or (calendar.has_old_times and any(map(pa.types.is_temporal, kinds))):
            readers[index] = partial(_read_column, calendar, own)
    return readers


def leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        yield kind
    for index in range(kind.num_fields):
        yield from leaf_types(kind.field(index).type)


def _read_column(calendar: Calendar, are_int96: list[bool], column: pa.Array) -> pa.Array:
    leaves = iter(are_int96)

    def read(values: pa.Array) -> pa.Array:
        if values.type.num_fields:
            return with_children(values, read)
        if is_int96 := next(leaves):  # An instant, which Arrow hands over as a wall-clock time.
            values = values.cast(pa.timestamp("us", "UTC"))
        is_old = calendar.has_old_int96 if is_int96 else calendar.has_old_times
        return as_gregorian(values, calendar.zone) if is_old else values

    return read(column)

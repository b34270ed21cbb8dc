"""The Step interface, and the columns of the rows that steps work on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import as_flags, is_present, number_array, numbers_of
from shardmill.kernels.hashing import hash_rows
from shardmill.kernels.jit import Flags, Ints
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.faults import Faults

type Columns = dict[str, pa.Array]
type Rows = Iterator[pa.RecordBatch]

ID = "id"
"""A hash that tells a row from all others. The shuffle's order is made of it."""
SPLIT = "split"
CELLS = "cells"
"""The row's own features, already encoded."""
POSITION = "position"
"""Rises through the input, to break ties."""
DAY = "day"
"""0 for a row of the day being built, and -k for one of k days earlier. Only with a look-back."""
ELEMENT = "element"
"""The row's index in the list that it came from. Only with `explode`."""
ORIGIN, LINE = "origin", "line"
"""Where a row came from, if a step may reject it. See `places` in `ingest/counters.py`."""
FEATURE = "feature "
"""A column that is named so, and then as a feature, holds a feature that a step has made."""
BYTES_PER_VALUE = 4
"""A guess, for `Step.added_bytes`."""
_UNSIGNED = np.uint64(0x2545F4914F6CDD1D)


class Step(ABC):
    """Turns rows that are sorted by a key and an order into rows, on any engine.

    All rows of a key reach one call of `apply`, together and in order, but in batches that may
    end anywhere. A step holds no more of them than its result needs, however many there are.
    A step with no key needs no shuffle: it gets any rows, after all steps that have one.
    """

    name: str | None = None
    """Under which the row accounts show what it removes."""
    days = 0
    """How many earlier days' rows it needs."""
    event_columns: list[str]
    """With `days`: what those rows must bring, of the columns that `prepare` returns."""
    rejects = False
    """Whether `apply` may reject rows, so that they must bring their ORIGIN and LINE."""
    added_bytes = 0
    """About how much it adds to each row."""

    def __init__(self, pipeline: Pipeline, model: Any) -> None:
        """`model` is the value of the step's key in the pipeline, with any `by` and `order`."""
        self.pipeline, self.model = pipeline, model
        by, order = getattr(model, "by", ()), getattr(model, "order", None)
        self._sorted_by = [*by, order] if order else list(by)
        self.columns = list(self._sorted_by)
        """The features and `source.types` that `prepare` needs."""
        self.key = list(map(sort_column, dict.fromkeys(by)))
        ties = [DAY] * bool(pipeline.days_looked_back) + [POSITION]
        ties += [ELEMENT] * bool(pipeline.source.explode) + [ID]
        self.order = [sort_column(order), *ties] if order else ties

    @classmethod
    def of(cls, pipeline: Pipeline, model: Any) -> list[Step]:
        """One step, unless the model needs the rows sorted in several ways."""
        return [cls(pipeline, model)]

    def prepare(self, columns: Columns, splits: Ints | None, faults: Faults) -> Columns:
        """In the map task: the columns that the rows must carry for `apply`.

        It may reject rows, and change `columns` before they are encoded. Earlier days' rows
        have no `splits`.
        """
        return {sort_column(name): sortable(columns[name]) for name in self._sorted_by}

    @abstractmethod
    def apply(self, batches: Rows) -> Rows: ...


def sort_column(name: str) -> str:
    return f"column {name}"


def sortable(values: pa.Array) -> pa.Array:
    """Floats as integers in the same order, so that -0 equals 0, and NaN itself."""
    if not pa.types.is_floating(values.type):
        return values
    numbers = numbers_of(values).astype(np.float64) + 0.0
    bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)
    return number_array(bits ^ (bits >> 63 & np.iinfo(np.int64).max), is_present(values))


def hashed_key(columns: Sequence[pa.Array]) -> tuple[pa.Array, pa.Array]:
    """128 bits for each row, which are null if a part is. Stored look-back rows depend on them."""
    parts: list[pa.Array] = []
    for values in map(sortable, columns):
        if pa.types.is_integer(values.type):
            numbers = numbers_of(values)
            if numbers.dtype == np.uint64:  # 2**64 - 1 is not -1.
                numbers = numbers ^ (numbers >> np.uint64(63)) * _UNSIGNED
            values = number_array(numbers.astype(np.int64, copy=False))
        parts.append(values)
    present = np.logical_and.reduce(list(map(is_present, columns)))
    high, low = (number_array(hash_rows(parts, len(present), seed), present) for seed in (0, 2))
    return high, low


def key_starts(rows: pa.RecordBatch, key: Sequence[str]) -> Flags:
    """Which rows differ in key from the row before. A row with a null in its key always does."""
    same = (as_flags(pc.equal(rows[name][1:], rows[name][:-1])) for name in key)
    return np.append(True, ~np.logical_and.reduce(list(same)))


class KeyStarts:
    """As `key_starts`, for one batch after another, where a key may go on in the next."""

    def __init__(self, key: Sequence[str]) -> None:
        self._key = key
        self._last: pa.RecordBatch | None = None

    def __call__(self, batch: pa.RecordBatch) -> Flags:
        keys, starts = batch.select(self._key), key_starts(batch, self._key)
        if self._last is not None:
            starts[0] = key_starts(pa.concat_batches([self._last, keys[:1]]), self._key)[1]
        self._last = keys[-1:]
        return starts


def with_key_starts(
    batches: Iterable[pa.RecordBatch], key: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, Flags]]:
    starts = KeyStarts(key)
    return ((batch, starts(batch)) for batch in filter(len, batches))


def in_slices(batches: Rows, size: int) -> Rows:
    return (batch.slice(at, size) for batch in batches for at in range(0, len(batch), size))


def with_columns(rows: pa.RecordBatch, columns: Mapping[str, pa.Array]) -> pa.RecordBatch:
    return pa.record_batch(dict(zip(rows.schema.names, rows.columns, strict=True)) | dict(columns))


def where(rows: pa.RecordBatch, kept: Flags) -> pa.RecordBatch:
    return rows if kept.all() else rows.filter(kept)


def is_of_the_day(rows: pa.RecordBatch) -> Flags:
    if DAY not in rows.schema.names:
        return np.ones(len(rows), bool)
    return np.asarray(numbers_of(rows[DAY]) == 0)


def made_features(rows: pa.RecordBatch) -> Columns:
    names = (name for name in rows.schema.names if name.startswith(FEATURE))
    return {name.removeprefix(FEATURE): rows[name] for name in names}

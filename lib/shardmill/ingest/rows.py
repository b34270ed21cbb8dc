"""Encoded rows on their way to the shuffle."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Spans, Strings, number_array, numbers_of
from shardmill.kernels.jit import Flags, Ints

KEY, SPLIT, CELLS = "_key", "_split", "_cells"
PLAIN_ROWS = pa.schema({KEY: pa.int64(), SPLIT: pa.int64(), CELLS: pa.binary()})
LEDGER = -1
"""The split of rows that hold an entry for the ledger in place of cells."""


class Rows(NamedTuple):
    keys: Ints
    """They tell rows apart; once `finished`, sorted as unsigned numbers, they give the order."""
    splits: Ints
    cells: Spans
    carried: Mapping[str, pa.Array] = {}
    """Columns that later steps need."""

    @classmethod
    def for_ledger(cls, order: int, entry: bytes) -> Rows:
        content = Strings(np.frombuffer(entry, np.uint8), np.array([0, len(entry)]))
        return cls(np.array([order]), np.array([LEDGER]), content.spans())

    @classmethod
    def without_cells(cls, count: int, carried: Mapping[str, pa.Array]) -> Rows:
        zeros = np.zeros(count, np.int64)
        return cls(zeros, zeros, Spans(np.empty(0, np.uint8), zeros, zeros), carried)

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> Rows:
        keys, splits = (numbers_of(batch[name]) for name in (KEY, SPLIT))
        others = {n: batch[n] for n in batch.schema.names if n not in (KEY, SPLIT, CELLS)}
        return cls(keys, splits, Strings.of(batch[CELLS]).spans(), others)

    def to_arrow(self, schema: pa.Schema) -> pa.RecordBatch:
        """The rows with the columns of `schema`; those that they lack are null."""
        columns = {
            KEY: number_array(self.keys),
            SPLIT: number_array(self.splits),
            CELLS: self.cells.gather().to_arrow(),
            **self.carried,
        }
        return pa.record_batch(
            [
                columns[field.name].cast(field.type)
                if field.name in columns
                else pa.nulls(len(self.keys), field.type)
                for field in schema
            ],
            schema,
        )

    def where(self, kept: Flags) -> Rows:
        if kept.all():
            return self
        carried = {name: values.filter(kept) for name, values in self.carried.items()}
        return Rows(self.keys[kept], self.splits[kept], self.cells.take(kept), carried)

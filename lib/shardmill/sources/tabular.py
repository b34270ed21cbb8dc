"""Sources that know their own types: Parquet files, and Arrow batches from Spark."""

from collections.abc import Mapping

import pyarrow as pa

from shardmill.kernels.jit import Ints
from shardmill.records.json_rows import json_rows
from shardmill.sources.batch import Batch, numbered
from shardmill.sources.faults import Faults
from shardmill.sources.variants import without_variants


def typed_batch(given: Mapping[str, pa.Array], first: int, count: int) -> Batch:
    columns = {name: without_variants(values) for name, values in given.items()}

    def raw(rows: Ints) -> pa.Array:
        table = pa.table({name: values.take(rows) for name, values in columns.items()})
        return pa.array(json_rows(table) if columns else ["{}"] * len(rows), pa.large_binary())

    numbers, typed = numbered(first, count), frozenset(columns)
    return Batch(numbers, dict(columns), raw, Faults(count), extent=first + count, typed=typed)

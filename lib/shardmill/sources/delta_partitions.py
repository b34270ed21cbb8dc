"""Picking a Delta table's files by `source.partition`, and by `key=value` folders in the path."""

import fnmatch
import glob
import re
from collections.abc import Iterator
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.dataset.storage import Location
from shardmill.errors import PipelineError, suggest
from shardmill.kernels.arrays import as_flags
from shardmill.kernels.jit import Flags
from shardmill.sources.delta_log import DeltaTable
from shardmill.sources.splits import NULL_PARTITION

type Tests = list[tuple[str, str]]
"""Partition columns, each with the text or the pattern that its value must match."""

_ANYTHING = re.compile(r"\*+(\.parquet)?")


def possible_roots(pattern: Location) -> Iterator[tuple[Location, Tests]]:
    """Each folder of which the pattern may name whole partitions, deepest first."""
    tests: Tests = []
    while pattern.path:
        yield pattern, tests
        key, is_partition, value = pattern.name.partition("=")
        if not (is_partition or _ANYTHING.fullmatch(key)):
            return
        pattern, tests = (
            pattern.parent,
            tests + [(unquote(key), unquote(value))] * bool(is_partition),
        )


def matching(table: DeltaTable, tests: Tests, timezone: str) -> Flags:
    """Which of the table's files pass all the tests."""
    is_match = np.ones(len(table.files), bool)
    for key, text in tests:
        values = _values(table, key, timezone)
        if glob.has_magic(text):
            texts = _texts(values)
            found = fnmatch.filter(texts.unique().to_pylist(), text)
            is_match &= as_flags(pc.is_in(texts, pa.array(found, pa.string())))
        elif text == NULL_PARTITION:
            is_match &= as_flags(values.is_null())
        else:
            try:
                is_match &= as_flags(pc.equal(values, pa.scalar(text).cast(values.type)))
            except pa.ArrowException:
                raise PipelineError(
                    f"'{text}' is no value of '{key}', which is a {values.type} in {table.root}"
                ) from None
    return is_match


def folder_names(table: DeltaTable, keys: list[str], timezone: str) -> list[str]:
    """The combinations of those columns' values, each as a path."""
    columns = {str(n): _texts(_values(table, key, timezone)) for n, key in enumerate(keys)}
    distinct = pa.table(columns).group_by(list(columns)).aggregate([])
    return ["/".join(row.values()) for row in distinct.to_pylist()]


def _values(table: DeltaTable, key: str, timezone: str) -> pa.Array:
    """A time is as the zone's clocks show it."""
    values = {name.lower(): each for name, each in table.partitions.items()}.get(key.lower())
    if values is None:
        raise PipelineError(
            f"the Delta table {table.root} is not partitioned by '{key}'."
            f"{suggest(key, table.partitions)} To pick a day's rows by a time, set `source.day`."
        )
    if pa.types.is_timestamp(values.type) and values.type.tz:
        return pc.local_timestamp(values.cast(pa.timestamp("us", timezone)))
    return values


def _texts(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        texts = values.cast(pa.string())
        return pc.replace_substring_regex(texts, r"\.0+$", "").fill_null(NULL_PARTITION)
    return values.cast(pa.string()).fill_null(NULL_PARTITION)

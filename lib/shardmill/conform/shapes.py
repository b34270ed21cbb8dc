"""A source value to a declared type and shape."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.casts import cast, is_text, without_missing
from shardmill.conform.cursor import ArrowCursor, JsonCursor
from shardmill.kernels.arrays import is_present, list_array, list_parts, number_array, offsets_of
from shardmill.kernels.jit import Flags, Ints
from shardmill.schema.feature import Column, Feature
from shardmill.schema.source import Source
from shardmill.sources.faults import Report

KEEP_NULLS: Any = "keep"
"""A value of `nulls` for SQL alone, since a record cannot hold one."""
_HAS_NULL = "has a null in a list: set `nulls` to drop or fill"


def conform_values(cursor: ArrowCursor | JsonCursor, column: Column, source: Source) -> pa.Array:
    """The cursor's values as `arrow_type(column)`. Those at fault are reported, not removed."""
    repeats = cursor.report.repeats
    levels: list[tuple[Ints, Flags, Report]] = []
    for dimension in range(len(column.shape)):
        report = cursor.report
        offsets, present, cursor = cursor.items(dimension == len(column.shape) - 1)
        levels.append((offsets, present, report))
    leaves, report = cursor.leaves(), cursor.report
    if column.separator and is_text(leaves):
        if column.nulls == "reject":
            report(~is_present(leaves), _HAS_NULL)
        parts, leaves = _separated(leaves, column)
        offsets, present, outer = levels[-1]
        levels[-1], report = (parts[offsets], present, outer), report.within(parts)

    values = cast(leaves, column, source, report)
    if levels and column.nulls == "fill":
        values = pc.coalesce(values, _filler(column, values.type, 0)[0])
    for dimension, (offsets, present, report) in reversed(list(enumerate(levels))):
        if _missing_is_empty(column, dimension):
            present = np.ones_like(present)
        if values.null_count and column.nulls == "drop":
            offsets, values = offsets_of(is_present(values))[offsets], values.drop_null()
        elif values.null_count and column.nulls != KEEP_NULLS:
            report.within(offsets)(~is_present(values), _HAS_NULL)
        values = _sized(offsets, values, present, column, dimension, report)
    if repeats is None:
        return values
    return values.take(number_array(np.arange(len(values)).repeat(np.diff(repeats))))


def _separated(texts: pa.Array, column: Column) -> tuple[Ints, pa.Array]:
    texts = without_missing(texts, column)
    texts = pc.if_else(pc.equal(texts, ""), pa.scalar(None, texts.type), texts)
    return list_parts(pc.split_pattern(texts, column.separator))


def _missing_is_empty(column: Column, dimension: int) -> bool:
    if dimension:
        return column.nulls == "fill"
    has_default = isinstance(column, Feature) and column.default is not None
    return bool(column.pad) and not has_default


def _sized(
    offsets: Ints, items: pa.Array, present: Flags, column: Column, dimension: int, report: Report
) -> pa.Array:
    """The lists, cut and padded as the column says."""
    size = column.shape[dimension]
    most = size or (column.max_length if dimension == 0 else None)
    if most is None:
        return list_array(offsets, items, present)
    counts = np.diff(offsets)
    lengths = present * size if size else np.minimum(counts, most)
    if not column.truncate:
        report(counts > lengths, f"has more than {most} values: set `truncate`", pa.array(counts))
    if not column.pad:
        report(counts < lengths, f"has fewer than {most} values: set `pad`", pa.array(counts))
    if np.array_equal(counts, lengths):
        return list_array(offsets, items, present)

    sized, kept = offsets_of(lengths), np.minimum(counts, lengths)
    first = offsets[:-1] + (counts - kept) * (column.truncate == "start")
    padding = (lengths - kept) * (column.pad == "start")
    positions = np.arange(sized[-1]) - (sized[:-1] + padding).repeat(lengths)
    is_real = (positions >= 0) & (positions < kept.repeat(lengths))
    choices = np.where(is_real, first.repeat(lengths) + positions, len(items))
    filler = _filler(column, items.type, len(column.shape) - dimension - 1)
    return list_array(sized, pa.concat_arrays([items, filler]).take(number_array(choices)), present)


def _filler(column: Column, kind: pa.DataType, rank: int) -> pa.Array:
    """One item made of the column's filler, in the shape of its last `rank` dimensions."""
    item = column.filler if column.dtype.kind == "O" else column.dtype.type(column.filler).item()
    for size in reversed(column.shape[len(column.shape) - rank :]):
        item = [item] * (size or 0)
    return pa.array([item], kind)

"""Sources that know their own types: Parquet, ORC and Avro files, and Arrow batches from Spark."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import is_list, with_children
from shardmill.kernels.jit import Ints
from shardmill.records.json_rows import json_rows
from shardmill.sources.batch import Batch, Request, numbered
from shardmill.sources.database import literal, select
from shardmill.sources.faults import Faults
from shardmill.sources.vectors import MAX_DENSE_SIZE, dense_sizes


def typed_batches(
    given: Mapping[str, pa.Array], first: int, count: int, requests: Iterable[Request]
) -> Iterator[Batch]:
    """One batch, or as many as keep it small once its sparse vectors are made dense.

    Each one's `unpacked` is what those take, so that small files' batches are not joined again.
    """
    sizes = np.zeros(count, np.int64)
    for request in requests:
        if request.column and request.column.shape and not request.column.entries:
            values = next((given[root] for root in request.roots if root in given), None)
            if values is not None and values.type.num_fields:
                sizes += dense_sizes(values)
    cuts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // (MAX_DENSE_SIZE // 2))) + 1
    for start, end in pairwise([0, *cuts.tolist(), count]):
        columns = {name: values[start:end] for name, values in given.items()}
        batch = typed_batch(columns, first + start, end - start)
        batch.unpacked = 8 * int(sizes[start:end].sum())
        yield batch


def typed_batch(given: Mapping[str, pa.Array], first: int, count: int) -> Batch:
    columns = {name: _without_variants(values) for name, values in given.items()}

    def raw(rows: Ints) -> pa.Array:
        table = pa.table({name: values.take(rows) for name, values in columns.items()})
        return pa.array(json_rows(table) if columns else ["{}"] * len(rows), pa.large_binary())

    numbers, typed = numbered(first, count), frozenset(columns)
    return Batch(numbers, dict(columns), raw, Faults(count), extent=first + count, typed=typed)


def _without_variants(values: pa.Array) -> pa.Array:
    """Variants, which Arrow holds as structs, as their JSON. A string gives just its text."""
    if not _has_variant(values.type):
        return values
    if not _is_variant(values.type):
        return with_children(values, _without_variants)
    [texts] = select([_json("v", values.type, 0)], pa.table({"v": values}), "UTC")
    unquoted = """CASE WHEN starts_with(v, '"') THEN v ->> '$' ELSE nullif(v, 'null') END"""
    return select([unquoted], pa.table({"v": texts}), "UTC")[0]


def _is_variant(kind: pa.DataType) -> bool:
    fields = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    has_metadata = fields.pop("metadata", None) in (pa.binary(), pa.large_binary())
    return has_metadata and bool(fields) and fields.keys() <= {"value", "typed_value"}


def _has_variant(kind: pa.DataType) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    return bool(kind.num_fields) and (_is_variant(kind) or any(map(_has_variant, children)))


def _json(node: str, kind: pa.StructType, depth: int) -> str:
    """SQL for one value. A writer may have shredded it, or some fields, into `typed_value`."""
    fields = {field.name: field.type for field in kind}
    encoded = f"variant_bytes_to_variant(v.metadata || {node}.value)::JSON::VARCHAR"
    rest = encoded if "value" in fields else "NULL::VARCHAR"
    if (shredded := fields.get("typed_value")) is None:
        return rest
    typed = f"{node}.typed_value"
    if pa.types.is_struct(shredded):
        members = [
            f"{literal(json.dumps(field.name) + ':')} || "
            + _json(f"struct_extract_at({typed}, {number})", field.type, depth)
            for number, field in enumerate(shredded, 1)
        ]
        text = f"'{{' || concat_ws(',', {', '.join(members)}, nullif(({rest})[2:-2], '')) || '}}'"
    elif is_list(shredded):
        item = _json(f"item{depth}", shredded.value_type, depth + 1)
        items = f"list_transform({typed}, lambda item{depth}: coalesce({item}, 'null'))"
        text = f"'[' || array_to_string({items}, ',') || ']'"
    else:
        text = f"{typed}::VARIANT::JSON::VARCHAR"
    return f"CASE WHEN {typed} IS NULL THEN {rest} ELSE {text} END"

"""Arrow rows as JSON text, for people to read."""

import base64
import json
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import is_list


def json_rows(table: pa.Table | pa.RecordBatch) -> list[str]:
    """One object for each row. Bytes are base64; a float32 has its shortest spelling."""
    names = table.schema.names
    columns = [_plain(column) for column in table.columns]
    return [
        json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False, default=_spell)
        for row in zip(*columns, strict=True)
    ]


def _plain(column: pa.Array) -> list[Any]:
    if pa.types.is_temporal(column.type):  # Python's own types hold fewer years and digits.
        return list(column.cast(pa.string()).to_pylist())
    leaf = column.type
    while is_list(leaf):
        leaf = leaf.value_type
    values: list[Any] = column.to_pylist()
    return _shortest(values) if leaf == pa.float32() else values


def _shortest(value: Any) -> Any:
    if isinstance(value, list):
        return [_shortest(item) for item in value]
    return None if value is None else float(str(np.float32(value)))


def _spell(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)

"""Arrow rows as JSON text, for people to read."""

import base64
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import (
    Strings,
    is_list,
    is_present,
    list_array,
    list_parts,
    single_chunk,
)

_TEXT = pa.large_string()


def json_rows(table: pa.Table | pa.RecordBatch) -> list[str]:
    """One object for each row. Bytes are base64; a float32 has its shortest spelling."""
    parts: list[pa.Array | str] = []
    for name, column in zip(table.schema.names, table.columns, strict=True):
        parts += [f"{', ' if parts else ''}{_dumped(name)}: ", _texts(single_chunk(column))]
    return list(_joined("{", *parts, "}").to_pylist())


def _texts(values: pa.Array) -> pa.Array:
    """Each value as JSON. Python spells only those that Arrow cannot."""
    kind = values.type
    if is_list(kind):
        offsets, items = list_parts(values)
        lists = list_array(offsets, _texts(items), is_present(values))
        texts = _joined("[", pc.binary_join(lists, pa.scalar(", ", _TEXT)), "]")
    elif pa.types.is_integer(kind):
        texts = values.cast(_TEXT)
    elif pa.types.is_floating(kind):
        texts = _floats(values)
    elif pa.types.is_temporal(kind):  # Python's own types hold fewer years and digits.
        texts = _texts(values.cast(_TEXT))
    elif kind in (pa.string(), _TEXT) and not _needs_escapes(values):
        texts = _joined('"', values.cast(_TEXT), '"')
    else:
        texts = pa.array(map(_dumped, values.to_pylist()), _TEXT)
    return texts.fill_null("null")


def _floats(values: pa.Array) -> pa.Array:
    texts = values.cast(_TEXT)
    if not pc.all(pc.is_finite(values.cast(pa.float64()))).as_py():
        texts = pc.replace_substring(pc.replace_substring(texts, "nan", "NaN"), "inf", "Infinity")
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), _joined(texts, ".0"), texts)


def _needs_escapes(texts: pa.Array) -> bool:
    data, offsets = Strings.of(texts)
    used = data[offsets[0] : offsets[-1]]
    return bool(np.any((used < ord(" ")) | (used == ord('"')) | (used == ord("\\"))))


def _joined(*parts: pa.Array | str) -> pa.Array:
    typed = (pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*typed)


def _dumped(value: object) -> str:
    def spell(other: object) -> str:
        return base64.b64encode(other).decode() if isinstance(other, bytes) else str(other)

    return json.dumps(value, ensure_ascii=False, default=spell)

"""Arrow rows and values as JSON text."""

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
    map_parts,
    numbers_of,
    single_chunk,
)
from shardmill.kernels.jit import Flags

_TEXT = pa.large_string()
_SECONDS = {"D": 86400.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_FARTHEST_SECONDS = 9e11  # Arrow's calendar ends in the year 32767.


def json_rows(table: pa.Table | pa.RecordBatch) -> list[str]:
    """One object for each row. Bytes are base64; a float32 has its shortest spelling."""
    columns = list(map(single_chunk, table.columns))
    return list(_objects(table.schema.names, columns, len(table)).to_pylist())


def json_texts(values: pa.Array) -> pa.Array:
    """Each value as JSON. Python spells only those that Arrow cannot."""
    kind = values.type
    if pa.types.is_struct(kind):
        texts = pc.if_else(
            values.is_valid(), _objects(kind.names, values.flatten(), len(values)), None
        )
    elif pa.types.is_map(kind):
        offsets, pairs = map_parts(values)
        keys, items = map(json_texts, pairs.flatten())
        names = pc.if_else(pc.starts_with(keys, '"'), keys, _quoted(keys))
        texts = _listed("{}", list_array(offsets, _joined(names, ": ", items), is_present(values)))
    elif is_list(kind):
        offsets, items = list_parts(values)
        texts = _listed("[]", list_array(offsets, json_texts(items), is_present(values)))
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        texts = values.cast(_TEXT)
    elif pa.types.is_floating(kind):
        texts = _floats(values)
    elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        texts = _quoted(values.cast(_TEXT))  # Python's own types hold fewer years and digits.
        if (far := are_far_times(values)).any():
            texts = pc.if_else(far, _ticks(values).cast(_TEXT), texts)
    elif kind in (pa.string(), _TEXT):
        texts = _quoted(values.cast(_TEXT))
    else:
        texts = pa.array(map(_dumped, values.to_pylist()), _TEXT)
    return texts.fill_null("null")


def are_far_times(values: pa.Array) -> Flags:
    """Which values are times so far off that Arrow writes nonsense for them."""
    kind = values.type
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return np.zeros(len(values), bool)
    unit = "D" if pa.types.is_date32(kind) else getattr(kind, "unit", "ms")
    seconds = numbers_of(_ticks(values)) * _SECONDS[unit]
    return np.asarray(is_present(values) & (np.abs(seconds) > _FARTHEST_SECONDS))


def _ticks(times: pa.Array) -> pa.Array:
    return times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())


def _objects(names: list[str], columns: list[pa.Array], count: int) -> pa.Array:
    parts: list[pa.Array | str] = []
    for name, column in zip(names, columns, strict=True):
        parts += [f"{', ' if parts else ''}{_dumped(name)}: ", json_texts(column)]
    return _joined("{", *parts, "}") if parts else pa.repeat(pa.scalar("{}", _TEXT), count)


def _listed(brackets: str, lists: pa.Array) -> pa.Array:
    return _joined(brackets[0], pc.binary_join(lists, pa.scalar(", ", _TEXT)), brackets[1])


def _quoted(texts: pa.Array) -> pa.Array:
    data, offsets = Strings.of(texts)
    used = data[offsets[0] : offsets[-1]]
    special = used[(used < ord(" ")) | (used == ord('"')) | (used == ord("\\"))]
    for byte in np.unique(special)[::-1]:  # The backslash first, since the others add some.
        texts = pc.replace_substring(texts, chr(byte), _dumped(chr(byte))[1:-1])
    return _joined('"', texts, '"')


def _floats(values: pa.Array) -> pa.Array:
    texts = values.cast(_TEXT)
    if not pc.all(pc.is_finite(values.cast(pa.float64()))).as_py():
        texts = pc.replace_substring(pc.replace_substring(texts, "nan", "NaN"), "inf", "Infinity")
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), _joined(texts, ".0"), texts)


def _joined(*parts: pa.Array | str) -> pa.Array:
    typed = (pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*typed)


def _dumped(value: object) -> str:
    def spell(other: object) -> str:
        return base64.b64encode(other).decode() if isinstance(other, bytes) else str(other)

    return json.dumps(value, ensure_ascii=False, default=spell)

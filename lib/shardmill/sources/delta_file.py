"""How the Parquet file of a Delta table differs from the table: in its names, types and rows."""

import base64
import uuid
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from shardmill.dataset.storage import Location
from shardmill.kernels.arrays import with_children
from shardmill.kernels.jit import Flags
from shardmill.sources.faults import BadFile

_PHYSICAL_NAME, _ID = b"delta.columnMapping.physicalName", b"delta.columnMapping.id"
_FIELD_ID = b"PARQUET:field_id"
_BITMAP_MAGIC = (1681511377).to_bytes(4, "little")
_UUID_LETTERS = 20


class DeltaFile(NamedTuple):
    root: Location
    schema: pa.Schema
    mapping: str
    """The table's `delta.columnMapping.mode`."""
    deletion_vector: dict[str, Any] | None
    """Its descriptor in the log."""

    def place_of(self, field: pa.Field, stored: list[pa.Field]) -> int | None:
        """Which of a file's fields is the table's. None if that was added later."""
        if self.mapping == "id":
            keys = [(each.metadata or {}).get(_FIELD_ID) for each in stored]
            if stored and not any(keys):
                raise BadFile("has no field ids, which its Delta table maps its columns by")
            key = field.metadata[_ID]
        else:
            keys = [each.name.lower() for each in stored]
            key = physical_name(field, self.mapping).lower()
        return keys.index(key) if key in keys else None

    def as_declared(self, kind: pa.DataType, values: pa.Array) -> pa.Array:
        """With the table's names for nested fields, and the types that it has widened."""
        if pa.types.is_struct(kind) and pa.types.is_struct(values.type):
            return values if _is_variant(kind) else self._as_struct(kind, values)
        if kind.num_fields and values.type.num_fields:
            is_map = pa.types.is_map(kind)
            kinds = iter([kind.key_type, kind.item_type] if is_map else [kind.value_type])
            return with_children(values, lambda child: self.as_declared(next(kinds), child))
        if pa.types.is_string(kind) and pa.types.is_binary(values.type):
            return values.view(kind)
        is_text = pa.types.is_string(kind) or pa.types.is_binary(kind)
        return values if is_text else values.cast(kind, safe=not pa.types.is_temporal(kind))

    def live_rows(self) -> Callable[[int, int], Flags | None]:
        """A function of a row's index in the file, and a number of rows from there."""
        if self.deletion_vector is None:
            return lambda first, count: None
        from pyroaring import BitMap64

        content = self._read_vector(**self.deletion_vector)
        deleted = BitMap64.deserialize(content[4:]) if content[:4] == _BITMAP_MAGIC else None
        if deleted is None or len(deleted) != self.deletion_vector["cardinality"]:
            raise BadFile("has a deletion vector that is damaged, or of an unknown kind")
        return partial(_live_rows, deleted)

    def _as_struct(self, kind: pa.StructType, values: pa.Array) -> pa.Array:
        stored, children = values.flatten(), []
        for field in kind:
            place = self.place_of(field, list(values.type))
            child = pa.nulls(len(values), field.type) if place is None else stored[place]
            children.append(child if place is None else self.as_declared(field.type, child))
        return pa.StructArray.from_arrays(children, kind.names, mask=values.is_null())

    def _read_vector(
        self, storageType: str, pathOrInlineDv: str, sizeInBytes: int, offset: int | None, **_: Any
    ) -> bytes:
        if storageType == "i":
            return base64.z85decode(pathOrInlineDv)[:sizeInBytes]
        if storageType == "u":
            folder, code = pathOrInlineDv[:-_UUID_LETTERS], pathOrInlineDv[-_UUID_LETTERS:]
            name = f"deletion_vector_{uuid.UUID(bytes=base64.z85decode(code))}.bin"
            location = (self.root / folder if folder else self.root) / name
        else:
            location = located(self.root, pathOrInlineDv)
        try:
            with location.open() as stream:
                stream.seek(offset or 0)
                stored = stream.read(sizeInBytes + 8)  # Between its size and its checksum.
        except FileNotFoundError:
            raise BadFile(f"has the deletion vector {location}, which is gone") from None
        if stored[-4:] != zlib.crc32(stored[4:-4]).to_bytes(4):
            raise BadFile(f"has the deletion vector {location}, which is damaged")
        return stored[4:-4]


def physical_name(field: pa.Field, mapping: str) -> str:
    return str(field.name if mapping == "none" else field.metadata[_PHYSICAL_NAME].decode())


def located(root: Location, uri: str) -> Location:
    """A file that the log names. Those of a shallow clone lie in another table."""
    scheme, is_absolute, path = uri.partition(":/")
    if not is_absolute and not uri.startswith("/"):
        return root / unquote(uri)
    if not is_absolute or scheme == "file":
        place = Location("file", "/" + unquote(path or uri).lstrip("/"))
        if root.is_local:
            return place
    elif path.startswith("/") and not root.is_local:
        return Location(scheme, unquote(path[1:]))
    raise BadFile(f"names the file {uri}, on another file system: read it as `source.table`")


def _is_variant(kind: pa.StructType) -> bool:
    return [(f.name, f.type, f.metadata or None) for f in kind] == [
        (name, pa.binary(), None) for name in ("metadata", "value")
    ]


def _live_rows(deleted: Any, first: int, count: int) -> Flags:
    own = deleted & type(deleted)(range(first, first + count))
    is_live = np.ones(count, bool)
    is_live[np.asarray(own.to_array(), np.int64) - first] = False
    return is_live

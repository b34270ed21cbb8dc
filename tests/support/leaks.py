"""Looking for keys in every file of a dataset."""

import base64
import io
import zlib

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.dataset.storage import Location


def files_with(dataset, *keys):
    """Those that hold a key, also when decompressed or decoded, or in hex or base64."""
    root, found = Location.of(dataset), []
    keys = [key.encode() if isinstance(key, str) else key for key in keys]
    keys += [spelled for key in keys for spelled in (key.hex().encode(), base64.b64encode(key))]
    for path in root.files():
        content = (root / path).read()
        if path.endswith((".gz", ".zlib")):
            content += zlib.decompress(content, wbits=47)
        elif content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            content += _values(pq.read_table(io.BytesIO(content)))
        elif content.startswith(b"ARROW1") and content.endswith(b"ARROW1"):
            content += _values(pa.ipc.open_file(content).read_all())
        if any(key in content for key in keys):
            found.append(path)
    return found


def _values(table):
    values = (value for column in table.columns for value in column.to_pylist())
    return b"\n".join(v if isinstance(v, bytes) else str(v).encode() for v in values)

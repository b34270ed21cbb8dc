"""A dataset's rows as a plain folder, with a folder of TFRecord files for each split."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from shardmill.dataset.plain import EXTENSIONS, Contents, FolderWrite, existing_files
from shardmill.dataset.selection import Selection, Shard
from shardmill.dataset.shard_reader import decode_shard, read_shard
from shardmill.dataset.storage import Location
from shardmill.errors import DatasetError
from shardmill.kernels.jit import Bytes
from shardmill.records.assemble import assemble
from shardmill.records.cells import encode_cells
from shardmill.records.compression import compressed
from shardmill.records.framing import FOOTER, frame
from shardmill.schema.pipeline import Compression
from shardmill.schema.schema import Schema
from shardmill.schema.tf_parser import python_source

SPEC_FILE = "spec.py"


def export(selection: Selection, folder: Location, compression: Compression = "none") -> str:
    """Every record holds one row in the newest schema. Gives the text of the spec."""
    selection.check_labels()
    if there := existing_files(folder):
        raise DatasetError(f"{folder} holds {there[0]} already: give a new or empty folder")
    schema = selection.schema.unpacked
    contents = Contents(stored=schema, compression=compression, splits=list(selection.splits))
    write, spec = FolderWrite(folder, contents), python_source(schema)
    stored = {m.day: selection.definitions[m.definition].stored for m in selection.manifests}

    def copy(number: int, shard: Shard) -> tuple[str, str]:
        name = f"part-{f'{shard.day}-' if shard.day else ''}{number:05}{EXTENSIONS[compression]}"
        is_current = stored[shard.day] == schema
        chunks = _as_stored(shard) if is_current else _encoded_again(shard, selection.schema)
        with write.create(name) as stream:
            stream.writelines(compressed(chunks, compression))
        return f"{shard.split}/{name}", name

    write.start()
    pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8))
    try:
        files = dict(pool.map(copy, range(len(selection.shards)), selection.shards))
        with write.create(SPEC_FILE) as stream:
            stream.write(f"{spec}\n".encode())
        write.commit(files | {SPEC_FILE: SPEC_FILE})
    finally:
        pool.shutdown(cancel_futures=True)
        write.clean_up()
    return spec


def _as_stored(shard: Shard) -> Iterator[Bytes]:
    return (records.data[: records.ends[-1] + FOOTER] for records in read_shard(shard))


def _encoded_again(shard: Shard, schema: Schema) -> Iterator[Bytes]:
    """Unpacked, with the defaults of features that were added later, and without dropped ones."""
    for rows in decode_shard(shard, schema):
        columns = dict(zip(schema.features, rows.columns, strict=True))
        for records in assemble(schema.unpacked, encode_cells(schema.unpacked, columns).spans()):
            frame(records)
            yield records.data

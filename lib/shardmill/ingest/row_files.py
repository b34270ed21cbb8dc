"""Rows that one part of a build leaves in files for another, and maybe for later builds."""

import io
import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from shardmill.dataset.lookback import RowFile
from shardmill.dataset.storage import Location
from shardmill.engines.engine import Blocks
from shardmill.errors import InputError
from shardmill.ingest.counters import Counters
from shardmill.ingest.sort import concatenated
from shardmill.sources.reader import bundled

_FILE_BYTES, _BATCH_BYTES = 32 << 20, 8 << 20
_TASK_BYTES = 64 << 20


class StoredFile(NamedTuple):
    folder: Location
    file: RowFile

    def read(self, columns: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Only those of `columns` that it has, if any are given."""
        try:
            with (self.folder / self.file.name).open() as stream:
                names = pa.ipc.open_file(stream).schema.names
                chosen = [index for index, name in enumerate(names) if name in columns]
                options = pa.ipc.IpcReadOptions(included_fields=chosen, use_threads=False)
                reader = pa.ipc.open_file(stream, options=options)
                yield from map(reader.get_batch, range(reader.num_record_batches))
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise InputError(
                f"{self.folder} has been removed or damaged ({error}), so nothing was published. "
                "It holds only copies: delete it, and run the job again."
            ) from None


class ToFiles:
    """A task's output. Its counters list the files, since other attempts leave some too."""

    def __init__(self, folder: Location, columns: Sequence[str], counters: Counters) -> None:
        self._folder, self._columns, self._counters = folder, columns, counters
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0

    def write(self, rows: pa.RecordBatch) -> Blocks:
        self._held.append(rows.select([n for n in rows.schema.names if n in self._columns]))
        self._held_bytes += self._held[-1].nbytes
        if self._held_bytes > _FILE_BYTES:
            yield from self.flush()

    def flush(self) -> Blocks:
        if self._held:
            rows, self._held, self._held_bytes = concatenated(self._held), [], 0
            name, content = f"{uuid.uuid4().hex}.arrow", as_file(rows)
            with (self._folder / name).create() as stream:
                stream.write(content)
            self._counters.written.append(RowFile(name, len(content), len(rows), rows.nbytes))
        yield from ()


def as_file(rows: pa.RecordBatch) -> memoryview:
    content, count = io.BytesIO(), max(_BATCH_BYTES * len(rows) // max(rows.nbytes, 1), 1)
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(content, rows.schema, options=options) as writer:
        writer.write_table(pa.table(rows), count)
    return content.getbuffer()


def in_tasks[T](files: Sequence[tuple[T, StoredFile]]) -> list[list[tuple[T, StoredFile]]]:
    return list(bundled(files, lambda each: each[1].file.nbytes / _TASK_BYTES))

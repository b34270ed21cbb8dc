"""What Parquet, ORC and Avro share: decoded parts of a file, and the batches made of them."""

import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.jit import Flags
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, bind, unique_names
from shardmill.sources.formats import Columns, Format, Scan
from shardmill.sources.splits import InputFile
from shardmill.sources.tabular import typed_batches

MOST_BATCH_ROWS = 1 << 15


class TypedFormat(Format):
    """Files that declare the names and types of their columns."""

    @abstractmethod
    def schema(self, file: InputFile, source: Source) -> pa.Schema:
        """A field is nullable unless the file says that it is not."""

    def columns(self, file: InputFile, source: Source) -> Columns:
        return unique_names(self.schema(file, source).names), {}


class Part(NamedTuple):
    """Neighbouring rows of a split."""

    columns: dict[int, pa.Array]
    """Those in use, by their index in the schema."""
    rows: int
    stored: float
    """About how many of the file's bytes they take."""
    is_live: Flags | None = None
    """Which of them the file's table has not deleted."""


def bind_schema(schema: pa.Schema, scan: Scan) -> dict[str, int]:
    file = scan.split.file
    return bind(scan.requests, schema.names, str(file.location), file.partitions)


def batches_of(parts: Iterable[Part], bound: dict[str, int], scan: Scan) -> Iterator[Batch]:
    """A row's number counts the deleted rows before it, so it is its place in the file."""
    count, unpacked, consumed = 0, 0, 0.0
    for columns, rows, stored, is_live in parts:
        unpacked += sum(values.get_total_buffer_size() for values in columns.values())
        places = np.arange(rows) if is_live is None else np.flatnonzero(is_live)
        if len(places) < rows:
            columns = {index: values.filter(is_live) for index, values in columns.items()}
        named = {name: columns[index] for name, index in bound.items()}
        for batch in typed_batches(named, 0, len(places), scan.requests):
            done = rows if batch.extent == len(places) else int(places[batch.extent])
            batch.numbers = count + places[batch.numbers - 1] + 1
            unpacked += batch.unpacked
            batch.extent, batch.unpacked = count + done, unpacked
            batch.consumed = consumed + stored * done / max(rows, 1)
            yield batch
        count, consumed = count + rows, consumed + stored


def seekable(stream: BinaryIO, file: InputFile) -> BinaryIO:
    """For the formats that are read from their end. `stream` is decompressed."""
    return stream if file.compression == "none" else io.BytesIO(stream.read())

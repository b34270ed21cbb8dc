"""The `Format` interface. Each format has a module here, and a line in `schema/formats.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, NamedTuple

from shardmill.records.compression import decompressed
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.lines import LineReader, Lines, as_utf8, next_line_start
from shardmill.sources.splits import FileSplit, InputFile

type Columns = tuple[list[str], dict[str, Any]]
"""The names of a file's columns, and the keys that a source needs to read them."""

_MOST_FIRST_LINES = 1 << 17


class Scan(NamedTuple):
    """What to read of a file, and how much at once."""

    split: FileSplit
    source: Source
    requests: list[Request]
    most_rows: int
    block_bytes: int
    size: int
    """Where the file ends, not counting what a growing log has gained since it was listed."""


class Format(ABC):
    """Reads one kind of file. It keeps no state, so threads share it.

    However a file is cut, its splits together give each row once, in the file's order. A row that
    cannot be read stays in its batch, with a fault. A file that cannot be read raises `BadFile`.
    """

    spark_reader = "binaryFile"
    """The Spark data source that fetches the files under `reader: spark`."""
    is_compressed = False
    """Whether the format itself compresses its rows."""
    may_be_table = False
    """Whether Delta, Hudi or Iceberg keep their rows in such files."""
    raw_rows: Literal["json", "example"] | None = None
    """What `Batch.raw` gives, if each row names its own columns. Such names match exactly."""

    @abstractmethod
    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        """The split's rows, at most `most_rows` at once. Leaves the decompressed `stream` open."""

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        """For `init`: the source keys for a file that starts so, or None if it is of another kind.

        `start` is up to 1 MiB, decompressed, and may end anywhere. Text comes as UTF-8.
        """
        return None

    def columns(self, file: InputFile, source: Source) -> Columns:
        """For `init`, unless `raw_rows` is set."""
        return [], {}

    def agreed(self, found: list[dict[str, Any]], names: list[list[str]]) -> dict[str, Any]:
        """For `init`: the keys for some files together, from what `columns` gave for each."""
        return {key: value for keys in found for key, value in keys.items()}

    def known_features(self, file: InputFile, source: Source) -> dict[str, dict[str, Any]]:
        """For `init`: the keys of the features whose type the format fixes, by column."""
        return {}

    def missing_texts(self, source: Source) -> tuple[str, ...]:
        """The texts that are read as a missing value."""
        return ()

    def is_plain(self, file: InputFile, source: Source) -> bool:
        """Whether the file's bytes are parsed as they are stored."""
        return file.compression == "none"

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        """Whether a plain file may be read in several splits."""
        return False


class TextFormat(Format):
    """Text in `source.encoding`. A split has the lines that start in it."""

    @abstractmethod
    def read_lines(self, reader: LineReader, scan: Scan) -> Iterator[Batch]: ...

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        split, source, _, most_rows, block_bytes, size = scan
        if self.is_plain(split.file, source):
            limit = size if split.is_whole else min(split.end, size)
            start = next_line_start(stream, split.start, limit)
            end = next_line_start(stream, limit, size) if start < limit else start
            stream.seek(start)
            reader = LineReader(stream, block_bytes, most_rows, end - start)
        else:
            reader = LineReader(as_utf8(stream, source.encoding), block_bytes, most_rows)
        for batch in self.read_lines(reader, scan):
            batch.extent = reader.count
            batch.unpacked, batch.ahead = reader.consumed, reader.fetched
            yield batch

    @contextmanager
    def first_lines(self, file: InputFile, source: Source, size: int) -> Iterator[LineReader]:
        """For `init`: the file from its start, in blocks of about `size` bytes."""
        with file.open() as stream:
            text = as_utf8(decompressed(stream, file.compression), source.encoding)
            yield LineReader(text, size, _MOST_FIRST_LINES)

    def is_plain(self, file: InputFile, source: Source) -> bool:
        return file.compression == "none" and source.encoding == "utf-8"

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        return True


class LineFormat(TextFormat):
    """Text in which each line is a row that needs no other line."""

    spark_reader = "text"

    @abstractmethod
    def parse(
        self, lines: Lines, source: Source, requests: list[Request], file: InputFile
    ) -> Batch: ...

    def read_lines(self, reader: LineReader, scan: Scan) -> Iterator[Batch]:
        return (self.parse(lines, scan.source, scan.requests, scan.split.file) for lines in reader)

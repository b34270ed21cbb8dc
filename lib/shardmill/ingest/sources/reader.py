"""One piece of any file, as batches."""

import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import pyarrow as pa

from shardmill.errors import InputError
from shardmill.ingest.sources.batch import Batch, Request, bind, root_names
from shardmill.ingest.sources.delimited import read_delimited
from shardmill.ingest.sources.header import SEARCHED_LINES, Header, find_header
from shardmill.ingest.sources.jsonl import parse_json_lines
from shardmill.ingest.sources.lines import LineReader, Lines, NotText, next_line_start
from shardmill.ingest.sources.listing import InputFile
from shardmill.ingest.sources.patterns import parse_text_lines
from shardmill.ingest.sources.pieces import Piece
from shardmill.ingest.sources.tabular import read_parquet
from shardmill.ingest.sources.tfrecord import read_tfrecord
from shardmill.records.compression import DAMAGE, decompressed
from shardmill.schema.source import Source

BLOCK_BYTES = 12 << 20
_HEAD_BYTES = 64 << 10


def read_piece(
    piece: Piece, source: Source, requests: list[Request], block_bytes: int = BLOCK_BYTES
) -> Generator[Batch]:
    with readable(piece.file, source):
        for batch in _read(piece, source, requests, block_bytes):
            yield with_partitions(batch, piece.file, requests)


@contextmanager
def readable(file: InputFile, source: Source) -> Iterator[None]:
    """A file that cannot be read to its end raises an InputError that names it."""
    try:
        yield
    except NotText as problem:
        raise InputError(f"{file.place} {problem}") from None
    except UnicodeError as error:
        raise InputError(f"{file.place} is not {source.encoding}: {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot open {file.place}: {error.strerror or error}") from None
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The storage failed, not the file: another attempt may succeed.
        raise InputError(
            f"cannot read {file.place} as {file.format}: {error}. "
            "If the file is cut short or damaged, restore it or move it away."
        ) from None


def with_partitions(batch: Batch, file: InputFile, requests: list[Request]) -> Batch:
    """Add the wanted columns that only the file's folders give."""
    for name, value in file.partitions.items():
        if name in root_names(requests) and not batch.has(name):
            batch.columns[name] = pa.repeat(pa.scalar(value, pa.large_string()), len(batch))
    return batch


def parse_lines(lines: Lines, source: Source, requests: list[Request], file: InputFile) -> Batch:
    if source.pattern:
        return parse_text_lines(lines, requests, source.pattern, file.partitions)
    return parse_json_lines(lines, requests)


def open_text(stream: BinaryIO, file: InputFile, source: Source) -> BinaryIO:
    """The file's content as UTF-8."""
    plain = decompressed(stream, file.compression)
    if source.encoding == "utf-8":
        return plain
    return cast(
        BinaryIO, pa.transcoding_input_stream(pa.PythonFile(plain, "r"), source.encoding, "utf-8")
    )


def read_head(file: InputFile, source: Source) -> Lines | None:
    """Enough of a text file's first lines to find its header."""
    with file.place.open() as stream:
        reader, head = LineReader(open_text(stream, file, source), _HEAD_BYTES), None
        for head in reader:
            if head.is_last or len(head.numbers) >= SEARCHED_LINES or reader.consumed > BLOCK_BYTES:
                break
            reader.put_back(len(head.numbers))
        return head


def _read(
    piece: Piece, source: Source, requests: list[Request], block_bytes: int
) -> Iterator[Batch]:
    file = piece.file
    with file.place.open() as stream:
        if file.format == "parquet":
            if file.compression != "none":  # Parquet is read from its end.
                stream = io.BytesIO(decompressed(stream, file.compression).read())
                piece = piece._replace(end=1 << 62)
            yield from read_parquet(stream, piece, requests, block_bytes)
        elif file.format == "tfrecord":
            for batch in read_tfrecord(decompressed(stream, file.compression), requests):
                batch.consumed = stream.tell() if file.compression != "none" else batch.consumed
                yield batch
        else:
            reader = _line_reader(stream, piece, source, block_bytes)
            for batch in _read_text(reader, piece, source, requests):
                is_plain = file.compression == "none" and source.encoding == "utf-8"
                batch.extent, batch.unpacked = reader.count, reader.consumed
                batch.consumed = reader.consumed if is_plain else stream.tell()
                yield batch


def _line_reader(stream: BinaryIO, piece: Piece, source: Source, block_bytes: int) -> LineReader:
    if piece.end - piece.start == piece.file.size:
        return LineReader(open_text(stream, piece.file, source), block_bytes)
    start = next_line_start(stream, piece.start, piece.end)
    end = next_line_start(stream, piece.end, piece.file.size) if start < piece.end else start
    stream.seek(start)
    return LineReader(stream, block_bytes, end - start)


def _read_text(
    reader: LineReader, piece: Piece, source: Source, requests: list[Request]
) -> Iterator[Batch]:
    file = piece.file
    if file.format in ("jsonl", "regex"):
        yield from (parse_lines(lines, source, requests, file) for lines in reader)
    elif header := _header(file, source, requests):
        bound = bind(requests, header.names, str(file.place), file.partitions)
        skipped = 0 if piece.start else header.lines
        is_whole = piece.end - piece.start == file.size
        yield from read_delimited(reader, header, bound, skipped, source.multiline and is_whole)


def _header(file: InputFile, source: Source, requests: list[Request]) -> Header | None:
    head = read_head(file, source)
    if head is None or (head.blank.all() and head.is_last):
        return None
    return find_header(head, source, file.format, root_names(requests), str(file.place))

"""One split of any file, as batches."""

import io
import json
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import numpy as np
import pyarrow as pa

from shardmill.errors import InputError
from shardmill.records.compression import DAMAGE, decompressed
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, bind, root_names
from shardmill.sources.delimited import read_delimited
from shardmill.sources.header import SEARCHED_LINES, Header, find_header
from shardmill.sources.json_scan import N
from shardmill.sources.json_values import Json
from shardmill.sources.jsonl import parse_json_lines
from shardmill.sources.lines import (
    LineReader,
    Lines,
    NotText,
    last_line_start,
    next_line_start,
)
from shardmill.sources.listing import InputFile
from shardmill.sources.parquet import read_parquet
from shardmill.sources.patterns import parse_text_lines
from shardmill.sources.splits import FileSplit
from shardmill.sources.tfrecord import read_tfrecord

BLOCK_BYTES = 12 << 20
_HEAD_BYTES, _HEAD_LINES = 64 << 10, 1 << 16


def read_split(
    split: FileSplit,
    source: Source,
    requests: list[Request],
    most_rows: int,
    block_bytes: int = BLOCK_BYTES,
) -> Generator[Batch]:
    file = split.file
    with readable(file, source), file.open() as stream:
        size = _checked_size(stream, file, source)
        stream.seek(0)
        if file.format == "parquet":
            batches = _read_parquet(stream, split, requests, block_bytes, most_rows)
        elif file.format == "tfrecord":
            batches = read_tfrecord(decompressed(stream, file.compression), requests, most_rows)
        else:
            reader = _line_reader(stream, split, source, size, block_bytes, most_rows)
            batches = _read_text(reader, split, source, requests)
        for batch in batches:
            if file.format != "parquet":
                share = 1 if _is_plain(file, source) else stream.tell() / max(batch.ahead, 1)
                batch.consumed = batch.unpacked * share * file.size / max(size, 1)
            yield of_file(batch, file, requests)
        if _is_plain(file, source):  # A decompressor notices by itself that its file was cut.
            _checked_size(stream, file, source)


def cutting_test(source: Source, requests: list[Request]) -> Callable[[InputFile], bool]:
    """Tells whether a file can be read in several splits."""

    def can_be_cut(file: InputFile) -> bool:
        if file.compression != "none" or file.is_transcoded or file.format == "tfrecord":
            return False
        if file.format == "parquet":
            return True
        if not source.multiline or file.format not in ("csv", "tsv"):
            return source.encoding == "utf-8"
        quoting = file.format == "csv" if source.quoting is None else source.quoting
        if not quoting and requests:  # Only the header tells whether TSV is quoted.
            with readable(file, source):
                header = _header(file, source, requests)
            quoting = bool(header and header.quoting)
        return source.encoding == "utf-8" and not quoting

    return can_be_cut


@contextmanager
def readable(file: InputFile, source: Source) -> Iterator[None]:
    """A file that cannot be read to its end raises an InputError that names it."""
    try:
        yield
    except NotText as problem:
        raise InputError(f"{file.location} {problem}") from None
    except UnicodeError as error:
        raise InputError(f"{file.location} is not {source.encoding}: {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot open {file.location}: {error.strerror or error}") from None
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The storage failed, not the file: another attempt may succeed.
        raise InputError(
            f"cannot read {file.location} as {file.format}: {error}. "
            "If the file is cut short or damaged, restore it or move it away."
        ) from None


def of_file(batch: Batch, file: InputFile, requests: list[Request]) -> Batch:
    """Note the batch's file. A `key=value` folder gives that column to the rows that lack it."""
    batch.file, batch.filed = file, (file.filed, file.filed) if file.filed else None
    for name, value in file.partitions.items():
        if name in root_names(requests):
            folder = pa.scalar(value, pa.large_string())
            if not batch.has(name):
                batch.columns[name] = pa.repeat(folder, len(batch))
            elif isinstance(own := batch.columns[name], Json):
                _fill_json(batch, name, value)
            elif own.null_count and not pa.types.is_nested(own.type):
                batch.columns[name] = _filled(own, folder)
    return batch


def _fill_json(batch: Batch, name: str, value: str | None) -> None:
    data, starts, ends = own = batch.columns[name]
    if (lacks := ~own.is_given | own.starts_with(N)).any():
        longer = np.append(data, np.frombuffer(json.dumps(value).encode(), np.uint8))
        # All the JSON columns of one batch lie in one text.
        jsons = {n: c for n, c in batch.columns.items() if isinstance(c, Json)}
        batch.columns |= {n: column._replace(data=longer) for n, column in jsons.items()}
        bounds = np.where(lacks, len(data), starts), np.where(lacks, len(longer), ends)
        batch.columns[name] = Json(longer, *bounds)


def _filled(own: pa.Array, folder: pa.Scalar) -> pa.Array:
    try:
        return own.fill_null(folder.cast(own.type))
    except pa.ArrowException:
        return own.cast(folder.type).fill_null(folder)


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
    with file.open() as stream:
        reader, head = LineReader(open_text(stream, file, source), _HEAD_BYTES, _HEAD_LINES), None
        for head in reader:
            if head.is_last or len(head.numbers) >= SEARCHED_LINES or reader.consumed > BLOCK_BYTES:
                break
            reader.put_back(len(head.numbers))
        return head


def _is_plain(file: InputFile, source: Source) -> bool:
    return file.compression == "none" and (file.format == "tfrecord" or source.encoding == "utf-8")


def _checked_size(stream: BinaryIO, file: InputFile, source: Source) -> int:
    """How many bytes to read. A file that is not as it was listed must not be published."""
    size = stream.seek(0, io.SEEK_END)
    if size == file.size or file.is_transcoded:
        return size
    # With `source.day`, a log that later events are still being added to is no mistake.
    is_text = file.format not in ("parquet", "tfrecord") and _is_plain(file, source)
    if size > file.size and source.day and is_text:
        return last_line_start(stream, file.size)
    raise InputError(
        f"{file.location} was listed with {file.size:,} bytes and now has {size:,}, so nothing was "
        "published: run the job again once the file is complete, or set `source.marker`"
    )


def _read_parquet(
    stream: BinaryIO, split: FileSplit, requests: list[Request], block_bytes: int, most_rows: int
) -> Iterator[Batch]:
    if split.file.compression != "none":  # Parquet is read from its end.
        stream = io.BytesIO(decompressed(stream, split.file.compression).read())
    return read_parquet(stream, split, requests, block_bytes, most_rows)


def _line_reader(
    stream: BinaryIO, split: FileSplit, source: Source, size: int, block_bytes: int, most_rows: int
) -> LineReader:
    if not _is_plain(split.file, source):
        return LineReader(open_text(stream, split.file, source), block_bytes, most_rows)
    limit = size if split.is_whole else min(split.end, size)
    start = next_line_start(stream, split.start, limit)
    end = next_line_start(stream, limit, size) if start < limit else start
    stream.seek(start)
    return LineReader(stream, block_bytes, most_rows, end - start)


def _read_text(
    reader: LineReader, split: FileSplit, source: Source, requests: list[Request]
) -> Iterator[Batch]:
    file = split.file
    if file.format in ("jsonl", "regex"):
        batches: Iterator[Batch] = (parse_lines(lines, source, requests, file) for lines in reader)
    elif header := _header(file, source, requests):
        bound = bind(requests, header.names, str(file.location), file.partitions)
        skipped, multiline = 0 if split.start else header.lines, source.multiline and split.is_whole
        is_typed = any(r.column and r.column.dtype.kind != "O" for r in requests)
        batches = read_delimited(reader, header, bound, skipped, multiline, is_typed)
    else:
        return
    for batch in batches:
        batch.extent, batch.unpacked, batch.ahead = reader.count, reader.consumed, reader.fetched
        yield batch


def _header(file: InputFile, source: Source, requests: list[Request]) -> Header | None:
    head = read_head(file, source)
    if head is None or (head.blank.all() and head.is_last):
        return None
    return find_header(head, source, file.format, root_names(requests), str(file.location))

"""Splits of files of any format, as batches."""

import functools
import io
import json
import pkgutil
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from typing import BinaryIO, cast

import numpy as np
import pyarrow as pa

from shardmill.dataset.store import Day, day_name
from shardmill.errors import InputError
from shardmill.kernels.hashing import hash_text, scrambled
from shardmill.records.compression import DAMAGE, decompressed
from shardmill.schema.formats import FORMATS
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, joined, numbered, root_names
from shardmill.sources.faults import BadFile
from shardmill.sources.formats import Format, LineFormat, Scan, TextFormat
from shardmill.sources.json_scan import N
from shardmill.sources.json_values import Json
from shardmill.sources.lines import Lines, last_line_start
from shardmill.sources.splits import FileSplit, InputFile

BLOCK_BYTES = 12 << 20
_SMALL_FILE_BYTES, _JOINED_BYTES = 2 << 20, 6 << 20
_BATCH_COST = 16 << 10


@functools.cache
def format_named(name: str) -> Format:
    """A format's module is imported only when some file has that format."""
    return cast(Format, pkgutil.resolve_name(FORMATS[name][0])())


def format_of(file: InputFile) -> Format:
    return format_named(file.format)


def read_splits(
    splits: Iterable[FileSplit], source: Source, requests: list[Request], most_rows: int, day: Day
) -> Iterator[Batch]:
    """The batches of one task. Those of small files are joined, as conforming each has a price."""

    def read(split: FileSplit) -> Iterator[Batch]:
        seed, count = hash_text(f"{day_name(day)}\0{split.file.relative}\0{split.start}", 0), 0
        for batch in read_split(split, source, requests, most_rows):
            batch.ids = scrambled(numbered(count, len(batch)), seed)
            yield batch
            count += len(batch)

    def share_of(part: Batch) -> float:
        return max((part.unpacked + _BATCH_COST) / _JOINED_BYTES, len(part) / most_rows)

    for are_small, run in groupby(splits, _is_small_file):
        batches = chain.from_iterable(map(read, run))
        if are_small:
            for _, alike in groupby(batches, lambda part: part.form):
                yield from map(joined, bundled(alike, share_of))
        else:
            yield from batches


def read_split(
    split: FileSplit,
    source: Source,
    requests: list[Request],
    most_rows: int,
    block_bytes: int = BLOCK_BYTES,
) -> Generator[Batch]:
    file, format_ = split.file, format_of(split.file)
    is_plain = format_.is_plain(file, source)
    with readable(file, source), file.open() as stream:
        size = _checked_size(stream, file, source)
        stream.seek(0)
        scan = Scan(split, source, requests, most_rows, block_bytes, size)
        for batch in format_.read(decompressed(stream, file.compression), scan):
            if not batch.consumed:
                batch.consumed = _consumed(batch, stream, is_plain) * file.size / max(size, 1)
            yield of_split(batch, split, requests)
        if is_plain:  # A decompressor notices by itself that its file was cut.
            _checked_size(stream, file, source)


def parse_lines(lines: Lines, source: Source, requests: list[Request], file: InputFile) -> Batch:
    """For the formats whose `spark_reader` is "text"."""
    return cast(LineFormat, format_of(file)).parse(lines, source, requests, file)


def can_be_cut(source: Source, requests: list[Request], file: InputFile) -> bool:
    """Whether a file can be read in several splits."""
    format_ = format_of(file)
    is_seekable = format_.is_plain(file, source) and not file.is_transcoded
    with readable(file, source):
        return is_seekable and format_.can_be_cut(file, source, requests)


@contextmanager
def readable(file: InputFile, source: Source) -> Iterator[None]:
    """A file that cannot be read to its end raises an InputError that names it."""
    try:
        yield
    except BadFile as problem:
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


def of_split(batch: Batch, split: FileSplit, requests: list[Request]) -> Batch:
    """Note the batch's origin. A `key=value` folder gives that column to the rows that lack it."""
    file = batch.file = split.file
    batch.origin, batch.split, batch.is_cut = (
        str(file.location),
        split.number,
        split.end < file.size,
    )
    batch.filed = (file.filed, file.filed) if file.filed else None
    for name, value in file.partitions.items():
        if name in root_names(requests):
            folder = pa.scalar(value, pa.large_string())
            if file.given:
                batch.columns[name] = pa.repeat(file.given[name], len(batch))
                batch.typed |= {name}
            elif not batch.has(name):
                batch.columns[name] = pa.repeat(folder, len(batch))
            elif isinstance(own := batch.columns[name], Json):
                _fill_json(batch, name, value)
            elif own.null_count and not pa.types.is_nested(own.type):
                batch.columns[name] = _filled(own, folder)
    return batch


def bundled[T](items: Iterable[T], share_of: Callable[[T], float]) -> Iterator[list[T]]:
    """Neighbours in lists, each of which ends as soon as its shares add up to one."""
    waiting, size = [], 0.0
    for item in items:
        waiting.append(item)
        if (size := size + share_of(item)) >= 1:
            yield waiting
            waiting, size = [], 0
    if waiting:
        yield waiting


def _is_small_file(split: FileSplit) -> bool:
    return split.is_whole and split.file.size <= _SMALL_FILE_BYTES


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


def _consumed(batch: Batch, stream: BinaryIO, is_plain: bool) -> float:
    if not batch.ahead:  # The format counts no bytes.
        return stream.tell()
    return batch.unpacked * (1 if is_plain else stream.tell() / batch.ahead)


def _checked_size(stream: BinaryIO, file: InputFile, source: Source) -> int:
    """How many bytes to read. A file that is not as it was listed must not be published."""
    size = stream.seek(0, io.SEEK_END)
    if size == file.size or file.is_transcoded:
        return size
    # With `source.day`, a log that later events are still being added to is no mistake.
    format_ = format_of(file)
    is_log = isinstance(format_, TextFormat) and format_.is_plain(file, source)
    if size > file.size and source.day and is_log:
        return last_line_start(stream, file.size)
    raise InputError(
        f"{file.location} was listed with {file.size:,} bytes and now has {size:,}, so nothing was "
        "published: run the job again once the file is complete, or set `source.marker`"
    )

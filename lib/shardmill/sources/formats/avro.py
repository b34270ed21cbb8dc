"""Avro container files. We cut them into blocks, and DataFusion decodes the records."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
from isal import isal_zlib

from shardmill.errors import require
from shardmill.records.block_codecs import decompressed_block
from shardmill.records.compression import decompressed
from shardmill.records.messages import varint
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.faults import BadFile
from shardmill.sources.formats import Scan
from shardmill.sources.formats.avro_schema import AvroType, columns_of, record_of, with_names
from shardmill.sources.formats.legacy_calendar import Calendar
from shardmill.sources.formats.parts import (
    MOST_BATCH_ROWS,
    Part,
    TypedFormat,
    batches_of,
    bind_schema,
)
from shardmill.sources.splits import FileSplit, InputFile

_MAGIC, _SYNC_BYTES = b"Obj\x01", 16
_MOST_BLOCK_BYTES = 64 << 20
_ENDLESS = 1 << 40
_SEARCH_BYTES = 1 << 18
_CODECS = {name: name for name in ("null", "deflate", "snappy", "bzip2", "xz")}
_CODECS["zstandard"] = "zstd"


class _Header(NamedTuple):
    columns: list[tuple[str, AvroType]]
    codec: str
    sync: bytes

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([pa.field(name, each.type, each.nullable) for name, each in self.columns])


class _Block(NamedTuple):
    rows: int
    content: memoryview
    """Decompressed."""
    stored: int


class Avro(TypedFormat):
    """A split has the blocks that start in it."""

    is_compressed = may_be_table = True

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        header = _read_header(stream)
        bound, most_rows = bind_schema(header.schema, scan), min(scan.most_rows, MOST_BATCH_ROWS)
        wanted = sorted(set(bound.values()))
        runs = _runs(_blocks(stream, header, scan.split), most_rows, scan.block_bytes)
        parts = (part for run in runs for part in _parts(run, header, wanted, most_rows))
        return batches_of(parts, bound, scan)

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        return {} if start.startswith(_MAGIC) else None

    def schema(self, file: InputFile, source: Source) -> pa.Schema:
        with file.open() as stream:
            return _read_header(decompressed(stream, file.compression)).schema

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        return True


def _read_header(stream: BinaryIO) -> _Header:
    require("datafusion", "avro")
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise BadFile("is not an Avro container file, which starts with its schema")
    metadata = {}
    while count := _read_long(stream):
        if count < 0:
            _read_long(stream)  # The entries' size.
        for _ in range(abs(count)):
            key = _take(stream, _read_long(stream))
            metadata[key] = _take(stream, _read_long(stream))
    codec = metadata.get(b"avro.codec", b"null").decode(errors="replace")
    if codec not in _CODECS:
        raise BadFile(f"has the Avro codec '{codec}': write it with one of {', '.join(_CODECS)}")
    try:
        columns = columns_of(json.loads(metadata[b"avro.schema"]), Calendar.of(metadata))
    except BadFile:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise OSError(f"its schema is not valid ({error})") from None
    return _Header(columns, _CODECS[codec], _take(stream, _SYNC_BYTES))


def _blocks(stream: BinaryIO, header: _Header, split: FileSplit) -> Iterator[_Block]:
    if not split.is_whole and stream.tell() < split.start:
        _seek_block(stream, header.sync, split)
    while (split.is_whole or stream.tell() < split.end) and (first := stream.read(1)):
        rows, size = _read_long(stream, first), _read_long(stream)
        content = memoryview(_take(stream, size))
        # This also guards the next split, which would pass over a damaged marker.
        if _take(stream, _SYNC_BYTES) != header.sync:
            raise OSError("a block does not end with the file's sync marker")
        if header.codec == "snappy":
            checksum = int.from_bytes(content[-4:])
            content = decompressed_block("snappy", content[:-4], _MOST_BLOCK_BYTES)
            if isal_zlib.crc32(content) != checksum:
                raise OSError("a block has a wrong checksum")
        elif header.codec != "null":
            content = decompressed_block(header.codec, content, _MOST_BLOCK_BYTES)
        if not 0 <= rows <= len(content) or (content and not rows):
            raise OSError("a block has a wrong count of records")
        if rows:
            yield _Block(rows, content, size + _SYNC_BYTES)


def _seek_block(stream: BinaryIO, sync: bytes, split: FileSplit) -> None:
    """To the first block that starts in the split, or else past the split."""
    for at in range(split.start - _SYNC_BYTES, split.end, _SEARCH_BYTES):
        stream.seek(at)
        if (found := stream.read(_SEARCH_BYTES + _SYNC_BYTES).find(sync)) >= 0:
            stream.seek(at + found + _SYNC_BYTES)
            return


def _runs(blocks: Iterable[_Block], most_rows: int, most_bytes: int) -> Iterator[list[_Block]]:
    """Neighbours that together stay within the limits, or else one block."""
    run: list[_Block] = []
    rows = size = 0
    for block in blocks:
        rows, size = rows + block.rows, size + len(block.content)
        if run and (rows > most_rows or size > most_bytes):
            yield run
            run, rows, size = [], block.rows, len(block.content)
        run.append(block)
    if run:
        yield run


def _parts(run: list[_Block], header: _Header, wanted: list[int], most: int) -> Iterator[Part]:
    types, rows = [each for _, each in header.columns], sum(block.rows for block in run)
    decoded = _decoded(run, rows, record_of(types, "row"), wanted) if wanted else []
    columns = {at: types[at].convert(values) for at, values in zip(wanted, decoded, strict=True)}
    stored = sum(block.stored for block in run)
    for first in range(0, rows, most):
        count = min(most, rows - first)
        sliced = {at: values.slice(first, count) for at, values in columns.items()}
        yield Part(sliced, count, stored * count / rows)


def _decoded(run: list[_Block], rows: int, record: Any, wanted: list[int]) -> list[pa.Array]:
    """The decoder never returns from a block that has more bytes than its count of records takes.

    So it gets one block with an endless count, of which it must make exactly one batch.
    """
    import datafusion

    schema, sync = _text(b"avro.schema") + _text(json.dumps(record).encode()), bytes(_SYNC_BYTES)
    size = sum(len(block.content) for block in run)
    settings = datafusion.SessionConfig().with_target_partitions(1).with_batch_size(rows)
    with tempfile.NamedTemporaryFile(suffix=".avro") as copy:  # It reads only files.
        copy.write(_MAGIC + _long(1) + schema + _long(0) + sync + _long(_ENDLESS) + _long(size))
        copy.writelines([*(block.content for block in run), sync])
        copy.flush()
        try:
            context = datafusion.SessionContext(settings)
            row = pa.field("row", pa.struct(context.read_avro(copy.name).schema()))
            frame = context.read_avro(copy.name, pa.schema(with_names(row, record).type))
            stream = frame.select(*(f"f{index}" for index in wanted)).execute_stream()
            batches = [batch.to_pyarrow() for batch in islice(stream, 2)]
        except Exception as error:  # It has no error of its own.
            raise OSError(str(error).rpartition("error: ")[2]) from None
    if list(map(len, batches)) != [rows]:
        raise OSError("a block does not hold as many records as it says")
    return list(batches[0].columns)


def _read_long(stream: BinaryIO, first: bytes = b"") -> int:
    value = 0
    for shift in range(0, 70, 7):
        [byte], first = first or _take(stream, 1), b""
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (value >> 1) ^ -(value & 1)
    raise OSError("a number has no end")


def _take(stream: BinaryIO, size: int) -> bytes:
    if not 0 <= size <= _MOST_BLOCK_BYTES:
        raise OSError(f"a block claims {size:,} bytes, and at most 64 MiB are read")
    if len(data := stream.read(size)) < size:
        raise EOFError("it ends inside a block")
    return data


def _long(value: int) -> bytes:
    return varint(value << 1)


def _text(value: bytes) -> bytes:
    return _long(len(value)) + value

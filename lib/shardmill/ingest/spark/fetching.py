"""`source.reader: spark`: Spark fetches the input, and our readers parse what it hands over."""

import dataclasses
import io
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from shardmill.dataset.storage import Location
from shardmill.errors import InputError
from shardmill.ingest.spark.listing import exact_uri, listed_location
from shardmill.kernels.arrays import Strings, numbers_of
from shardmill.schema.schema import spark_name
from shardmill.schema.source import Source
from shardmill.sources.batch import Request, bind
from shardmill.sources.input_batch import InputBatch
from shardmill.sources.lines import Lines
from shardmill.sources.listing import InputFile
from shardmill.sources.reader import of_file, parse_lines, read_split
from shardmill.sources.splits import FileSplit
from shardmill.sources.tabular import typed_batch

type Parts = Iterator[pa.RecordBatch]

_MOST_WHOLE_BYTES = 1 << 30
# A cluster may be set to pass over such files, which would lose their rows unseen.
_STRICT: dict[str, Any] = {"ignoreCorruptFiles": False, "ignoreMissingFiles": False}
_FILE = "_metadata.file_path"


class Fetch(NamedTuple):
    frame: DataFrame
    parse: Callable[[Parts], Iterator[InputBatch]]


def fetch(
    spark: SparkSession,
    source: Source,
    pieces: list[FileSplit],
    requests: list[Request],
    most_rows: int,
) -> list[Fetch]:
    """One fetch for each way of reading that the files need. Each piece is a whole file."""
    ways: dict[Callable[..., Fetch], list[FileSplit]] = {}
    for piece in pieces:
        ways.setdefault(_way(piece.file, source), []).append(piece)
    return [way(spark, source, some, requests, most_rows) for way, some in ways.items()]


def _way(file: InputFile, source: Source) -> Callable[..., Fetch]:
    if file.format == "parquet" and file.compression == "none":
        return _rows
    # Hadoop knows a codec by these endings alone, and would take any other file for plain text.
    is_known = file.compression == "none" or file.location.name.endswith((".gz", ".bz2"))
    if file.format in ("jsonl", "regex") and source.encoding == "utf-8" and is_known:
        return _lines
    if file.size > _MOST_WHOLE_BYTES:
        raise InputError(
            f"{file.location} is larger than 1 GiB, and Spark can only fetch such a file whole: "
            "split it, or give Python access to it and leave out `source.reader`"
        )
    return _whole


def _lines(
    spark: SparkSession, source: Source, pieces: list[FileSplit], requests: list[Request], most: int
) -> Fetch:
    piece_at = _finder(pieces)

    def parse(parts: Parts) -> Iterator[InputBatch]:
        for (uri, start), stretches in groupby(_stretches(parts, most), key=lambda pair: pair[0]):
            (file, _, _, number), count = piece_at(uri), 0
            origin = f"{file.location}, from byte {start}" if start else str(file.location)
            for _, part in stretches:
                lines = Lines.of(Strings.of(part["line"]).spans(), count)
                batch = of_file(parse_lines(lines, source, requests, file), file, requests)
                yield InputBatch(batch, origin, number, offset=start)
                count += part.num_rows

    frame = _reader(spark, "text", pieces)
    return Fetch(frame.select(*_position(), F.col("value").cast("binary").alias("line")), parse)


def _rows(
    spark: SparkSession, source: Source, pieces: list[FileSplit], requests: list[Request], most: int
) -> Fetch:
    frame, piece_at = _reader(spark, "parquet", pieces, mergeSchema=True), _finder(pieces)
    bound = bind(requests, frame.columns, str(pieces[0].file.location), pieces[0].file.partitions)
    names = list(bound)

    def parse(parts: Parts) -> Iterator[InputBatch]:
        for (uri, start), part in _stretches(parts, most):
            file, _, _, number = piece_at(uri)
            columns = dict(zip(names, part.columns[3:], strict=True))
            batch = typed_batch(columns, part["row"][0].as_py(), part.num_rows)
            yield InputBatch(
                of_file(batch, file, requests), str(file.location), number, offset=start
            )

    used = [
        F.col(spark_name(frame.columns[at])).alias(f"c{i}") for i, at in enumerate(bound.values())
    ]
    return Fetch(
        frame.select(*_position(), F.col("_metadata.row_index").alias("row"), *used), parse
    )


def _whole(
    spark: SparkSession, source: Source, pieces: list[FileSplit], requests: list[Request], most: int
) -> Fetch:
    piece_at = _finder(pieces)

    def parse(parts: Parts) -> Iterator[InputBatch]:
        for part in parts:
            for uri, content in zip(part["uri"].to_pylist(), part["content"], strict=True):
                piece = piece_at(uri)
                held = _Held(piece.file.location.scheme, piece.file.location.path, content.as_py())
                piece = piece._replace(file=piece.file._replace(location=held))
                for batch in read_split(piece, source, requests, most):
                    yield InputBatch(batch, str(held), piece.number)

    frame = _reader(spark, "binaryFile", pieces)
    return Fetch(frame.select(F.col(_FILE).alias("uri"), "content"), parse)


@dataclasses.dataclass(frozen=True)
class _Held(Location):
    """A file whose bytes are already here."""

    content: bytes

    def open(self) -> BinaryIO:
        return io.BytesIO(self.content)


def _reader(
    spark: SparkSession, format_: str, pieces: list[FileSplit], **options: Any
) -> DataFrame:
    uris = [exact_uri(piece.file.location) for piece in pieces]
    return spark.read.load(uris, format_, recursiveFileLookup=True, **_STRICT, **options)


def _finder(pieces: list[FileSplit]) -> Callable[[str], FileSplit]:
    by_path, near = {piece.file.location.path: piece for piece in pieces}, pieces[0].file.location
    return lambda uri: by_path[listed_location(near, uri).path]


def _position() -> list[Any]:
    return [F.col(_FILE).alias("uri"), F.col("_metadata.file_block_start").alias("start")]


def _stretches(parts: Parts, most_rows: int) -> Iterator[tuple[tuple[str, int], pa.RecordBatch]]:
    """Spark's batches, cut where one block of a file ends and another begins."""
    for part in (p.slice(at, most_rows) for p in parts for at in range(0, len(p), most_rows)):
        uris, starts = part["uri"].dictionary_encode().indices, numbers_of(part["start"])
        changes = np.flatnonzero(np.diff(numbers_of(uris)) | np.diff(starts)) + 1
        for first, last in zip([0, *changes], [*changes, part.num_rows], strict=True):
            yield (part["uri"][first].as_py(), int(starts[first])), part.slice(first, last - first)

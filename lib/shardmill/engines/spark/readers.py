"""Input that Spark hands over: a DataFrame, or the files of `source.reader: spark`."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from shardmill.dataset.storage import Location
from shardmill.engines.spark.joined_strings import joined, separated
from shardmill.engines.spark.listing import exact_uri, listed_location
from shardmill.errors import InputError
from shardmill.kernels.arrays import Strings, numbers_of
from shardmill.schema.schema import spark_name
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Filed, Request, bind
from shardmill.sources.lines import Lines
from shardmill.sources.reader import bundled, format_of, of_split, parse_lines, read_split
from shardmill.sources.splits import FileSplit, InputFile
from shardmill.sources.tabular import typed_batches

type Parts = Iterator[pa.RecordBatch]

_MOST_WHOLE_BYTES = 1 << 30
_BATCH_BYTES = 8 << 20
_LEAST_JOINED = 3
_FIRST_PARTITION = 1 << 22  # Far above the numbers of the splits of files.
# A cluster may be set to pass over such files, which would lose their rows unseen.
_STRICT: dict[str, Any] = {"ignoreCorruptFiles": False, "ignoreMissingFiles": False}
_FILE = "_metadata.file_path"


class FrameReader(NamedTuple):
    frame: DataFrame
    read: Callable[[Parts], Iterator[Batch]]
    """Runs in a task, on one partition of the frame."""


def read_frame(
    frame: DataFrame, origin: str, requests: list[Request], most_rows: int, filed: Filed
) -> FrameReader:
    names, used = used_columns(frame, origin, requests)
    fields = dict(zip(names, used.schema, strict=False))
    texts = [name for name, field in fields.items() if field.dataType == StringType()]
    texts = texts if len(texts) >= _LEAST_JOINED else []
    others = [name for name in names if name not in texts]
    if texts:
        strings = joined([F.col(fields[name].name) for name in texts])
        used = used.select(*(fields[name].name for name in others), strings.alias("strings"))

    def share(part: pa.RecordBatch) -> float:
        return float(max(part.get_total_buffer_size() / _BATCH_BYTES, len(part) / most_rows))

    def read(parts: Parts) -> Iterator[Batch]:
        count, context = 0, TaskContext.get()
        partition = context.partitionId() if context else 0
        name = f"{origin}, partition {partition}"
        # Neither too large to conform, nor so small that the price of each would count.
        for part in sliced(map(pa.concat_batches, bundled(parts, share)), most_rows):
            columns = dict(zip(others, part.columns, strict=False))
            if texts:
                columns |= zip(texts, separated(part["strings"], len(texts)), strict=True)
            for batch in typed_batches(columns, count, len(part), requests):
                yield replace(batch, origin=name, split=_FIRST_PARTITION + partition, filed=filed)
            count += len(part)

    return FrameReader(used, read)


def used_columns(
    frame: DataFrame, origin: str, requests: list[Request]
) -> tuple[list[str], DataFrame]:
    """The names of the columns in use, and a DataFrame of those alone."""
    bound = bind(requests, frame.columns, origin, {})
    numbered = frame.toDF(*(f"given{index}" for index in range(len(frame.columns))))
    return list(bound), numbered.select(*_used(numbered, bound) or [F.lit(0).alias("c0")])


def read_files(
    spark: SparkSession,
    source: Source,
    splits: list[FileSplit],
    requests: list[Request],
    most_rows: int,
) -> list[FrameReader]:
    """One reader for each way of reading that the files need. Each split is a whole file."""
    ways: dict[tuple[Callable[..., FrameReader], str], list[FileSplit]] = {}
    for split in splits:
        ways.setdefault((_way(split.file, source), split.file.format), []).append(split)
    return [way(spark, source, some, requests, most_rows) for (way, _), some in ways.items()]


def _way(file: InputFile, source: Source) -> Callable[..., FrameReader]:
    reader = format_of(file).spark_reader
    if reader in ("parquet", "orc") and file.compression == "none":
        return _rows
    # Hadoop knows a codec by these endings alone, and would take any other file for plain text.
    is_known = file.compression == "none" or file.location.name.endswith((".gz", ".bz2"))
    if reader == "text" and source.encoding == "utf-8" and is_known:
        return _lines
    if file.size > _MOST_WHOLE_BYTES:
        raise InputError(
            f"{file.location} is larger than 1 GiB, and Spark can only fetch such a file whole: "
            "split it, or give Python access to it and leave out `source.reader`"
        )
    return _whole


def _lines(
    spark: SparkSession, source: Source, splits: list[FileSplit], requests: list[Request], most: int
) -> FrameReader:
    split_at = _finder(splits)

    def parse(parts: Parts) -> Iterator[Batch]:
        for (uri, start), stretches in groupby(_stretches(parts, most), key=lambda pair: pair[0]):
            split, count, block = split_at(uri), 0, f", from byte {start}" if start else ""
            for _, part in stretches:
                lines = Lines.of(Strings.of(part["line"]).spans(), count)
                batch = of_split(parse_lines(lines, source, requests, split.file), split, requests)
                yield replace(batch, origin=batch.origin + block, offset=start)
                count += part.num_rows

    line = F.col("value").cast("binary").alias("line")
    return FrameReader(_reader(spark, "text", splits).select(*_position(), line), parse)


def _rows(
    spark: SparkSession, source: Source, splits: list[FileSplit], requests: list[Request], most: int
) -> FrameReader:
    format_ = format_of(splits[0].file).spark_reader
    frame, split_at = _reader(spark, format_, splits, mergeSchema=True), _finder(splits)
    bound = bind(requests, frame.columns, str(splits[0].file.location), splits[0].file.partitions)
    names = list(bound)

    def parse(parts: Parts) -> Iterator[Batch]:
        for (uri, start), stretches in groupby(_stretches(parts, most), key=lambda pair: pair[0]):
            count, block = 0, f", from byte {start}" if start and format_ == "orc" else ""
            for _, part in stretches:
                columns = dict(zip(names, part.columns[3:], strict=True))
                first, count = part["row"][0].as_py() or count, count + len(part)
                for batch in typed_batches(columns, first, len(part), requests):
                    of_split(batch, split_at(uri), requests)
                    yield replace(batch, origin=batch.origin + block, offset=start)

    # Spark does not tell a row's place in an ORC file, so it is counted from its block's start.
    row = (F.col("_metadata.row_index") if format_ == "parquet" else F.lit(0)).alias("row")
    return FrameReader(frame.select(*_position(), row, *_used(frame, bound)), parse)


def _whole(
    spark: SparkSession, source: Source, splits: list[FileSplit], requests: list[Request], most: int
) -> FrameReader:
    split_at = _finder(splits)

    def parse(parts: Parts) -> Iterator[Batch]:
        for part in parts:
            for uri, content in zip(part["uri"].to_pylist(), part["content"], strict=True):
                split = split_at(uri)
                held = _Held(split.file.location.scheme, split.file.location.path, content.as_py())
                split = split._replace(file=split.file._replace(location=held))
                yield from read_split(split, source, requests, most)

    frame = _reader(spark, "binaryFile", splits)
    return FrameReader(frame.select(F.col(_FILE).alias("uri"), "content"), parse)


@dataclass(frozen=True)
class _Held(Location):
    """A file whose bytes are already here."""

    content: bytes

    def open(self) -> BinaryIO:
        return io.BytesIO(self.content)


def _reader(
    spark: SparkSession, format_: str, splits: list[FileSplit], **options: Any
) -> DataFrame:
    uris = [exact_uri(split.file.location) for split in splits]
    return spark.read.load(uris, format_, recursiveFileLookup=True, **_STRICT, **options)


def _finder(splits: list[FileSplit]) -> Callable[[str], FileSplit]:
    by_path, near = {split.file.location.path: split for split in splits}, splits[0].file.location
    return lambda uri: by_path[listed_location(near, uri).path]


def _used(frame: DataFrame, bound: dict[str, int]) -> list[Any]:
    """Only the columns in use go to Python, under names that need no quoting."""
    names = (frame.columns[index] for index in bound.values())
    return [F.col(spark_name(name)).alias(f"c{index}") for index, name in enumerate(names)]


def sliced(parts: Parts, most_rows: int) -> Parts:
    return (part.slice(at, most_rows) for part in parts for at in range(0, len(part), most_rows))


def _position() -> list[Any]:
    return [F.col(_FILE).alias("uri"), F.col("_metadata.file_block_start").alias("start")]


def _stretches(parts: Parts, most_rows: int) -> Iterator[tuple[tuple[str, int], pa.RecordBatch]]:
    """Spark's batches, cut where one block of a file ends and another begins."""
    for part in sliced(parts, most_rows):
        uris, starts = part["uri"].dictionary_encode().indices, numbers_of(part["start"])
        changes = np.flatnonzero(np.diff(numbers_of(uris)) | np.diff(starts)) + 1
        for first, last in zip([0, *changes], [*changes, part.num_rows], strict=True):
            yield (part["uri"][first].as_py(), int(starts[first])), part.slice(first, last - first)

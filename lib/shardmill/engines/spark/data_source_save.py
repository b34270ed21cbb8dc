"""PySpark's `save`, taken over for our format alone.

The JVM refuses the default mode, `ignore` and `partitionBy` before it asks a Python data source,
and converts every value to Arrow by itself. So `save` runs the source's writer in a job of ours.
"""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from shardmill.dataset.plain import Mode, existing_files
from shardmill.dataset.storage import Location
from shardmill.engines.spark.data_source_options import FORMAT, WriteOptions
from shardmill.engines.spark.data_source_writer import Writer, Written
from shardmill.engines.spark.engine import SMALL_BATCHES, settings
from shardmill.engines.spark.errors import plain_errors
from shardmill.engines.spark.parquet_scan import scan_behind
from shardmill.engines.spark.readers import FrameReader, Parts, read_frame
from shardmill.errors import DatasetError, PipelineError
from shardmill.schema.schema import spark_name
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch
from shardmill.sources.reader import can_be_cut, read_splits
from shardmill.sources.splits import plan_tasks

_SESSION_OPTIONS = {
    "partitionoverwritemode": "spark.sql.sources.partitionOverwriteMode",
    "maxrecordsperfile": "spark.sql.files.maxRecordsPerFile",
}
_MODES: dict[str, Mode] = {
    **{"append": "append", "overwrite": "overwrite", "ignore": "create"},
    **{"errorifexists": "create", "error": "create", "default": "create"},
}
_ORIGIN = "the DataFrame"


class _Call(NamedTuple):
    """What a DataFrameWriter has been told."""

    frame: DataFrame
    mode: str
    options: dict[str, str]
    partition_by: list[str]
    is_bucketed: bool


def extend_save(writer_class: Any) -> None:
    """Takes the DataFrameWriter class of a classic session, or of Spark Connect."""
    own_save = writer_class.save
    if getattr(own_save, "knows_shardmill", False):
        return

    @functools.wraps(own_save)
    def save(
        self: Any,
        path: str | None = None,
        format: str | None = None,
        mode: str | None = None,
        partitionBy: str | list[str] | None = None,
        **options: Any,
    ) -> None:
        if (format or format_of(self)).lower() != FORMAT:
            own_save(self, path, format, mode, partitionBy, **options)
            return
        self.mode(mode).options(**options)
        _save(_call_of(self if partitionBy is None else self.partitionBy(partitionBy)), path)

    save.knows_shardmill = True  # type: ignore[attr-defined]
    writer_class.save = save


def _save(call: _Call, path: str | None) -> None:
    spark, options = call.frame.sparkSession, _options(call, path)
    if call.is_bucketed or call.mode not in _MODES:
        raise PipelineError(
            f"the {FORMAT} data source has the modes {', '.join(list(_MODES)[:4])}, and no "
            "bucketBy, sortBy or clusterBy"
        )
    if _MODES[call.mode] == "create" and existing_files(folder := Location.of(options.path)):
        if call.mode == "ignore":
            return
        raise DatasetError(f'{folder} is there already: use mode("overwrite") or mode("append")')
    writer = Writer(call.frame.schema, options, _MODES[call.mode])
    writer.start()
    try:
        with plain_errors("the Spark job failed, and the folder is as it was"):
            frame, read = _reader(call.frame, writer)
            with settings(spark, SMALL_BATCHES):
                task = functools.partial(_write, writer, read)
                results = frame.mapInArrow(task, "files string").collect()
        writer.commit([Written(json.loads(files)) for (files,) in results])
    except BaseException:
        writer.abort([])
        raise


def _options(call: _Call, path: str | None) -> WriteOptions:
    conf = call.frame.sparkSession.conf
    options = {name: str(conf.get(key)) for name, key in _SESSION_OPTIONS.items()}
    options |= {name.lower(): value for name, value in call.options.items() if value is not None}
    options |= {"path": str(path)} if path else {}
    options |= {"partitionby": json.dumps(call.partition_by)} if call.partition_by else {}
    return WriteOptions.of(options)


def _reader(frame: DataFrame, writer: Writer) -> FrameReader:
    requests, most_rows = writer.requests, writer.most_rows
    if partitions := writer.files.contents.partitions:  # One file for each folder and task.
        frame = frame.sortWithinPartitions(*(F.col(spark_name(name)) for name in partitions))
    if not (scan := scan_behind(frame, _ORIGIN, requests, writer.files.folder)):
        return read_frame(frame, _ORIGIN, requests, most_rows, None)
    requests, rename = scan.of_files(requests), scan.renamed
    tasks = plan_tasks(scan.files, functools.partial(can_be_cut, Source(), requests))

    def read(parts: Parts) -> Iterator[Batch]:
        for number in (number for part in parts for number in part[0].to_pylist()):
            yield from map(rename, read_splits(tasks[number], Source(), requests, most_rows, None))

    return FrameReader(frame.sparkSession.range(len(tasks), numPartitions=len(tasks)), read)


def _write(writer: Writer, read: Callable[[Parts], Iterator[Batch]], parts: Parts) -> Parts:
    yield pa.record_batch({"files": [json.dumps(writer.write_batches(read(parts)).files)]})


def format_of(told: Any) -> str:
    """Of a DataFrameWriter or a DataFrameReader, classic or of Spark Connect."""
    try:
        if in_jvm := vars(told).get("_jwrite") or vars(told).get("_jreader"):
            return str(in_jvm.source())
        return str(told._write.source if hasattr(told, "_write") else told._format)
    except Exception:  # A platform that hides these must go on with its other formats.
        return ""


def _call_of(writer: Any) -> _Call:
    if not hasattr(writer, "_jwrite"):
        from pyspark.sql.connect.dataframe import DataFrame as ConnectFrame

        told = writer._write
        is_bucketed = bool(told.bucket_cols or told.sort_cols or told.clustering_cols)
        frame, mode = ConnectFrame(writer._df, writer._spark), (told.mode or "error").lower()
        return _Call(frame, mode, told.options, list(told.partitioning_cols), is_bucketed)
    told, as_java = writer._jwrite, writer._spark._jvm.scala.jdk.javaapi.CollectionConverters.asJava
    partitions = told.partitioningColumns()
    return _Call(
        writer._df,
        told.curmode().name().lower(),
        dict(as_java(told.extraOptions().toMap())),
        list(as_java(partitions.get())) if partitions.isDefined() else [],
        told.isBucketed() or told.clusteringColumns().isDefined(),
    )

"""What Spark's `save` keeps from a Python data source: the default mode, `ignore`, `partitionBy`.

The JVM refuses them before it asks the source. So for our format alone, PySpark's `save` turns
them into an append with options, which the source then honours.
"""

import functools
import json
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from shardmill.dataset.plain import existing_files
from shardmill.dataset.storage import Location
from shardmill.engines.spark.data_source_options import FORMAT, WriteOptions
from shardmill.engines.spark.data_source_writer import Writer
from shardmill.engines.spark.errors import plain_errors
from shardmill.errors import PipelineError
from shardmill.schema.schema import spark_name

_SESSION_OPTIONS = {
    "partitionoverwritemode": "spark.sql.sources.partitionOverwriteMode",
    "maxrecordsperfile": "spark.sql.files.maxRecordsPerFile",
}
_MODES = ("append", "overwrite", "ignore", "errorifexists", "error", "default")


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
        if (format or _format_of(self)).lower() != FORMAT:
            own_save(self, path, format, mode, partitionBy, **options)
            return
        self.mode(mode).options(**options)
        call = _call_of(self if partitionBy is None else self.partitionBy(partitionBy))
        if writer := _prepared(call, path):
            with plain_errors("the Spark job failed, and the folder is as it was"):
                own_save(writer)

    save.knows_shardmill = True  # type: ignore[attr-defined]
    writer_class.save = save


def _prepared(call: _Call, path: str | None) -> Any:
    """A writer that Spark accepts; None if there is nothing to do."""
    frame, conf, is_overwrite = call.frame, call.frame.sparkSession.conf, call.mode == "overwrite"
    if call.is_bucketed or call.mode not in _MODES:
        raise PipelineError(
            f"the {FORMAT} data source has the modes {', '.join(_MODES[:4])}, and no bucketBy, "
            "sortBy or clusterBy"
        )
    options = {name: str(conf.get(key)) for name, key in _SESSION_OPTIONS.items()}
    options |= {name.lower(): value for name, value in call.options.items() if value is not None}
    if (path := path or options.get("path")) is None:
        raise PipelineError("give `save` a folder")
    folder = Location.of(path)  # Spark's workers need not share our current folder.
    if call.mode == "ignore" and existing_files(folder):
        return None
    options["path"] = str(folder)
    options |= {"partitionby": json.dumps(call.partition_by)} if call.partition_by else {}
    options |= {} if call.mode in _MODES[:2] else {"errorifexists": "true"}
    # A mistake is said here, without the stack trace that a worker's error gets.
    writer = Writer(frame.schema, WriteOptions.of(options), overwrite=is_overwrite)
    writer.check()
    if partitions := writer.files.contents.partitions:  # One file for each folder and task.
        frame = frame.sortWithinPartitions(*(F.col(spark_name(name)) for name in partitions))
    mode = "overwrite" if is_overwrite else "append"
    return frame.write.format(FORMAT).mode(mode).options(**options)


def _format_of(writer: Any) -> str:
    try:
        return str(writer._jwrite.source() if hasattr(writer, "_jwrite") else writer._write.source)
    except Exception:  # A platform that hides these must go on saving its other formats.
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

"""The files behind a DataFrame that only scans Parquet, which are quicker to read without Spark.

The checks together prove that both ways give the same rows. Where one fails, Spark reads.
"""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema

from shardmill.dataset.storage import Location, as_os_errors, overlapped
from shardmill.engines.spark.listing import hadoop_uri, listed_location
from shardmill.engines.spark.readers import used_columns
from shardmill.errors import ShardmillError
from shardmill.kernels.arrays import is_list
from shardmill.schema.paths import path_of
from shardmill.sources.batch import Batch, Request
from shardmill.sources.formats.parquet_times import time_readers
from shardmill.sources.splits import InputFile

_SOURCES = "org.apache.spark.sql.execution.datasources"
_FORMAT = f"{_SOURCES}.parquet.ParquetFileFormat"  # Delta's and Hudi's are subclasses of it.
_INDEXES = (f"{_SOURCES}.InMemoryFileIndex", f"{_SOURCES}.CatalogFileIndex")
# These choose files or find the schema, and change no value.
_OPTIONS = {
    *("path", "paths", "basepath", "mergeschema", "recursivefilelookup", "pathglobfilter"),
    *("modifiedafter", "modifiedbefore", "compression", "serialization.format"),
}
_SETTINGS = {
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.parquet.datetimeRebaseModeInRead": "corrected",
    "spark.sql.parquet.int96RebaseModeInRead": "corrected",
    "spark.sql.parquet.int96TimestampConversion": "false",
    "spark.sql.parquet.fieldId.read.enabled": "false",
}


class ParquetScan(NamedTuple):
    files: list[InputFile]
    stored_names: dict[str, str]
    """Of the DataFrame's columns that are in use."""

    def of_files(self, requests: list[Request]) -> list[Request]:
        return [
            request._replace(path=path_of([self.stored_names[root]]))
            for request in requests
            for root in request.roots
            if root in self.stored_names
        ]

    @property
    def renamed(self) -> Callable[[Batch], Batch]:
        """Gives a batch the DataFrame's names. It holds no files, so it is cheap to send."""
        return partial(_renamed, self.stored_names)


def _renamed(stored_names: dict[str, str], batch: Batch) -> Batch:
    columns = {name: batch.columns[stored] for name, stored in stored_names.items()}
    return replace(batch, columns=columns, typed=frozenset(columns))


def scan_behind(
    frame: DataFrame, origin: str, requests: list[Request], output: Location
) -> ParquetScan | None:
    names, used = used_columns(frame, origin, requests)
    conf = used.sparkSession.conf
    if "_jdf" not in vars(used) or not names:  # Spark Connect shows no plan.
        return None
    try:
        if any(str(conf.get(key)).lower() != usual for key, usual in _SETTINGS.items()):
            return None
        with as_os_errors():
            return _scan(used, names, output)
    except Py4JError, PySparkException, ShardmillError, OSError, pa.ArrowException:
        return None  # Spark will succeed, or say what is wrong.


def _scan(used: DataFrame, names: list[str], output: Location) -> ParquetScan | None:
    scan, columns = _unprojected(used._jdf.queryExecution().sparkPlan())
    if _kind(scan) != "FileSourceScanExec" or not columns or not _is_plain(scan.relation()):
        return None
    stored = [column.name() for column in columns]
    types = dict(zip(stored, to_arrow_schema(used.schema, timezone="UTC").types, strict=True))
    files = _files(scan, types, output)
    if not files or not all(overlapped(lambda file: _fits(file, types), files)):
        return None
    return ParquetScan(files, dict(zip(names, stored, strict=True)))


def _unprojected(plan: Any) -> tuple[Any, list[Any]]:
    """The plan below a projection, and its columns; none if the projection computes anything."""
    if _kind(plan) != "ProjectExec":
        return plan, list(_items(plan.output()))
    columns = [e.child() if _kind(e) == "Alias" else e for e in _items(plan.projectList())]
    return plan.child(), columns if {*map(_kind, columns)} == {"AttributeReference"} else []


def _is_plain(relation: Any) -> bool:
    options = {key.lower() for key in _items(relation.options().keys())}
    return (
        relation.fileFormat().getClass().getName() == _FORMAT
        and relation.location().getClass().getName() in _INDEXES
        and options <= _OPTIONS
    )


def _files(scan: Any, types: dict[str, pa.DataType], output: Location) -> list[InputFile]:
    """Those that Spark has listed, in the partitions that the plan keeps."""
    relation, found = scan.relation(), []
    keys = list(enumerate(relation.partitionSchema().fields()))
    folders = relation.location().listFiles(scan.partitionFilters(), scan.dataFilters())
    for folder in _items(folders):
        given = {
            name: _scalar(folder.values().get(index, key.dataType()), types[name])
            for index, key in keys
            if (name := key.name()) in types
        }
        for status in _items(folder.files()):
            uri = status.getPath().toUri().toString()
            near = Location("file", "") if uri.startswith("file:") else output
            # Tasks must reach the output from Python. Nothing says that they reach other stores.
            if not uri.startswith((f"{near.scheme}:", hadoop_uri(near).partition("/")[0])):
                return []
            found.append((listed_location(near, uri), status.getLen(), given))
    if len({location for location, _, _ in found}) < len(found):  # Spark reads it twice.
        return []
    root = posixpath.commonpath([f"/{at.parent.path}" for at, _, _ in found] or ["/"])
    return [
        InputFile(
            *(at, posixpath.relpath(f"/{at.path}", root), size, "", "parquet", "none"),
            is_packed=True,
            given=given,
        )
        for at, size, given in sorted(found, key=lambda file: file[0].path)
    ]


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    """From Spark's own form of it, in which a date counts days, and a time microseconds."""
    if value is None or isinstance(value, int | float):
        return pa.scalar(value, kind)
    return pa.scalar(value.toString()).cast(kind)


def _fits(file: InputFile, types: dict[str, pa.DataType]) -> bool:
    """Whether Spark takes the file's columns as they are: none is absent, widened or converted."""
    with file.open() as stream:
        if stream.seek(0, 2) != file.size:
            return False
        parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        schema, readers = parquet.schema_arrow, time_readers(parquet)
    folded = [name.lower() for name in schema.names]
    for name in types.keys() - file.partitions.keys():
        if name not in schema.names or folded.count(name.lower()) > 1:
            return False
        kind = schema.field(index := schema.names.index(name)).type
        kind = readers[index](pa.nulls(0, kind)).type if index in readers else kind
        if _outline(kind) != _outline(types[name]):
            return False
    return True


def _outline(kind: pa.DataType) -> object:
    """A type without what only says how Arrow lays its values out."""
    if pa.types.is_dictionary(kind):
        return _outline(kind.value_type)
    if pa.types.is_map(kind):
        return "map", _outline(kind.key_type), _outline(kind.item_type)
    if is_list(kind):
        return "list", _outline(kind.value_type)
    if pa.types.is_struct(kind):
        return [(field.name, _outline(field.type)) for field in kind]
    if pa.types.is_timestamp(kind):
        return "time", kind.tz is None, kind.unit == "ns"
    return str(kind).removeprefix("large_")


def _kind(node: Any) -> str:
    return str(node.getClass().getSimpleName())


def _items(collection: Any) -> Iterator[Any]:
    items = collection.iterator()
    while items.hasNext():
        yield items.next()

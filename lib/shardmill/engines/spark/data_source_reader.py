"""The data source's readers: of any writer's TFRecord files, and of a dataset."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from shardmill.dataset.selection import Selection
from shardmill.dataset.shard_reader import decode_shard
from shardmill.dataset.store import Store
from shardmill.engines.spark.data_source_options import ReadOptions
from shardmill.engines.spark.worker import freeze_objects
from shardmill.errors import InputError, PipelineError, suggest
from shardmill.infer.record_files import BYTES_COLUMN, RecordFiles, Unforeseen, read_rows
from shardmill.kernels.arrays import is_list, numbers_of, with_children
from shardmill.schema.feature import Column
from shardmill.schema.schema import portable_type
from shardmill.sources.splits import plan_tasks


def reader_of(options: ReadOptions, given: StructType | None) -> Reader:
    """Spark does not say which columns a query uses, so only `given` or an option can."""
    first, *others = options.all_paths
    if not others and Store(first).versions():
        return _DatasetReader(options, given)
    if options.split or options.start or options.end:
        raise PipelineError(
            f"`split`, `start` and `end` select from a dataset, and {first} is none"
        )
    return _FilesReader(options, given)


class Reader(DataSourceReader):
    columns: StructType

    @abstractmethod
    def rows(self, task: Any) -> Iterator[Mapping[str, pa.Array]]: ...

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        schema = _arrow(self.columns)
        for rows in self.rows(partition.value) if partition.value else ():
            columns = [_as_type(rows[field.name], field) for field in schema]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)
        freeze_objects()


class _DatasetReader(Reader):
    def __init__(self, options: ReadOptions, given: StructType | None) -> None:
        dataset = Selection.open(options.all_paths[0])
        dataset = dataset.select(options.split, options.start, options.end)
        if options.record_type == "ByteArray":
            raise PipelineError("a dataset is read as columns: leave out `recordType`")
        types = {name: portable_type(feature) for name, feature in dataset.schema.features.items()}
        self.columns = _chosen(given or _spark(types), options.columns)
        self._schema, self._shards = dataset.schema.only(*self.columns.names), dataset.shards
        dataset.check_labels(self.columns.names)
        for field in _arrow(self.columns):
            _check_type(field, self._schema.features[field.name])

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(shard) for shard in self._shards]

    def rows(self, task: Any) -> Iterator[Mapping[str, pa.Array]]:
        return decode_shard(task, self._schema)


class _FilesReader(Reader):
    def __init__(self, options: ReadOptions, given: StructType | None) -> None:
        found = RecordFiles(options.all_paths, options.names, scan_all=options.scan_all)
        as_bytes = options.record_type == "ByteArray" or (
            found.holds_bytes and not options.record_type
        )
        folders, known = found.partitions(options.base), {}
        if as_bytes:
            known = {BYTES_COLUMN: Column(type="bytes")}
        elif given is None or (found.contents and found.contents.stored):
            known = found.columns()
        types = {name: portable_type(column) for name, column in known.items()} | folders
        self.columns = _chosen(given or _spark(types), options.columns)
        self._folders = {f.name: f.type for f in _arrow(self.columns) if f.name in folders}
        self._wanted = {
            field.name: _column_for(field, known.get(field.name))
            for field in _arrow(self.columns)
            if field.name not in folders
        }
        forms = [(column.dtype.kind, column.shape) for column in self._wanted.values()]
        if as_bytes and forms not in ([], [("O", ())]):
            raise PipelineError("recordType ByteArray gives one binary column")
        self._files, self._as_bytes = found.files, as_bytes
        self._are_all = not (given or options.columns)
        if given:
            self._way_out = "give a schema in which it fits, such as with an array or binary"
        elif found.is_sampled and not found.contents:
            self._way_out = 'the schema is from a sample: give one, or add .option("scanAll", True)'
        else:
            self._way_out = "give a schema, or choose the others with the option `columns`"

    def partitions(self) -> list[InputPartition]:
        tasks = plan_tasks(self._files, lambda _: False)
        return [InputPartition([split.file for split in task]) for task in tasks]

    def rows(self, task: Any) -> Iterator[Mapping[str, pa.Array]]:
        columns = None if self._as_bytes else self._wanted
        try:
            for file in task:
                for rows in read_rows(file, columns, self._folders, are_all=self._are_all):
                    if self._as_bytes:  # A given schema may call the column anything.
                        rows.update(dict.fromkeys(self._wanted, rows[BYTES_COLUMN]))
                    yield rows
        except Unforeseen as problem:
            raise InputError(f"{problem}: {self._way_out}") from None


def _arrow(columns: StructType) -> pa.Schema:
    return to_arrow_schema(columns, timezone="UTC")


def _spark(types: Mapping[str, pa.DataType]) -> StructType:
    return from_arrow_schema(pa.schema(types))


def _type_name(kind: pa.DataType) -> str:
    return _spark({"": kind})[0].dataType.simpleString()


def _chosen(columns: StructType, names: Iterable[str]) -> StructType:
    for name in names:
        if name not in columns.names:
            raise PipelineError(f"columns: there is no '{name}'.{suggest(name, columns.names)}")
    return StructType([columns[name] for name in dict.fromkeys(names)]) if names else columns


def _column_for(field: pa.Field, stored: Column | None) -> Column:
    """How to read the records' key for a column of Spark's."""
    kind = field.type
    shape: tuple[None, ...] = ()
    while is_list(kind):
        kind, shape = kind.value_type, (*shape, None)
    if pa.types.is_nested(kind):
        raise PipelineError(
            f"'{field.name}' is a struct or a map, which no key of a record is: name each key, "
            "as a read without a schema shows them"
        )
    is_text = kind in (pa.string(), pa.binary(), pa.null())
    if stored and (len(stored.shape), stored.dtype.kind == "O") == (len(shape), is_text):
        return stored
    if is_text:
        return Column(type="string" if kind == pa.string() else "bytes", shape=shape)
    if kind == pa.float32():
        return Column(type="float32", shape=shape)
    is_real = kind == pa.float64() or pa.types.is_decimal(kind)
    return Column(type="float64" if is_real else "int64", shape=shape)


def _check_type(field: pa.Field, stored: Column) -> None:
    if _column_for(field, stored) is not stored:
        kind = _type_name(portable_type(stored))
        raise PipelineError(f"'{field.name}' is stored as {kind}: give it that type in the schema")


def _as_type(values: pa.Array, field: pa.Field) -> pa.Array:
    try:
        values = _converted(values, field.type)
    except pa.ArrowException as error:
        kind = _type_name(field.type)
        raise InputError(
            f"'{field.name}' has a value that is no {kind} ({error}): give it another type in "
            "the schema"
        ) from None
    if values.null_count and not field.nullable:
        raise InputError(f"a record has no '{field.name}': make it nullable in the schema")
    return values


def _converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Times are stored as epoch milliseconds. A value that would change raises."""
    if values.type == kind:
        return values
    if is_list(kind):
        values = with_children(values, lambda items: _converted(items, kind.value_type))
    elif pa.types.is_null(kind) and values.null_count == len(values):
        return pa.nulls(len(values))
    elif pa.types.is_timestamp(kind):
        values = values.cast(pa.int64()).cast(pa.timestamp("ms", kind.tz))
    elif pa.types.is_date(kind):
        values = values.cast(pa.int64()).cast(pa.date64())
    elif pa.types.is_boolean(kind) and not np.isin(numbers_of(values.drop_null()), (0, 1)).all():
        raise pa.ArrowInvalid("it is neither 0 nor 1")
    elif pa.types.is_decimal(kind) and pa.types.is_integer(values.type):
        values = values.cast(pa.decimal128(20))
    return values.cast(kind)

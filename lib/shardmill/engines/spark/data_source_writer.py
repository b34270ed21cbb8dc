"""The data source's writer: a DataFrame to a plain folder, in the connector's layout."""

import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage
from pyspark.sql.types import ArrayType, DataType, DecimalType, StructType

from shardmill.conform.conformer import Conformer
from shardmill.dataset.plain import EXTENSIONS, Contents, FolderWrite, Mode
from shardmill.dataset.storage import Location
from shardmill.engines.spark.data_source_options import WriteOptions
from shardmill.engines.spark.readers import sliced
from shardmill.engines.spark.worker import freeze_objects
from shardmill.errors import InputError, PipelineError, suggest
from shardmill.infer.record_files import RecordFiles, codec_of
from shardmill.kernels.arrays import Spans, Strings, numbers_of, unnested
from shardmill.kernels.jit import Bytes
from shardmill.records.assemble import assemble
from shardmill.records.cells import encode_cells
from shardmill.records.compression import compressed
from shardmill.records.framing import frame, with_room
from shardmill.schema.feature import batch_rows
from shardmill.schema.paths import path_of
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import Schema
from shardmill.sources.batch import Batch, Request
from shardmill.sources.splits import NULL_PARTITION
from shardmill.sources.tabular import typed_batches

_PARTITION_TYPES = {
    **{"tinyint": "int8", "smallint": "int16", "int": "int32", "bigint": "int64"},
    **{"string": "string", "boolean": "bool", "date": "date32"},
}
_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")  # As Spark and Hive do.


@dataclass
class Written(WriterCommitMessage):
    files: dict[str, str]
    """The staged name for each path in the folder."""


class Writer(DataSourceArrowWriter):
    """Each attempt of a task stages files of its own, and Spark says whose are committed."""

    def __init__(self, columns: StructType, options: WriteOptions, mode: Mode) -> None:
        partitions = dict(_partition_column(columns, name) for name in options.partition_by)
        stored = StructType([field for field in columns if field.name not in partitions])
        if partitions and not stored.fields:
            raise PipelineError("partitionBy takes every column, and leaves none for the records")
        self._most_records, self._first = options.most_records or 1 << 62, stored.names[:1]
        self._whole_decimals = [
            field.name
            for field in stored
            if isinstance(leaf := _leaf(field.dataType), DecimalType)
            and not (leaf.scale or field.name in options.features)
        ]
        self._pipeline = pipeline = _pipeline(stored, options, self._whole_decimals)
        if mode == "overwrite" and partitions and options.partition_mode == "dynamic":
            mode = "overwrite_partitions"
        schema = pipeline.schema if pipeline else None
        contents = Contents(stored=schema, compression=options.codec, partitions=partitions)
        self.files = FolderWrite(Location.of(options.path), contents, mode)
        as_given = [*partitions, *([] if pipeline else self._first)]
        self.requests = [
            *(Conformer(pipeline, pipeline.features).requests if pipeline else ()),
            *(Request(path_of([name]), None, "the data source") for name in as_given),
        ]
        self.most_rows = batch_rows(request.column for request in self.requests)

    def start(self) -> None:
        if self.files.plan()[0] is None:
            _check_others_files(self.files)
        self.files.start()

    def write(self, iterator: Iterator[pa.RecordBatch]) -> Written:
        return self.write_batches(
            batch
            for part in sliced(iterator, self.most_rows)
            for columns in [dict(zip(part.schema.names, part.columns, strict=True))]
            for batch in typed_batches(columns, 0, len(part), self.requests)
        )

    def write_batches(self, batches: Iterable[Batch]) -> Written:
        context, attempt = TaskContext.get(), uuid.uuid4().hex[:8]
        task, codec = context.partitionId() if context else 0, self.files.contents.compression
        files: dict[str, str] = {}
        for (folder, _), parts in groupby(self._by_file(batches), itemgetter(0)):
            number = f"c{len(files):03}{EXTENSIONS[codec]}"
            name = files[f"{folder}part-{task:05}-{self.files.id}-{number}"] = f"{attempt}-{number}"
            with self.files.create(name) as stream:
                stream.writelines(compressed(self._framed(rows for _, rows in parts), codec))
        freeze_objects()
        return Written(files)

    def commit(self, messages: Sequence[WriterCommitMessage | None]) -> None:
        write, codec = self.files, self.files.contents.compression
        written = (message.files for message in messages if isinstance(message, Written))
        files = {path: name for some in written for path, name in some.items()}
        if not (files or write.contents.partitions):  # A pattern that matches no file is an error.
            name = f"part-00000-{write.id}-c000{EXTENSIONS[codec]}"
            with write.create(files.setdefault(name, name)) as stream:
                stream.writelines(compressed([], codec))
        write.commit(files)

    def abort(self, messages: Sequence[WriterCommitMessage | None]) -> None:
        self.files.clean_up()

    def _by_file(self, batches: Iterable[Batch]) -> Iterator[tuple[tuple[str, int], Spans]]:
        """The encoded rows in runs, each with its folder and the number of its file there."""
        names, most, pipeline = self.files.contents.partitions, self._most_records, self._pipeline
        conformer = Conformer(pipeline, pipeline.features) if pipeline else None
        runs = (
            run
            for batch in filter(len, batches)
            for rows in [
                self._cells(batch, conformer) if conformer else _bytes(batch, *self._first)
            ]
            for run in _runs(rows, {name: batch.columns[name] for name in names})
        )
        for folder, parts in groupby(runs, itemgetter(0)):
            count = 0
            for _, rows in parts:
                edges = [0, *range(most - count % most, rows.size, most), rows.size]
                for start, end in pairwise(edges):
                    yield (folder, (count + start) // most), rows.take(slice(start, end))
                count += rows.size

    def _cells(self, batch: Batch, conformer: Conformer) -> Spans:
        columns, schema = conformer(batch), cast(Schema, self.files.contents.stored)
        if batch.faults.rejected.any():
            raise _cannot_store(**batch.faults.table().slice(0, 1).to_pylist()[0])
        for name in self._whole_decimals:
            rank = len(schema.features[name].shape)
            _check_exact(name, *(unnested(c[name], rank)[1] for c in (batch.columns, columns)))
        return encode_cells(schema, columns).spans()

    def _framed(self, parts: Iterable[Spans]) -> Iterator[Bytes]:
        schema = self.files.contents.stored
        for rows in parts:
            for records in assemble(schema, rows) if schema else [with_room(rows)]:
                frame(records)
                yield records.data


def _pipeline(columns: StructType, options: WriteOptions, as_floats: list[str]) -> Pipeline | None:
    """With the connector's layout, where the features of a dataset would have another.

    A decimal is a float, and only a list of lists is a feature list.
    """
    if options.record_type == "ByteArray":
        if [field.dataType.typeName() for field in columns] not in (["binary"], ["string"]):
            raise PipelineError(
                f"recordType ByteArray takes one binary column, not {columns.simpleString()}: "
                "select it"
            )
        return None
    given = dict.fromkeys(as_floats, "float32") | options.features
    pipeline = Pipeline.from_spark(columns, features=given)
    if options.record_type == "Example":
        return pipeline
    features = {
        name: feature.replace(context=True)
        if len(feature.shape) == 1 and "context" not in feature.model_fields_set
        else feature
        for name, feature in pipeline.features.items()
    }
    return pipeline.replace(features=features, output={"record": "sequence_example"})


def _leaf(kind: DataType) -> DataType:
    return _leaf(kind.elementType) if isinstance(kind, ArrayType) else kind


def _partition_column(columns: StructType, name: str) -> tuple[str, str]:
    fields = [f for f in columns if f.name == name] or [
        f for f in columns if f.name.lower() == name.lower()
    ]
    if not fields:
        raise PipelineError(
            f"partitionBy: there is no column '{name}'.{suggest(name, columns.names)}"
        )
    if (kind := fields[0].dataType.simpleString()) not in _PARTITION_TYPES:
        raise PipelineError(f"partitionBy: '{name}' has the type {kind}: cast it to a string")
    return fields[0].name, _PARTITION_TYPES[kind]


def _runs(rows: Spans, partitions: dict[str, pa.Array]) -> Iterator[tuple[str, Spans]]:
    """The rows, cut wherever a partition column changes, and the folder of each part."""
    changes = np.zeros(rows.size - 1, bool)
    texts = {name: values.cast(pa.large_string()) for name, values in partitions.items()}
    for values in texts.values():
        changes |= np.diff(numbers_of(values.dictionary_encode("encode").indices)) != 0
    for start, end in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), rows.size]):
        folder = "".join(f"{_escaped(n)}={_escaped(texts[n][start].as_py())}/" for n in texts)
        yield folder, rows.take(slice(start, end))


def _escaped(text: str | None) -> str:
    if text is None:
        return NULL_PARTITION
    return _ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", text)


def _bytes(batch: Batch, name: str) -> Spans:
    values = cast(pa.Array, batch.columns[name]).cast(pa.large_binary())
    if values.null_count:
        raise InputError(f"'{name}' has a null, which no record can be: filter those rows out")
    return Strings.of(values).spans()


def _cannot_store(feature: str, reason: str, value: bytes | None, **_: Any) -> InputError:
    shown = "" if value is None else f" (it is {value.decode(errors='replace')!r})"
    return InputError(
        f"a value of '{feature}'{shown} {reason}. Change the column in Spark, or set such a key "
        f'with .option("features", json.dumps({{"{feature}": {{KEY: VALUE}}}})).'
    )


def _check_exact(name: str, decimals: pa.Array, floats: pa.Array) -> None:
    """Such a column may well hold ids."""
    wide = (values.cast(pa.float64(), safe=False) for values in (decimals, floats))
    if len(changed := decimals.filter(pc.not_equal(*wide))):
        raise InputError(
            f"'{name}' is a decimal, which is stored as a float32, and that would change "
            f"{changed[0]}: cast it to bigint or string, or to float to have it rounded"
        )


def _check_others_files(write: FolderWrite) -> None:
    """Before adding to a folder that has no schema file, by the keys that its records have."""
    try:
        there = RecordFiles([str(write.folder)])
    except InputError:  # Its files are empty.
        return
    if not there.files:
        return
    with there.files[0].open() as stream:
        stored, codec = write.contents.stored, codec_of(there.files[0], stream)
    theirs = {"the codec": codec, "the partitioning": ", ".join(there.partitions()) or "none"}
    ours = {
        "the codec": write.contents.compression,
        "the partitioning": ", ".join(write.contents.partitions) or "none",
    }
    slots = {slot.key: slot for slot in stored.slots()} if stored else {}
    for key, usage in there.survey.usages.items() if stored else ():
        slot, kinds = slots.get(key), " and ".join(sorted(usage.kinds or {usage.empty_kind}))
        is_single = bool(slot and slot.single and not usage.has_several)
        theirs[f"'{key}'"] = _form(kinds, stepped=usage.stepped, single=is_single)
        if slot:
            ours[f"'{key}'"] = _form(slot.kind, stepped=slot.stepped, single=slot.single)
    write.check_same(theirs, ours)


def _form(kind: str, *, stepped: bool, single: bool) -> str:
    return f"a feature list of {kind}" if stepped else kind if single else f"a list of {kind}"

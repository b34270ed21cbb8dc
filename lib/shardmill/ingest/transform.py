"""What a transform is given: a source's declared columns, strictly typed but not yet features."""

import datetime as dt
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shardmill.conform.conformer import Conformer
from shardmill.conform.days import Days
from shardmill.conform.sql import as_sql_type
from shardmill.dataset.manifest import Accounts
from shardmill.dataset.store import Day
from shardmill.engines.engine import Blocks, each_block
from shardmill.engines.spark.tables import read_table
from shardmill.engines.spark.transform import Context, transform
from shardmill.errors import PipelineError
from shardmill.ingest.blocks import arrow_blocks
from shardmill.ingest.counters import COUNTERS, Counters
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.job import JobTask
from shardmill.ingest.readers import Readers
from shardmill.ingest.sort import read_rows
from shardmill.kernels.arrays import is_present, numbers_of
from shardmill.schema.feature import Column, Feature
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import portable_type
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.reader import bundled
from shardmill.sources.splits import InputFile
from shardmill.steps.history import check_known_at
from shardmill.steps.step import where

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_READING = {"format", "missing", "separator", "nulls", "fill"}
_BATCH_BYTES = 8 << 20


def transformed(
    readers: Readers, frame: DataFrame | None, day: Day, offsets: Sequence[int], inputs: Inputs
) -> DataFrame:
    """The transform's result for `frame`, or else for the files of the days at `offsets`."""
    pipeline, is_own = readers.job.pipeline, day == readers.job.day
    if frame is None:
        columns = _declared_columns(pipeline)
        days = Days(pipeline.source, day + dt.timedelta(offsets[0]), day) if day else None
        frame, counted = _read(readers, pipeline.source, columns, inputs.own, is_own, days)
        # The transform may be what makes the other columns.
        frame = frame.drop(*(name for name in columns if name not in counted.found))
        given = counted.rows.read - counted.rows.rejected
    else:
        given = frame.count() if is_own else 0
    if is_own:
        readers.counters.rows += Accounts(read=given, removed={"transform": given})
    also = {name: _read_side(readers, name, day, inputs) for name in pipeline.source.also}
    check_known_at(pipeline, given=frame.columns)
    return transform(pipeline.transform or "", frame, Context(day, also))


def _read_side(readers: Readers, name: str, day: Day, inputs: Inputs) -> DataFrame:
    side = readers.job.pipeline.source.also[name]
    if side.is_in_catalog:
        return read_table(readers.spark.session, side, day, side.day_offsets)
    if not side.types:
        raise PipelineError(f"source.also.{name}: list the columns to read in its `types`")
    frame, counted = _read(readers, side, side.types, inputs.also[name], day == readers.job.day)
    for key, column in side.types.items():
        request = Request(column.from_ or key, column, f"`source.also.{name}`")
        if counted.rows.read and request.path not in counted.found and not request.is_optional:
            raise request.not_found(side.describe(day), counted.nearby | counted.found)
    return frame


def _read(
    readers: Readers,
    source: Source,
    columns: Mapping[str, Column],
    files: list[InputFile],
    is_own: bool,
    days: Days | None = None,
) -> tuple[DataFrame, Counters]:
    """Of the rows, only the rejected ones go into the accounts here, and only the day's own."""
    task = _DeclaredTask(readers.job, source, columns, days)
    stage, counted = readers.run_now(readers.of_files(source, files, task.conformer.requests), task)
    rejected = counted.rows.rejected * is_own
    rows = Accounts(read=rejected, rejected=rejected)
    readers.counters.add(counted.model_copy(update={"rows": rows}))
    if rejected:
        readers.rejects.append(stage.where(f"`partition` = {COUNTERS} AND `rank` = 1"))
    frame = readers.spark.to_frame(stage.where("`partition` = 0"), _joined, task.schema)
    return frame.toDF(*columns), counted


def _joined(blocks: Blocks) -> Iterator[pa.RecordBatch]:
    for some in bundled(each_block(blocks), lambda block: block.size / _BATCH_BYTES):
        yield pa.concat_batches(map(read_rows, some))


@dataclass(frozen=True)
class _DeclaredTask(JobTask[Iterable[Batch]]):
    source: Source
    columns: Mapping[str, Column]
    days: Days | None
    """Those being built. The transform gets the other days' rows too."""

    @property
    def conformer(self) -> Conformer:
        return Conformer(self.job.pipeline.model_copy(update={"source": self.source}), self.columns)

    @property
    def schema(self) -> pa.Schema:
        """Users' names need not be valid in Spark, so the columns are numbered."""
        nulls = (as_sql_type(pa.nulls(0, portable_type(c)), c) for c in self.columns.values())
        return pa.schema({f"c{index}": values.type for index, values in enumerate(nulls)})

    def run(self, batches: Iterable[Batch]) -> Blocks:
        conformer, schema, counters = self.conformer, self.schema, Counters()
        name = self.days and self.source.day
        time = (name and self.job.pipeline.column(name).from_) or name or ""
        has_time = time in self.columns and self.columns[time].type == "timestamp"
        for batch in batches:
            values = conformer(batch) if len(batch) else {}
            used = batch.faults.kept
            if values and used.any():
                typed = [as_sql_type(values[name], column) for name, column in self.columns.items()]
                rows = where(pa.record_batch(typed, names=schema.names).cast(schema), used)
                yield arrow_blocks(rows, np.zeros(len(rows), np.int64))
                if self.days and has_time:
                    used &= ~is_present(values[time]) | self.days.holds(numbers_of(values[time]))
            if self.job.day:
                counters.count_files(batch, used, conformer.requests)
            yield from counters.count_rows(batch)
        counters.add(Counters(found=conformer.found, nearby=conformer.nearby))
        yield counters.block()


def _declared_columns(pipeline: Pipeline) -> dict[str, Column]:
    """By source name. Any may be absent, since the transform may be what makes it."""
    readers = {
        feature.from_ or name: _as_read(feature)
        for name, feature in reversed(pipeline.features.items())
        if not feature.expr
    }
    types = {column.from_ or name: column for name, column in pipeline.source.types.items()}
    return {name: c.model_copy(update={"optional": True}) for name, c in (readers | types).items()}


def _as_read(feature: Feature) -> Column:
    """Does only what can be done twice, because the feature is conformed again afterwards."""
    if feature.entries:
        return Column(type="json")
    keys = feature.model_dump(include=_READING) | {"shape": (None,) * len(feature.shape)}
    if feature.type == "bytes" and feature.format:
        return Column.model_validate(keys | {"type": "string", "format": None})
    return Column.model_validate(
        keys | {"type": "float64" if feature.dtype.kind == "f" else feature.type}
    )

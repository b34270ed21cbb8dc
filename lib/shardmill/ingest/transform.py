"""What a transform is given: a source's declared columns, strictly typed but not yet features."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shardmill.conform.conformer import Conformer
from shardmill.conform.days import Days
from shardmill.conform.explode import Exploder
from shardmill.conform.lineage import join_of
from shardmill.conform.shapes import KEEP_NULLS
from shardmill.conform.sql import as_sql_type
from shardmill.conform.structs import (
    EACH,
    ListReader,
    Tree,
    marked_steps,
    only_found,
    spark_type,
    with_leaf,
)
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
from shardmill.schema.paths import path_of, steps_of
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import Explode, Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.reader import bundled
from shardmill.sources.splits import InputFile
from shardmill.steps.known_at import check_known_at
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
        days = Days(pipeline.source, day + dt.timedelta(offsets[0]), day) if day else None
        source = pipeline.source.model_copy(update={"explode": None})  # That comes afterwards.
        columns, lists = _with_lists(_declared_columns(pipeline), pipeline.source.explode)
        task = _DeclaredTask(readers.job, source, columns, lists, days)
        frame, counted = _read(readers, task, inputs.own, is_own)
        # The transform may be what makes the other columns.
        paths = dict(zip([*columns, *lists], frame.columns, strict=True))
        frame = frame.drop(*(name for path, name in paths.items() if path not in counted.found))
        given = counted.rows.read - counted.rows.rejected
    else:
        given = frame.count() if is_own else 0
    if is_own:
        readers.counters.rows += Accounts(read=given, removed={"transform": given})
    also = _Sides(list(pipeline.source.also), cache(partial(_read_side, readers, day, inputs)))
    for name in also:
        if name not in pipeline.join:  # Its rejects count, whether the transform looks or not.
            also.read(name)
    check_known_at(pipeline, given=frame.columns)
    return transform(pipeline.transform or "", frame, Context(day, also))


@dataclass(frozen=True, eq=False)
class _Sides(Mapping[str, "DataFrame"]):
    """Each is read when it is first asked for, since one that is joined seldom is."""

    names: list[str]
    read: Callable[[str], DataFrame]

    def __getitem__(self, name: str) -> DataFrame:
        if name not in self.names:
            raise KeyError(name)
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _read_side(readers: Readers, day: Day, inputs: Inputs, name: str) -> DataFrame:
    pipeline, user = readers.job.pipeline, f"`source.also.{name}`"
    side, is_joined = pipeline.source.also[name], name in pipeline.join
    if side.is_in_catalog and side.explode:
        raise PipelineError(
            f"source.also.{name}: a transform gets a table as it is, so explode it there"
        )
    if side.is_in_catalog:
        return read_table(readers.spark.session, side, day, side.day_offsets)
    if not side.types:
        raise PipelineError(f"source.also.{name}: list the columns to read in its `types`")
    task = _DeclaredTask(readers.job, side, *_with_lists(side.types, None), None)
    frame, counted = _read(readers, task, inputs.also[name], day == readers.job.day, is_joined)
    # Where all the lists are empty, no field is found, and neither is any other.
    can_tell = counted.rows.read and (counted.nearby or not counted.found)
    for request in task.requests if can_tell else ():
        if request.path not in counted.found and not request.is_optional:
            where, known = side.describe(day), counted.nearby | counted.found
            raise request._replace(user=user).not_found(where, known)
    return frame


def _read(
    readers: Readers,
    task: _DeclaredTask,
    files: list[InputFile],
    is_own: bool,
    is_joined: bool = False,
) -> tuple[DataFrame, Counters]:
    """Of the rows, only the rejected ones go into the accounts here, and only the day's own.

    A join accounts for its side input by itself.
    """
    stage, counted = readers.run_now(readers.of_files(task.source, files, task.requests), task)
    if not is_joined:
        rejected = counted.rows.rejected * is_own
        rows = Accounts(read=rejected, rejected=rejected)
        readers.counters.add(Counters(rows=rows, extents=counted.extents, files=counted.files))
        if rejected:
            readers.rejects.append(stage.where(f"`partition` = {COUNTERS} AND `rank` = 1"))
    lists = {
        path: only_found(tree, steps_of(path), counted.found, counted.nearby)
        for path, tree in task.lists.items()
    }
    schema = _schema([*task.columns.values(), *lists.values()])
    blocks = stage.where("`partition` = 0")
    frame = readers.spark.to_frame(blocks, partial(_joined, schema), schema)
    return frame.toDF(*task.columns, *(".".join(steps_of(path)) for path in lists)), counted


def _joined(schema: pa.Schema, blocks: Blocks) -> Iterator[pa.RecordBatch]:
    for some in bundled(each_block(blocks), lambda block: block.size / _BATCH_BYTES):
        yield pa.concat_batches(map(read_rows, some)).cast(schema)


def _schema(trees: Iterable[Tree]) -> pa.Schema:
    """Users' names need not be valid in Spark, so the columns are numbered."""
    return pa.schema({f"c{index}": spark_type(tree) for index, tree in enumerate(trees)})


@dataclass(frozen=True)
class _DeclaredTask(JobTask[Iterable[Batch]]):
    source: Source
    columns: Mapping[str, Column]
    lists: Mapping[str, Tree]
    days: Days | None
    """Those being built. The transform gets the other days' rows too."""

    @property
    def requests(self) -> list[Request]:
        return self._start()[0].requests

    def _start(self) -> tuple[Exploder, Conformer, ListReader]:
        alone = self.job.pipeline.model_copy(update={"source": self.source, "join": {}})
        conformer, lists = Conformer(alone, self.columns), ListReader(self.source, self.lists)
        return Exploder(self.source, conformer.requests + lists.requests), conformer, lists

    def run(self, batches: Iterable[Batch]) -> Blocks:
        (exploder, conformer, lists), counters = self._start(), Counters()
        schema = _schema([*self.columns.values(), *self.lists.values()])
        most_rows, name = self.job.batch_rows(exploder.requests), self.days and self.source.day
        time = (name and self.job.pipeline.column(name).from_) or name or ""
        has_time = time in self.columns and self.columns[time].type == "timestamp"
        for given in batches:
            for batch in exploder(given, most_rows):
                values = conformer(batch) if len(batch) else {}
                nested = lists(batch).values() if len(batch) else ()
                used = batch.faults.kept
                if used.any():
                    typed = [as_sql_type(values[key], c) for key, c in self.columns.items()]
                    rows = pa.record_batch([*typed, *nested], names=schema.names)
                    rows = where(rows.cast(schema), used)
                    yield arrow_blocks(rows, np.zeros(len(rows), np.int64))
                    if self.days and has_time:
                        times = values[time]
                        used &= ~is_present(times) | self.days.holds(numbers_of(times))
                if self.job.day:
                    counters.count_files(batch, used, exploder.requests)
                if batch is not given:
                    yield from counters.count_rows(batch)
            yield from counters.count_rows(given)
        for each in (exploder, conformer, lists):
            counters.add(Counters(found=each.found, nearby=each.nearby))
        yield counters.block()


def _with_lists(
    declared: Mapping[str, Column], explode: Explode | None
) -> tuple[dict[str, Column], dict[str, Tree]]:
    """The plain columns, and the lists that arrive whole: those marked so, and those to explode."""
    exploded = [steps_of(path) for path in explode.column] if explode else []
    columns: dict[str, Column] = {}
    lists: dict[str, Tree] = {}
    for name, column in declared.items():
        steps = marked_steps(column.from_ or name)
        for each in exploded if EACH not in steps else ():
            steps[len(each) : len(each)] = [EACH] * (steps[: len(each)] == each)
        if EACH in steps:
            path, inside = path_of(steps[: steps.index(EACH)]), steps[steps.index(EACH) :]
            lists[path] = with_leaf(lists.get(path), inside, column)
        else:
            columns[name] = column
    for path in map(path_of, exploded):
        lists.setdefault(path, {EACH: Column(type="json", optional=True)})
        if explode and explode.separator:
            texts = Column(type="string", shape=(None,), separator=explode.separator, optional=True)
            lists[path] = texts.model_copy(update={"nulls": KEEP_NULLS})
    # A second copy of a field, as a column with a dot in its name, would hide the transform's work.
    paths = [steps_of(path) for path in lists]
    return {
        name: column
        for name, column in columns.items()
        if not any(steps_of(column.from_ or name)[: len(path)] == path for path in paths)
    }, lists


def _declared_columns(pipeline: Pipeline) -> dict[str, Column]:
    """By source name. Any may be absent, since the transform may be what makes it."""
    readers = {
        feature.from_ or name: _as_read(feature)
        for name, feature in reversed(pipeline.features.items())
        if not feature.expr
    }
    types = {column.from_ or name: column for name, column in pipeline.source.types.items()}
    return {
        name: column.model_copy(update={"optional": True})
        for name, column in (readers | types).items()
        if not join_of(pipeline, name)
    }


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

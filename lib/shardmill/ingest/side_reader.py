"""Reading a join's side input into files of rows."""

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from shardmill.conform.conformer import Conformer
from shardmill.conform.days import Days
from shardmill.conform.explode import Exploder
from shardmill.conform.lineage import joins_behind
from shardmill.dataset.store import Day
from shardmill.engines.engine import Blocks
from shardmill.ingest.counters import Counters
from shardmill.ingest.inputs import Inputs, side_offsets
from shardmill.ingest.job import Job, JobTask
from shardmill.ingest.map_task import each_batch
from shardmill.ingest.parts import Part, Tasks
from shardmill.ingest.readers import Reader, Readers
from shardmill.ingest.shuffle import Output
from shardmill.kernels.hashing import hash_rows
from shardmill.kernels.jit import Ints
from shardmill.schema.feature import Column
from shardmill.schema.schema import arrow_type
from shardmill.schema.source import SideInput
from shardmill.schema.steps import Join
from shardmill.sources.batch import Batch, Request
from shardmill.sources.splits import InputFile
from shardmill.steps.join import TIES, as_carried, has_key, search_keys, tie_columns
from shardmill.steps.step import Columns, where, with_columns


@dataclass(frozen=True)
class SideReader:
    job: Job
    name: str
    day: Day
    """Of the rows that it is joined to."""
    used: Sequence[str]
    """The joined columns that the pipeline reads, of any side."""

    @property
    def join(self) -> Join:
        return self.job.pipeline.join[self.name]

    @property
    def source(self) -> SideInput:
        return self.job.pipeline.source.also[self.name]

    @property
    def columns(self) -> tuple[str, ...]:
        """This side's share of `used`."""
        return tuple(path for path in self._carried if path in self.used)

    @property
    def requests(self) -> list[Request]:
        user = f"`source.also.{self.name}`"
        asked = Exploder(self.source, self.conformer().requests).requests
        return [request._replace(user=user) for request in asked]

    @property
    def no_rows(self) -> pa.RecordBatch:
        nulls = {name: pa.nulls(0, arrow_type(column)) for name, column in self._types.items()}
        return self.rows(nulls, [np.zeros(0, np.int64)] * len(TIES))

    def parts(self, readers: Readers, inputs: Inputs) -> list[Part]:
        """One for each date. Those that a `before` join will need again are kept."""
        part = partial(Part, f"also.{self.name}", columns=self.no_rows.schema.names)
        if self.source.is_in_catalog:
            return [part(None, None, 0, plan=partial(self._tasks, readers, []))]
        parts, days, reach = [], self._days, len(side_offsets(self.job.pipeline, self.name))
        of_keys = joins_behind(self.job.pipeline, self.job.forgotten.columns)
        may_keep = self.join.before and self.name not in of_keys
        files = sorted(inputs.also[self.name], key=lambda file: file.filed or dt.date.min)
        for date, some in groupby(files, lambda file: None if days else file.filed):
            own = Inputs(list(some))
            is_kept = may_keep and date and self.job.day and date < self.job.day
            digest, plan = (
                f"{own.digest} {days and days.first}",
                partial(self._tasks, readers, own.own),
            )
            parts.append(part(date, digest, reach if is_kept else 0, plan=plan))
        return parts

    def conformer(self) -> Conformer:
        alone = {"source": self.source, "features": {}, "join": {}}
        return Conformer(self.job.pipeline.model_copy(update=alone), self._types, days=self._days)

    def rows(self, columns: Columns, ties: Sequence[Ints]) -> pa.RecordBatch:
        types = self._types
        values = {path: as_carried(columns[n], types[n]) for path, n in self._carried.items()}
        keys = search_keys(self.join, columns, of_side=True)
        return with_columns(keys, tie_columns(self.join, ties) | values)

    @property
    def _types(self) -> dict[str, Column]:
        return self.source.joined_types

    @property
    def _carried(self) -> dict[str, str]:
        """By their paths. A lookup's keys are for the message about one that is there twice."""
        paths = {f"{self.name}.{name}": name for name in self._types}
        keys = () if self.join.order else self.join.by
        return {path: name for path, name in paths.items() if path in self.used or name in keys}

    @property
    def _days(self) -> Days | None:
        """Those that the side's `day` keeps. A join by time needs that only to cut a whole log."""
        is_cut_by_dates = self.join.order and self.source.has_dated_location
        if not (self.day and self.source.day) or is_cut_by_dates:
            return None
        offsets = side_offsets(self.job.pipeline, self.name)
        return Days(self.source, *(self.day + dt.timedelta(offsets[end]) for end in (0, -1)))

    def _tasks(self, readers: Readers, files: list[InputFile]) -> Tasks:
        source, requests = self.source, self.requests
        most_rows = self.job.batch_rows(requests)
        if source.is_in_catalog:
            from shardmill.engines.spark.readers import read_frame
            from shardmill.engines.spark.tables import read_table

            offsets = side_offsets(self.job.pipeline, self.name) if source.is_dated else [0]
            frame = read_table(readers.spark.session, source, self.day, offsets)
            origin = source.describe(self.day)
            found: list[Reader] = [read_frame(frame, origin, requests, most_rows, None)]
        else:
            # With `day` a reader lets a log grow, as the latest of a join by time may.
            growing = source.model_copy(update={"day": source.day or self.join.order})
            found = readers.of_files(growing, files, requests, most_rows)
        return Tasks(found, partial(_SideTask, self.job, self), Counters())


@dataclass(frozen=True)
class _SideTask(JobTask[Iterable[Batch]]):
    side: SideReader
    output: Output

    def run(self, batches: Iterable[Batch]) -> Blocks:
        counters, conformer, forgotten = Counters(), self.side.conformer(), self.job.forgotten
        writer, exploder = self.output(counters), Exploder(self.side.source, conformer.requests)

        def write(batch: Batch) -> Blocks:
            columns, count = conformer(batch), len(batch)
            # No row will ask for these, and the cache must not keep them.
            for keys in forgotten.keys:
                for name in {*forgotten.holders[keys.column].owners} & {*self.side.join.by}:
                    batch.faults.forget(keys.among(columns[name]))
            ties = [
                np.full(count, batch.filed[0].toordinal() if batch.filed else 0),
                batch.positions if batch.file else hash_rows(columns.values(), count),
                np.zeros(count, np.int64) if batch.elements is None else batch.elements,
            ]
            rows = self.side.rows(columns, ties)
            if len(rows := where(rows, batch.faults.kept & has_key(rows))):
                yield from writer.write(rows)

        most_rows = self.job.batch_rows(conformer.requests)
        yield from each_batch(self.job, batches, write, conformer, exploder, most_rows, counters)
        yield from writer.flush()
        yield counters.block()

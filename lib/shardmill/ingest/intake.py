"""A task's first half: batches in; keyed, encoded rows and entries for the ledger out."""

import datetime as dt
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardmill.conform.conformer import Conformer
from shardmill.conform.days import Days
from shardmill.ingest.carried import DAY, NEGATIVE, POSITION, history_columns, step_column
from shardmill.ingest.job import Job
from shardmill.ingest.ledger import Clerk
from shardmill.ingest.rows import Rows
from shardmill.ingest.splitting import assign_splits
from shardmill.ingest.steps.events import event_values, names_in_histories
from shardmill.ingest.steps.sample import weigh_negatives
from shardmill.kernels.arrays import is_present, number_array, numbers_of
from shardmill.kernels.hashing import scrambled, xxh64
from shardmill.kernels.jit import Ints
from shardmill.records.cells import encode_cells
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.faults import Faults, Report
from shardmill.sources.input_batch import InputBatch

type Columns = dict[str, pa.Array]


class Intake:
    """Takes in the rows of the day that is being built."""

    def __init__(self, job: Job) -> None:
        self._pipeline = pipeline = job.pipeline
        self._schema = pipeline.own_schema
        names = [*pipeline.features, *pipeline.step_columns, *names_in_histories(pipeline)]
        names += [pipeline.splits.by] if pipeline.splits else []
        days = Days(pipeline.source, job.day, job.day, job.logs_start) if job.day else None
        self._conformer = _conformer(pipeline, names, days)
        self.requests = self._conformer.requests

    def __call__(self, parcels: Iterable[InputBatch]) -> Iterator[Rows]:
        clerk = Clerk(self._conformer, after_transform=bool(self._pipeline.transform))
        for parcel in parcels:
            if len(parcel.batch) and (rows := self._take(parcel)).cells.size:
                yield rows
            yield from clerk.note(parcel)
        yield clerk.tally()

    def _take(self, parcel: InputBatch) -> Rows:
        pipeline, faults = self._pipeline, parcel.batch.faults
        columns = self._conformer(parcel.batch)
        splits = self._splits(columns, faults)
        for name in (*pipeline.group.by, pipeline.group.order) if pipeline.group else ():
            Report(faults, name)(~is_present(columns[name]), "has no value, which `group` needs")
        carried = _for_steps(pipeline, parcel, columns)
        if pipeline.sample:
            carried[NEGATIVE], weights = weigh_negatives(pipeline, columns, splits)
            columns |= weights
        cells = encode_cells(self._schema, columns).spans()
        keys = scrambled(xxh64(cells, 0) + splits, 0) if parcel.keys is None else parcel.keys
        return Rows(keys, splits, cells, carried).where(faults.kept)

    def _splits(self, columns: Columns, faults: Faults) -> Ints:
        splits = self._pipeline.splits
        if splits is None:
            return np.zeros(len(faults.rejected), np.int64)
        keys = columns[splits.by]
        Report(faults, splits.by)(~is_present(keys), "has no value, so the row is in no split")
        return assign_splits(keys, splits, self._pipeline.source.timezone)


class EarlierIntake:
    """Takes in what `history` needs of earlier days' rows, which their own days account for."""

    def __init__(self, pipeline: Pipeline, first: dt.date, last: dt.date) -> None:
        self._pipeline, self._days = pipeline, Days(pipeline.source, first, last)
        names = [*pipeline.step_columns, *names_in_histories(pipeline)]
        self._conformer = _conformer(pipeline, names, self._days)
        self.requests = self._conformer.requests

    def __call__(self, parcels: Iterable[InputBatch]) -> Iterator[Rows]:
        for parcel in parcels:
            if count := len(parcel.batch):
                columns, time = self._conformer(parcel.batch), self._pipeline.source.day
                carried = _for_steps(self._pipeline, parcel, columns)
                carried[DAY] = number_array(
                    self._days.numbers(numbers_of(columns[time]))
                    if time
                    else np.full(count, self._days.last.toordinal())
                )
                yield Rows.without_cells(count, carried).where(parcel.batch.faults.kept)


def _conformer(pipeline: Pipeline, names: list[str], days: Days | None) -> Conformer:
    columns = {name: pipeline.column(name) for name in names}
    return Conformer(pipeline, columns, where=pipeline.where, days=days)


def _for_steps(pipeline: Pipeline, parcel: InputBatch, columns: Columns) -> Columns:
    carried = {step_column(pipeline, name): columns[name] for name in pipeline.step_columns}
    if carried and parcel.is_from_file:
        carried[POSITION] = number_array(parcel.positions)
    for name in pipeline.history:
        values = event_values(pipeline, name, columns, parcel.batch.faults)
        carried[history_columns(pipeline, name)[0]] = values
    return carried

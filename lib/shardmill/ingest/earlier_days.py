"""The events of the days before, for the steps that look back. Each day is worked out once."""

import datetime as dt
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shardmill.conform.days import Days
from shardmill.engines.engine import Blocks
from shardmill.ingest.counters import Counters
from shardmill.ingest.day_readers import read_days
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.job import Job, JobTask, steps_of_events
from shardmill.ingest.parts import Part, Parts, Tasks
from shardmill.ingest.readers import Readers
from shardmill.ingest.row_files import StoredFile
from shardmill.ingest.shuffle import Output
from shardmill.kernels.arrays import number_array, numbers_of
from shardmill.steps.step import DAY, ID, POSITION, Step, where, with_columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

type EventFile = tuple[int | None, StoredFile]
"""With its rows' DAY, unless it holds several days and so has that column."""


def earlier_events(
    readers: Readers, parts: Parts, inputs: Inputs, frame: DataFrame | None
) -> list[EventFile]:
    job = readers.job
    if not (job.day and job.pipeline.days_looked_back and (inputs.earlier or frame is not None)):
        return []

    def plan(days: Days, own: Inputs) -> Tasks:
        # What is counted of a transform's input must be kept with the day's rows.
        others, readers.counters = readers.counters, Counters()
        tasks, _ = read_days(readers, parts, own, frame, days)
        tasks.counters.add(readers.counters)
        readers.counters = others
        return tasks

    steps, count, wanted = steps_of_events(job.steps), job.pipeline.days_looked_back, []
    columns = sorted({name for step in steps if step.days for name in _stored_columns(step)})
    if _is_read_by_day(job, has_frame=frame is not None):
        for date, own in inputs.earlier.items():
            days = Days(job.pipeline.source, date, date)
            wanted.append(
                Part("source", date, own.digest, count, columns, partial(plan, days, own))
            )
    else:
        files = {file.location: file for each in inputs.earlier.values() for file in each.own}
        days = Days(job.pipeline.source, job.day - dt.timedelta(count), job.day - dt.timedelta(1))
        own = Inputs(list(files.values()), inputs.also)
        wanted.append(Part("source", None, None, 0, [*columns, DAY], partial(plan, days, own)))
    events = []
    made = parts.make(readers, wanted, [step for step in steps if not step.days])
    for part, each in zip(wanted, made, strict=True):
        readers.counters.add(Counters(files=each.counters.files))
        day = (part.date - job.day).days if part.date else None
        events += [(day, file) for file in each.files]
    return events


def _stored_columns(step: Step) -> set[str]:
    """An id orders no rows that their position does not, and a DAY is counted from the build's."""
    return {*step.event_columns, *step.order} - {ID, DAY}


def _is_read_by_day(job: Job, *, has_frame: bool) -> bool:
    """A day is read as its own build read it. One pass does for all that lie in one place."""
    pipeline, source = job.pipeline, job.pipeline.source
    if any(source.also[name].is_dated for name in job.event_joins):
        return True
    return not has_frame and bool(source.has_dated_location or (pipeline.transform and source.also))


@dataclass(frozen=True)
class EventsTask(JobTask[list[EventFile]]):
    """Hands a step the columns and the days that it needs."""

    step: Step
    output: Output

    def run(self, files: list[EventFile]) -> Blocks:
        writer = self.output(Counters())
        for day, file in files:
            for rows in file.read([DAY, *_stored_columns(self.step)]):
                days = numbers_of(rows[DAY]) if day is None else np.full(len(rows), day)
                ids = {ID: rows[POSITION]} if ID in self.step.order else {}
                rows = with_columns(rows, ids | {DAY: number_array(days)})
                if len(rows := where(rows, days >= -self.step.days)):
                    yield from writer.write(rows)
        yield from writer.flush()

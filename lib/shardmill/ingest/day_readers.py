"""The tasks that read a day's rows, from files, a DataFrame, a table or a transform."""

import datetime as dt
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardmill.conform.days import Days
from shardmill.dataset.store import Day
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.joiner import Sides
from shardmill.ingest.large_joins import find_matches
from shardmill.ingest.map_task import MapTask, RowEncoder
from shardmill.ingest.parts import Parts, Tasks
from shardmill.ingest.readers import Reader, Readers
from shardmill.ingest.shuffle import Output
from shardmill.ingest.sides import read_sides

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def read_days(
    readers: Readers,
    parts: Parts,
    inputs: Inputs,
    frame: DataFrame | None,
    earlier: Days | None = None,
) -> tuple[Tasks, Sides]:
    """The day being built, or some `earlier` ones. `frame` stands for the pipeline's source."""
    job, day = readers.job, earlier.last if earlier else readers.job.day
    offsets = range((earlier.first - earlier.last).days if earlier else 0, 1)
    joins = job.event_joins if earlier else job.pipeline.join
    read = read_sides(readers, parts, day, inputs, joins)
    found = _readers(readers, frame, day, offsets, inputs, RowEncoder(job, earlier, read.sides))

    def mapper(output: Output) -> MapTask:
        return MapTask(job, output, earlier, read.sides)

    if read.large:
        found = readers.repeatable(found)
        find_matches(readers, found, mapper, read)
    return Tasks(found, mapper, read.counters), read.sides


def _readers(
    readers: Readers,
    frame: DataFrame | None,
    day: Day,
    offsets: Sequence[int],
    inputs: Inputs,
    encoder: RowEncoder,
) -> list[Reader]:
    job, origin, requests = readers.job, "the DataFrame", encoder.requests
    pipeline, source, filed = job.pipeline, job.pipeline.source, None
    if frame is None and not (source.is_in_catalog or pipeline.transform):
        return readers.of_files(source, inputs.own, requests, encoder.most_rows)
    from shardmill.engines.spark.parquet_scan import scan_behind
    from shardmill.engines.spark.readers import read_frame
    from shardmill.engines.spark.tables import read_table, time_column
    from shardmill.ingest.transform import transformed

    if day and day == job.day and job.logs_start:
        before, after = source.filing_range
        filed = day - dt.timedelta(before), day + dt.timedelta(after)
    if frame is None and source.is_in_catalog:
        session, origin = readers.spark.session, source.describe(day)
        frame = read_table(session, source, day, offsets, pipeline, with_misfiled=bool(filed))
        if day and filed and time_column(frame, source, pipeline) is not None:
            filed = day, day  # Of the other partitions, Spark passes on the day's rows alone.
    if pipeline.transform or frame is None:
        frame, origin = transformed(readers, frame, day, offsets, inputs), "the transform's result"
    elif source.reader == "native" and not filed:
        scan = scan_behind(frame, origin, requests, job.run.store.root)
        readers.scan = scan if day == job.day else readers.scan
        if scan:
            return readers.of_scan(scan, requests, encoder.most_rows)
    return [read_frame(frame, origin, requests, encoder.most_rows, filed)]

"""The readers of a day's rows, be they in files, a DataFrame, a table or a transform's result."""

import datetime as dt
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardmill.conform.days import Days
from shardmill.dataset.store import Day
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.map_task import RowEncoder
from shardmill.ingest.readers import Reader, Readers
from shardmill.sources.batch import Request

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def read_day(readers: Readers, inputs: Inputs, frame: DataFrame | None) -> list[Reader]:
    """`frame` stands for the pipeline's source."""
    requests = RowEncoder(readers.job).conformer.requests
    return _read_days(readers, frame, readers.job.day, [0], inputs, requests)


def read_earlier_days(
    readers: Readers, inputs: Inputs, frame: DataFrame | None
) -> list[tuple[Days, list[Reader]]]:
    """What the steps need of the days before."""
    pipeline, day, has_frame = readers.job.pipeline, readers.job.day, frame is not None
    source, count = pipeline.source, pipeline.days_looked_back
    if not (day and count and (inputs.earlier or has_frame)):
        return []
    # A transform sees one day as that day's own build did, and `dedupe` must tell days apart.
    needs_days = pipeline.transform and (source.has_dated_location or source.also)
    if not has_frame and (needs_days or (pipeline.dedupe and not source.day)):
        reads = [(Days(source, date, date), files) for date, files in inputs.earlier.items()]
    else:
        files = {file.location: file for each in inputs.earlier.values() for file in each.own}
        days = Days(source, day - dt.timedelta(count), day - dt.timedelta(1))
        reads = [(days, Inputs(list(files.values()), inputs.also))]
    requests = RowEncoder(readers.job, reads[0][0]).conformer.requests
    return [
        (days, _read_days(readers, frame, days.last, offsets, own, requests))
        for days, own in reads
        for offsets in [range((days.first - days.last).days, 1)]
    ]


def _read_days(
    readers: Readers,
    frame: DataFrame | None,
    day: Day,
    offsets: Sequence[int],
    inputs: Inputs,
    requests: list[Request],
) -> list[Reader]:
    job, origin = readers.job, "the DataFrame"
    pipeline, source, filed = job.pipeline, job.pipeline.source, None
    if frame is None and not (source.is_in_catalog or pipeline.transform):
        return readers.of_files(source, inputs.own, requests)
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
            return readers.of_scan(scan, requests)
    return [read_frame(frame, origin, requests, job.batch_rows(requests), filed)]

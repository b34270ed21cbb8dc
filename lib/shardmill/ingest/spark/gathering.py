"""The rows of a day, and of the days before it, as DataFrames that steps can work on."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from pyspark.sql import DataFrame

from shardmill.dataset.store import Day
from shardmill.ingest.carried import row_schema
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.intake import EarlierIntake, Intake
from shardmill.ingest.spark.books import Books
from shardmill.ingest.spark.feeds import Feed, Feeds
from shardmill.ingest.spark.tables import read_table, time_column
from shardmill.ingest.spark.transforming import transformed
from shardmill.ingest.steps.chain import with_distinct_keys
from shardmill.sources.batch import Request


@dataclass(frozen=True)
class Gathering:
    feeds: Feeds
    books: Books
    frame: DataFrame | None
    """Stands for the pipeline's source."""

    def feeds_of_day(self, inputs: Inputs) -> list[Feed]:
        return self._feeds_of(self.feeds.job.day, [0], inputs, Intake(self.feeds.job).requests)

    def rows_of_day(self, inputs: Inputs) -> tuple[DataFrame, bool]:
        """The day's rows, and whether their keys are distinct yet."""
        job, feeds = self.feeds.job, self.feeds_of_day(inputs)
        taken = self.feeds.rows(feeds, partial(Intake, job), row_schema(job.pipeline))
        return self.books.separate(taken), feeds[0].has_keys

    def earlier(self, inputs: Inputs) -> DataFrame | None:
        """What `history` needs of the days before."""
        pipeline, parts, has_keys = self.feeds.job.pipeline, [], True
        for day, offsets, files in self._earlier_reads(inputs):
            taker = partial(EarlierIntake, pipeline, day + dt.timedelta(offsets[0]), day)
            feeds = self._feeds_of(day, offsets, files, taker().requests)
            parts.append(self.feeds.rows(feeds, taker, row_schema(pipeline)))
            has_keys = feeds[0].has_keys
        if not parts:
            return None
        rows = reduce(lambda one, other: one.union(other), parts)
        return rows if has_keys else with_distinct_keys(rows, is_cached=False)

    def _earlier_reads(self, inputs: Inputs) -> list[tuple[dt.date, Sequence[int], Inputs]]:
        """Each read as its last day, the offsets of its days from that, and their files."""
        pipeline, day = self.feeds.job.pipeline, self.feeds.job.day
        source, count = pipeline.source, pipeline.days_looked_back
        if not (day and count and (inputs.earlier or self.frame is not None)):
            return []
        # A transform sees one day as that day's own build did, and `dedupe` must tell days apart.
        needs_days = pipeline.transform and (source.has_dated_location or source.also)
        if self.frame is None and (needs_days or (pipeline.dedupe and not source.day)):
            return [(date, [0], files) for date, files in inputs.earlier.items()]
        files = {file.location: file for each in inputs.earlier.values() for file in each.own}
        whole = Inputs(list(files.values()), inputs.also)
        return [(day - dt.timedelta(1), range(1 - count, 1), whole)]

    def _feeds_of(
        self, day: Day, offsets: Sequence[int], inputs: Inputs, requests: list[Request]
    ) -> list[Feed]:
        job, frame, origin = self.feeds.job, self.frame, "the DataFrame"
        pipeline, source, filed = job.pipeline, job.pipeline.source, None
        if day and day == job.day and job.logs_start:
            before, after = source.filing_range
            filed = day - dt.timedelta(before), day + dt.timedelta(after)
        if frame is None and source.table:
            spark, origin = self.feeds.spark, source.describe(day)
            frame = read_table(spark, source, day, offsets, pipeline, with_misfiled=bool(filed))
            if day and filed and time_column(frame, source, pipeline) is not None:
                filed = day, day  # Of the other partitions, Spark passes on the day's rows alone.
        if pipeline.transform:
            frame = transformed(self.feeds, self.books, frame, day, offsets, inputs)
            origin = "the transform's result"
        if frame is None:
            return self.feeds.of_files(source, inputs.own, requests)
        return self.feeds.of_frame(frame, origin, requests, filed)

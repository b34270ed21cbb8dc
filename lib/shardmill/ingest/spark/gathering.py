"""The rows of a day, and of the days before it, as DataFrames that steps can work on."""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame

from shardmill.dataset.store import Day
from shardmill.ingest.carried import row_schema
from shardmill.ingest.inputs import Inputs, Survey
from shardmill.ingest.intake import EarlierIntake, Intake
from shardmill.ingest.sources.batch import Request
from shardmill.ingest.sources.listing import NoInput
from shardmill.ingest.spark.books import Books
from shardmill.ingest.spark.feeds import Feed, Feeds
from shardmill.ingest.spark.session import LazySpark
from shardmill.ingest.spark.tables import read_table
from shardmill.ingest.spark.transforming import transformed
from shardmill.ingest.steps.chain import with_distinct_keys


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
        return self.books.separate(taken), feeds[0].has_positions

    def earlier(self, inputs: Inputs) -> DataFrame | None:
        """What `history` needs of the days before."""
        pipeline, day = self.feeds.job.pipeline, self.feeds.job.day
        source, offsets = pipeline.source, range(-pipeline.days_looked_back, 0)
        if not (day and offsets and (source.is_dated if self.frame is None else source.day)):
            return None
        days = [day + dt.timedelta(offset) for offset in offsets]
        taker = partial(EarlierIntake, pipeline, days[0], days[-1])
        requests, feeds = taker().requests, []
        if pipeline.transform and source.has_dated_location and self.frame is None:
            one_day = pipeline.model_copy(update={"history": {}})
            survey = Survey(one_day, LazySpark(session=self.feeds.spark))
            for date in days:
                with suppress(NoInput):
                    feeds += self._feeds_of(date, [0], survey.inputs(date), requests)
        elif inputs.earlier or not inputs.own:
            feeds = self._feeds_of(day, offsets, Inputs(inputs.earlier, [], inputs.also), requests)
        if not feeds:
            return None
        rows = self.feeds.rows(feeds, taker, row_schema(pipeline))
        return rows if feeds[0].has_positions else with_distinct_keys(rows, is_cached=False)

    def _feeds_of(
        self, day: Day, offsets: Sequence[int], inputs: Inputs, requests: list[Request]
    ) -> list[Feed]:
        pipeline, frame, origin = self.feeds.job.pipeline, self.frame, "the DataFrame"
        if frame is None and pipeline.source.table:
            frame = read_table(self.feeds.spark, pipeline.source, day, offsets, pipeline)
            origin = pipeline.source.describe(day)
        if pipeline.transform:
            frame = transformed(self.feeds, self.books, frame, day, inputs)
            origin = "the transform's result"
        if frame is None:
            return self.feeds.of_files(pipeline.source, inputs.own, requests)
        return self.feeds.of_frame(frame, origin, requests)

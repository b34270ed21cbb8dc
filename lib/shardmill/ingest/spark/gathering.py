"""The rows of a day, and of the days before it, as DataFrames that steps can work on."""

import datetime as dt
from contextlib import ExitStack, suppress
from functools import partial, reduce

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from shardmill.dataset.manifest import Accounts
from shardmill.dataset.store import Day
from shardmill.errors import PipelineError
from shardmill.ingest.carried import row_schema
from shardmill.ingest.declared import DeclaredIntake, declared_columns
from shardmill.ingest.inputs import Inputs, Survey
from shardmill.ingest.intake import EarlierIntake, Intake
from shardmill.ingest.ledger import TALLY, Tally
from shardmill.ingest.rows import CELLS, KEY, LEDGER, SPLIT
from shardmill.ingest.sources.batch import Request
from shardmill.ingest.sources.listing import InputFile, NoInput
from shardmill.ingest.spark.feeds import Feed, Feeds
from shardmill.ingest.spark.session import LazySpark
from shardmill.ingest.spark.tables import read_table
from shardmill.ingest.steps.transform import Context, transform
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import SideInput

IS_ENTRY = f"{SPLIT} = {LEDGER}"


class Gathering:
    def __init__(self, feeds: Feeds, frame: DataFrame | None, cleanup: ExitStack) -> None:
        self._feeds, self._frame, self._cleanup = feeds, frame, cleanup
        self._job, self._pipeline = feeds.job, feeds.job.pipeline
        self.entries: list[DataFrame] = []
        """The ledger's entries, which pass by the steps."""
        self.counted = Accounts()
        """What has to be added to the entries' tallies."""

    def own(self, inputs: Inputs) -> tuple[DataFrame, bool]:
        """The day's rows, evaluated only once; and whether their keys are distinct."""
        job, requests = self._job, Intake(self._job).requests
        feeds = self._feeds_of(job.day, (0,), inputs, requests)
        rows = self._kept(self._feeds.rows(feeds, partial(Intake, job), row_schema(job.pipeline)))
        self.entries.append(rows.where(IS_ENTRY).select(KEY, SPLIT, CELLS))
        return rows.where(f"NOT {IS_ENTRY}"), feeds[0].has_positions

    def earlier(self, inputs: Inputs) -> tuple[DataFrame, bool] | None:
        """Call it before `own`, so that earlier rows have lower positions."""
        pipeline, day, source = self._pipeline, self._job.day, self._pipeline.source
        offsets = range(-pipeline.days_looked_back, 0)
        if not (day and offsets and (source.is_dated if self._frame is None else source.day)):
            return None
        taker = partial(
            EarlierIntake, pipeline, day + dt.timedelta(offsets[0]), day - dt.timedelta(1)
        )
        requests, feeds = taker().requests, []
        if pipeline.transform and source.has_dated_location and self._frame is None:
            survey = Survey(
                pipeline.replace(history={}, drift={}), LazySpark(session=self._feeds.spark)
            )
            for date in (day + dt.timedelta(offset) for offset in offsets):
                with suppress(NoInput):
                    feeds += self._feeds_of(date, (0,), survey.inputs(date), requests)
        elif inputs.earlier or not inputs.own:
            feeds = self._feeds_of(day, offsets, Inputs(inputs.earlier, [], inputs.also), requests)
        self.entries, self.counted = [], Accounts()  # Those days have accounts of their own.
        if not feeds:
            return None
        return self._feeds.rows(feeds, taker, row_schema(pipeline)), feeds[0].has_positions

    def _feeds_of(
        self, day: Day, offsets: range | tuple[int], inputs: Inputs, requests: list[Request]
    ) -> list[Feed]:
        pipeline, source, frame = self._pipeline, self._pipeline.source, self._frame
        if frame is None and source.table:
            frame = read_table(self._feeds.spark, source, day, offsets, pipeline)
        if pipeline.transform:
            if frame is None:
                intake = DeclaredIntake(pipeline, declared_columns(pipeline))
                frame, tally = self._declared(pipeline, intake, inputs.own)
                self.counted += Accounts(
                    removed={"transform": tally.rows.read - tally.rows.rejected}
                )
            else:
                count = frame.count()
                self.counted += Accounts(read=count, removed={"transform": count})
            also = {name: self._side(name, side, day, inputs) for name, side in source.also.items()}
            frame = transform(pipeline.transform, frame, Context(day, also))
            return self._feeds.of_frame(frame, "the transform's result", requests)
        if frame is None:
            return self._feeds.of_files(source, inputs.own, requests)
        origin = "the DataFrame" if self._frame is not None else source.describe(day)
        return self._feeds.of_frame(frame, origin, requests)

    def _side(self, name: str, side: SideInput, day: Day, inputs: Inputs) -> DataFrame:
        if side.table:
            return read_table(self._feeds.spark, side, day, side.day_offsets)
        if not side.types:
            raise PipelineError(f"source.also.{name}: list the columns to read in its `types`")
        pipeline = self._pipeline.model_copy(update={"source": side})
        intake = DeclaredIntake(pipeline, side.types)
        frame, tally = self._declared(pipeline, intake, inputs.also[name])
        for request in intake.requests:
            if tally.rows.read and request.path not in tally.found and not request.is_optional:
                raise request.not_found(side.describe(day), tally.nearby | tally.found)
        # Of a side input's rows, only the rejected ones belong in the accounts.
        self.counted += Accounts(read=tally.rows.rejected - tally.rows.read)
        return frame

    def _declared(
        self, pipeline: Pipeline, intake: DeclaredIntake, files: list[InputFile]
    ) -> tuple[DataFrame, Tally]:
        feeds = self._feeds.of_files(pipeline.source, files, intake.requests)
        rows = self._kept(self._feeds.rows(feeds, lambda: intake, intake.schema))
        entries = rows.where(IS_ENTRY).select(KEY, SPLIT, CELLS)
        self.entries.append(entries)
        tally = Tally()
        for row in entries.where(F.col(KEY) == TALLY).collect():
            tally.add(Tally.model_validate_json(bytes(row[CELLS])))
        self._job.raise_refusal()
        columns = [
            F.col(intake.names[name]).alias(name)
            for name, request in zip(intake.names, intake.requests, strict=False)
            if request.path in tally.found or pipeline is not self._pipeline
        ]
        return rows.where(f"NOT {IS_ENTRY}").select(*columns), tally

    def _kept(self, rows: DataFrame) -> DataFrame:
        self._cleanup.callback(rows.unpersist)
        return rows.persist(StorageLevel.DISK_ONLY)

    def all_entries(self) -> DataFrame:
        entry = Tally(rows=self.counted).entry()
        values = (
            F.lit(TALLY).cast("long"),
            F.lit(LEDGER).cast("long"),
            F.lit(entry.cells.bytes_at(0)),
        )
        own = self._feeds.spark.range(1, numPartitions=1).select(*values).toDF(KEY, SPLIT, CELLS)
        entries = self.entries if self.counted == Accounts() else [*self.entries, own]
        return reduce(lambda one, other: one.union(other), entries)

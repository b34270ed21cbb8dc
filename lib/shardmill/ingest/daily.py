"""Keeping a dataset up to date: which days are due, and building them one after another."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from shardmill.dataset.manifest import Manifest
from shardmill.dataset.run import Allowed, Run, now
from shardmill.dataset.storage import overlapped
from shardmill.dataset.store import Day, Store
from shardmill.engines.choice import LazySpark
from shardmill.errors import PipelineError, SetupError, ShardmillError
from shardmill.ingest.build import build_day, check_call
from shardmill.ingest.inputs import InputFinder, TooEarly
from shardmill.ingest.shrinkage import Shrunk, has_only_lost_files
from shardmill.schema.evolution import Definition
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.listing import NoInput

type Status = Literal["built", "due", "up_to_date", "waiting", "failed"]
_DAY = dt.timedelta(days=1)
_KEPT = "some of its input is gone, so it is kept; --allow-shrink rebuilds it"


@dataclass(frozen=True)
class Outcome:
    day: dt.date
    status: Status
    reason: str = ""
    manifest: Manifest | None = None
    """Of a day that was built just now."""


@dataclass(frozen=True)
class Daily:
    pipeline: Pipeline
    spark: LazySpark
    start: Day = None
    end: Day = None
    force: bool = False
    allowed: Allowed = Allowed()  # noqa: RUF009 - it is immutable.

    def plan(self) -> list[Outcome]:
        """Each day of the range, none of them built yet. Files are listed without Spark."""
        self._check_call()
        store, finder = Store(self.pipeline.output_path), InputFinder(self.pipeline, self.spark)
        versions = store.versions()
        end = self.end or self.pipeline.source.last_complete_day(now())
        start = self.start or self._first_day(finder, [day for day in versions if day], end)
        days = [start + n * _DAY for n in range((end - start).days + 1)]

        def judge(day: dt.date) -> Outcome:
            try:
                published = store.manifests((day, n) for n in versions.get(day, [])[-1:])
                return self._judge(day, finder, store, published[0] if published else None)
            except PipelineError, SetupError:
                raise
            except (ShardmillError, OSError) as error:
                return Outcome(day, "failed", str(error))

        outcomes = list(map(judge, days)) if finder.needs_spark else overlapped(judge, days)
        # With nothing due, the pipeline must still fit the next day that will be.
        due = next((outcome.day for outcome in outcomes if outcome.status == "due"), dt.date.max)
        run = Run.start(store, due, self.allowed)
        run.check_fit(Definition.of(self.pipeline), self.pipeline.name)
        return outcomes

    def build(self, plan: list[Outcome]) -> Iterator[Outcome]:
        """The plan with its due days built, oldest first. A day that fails stops no other."""
        for outcome in plan:
            yield self._build(outcome) if outcome.status == "due" else outcome

    def _check_call(self) -> None:
        check_call(self.pipeline, dt.date.min, has_frame=False)
        if not self.pipeline.source.is_dated:
            raise PipelineError(
                "`daily` cannot tell the days apart: put {date} in `source.path`, or set "
                "`source.day`. For one undated dataset, use `shardmill ingest`."
            )
        if self.start and self.end and self.start > self.end:
            raise PipelineError(f"--from {self.start} lies after --to {self.end}")

    def _first_day(self, finder: InputFinder, published: list[dt.date], end: dt.date) -> dt.date:
        source, filed = self.pipeline.source, finder.first_date()
        if known := [*published[:1], *([filed] if filed else [])]:
            return min(*known, end) if self.end else min(known)
        if source.path and source.has_dated_location:
            raise NoInput(f"no input matches {source.describe(None)} on any date")
        raise PipelineError("this source does not tell its first day: pass --from, this once")

    def _judge(
        self, day: dt.date, finder: InputFinder, store: Store, published: Manifest | None
    ) -> Outcome:
        try:
            inputs = finder.inputs(day)
        except TooEarly as error:
            return Outcome(day, "waiting", str(error))
        except NoInput as error:
            if published and not self.force:
                return Outcome(day, "up_to_date", "its input is gone, so it is kept")
            return self._without_input(day, error)
        if published is None:
            return Outcome(day, "due", "missing")
        # A part that is gone altogether has expired, and a rebuild could only lose rows.
        if not inputs.fingerprint.items() - published.fingerprint.items():
            return Outcome(day, "due", "forced") if self.force else Outcome(day, "up_to_date")
        if not (self.force or self.allowed.shrink) and has_only_lost_files(
            store, published, inputs
        ):
            return Outcome(day, "up_to_date", _KEPT)
        return Outcome(day, "due", "input changed")

    def _without_input(self, day: dt.date, error: NoInput) -> Outcome:
        # Whoever names the last day expects it; otherwise the logs may yet come.
        return Outcome(day, "failed" if self.end else "waiting", str(error))

    def _build(self, due: Outcome) -> Outcome:
        try:
            manifest = build_day(self.pipeline, due.day, self.spark, self.allowed)
        except Shrunk as error:
            if error.has_new_rows or self.force:
                return Outcome(due.day, "failed", str(error))
            return Outcome(due.day, "up_to_date", _KEPT)
        except NoInput as error:
            return self._without_input(due.day, error)
        except Exception as error:  # A user's `transform` may raise anything.
            is_ours = isinstance(error, ShardmillError)
            return Outcome(due.day, "failed", str(error) if is_ours else repr(error))
        return replace(due, status="built", manifest=manifest)

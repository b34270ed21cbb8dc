"""Keeping a dataset up to date: which days are due, and building them one after another."""

import datetime as dt
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from shardmill.dataset.backfill import Backfill
from shardmill.dataset.drop import expire, first_kept
from shardmill.dataset.logic import Change, briefly
from shardmill.dataset.manifest import Manifest
from shardmill.dataset.run import Allowed, Dropped, Run, finish_backfill, new_run_name, now
from shardmill.dataset.storage import overlapped
from shardmill.dataset.store import Day, Store
from shardmill.engines.choice import LazySpark
from shardmill.errors import PipelineError, SetupError, ShardmillError
from shardmill.ingest.build import build_day, check_call
from shardmill.ingest.inputs import InputFinder, TooEarly
from shardmill.ingest.shrinkage import Shrunk, has_only_lost_files
from shardmill.ingest.staleness import Staleness
from shardmill.schema.evolution import Definition
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.listing import NoInput

type Status = Literal["built", "due", "up_to_date", "stale", "waiting", "dropped", "failed"]
_DAY = dt.timedelta(days=1)
_GONE = "its input is gone, so it is kept"
_KEPT = "some of its input is gone, so it is kept; --allow-shrink rebuilds it"
_TOO_OLD = "older than `output.keep`"


@dataclass(frozen=True)
class Outcome:
    day: dt.date
    status: Status
    cause: str = ""
    changes: tuple[Change, ...] = ()
    """How the stored day's logic differs from the pipeline's."""
    is_stored: bool = False
    blocks: bool = False
    """Whether a backfill cannot end without it."""
    manifest: Manifest | None = None
    """Of a day that was built just now."""

    @property
    def reason(self) -> str:
        changes = briefly(self.changes) if self.status in ("stale", "due", "built") else ""
        return "; ".join(filter(None, [changes, self.cause]))

    @property
    def is_kept(self) -> bool:
        """Whether it cannot be built again."""
        return self.cause in (_GONE, _KEPT)

    def left(self, cause: str = "") -> Outcome:
        """The stored day stays as it is."""
        return replace(
            self, status="stale" if self.changes or self.blocks else "up_to_date", cause=cause
        )


@dataclass(frozen=True)
class Daily:
    pipeline: Pipeline
    spark: LazySpark
    start: Day = None
    end: Day = None
    force: bool = False
    allowed: Allowed = Allowed()  # noqa: RUF009 - it is immutable.
    stale: bool = False
    """Whether stale days are due."""

    def plan(self) -> list[Outcome]:
        """Each day of the range, none of them built yet. Files are listed without Spark."""
        self._check_call()
        store, finder = self._store, InputFinder(self.pipeline, self.spark)
        versions, staleness = store.versions(), Staleness(self.pipeline, store)
        end = self.end or self.pipeline.source.last_complete_day(now())
        start = self.start or self._first_day(finder, [day for day in versions if day], end)
        days = [start + n * _DAY for n in range((end - start).days + 1)]
        backfill = self._check_fit(dt.date.max, self._allowed._replace(backfill=True))
        blocking = set(backfill.blocking if self._allowed.backfill or backfill.waiting else ())

        def judge(day: dt.date) -> Outcome:
            try:
                latest = store.manifests((day, n) for n in versions.get(day, [])[-1:])
                build = backfill.waiting.get(day) or (latest[0] if latest else None)
                if build and build.dropped:
                    return Outcome(day, "dropped")
                known = Outcome(day, "due", is_stored=bool(latest), blocks=day in blocking)
                return self._judge(known, build, finder, staleness)
            except PipelineError, SetupError:
                raise
            except (ShardmillError, OSError) as error:
                return Outcome(day, "failed", str(error))

        outcomes = list(map(judge, days)) if finder.needs_spark else overlapped(judge, days)
        outcomes = self._without_old_days(outcomes)
        kept = {outcome.day for outcome in outcomes if outcome.is_kept} & {*backfill.blocking}
        if blocking:
            backfill.check_reach(kept, blocking.difference(days))
        elif backfill.refusal:
            backfill.check_reach(kept, [])
            # The pipeline may still fit all but the day that is about to be replaced.
            due = (outcome.day for outcome in outcomes if outcome.status == "due")
            self._check_fit(next(due, dt.date.max), self._allowed)
        return outcomes

    def build(self, plan: list[Outcome]) -> Iterator[Outcome]:
        """The plan with its due days built, oldest first. A day that fails stops no other."""
        expiring = [each for each in plan if each.is_stored and each.cause == _TOO_OLD]
        for outcome in (each for each in plan if each not in expiring):
            done = self._build(outcome) if outcome.status == "due" else outcome
            # Readers get no new day until the backfill ends, so somebody has to hear of this.
            yield replace(done, status="failed") if done.blocks and done.is_kept else done
        definition, name = Definition.of(self.pipeline), self.pipeline.name
        if (backfill := finish_backfill(self._store, definition, name, self._allowed)).waiting:
            logging.getLogger("shardmill").warning("%s", backfill)
        expire(self._store, self.pipeline.output.keep)
        stored = {manifest.day for manifest in self._store.current()} if expiring else set()
        for outcome in expiring:
            yield (
                outcome.left("kept until a newer day is stored")
                if outcome.day in stored
                else outcome
            )

    @cached_property
    def _store(self) -> Store:
        return Store(self.pipeline.output_path)

    @property
    def _allowed(self) -> Allowed:
        return self.allowed._replace(backfill=self.stale or self.force, undrop=False)

    def _check_fit(self, day: dt.date, allowed: Allowed) -> Backfill:
        run = Run(self._store, day, new_run_name(), allowed=allowed)
        return run.check_fit(Definition.of(self.pipeline), self.pipeline.name)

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
        self, due: Outcome, build: Manifest | None, finder: InputFinder, staleness: Staleness
    ) -> Outcome:
        # A build that waits in a backfill has been forced already.
        is_forced = self.force and not (build and build.backfill)
        try:
            inputs = finder.inputs(due.day)
        except NoInput as error:
            if build and not isinstance(error, TooEarly) and (due.blocks or not is_forced):
                return replace(due, changes=tuple(staleness.of(build, None).changes)).left(_GONE)
            return self._without_input(due, error)
        if build is None:
            return replace(due, cause="missing")
        changes, has_new_input = staleness.of(build, inputs)
        due, may_shrink = replace(due, changes=tuple(changes)), self.allowed.shrink
        is_news = has_new_input and (
            is_forced or may_shrink or not has_only_lost_files(self._store, build, inputs)
        )
        is_checked = (due.blocks or (changes and not (is_forced or is_news))) and not may_shrink
        if is_checked and staleness.has_lost_rows(build, inputs):
            return due.left(_KEPT)
        if is_news:
            return replace(due, cause="input changed")
        if changes and (self.stale or due.blocks):
            return due
        if due.blocks or is_forced:
            return replace(due, cause="backfill" if due.blocks else "forced")
        return due.left(_KEPT if has_new_input and not changes else "")

    def _without_old_days(self, outcomes: list[Outcome]) -> list[Outcome]:
        if not (keep := self.pipeline.output.keep):
            return outcomes
        due = [outcome.day for outcome in outcomes if outcome.status == "due"]
        stored = [manifest.day for manifest in self._store.current()]
        # Days are dropped only once the newer ones are published, which a backfill holds back.
        first, first_needed = first_kept(keep, [*stored, *due]), first_kept(keep, stored)
        return [
            replace(each, status="dropped", cause=_TOO_OLD, changes=())
            if each.status != "dropped" and each.day < (first_needed if each.blocks else first)
            else each
            for each in outcomes
        ]

    def _without_input(self, due: Outcome, error: NoInput) -> Outcome:
        # Whoever names the last day expects it; otherwise the logs may yet come.
        is_late = self.end and not isinstance(error, TooEarly)
        return replace(due, status="failed" if is_late else "waiting", cause=str(error))

    def _build(self, due: Outcome) -> Outcome:
        try:
            manifest = build_day(self.pipeline, due.day, self.spark, self._allowed)
        except Shrunk as error:
            # A day that is only stale has no news to lose, so it stays without a failure.
            if self.force or due.blocks or (error.has_new_rows and due.cause):
                return replace(due, status="failed", cause=str(error))
            return due.left(_KEPT)
        except Dropped:
            return Outcome(due.day, "dropped")
        except NoInput as error:
            return self._without_input(due, error)
        except Exception as error:  # A user's `transform` may raise anything.
            is_ours = isinstance(error, ShardmillError)
            return replace(due, status="failed", cause=str(error) if is_ours else repr(error))
        return replace(due, status="built", manifest=manifest)

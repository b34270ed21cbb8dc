"""Everything that one day is built from, listed once."""

import datetime as dt
import functools
import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from shardmill.conform.days import midnight_ms
from shardmill.conform.times import to_epoch_ms
from shardmill.dataset.run import now
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Day
from shardmill.engines.choice import LazySpark
from shardmill.ingest.job import joins_of_events
from shardmill.kernels.arrays import is_present, numbers_of
from shardmill.kernels.jit import Flags
from shardmill.schema.feature import EPOCH_UNITS_PER_SECOND
from shardmill.schema.paths import roots_of, steps_of
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import SideInput, Source
from shardmill.schema.steps import whole_days
from shardmill.sources.delta_log import DeltaTable
from shardmill.sources.faults import Report
from shardmill.sources.listing import Lister, NoInput, NoMarker, filed_dates, is_delta, list_inputs
from shardmill.sources.splits import InputFile

_MAIN = "source"
_NO_TIME = dt.timedelta()


class TooEarly(NoInput):
    """The day looks at a later one that has not ended."""


@dataclass
class Inputs:
    own: list[InputFile] = field(default_factory=list)
    also: dict[str, list[InputFile]] = field(default_factory=dict)
    earlier: dict[dt.date, Inputs] = field(default_factory=dict)
    """The days that the steps look back over, as far as they have input."""
    files: dict[str, list[InputFile]] = field(default_factory=dict)
    """All of those by part: a source and a date. A part with no files is here too.

    A table's files are not, since its rows may be deleted.
    """
    fingerprint: dict[str, str] = field(default_factory=dict)
    """A digest for each part. It changes when a file comes, goes or is rewritten."""
    tables: list[str | None] = field(default_factory=list)
    """The digests of the tables behind `own` and `also`; None for one that may miss a change."""

    @property
    def digest(self) -> str | None:
        """Of `own` and `also`, which are the same rows for as long as it stays the same."""
        named = {_MAIN: self.own, **{f"also.{name}": files for name, files in self.also.items()}}
        lines = [
            (name, file.location.uri, file.filed, file.format, file.size, file.version)
            for name, files in named.items()
            for file in files
        ]
        return None if None in self.tables else _digest([*lines, *enumerate(self.tables)])

    @property
    def own_parts(self) -> set[str]:
        return {_part(_MAIN, file.filed) for file in self.own}


def side_offsets(pipeline: Pipeline, name: str) -> range:
    """The dates of a side input that a day reads, counted from it.

    A join by time reads one more before, since rows are often filed just after their day; and
    outside UTC one more after, since folders may be dated in another zone than the events.
    """
    side, join = pipeline.source.also[name], pipeline.join.get(name)
    if not (join and join.order):
        return side.day_offsets
    before = whole_days(join.before or _NO_TIME) + 1
    after = whole_days((join.after or _NO_TIME) + side.lateness)
    after += {side.timezone, pipeline.source.timezone} != {"UTC"}
    return range(-before - side.days_before, max(after, side.days_after) + 1)


def window_end(pipeline: Pipeline, name: str, day: dt.date) -> dt.datetime:
    """When an `after` join's window closes for the day's last row, in the side's time zone."""
    end = midnight_ms(day + dt.timedelta(1), pipeline.source.timezone) / 1000
    end += (pipeline.join[name].after or _NO_TIME).total_seconds()
    return dt.datetime.fromtimestamp(end, ZoneInfo(pipeline.source.also[name].timezone))


class InputFinder:
    """A pipeline's input at one moment. Neighbouring days share what has been listed."""

    def __init__(self, pipeline: Pipeline, spark: LazySpark) -> None:
        self._pipeline, self._spark = pipeline, spark
        sides = {f"also.{name}": side for name, side in pipeline.source.also.items()}
        self._sources: dict[str, Source] = {_MAIN: pipeline.source, **sides}
        self._native = Lister()
        self._listed = functools.cache(self._list)
        self._snapshot = functools.cache(self._take_snapshot)
        self._dates = functools.cache(self._list_dates)

    @property
    def needs_spark(self) -> bool:
        return any(each.is_in_catalog or each.reader == "spark" for each in self._sources.values())

    def first_date(self) -> Day:
        """The earliest date in the paths of the source's files."""
        return min(self._dates(_MAIN), default=None)

    def inputs(self, day: Day, *, has_frame: bool = False, also: Collection[str] = ()) -> Inputs:
        """Raises NoInput if the day's input is not all there. Earlier days' may be absent.

        Of those, the joins in `also` are listed even if no step needs them, but not fingerprinted.
        """
        pipeline, source, whole = self._pipeline, self._pipeline.source, Inputs()
        for name, side in source.also.items():
            if day and side.days_after and side.is_dated:
                self._check_ended(name, side, day + dt.timedelta(side.days_after))
            if day and name in pipeline.join and pipeline.join[name].after:
                self._check_closed(name, side, window_end(pipeline, name, day))
        own = self._of_day(day, whole, has_frame, source.also)
        sides = source.also if pipeline.transform else joins_of_events(pipeline)
        for offset in range(-pipeline.days_looked_back, 0):
            if day and source.is_dated:
                with suppress(NoInput):
                    date = day + dt.timedelta(offset)
                    earlier = self._of_day(date, whole, has_frame, sides)
                    earlier.also |= self._of_day(date, Inputs(), True, {*also} - {*sides}).also
                    whole.earlier[date] = earlier
        for part, files in whole.files.items():
            files[:] = {file.location: file for file in files}.values()
            if files:
                whole.fingerprint[part] = _digest_of(files)
        whole.own, whole.also = own.own, own.also
        whole.fingerprint = {} if has_frame else whole.fingerprint
        return whole

    def _of_day(self, day: Day, whole: Inputs, has_frame: bool, sides: Collection[str]) -> Inputs:
        """The day's files, which are also added to `whole`."""
        inputs = Inputs(tables=[None] * has_frame)
        if not has_frame:
            inputs.own = self._gather(_MAIN, day, [0], range(1), whole, inputs)
        for name in (name for name in self._pipeline.source.also if name in sides):
            offsets, needed = side_offsets(self._pipeline, name), self._needed(name)
            inputs.also[name] = self._gather(f"also.{name}", day, offsets, needed, whole, inputs)
        return inputs

    def _needed(self, name: str) -> range:
        """The offsets that a day waits for. Nothing need have changed on a `before` join's."""
        side, join = self._pipeline.source.also[name], self._pipeline.join.get(name)
        if join and join.before and not (side.marker or side.days_after):
            return range(0)
        return range(max(side.days_after, whole_days((join and join.after) or _NO_TIME)) + 1)

    def _gather(
        self, name: str, day: Day, offsets: Iterable[int], needed: range, whole: Inputs, own: Inputs
    ) -> list[InputFile]:
        source, absent = self._sources[name], None
        files: dict[Location, InputFile] = {}
        for offset in (n for n in offsets if not n or (day and source.is_dated)):
            date = day and day + dt.timedelta(days=offset)
            try:
                if source.is_in_catalog:
                    digest, is_exact = self._snapshot(name, date)
                    whole.fingerprint[_part(name, date)] = digest
                    own.tables.append(digest if is_exact else None)
                elif is_delta(source, date, self._lister(source)):
                    whole.fingerprint[_part(name, date)] = _digest_of(self._files(name, date))
                    files |= {file.location: file for file in self._files(name, date)}
                elif source.path:
                    for filed in source.filing_dates(date) if source.has_dated_location else ():
                        whole.files.setdefault(_part(name, filed), [])
                    files |= {file.location: file for file in self._files(name, date)}
            except NoInput as error:
                absent = absent if offset else error
                is_late = (
                    offset and date and offset in needed and self._is_overdue(name, date, error)
                )
                if is_late or (not offset and needed):
                    raise
        if absent and not files and not (day and self._dates(name)):
            raise absent
        for file in (file for file in files.values() if not file.delta):
            whole.files.setdefault(_part(name, file.filed), []).append(file)
        return list(files.values())

    def _check_ended(self, name: str, side: SideInput, last: dt.date) -> None:
        if last > min(source.last_complete_day(now()) for source in (side, self._pipeline.source)):
            raise TooEarly(
                f"`source.also.{name}` reads up to {last}, which is not over yet: "
                "build the day after that, or lower `days_after`"
            )

    def _check_closed(self, name: str, side: SideInput, end: dt.datetime) -> None:
        if now() < end + side.lateness:
            raise TooEarly(
                f"the window of `join.{name}` is open until {end + side.lateness:%Y-%m-%d %H:%M %Z}"
                ": build the day after that, or shorten `after`"
            )

    def _is_overdue(self, name: str, date: dt.date, error: NoInput) -> bool:
        """Once a later date has files, one that has none is taken to be empty."""
        return isinstance(error, NoMarker) or all(other <= date for other in self._dates(name))

    def _lister(self, source: Source) -> Lister:
        if source.reader == "native":
            return self._native
        session = self._spark.get()
        from shardmill.engines.spark.listing import SparkLister

        return SparkLister(session)

    def _files(self, name: str, day: Day) -> list[InputFile]:
        if isinstance(listed := self._listed(name, day), NoInput):
            raise type(listed)(*listed.args)
        return listed

    def _list(self, name: str, day: Day) -> list[InputFile] | NoInput:
        """The error is returned, so that a date with no files is listed only once too."""
        source, output = self._sources[name], Location.of(self._pipeline.output_path)
        by_time = day and name == _MAIN and source.day and not source.has_dated_location
        may_hold = functools.partial(_may_hold, self._pipeline, day) if day and by_time else None
        try:
            return list_inputs(source, day, output, self._lister(source), may_hold)
        except NoInput as error:
            key = _MAIN if name == _MAIN else f"source.{name}"
            return type(error)(str(error).replace("`source.", f"`{key}."))

    def _list_dates(self, name: str) -> set[dt.date]:
        source = self._sources[name]
        return filed_dates(source, self._lister(source)) if source.path else set()

    def _take_snapshot(self, name: str, day: Day) -> tuple[str, bool]:
        """A digest, and whether it is of more than the number of rows."""
        session = self._spark.get()
        from shardmill.engines.spark.tables import snapshot

        source = self._sources[name]
        rows = snapshot(session, source, day, self._pipeline)
        if not rows and name == _MAIN:
            raise NoInput(f"{source.describe(day)} holds no rows{f' for {day}' if day else ''}")
        return _digest(rows), all(len(row) > 1 and row[0] for row in rows)


def _may_hold(pipeline: Pipeline, day: dt.date, table: DeltaTable) -> Flags:
    """Which files may have rows of the day or of none, by the least and greatest `source.day`."""
    source, unknown = pipeline.source, np.ones(len(table.files), bool)
    column = pipeline.column(str(source.day))
    path = column.from_ or str(source.day)
    is_as_stored = not (pipeline.transform or getattr(column, "expr", None) or column.missing)
    is_clear = not set(roots_of(path)[:-1]).intersection(table.schema.names)
    if not (is_as_stored and is_clear and (bounds := table.bounds(steps_of(path)))):
        return unknown
    *ends, nulls = bounds
    is_epoch = pa.types.is_integer(ends[0].type) and column.format in EPOCH_UNITS_PER_SECOND
    if not (is_epoch or pa.types.is_temporal(ends[0].type)):  # Texts do not sort as times do.
        return unknown
    least, most = (to_epoch_ms(e, column.format, source, Report.unheeded(len(e))) for e in ends)
    start, end = (midnight_ms(day + dt.timedelta(n), source.timezone) for n in (0, 1))
    is_known = is_present(least) & is_present(most) & (numbers_of(nulls.fill_null(1)) == 0)
    return np.asarray(~is_known | ((numbers_of(least) < end) & (numbers_of(most) >= start)))


def _part(name: str, date: Day) -> str:
    return f"{name}/{date}" if date else name


def _digest_of(files: Iterable[InputFile]) -> str:
    return _digest((file.relative, file.size, file.version) for file in files)


def _digest(lines: Iterable[tuple[object, ...]]) -> str:
    text = "\n".join(sorted("\t".join(map(str, line)) for line in lines))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]

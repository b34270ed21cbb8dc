"""`source.day`: which rows belong to the days being read, and which no day's build would take."""

import datetime as dt
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import is_present, numbers_of
from shardmill.kernels.jit import Flags, Ints
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch
from shardmill.sources.faults import Report

_DAY = dt.timedelta(days=1)


def midnight_ms(day: dt.date, timezone: str) -> int:
    return int(dt.datetime.combine(day, dt.time(), ZoneInfo(timezone)).timestamp()) * 1000


@dataclass(frozen=True)
class Days:
    """From `first` to `last`, both included."""

    source: Source
    first: dt.date
    last: dt.date
    logs_start: dt.date | None = None
    """With this, a row from that day on that is filed where no build looks for it is rejected."""

    def keep_own(self, batch: Batch, column: pa.Array) -> None:
        report, times = Report(batch.faults, self.source.day), numbers_of(column)
        report(~is_present(column), "is missing, so the row has no day")
        is_own = self.holds(times)
        if batch.filed:
            is_own &= self._check_filing(*batch.filed, times, report)
        batch.faults.ignored |= ~is_own & ~batch.faults.rejected

    def holds(self, times: Ints) -> Flags:
        return (times >= self._midnight(self.first)) & (times < self._midnight(self.last + _DAY))

    def numbers(self, times: Ints) -> Ints:
        """The ordinal of each time's day, for times that these days hold."""
        return self._ordinals(times, self.first, self.last)

    def _check_filing(self, first: dt.date, last: dt.date, times: Ints, report: Report) -> Flags:
        """Which rows their own day's build may find, if they are filed from `first` to `last`."""
        before, after = self.source.filing_range
        is_late = times < self._midnight(first - after * _DAY)
        is_early = times >= self._midnight(last + (before + 1) * _DAY)
        # Several builds read one file. That of its own date answers for it.
        if self.logs_start and first <= self.first <= last:
            shown = pa.array(times, pa.timestamp("ms", "UTC"))
            report(is_early, "lies after the date that it is filed under: check its clock", shown)
            rows = np.flatnonzero(is_late & (times >= self._midnight(self.logs_start)))
            if len(rows):
                own = self._ordinals(times[rows], self.logs_start, last)
                days = last.toordinal() - before - own
                for count in np.unique(days):
                    reason = f"is filed too late for its day: `lateness: {count}d` would take it"
                    some = rows[days == count]
                    report.faults.add(some, report.feature, reason, shown.take(some))
        return ~(is_late | is_early)

    def _ordinals(self, times: Ints, first: dt.date, last: dt.date) -> Ints:
        ends = [self._midnight(first + (n + 1) * _DAY) for n in range((last - first).days)]
        return np.searchsorted(np.array(ends, np.int64), times, side="right") + first.toordinal()

    def _midnight(self, day: dt.date) -> int:
        return midnight_ms(day, self.source.timezone)

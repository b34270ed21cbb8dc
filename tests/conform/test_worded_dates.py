"""Dates with a month's name need no `format`, and typed times keep any year."""

import datetime as dt

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.conform.times import to_epoch_ms
from shardmill.schema.source import Source
from shardmill.sources.faults import Report

DATES = [
    "%-d %b %Y",
    "%d-%b-%Y",
    "%d%b%Y",
    "%B %-d, %Y",
    "%a, %d %b %Y",
    "%A, %b. %d, %Y",
    "%Y-%b-%d",
]
CLOCKS = [
    "",
    " %H:%M",
    " %H:%M:%S",
    ", %-I:%M:%S %p",
    " at %I:%M%p",
    ":%H:%M:%S %z",
    " %H:%M:%S GMT",
]
FORMATS = [date + clock for date in DATES for clock in CLOCKS] + ["%a %b %d %H:%M:%S %z %Y"]


def read(values, timezone="UTC"):
    report = Report.unheeded(len(values))
    return to_epoch_ms(values, None, Source(timezone=timezone), report).to_pylist()


@given(st.lists(st.tuples(st.datetimes(dt.datetime(1000, 1, 1)), st.sampled_from(FORMATS))))
def test_worded_dates_are_read_as_python_reads_them(pairs):
    texts, expected = [], []
    for time, format_ in pairs:
        texts.append(time.replace(tzinfo=dt.timezone(dt.timedelta(hours=2))).strftime(format_))
        again = dt.datetime.strptime(texts[-1], format_.replace("%-", "%"))
        expected.append(int(again.replace(tzinfo=again.tzinfo or dt.UTC).timestamp()) * 1000)
    assert read(pa.array(texts, pa.large_string())) == expected


def test_a_worded_date_is_in_the_sources_zone():
    assert read(pa.array(["Sept 1st, 2024", "2024-09-01"]), "Asia/Tokyo") == [1725116400000] * 2


@pytest.mark.parametrize(
    "text",
    [
        "30 Feb 2024",
        "31 Jan 24",
        "Jan 2024",
        "3 Mayo 2024",
        "1 Jan 2024 13:00 PM",
        "1 Jan 2024 9:00 IST",
    ],
)
def test_a_worded_date_that_is_wrong_or_unclear_is_not_read(text):
    assert read(pa.array([text, "1 Jan 1970"])) == [None, 0]


@pytest.mark.parametrize("timezone", ["UTC", "Europe/Berlin"])
def test_a_typed_time_that_means_never_is_kept(timezone):
    assert read(pa.array([2**63 - 1], pa.timestamp("us")), timezone) == [(2**63 - 1) // 1000]

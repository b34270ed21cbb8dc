"""With `source.day`, each event is stored or rejected, wherever it is filed."""

import datetime as dt

import pyarrow as pa
import pytest

TIMED = {"id": "int64", "ts": "timestamp"}


def noon(day):
    return (dt.datetime(2025, 12, 31, 12, tzinfo=dt.UTC) + dt.timedelta(day)).isoformat()


@pytest.mark.parametrize(("zone", "reach"), [("UTC", 0), ("Europe/Paris", 1)])
def test_an_event_that_no_day_would_take_is_rejected_once(days, zone, reach):
    source = {"day": "ts", "lateness": "1d", "timezone": zone}
    days.define(TIMED, source, max_rejected=1)
    for day in range(1, 6):
        days.log(day, [day], ts=noon(day))
    events = {10: noon(4), 11: noon(1), 12: noon(-5), 13: noon(30)}
    days.mill.log("2026-01-05/b.jsonl", [{"id": n, "ts": ts} for n, ts in events.items()])
    assert days.daily().status == 0
    assert days.ids() == [1, 2, 3, 4, 5, 10]
    late, early = days.mill.rejects()
    assert (late["line"], early["line"]) == (2, 4)
    assert f"`lateness: {4 - reach}d` would take it" in late["reason"]
    days.define(TIMED, source | {"lateness": f"{4 - reach}d"}, max_rejected=1)
    days.daily()
    assert days.ids(1) == [1, 11]


def test_a_day_of_late_events_is_not_published_empty(days):
    days.define(TIMED, {"day": "ts"})
    for day in (1, 2):
        days.log(day, [day], ts=noon(1))
    result = days.daily()
    assert (result.days, "`lateness: 1d`" in result.err) == ({1: "built", 2: "failed"}, True)


def test_a_day_whose_events_are_all_filed_later_is_built_from_those_files(days):
    days.define(TIMED, {"day": "ts", "lateness": "1d"})
    for id_, filed, day in [(1, 1, 1), (2, 3, 2), (3, 3, 3), (5, 5, 5)]:
        days.log(filed, [id_], f"{id_}.jsonl", ts=noon(day))
    assert days.daily().days == dict.fromkeys([1, 2, 3, 5], "built")
    assert days.ids() == [1, 2, 3, 5]
    assert days.daily("--dry-run", "--from", "2025-12-31", "--to", "2025-12-31").days == {
        31: "failed"
    }


def test_a_late_row_in_a_table_that_is_named_by_its_path_is_rejected(days, spark):
    for filed, events in {1: [1], 2: [2, 1]}.items():
        times = [dt.datetime.fromisoformat(noon(day)) for day in events]
        days.mill.log(f"dt=2026-01-0{filed}/a.parquet", pa.table({"id": events, "ts": times}))
    source = {"table": f"parquet.`{days.mill.logs}`", "partition": {"dt": "{date}"}, "day": "ts"}
    days.file = days.mill.pipeline_file(TIMED, source=source, max_rejected=0.5)
    result = days.daily("--from", "2026-01-01", "--to", "2026-01-02")
    assert result.days == {1: "built", 2: "built"}, result.err
    assert days.ids() == [1, 2]
    assert ["`lateness: 1d`" in row["reason"] for row in days.mill.rejects()] == [True]

import datetime as dt
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shardmill.schema.source import Source
from shardmill.sources.listing import Lister, filed_dates

JOBS = Path(__file__).parents[2] / "jobs"
TIMED = {"id": "int64", "ts": "timestamp"}


def test_daily_builds_what_is_missing_and_then_nothing(days):
    days.publish(2, [2])
    days.log(1, [1])
    days.log(4, [4])
    first = days.daily()
    assert (first.status, first.days) == (0, {1: "built", 2: "up_to_date", 4: "built"})
    assert first.summary["days"][0]["rows"]["written"] == 1
    assert first.summary["days"][2]["status"] == "waiting"
    before = days.stored()
    assert days.daily().summary["counts"]["up_to_date"] == 3
    assert days.stored() == before


@pytest.mark.parametrize(
    ("change", "ids"),
    [
        (lambda days: days.log(1, [3], "c.jsonl"), [1, 2, 3]),
        (lambda days: os.utime(days.log(1, [7]), (5, 5)), [2, 7]),
    ],
    ids=["added", "rewritten"],
)
def test_a_day_whose_files_changed_is_built_again(days, change, ids):
    days.log(1, [2], "b.jsonl")
    days.publish(1, [1])
    days.publish(2, [9])
    change(days)
    assert days.daily().days == {1: "built", 2: "up_to_date"}
    assert days.ids(1) == ids


def test_one_bad_day_stops_no_other_and_heals_later(days):
    for day, id_ in {1: 1, 2: "x", 3: 3}.items():
        days.log(day, [id_])
    result = days.daily()
    assert (result.status, result.days) == (1, {1: "built", 2: "failed", 3: "built"})
    assert "max_rejected" in result.err
    days.log(2, [2])
    assert days.daily().status == 0
    assert days.ids() == [1, 2, 3]


def test_a_day_with_no_input_fails_only_when_the_last_day_is_named(days):
    days.log(1, [1])
    assert days.daily("--from", "2026-01-01").status == 0
    result = days.daily("--to", "2026-01-02")
    assert (result.status, result.days) == (1, {1: "up_to_date", 2: "failed"})
    assert str(days.mill.logs / "2026-01-02") in result.err


def test_a_path_that_matches_nothing_on_any_date_is_an_error(days):
    result = days.daily()
    assert result.status == 1
    assert "on any date" in result.err


def test_a_dry_run_writes_nothing(days, cli):
    days.log(1, [1])
    lines = cli("daily", days.file, "--dry-run").out.splitlines()
    assert lines[0].split() == ["2026-01-01", "due", "missing"]
    assert len(lines) == 2
    assert not days.mill.out.exists()


def test_a_changed_pipeline_rebuilds_only_the_days_that_are_forced(days):
    for day in (1, 2):
        days.publish(day, [day, -day])
    days.define(where="id > 0")
    assert days.daily().days == {1: "stale", 2: "stale"}
    assert days.daily("--force", "--from", "2026-01-02").days == {2: "built"}
    assert days.ids() == [-1, 1, 2]


def test_expired_logs_leave_their_day_and_its_neighbours_as_they_are(days):
    days.define(TIMED, {"day": "ts", "timezone": "America/New_York"})
    days.log(1, [1], ts="2026-01-01T12:00:00")
    days.log(1, [2], "early.jsonl", ts="2026-01-02T00:30:00")
    days.log(2, [3], ts="2026-01-02T12:00:00")
    days.daily()
    shutil.rmtree(days.mill.logs / "2026-01-01")
    assert days.daily().days == {1: "up_to_date", 2: "up_to_date"}
    assert days.ids(2) == [2, 3]


def test_a_rotated_log_does_not_empty_the_days_it_held(days):
    days.define(TIMED, {"path": str(days.mill.logs), "day": "ts"})
    days.mill.log("app.jsonl", [{"id": 1, "ts": "2026-01-01T12:00:00Z"}])
    assert "pass --from" in days.daily().err
    days.daily("--from", "2026-01-01", "--to", "2026-01-01")
    days.mill.log("app.jsonl", [{"id": 22, "ts": "2026-01-02T12:00:00Z"}])
    assert days.daily("--to", "2026-01-02").days == {1: "up_to_date", 2: "built"}
    assert days.ids() == [1, 22]


def test_late_events_join_the_day_they_happened_on(days):
    days.define(TIMED, {"day": "ts", "lateness": "1d"})
    days.log(1, [1], ts="2026-01-01T23:00:00Z")
    days.daily()
    days.log(2, [2], "late.jsonl", ts="2026-01-01T23:59:59Z")
    days.log(2, [3], ts="2026-01-02T00:00:00Z")
    assert days.daily().days == {1: "built", 2: "built"}
    assert (days.ids(1), days.ids(2)) == ([1, 2], [3])


def test_a_day_in_a_time_zone_takes_its_hours_from_two_utc_folders(days):
    days.define(TIMED, {"day": "ts", "timezone": "Asia/Tokyo"})
    days.log(1, [1], ts="2026-01-01T14:59:59Z")
    days.log(1, [2], "b.jsonl", ts="2026-01-01T15:00:00Z")
    days.log(2, [3], ts="2026-01-02T01:00:00Z")
    days.daily()
    assert (days.ids(1), days.ids(2)) == ([1], [2, 3])


@pytest.mark.parametrize("marker", ["_SUCCESS", "{date}.done"])
def test_a_day_waits_for_a_marker_in_each_of_its_folders(days, marker):
    days.define(source={"path": f"{days.mill.logs}/*/{{date}}/*", "marker": marker})
    for id_, region in enumerate(["eu", "us"]):
        days.mill.log(f"{region}/2026-01-01/a.jsonl", [{"id": id_}])
    for region in ("eu", "us"):
        waiting = days.daily().summary["days"][0]
        assert waiting["status"] == "waiting"
        assert region in waiting["reason"]
        days.mill.log(f"{region}/2026-01-01/{marker.format(date='2026-01-01')}", "ok")
    assert days.daily().days == {1: "built"}
    assert days.ids() == [0, 1]


def test_a_later_folder_that_is_still_being_written_is_not_read(days):
    days.define(TIMED, {"day": "ts", "lateness": "2h", "marker": "_SUCCESS"})
    days.log(1, [1], ts="2026-01-01T12:00:00Z")
    days.mill.log("2026-01-01/_SUCCESS", "")
    days.mill.log("2026-01-02/a.jsonl", '{"id": 2, "ts')
    assert days.daily().days == {1: "built"}


@pytest.mark.parametrize(
    ("source", "day"),
    [({}, 9), ({"timezone": "America/Los_Angeles"}, 8), ({"day": "ts", "lateness": "6h"}, 8)],
)
def test_the_last_day_is_the_last_complete_one(source, day):
    moment = dt.datetime(2026, 1, 10, 5, tzinfo=dt.UTC)
    assert Source(**source).last_complete_day(moment) == dt.date(2026, 1, day)


def test_today_is_not_built_unless_it_is_named(days):
    today = dt.datetime.now(dt.UTC).date()
    days.mill.log(f"{today + dt.timedelta(days=1)}/a.jsonl", [{"id": 1}])
    assert days.daily().summary["days"] == []


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("{date}/*.jsonl", "{:%Y-%m-%d}/a.jsonl"),
        ("{date:%Y%m%d}*.jsonl", "{:%Y%m%d}23.jsonl"),
        ("y={date:%Y}/m={date:%m}/d={date:%d}", "y={0:%Y}/m={0:%m}/d={0:%d}/a.jsonl"),
        ("*/{date:%Y/%m}/web-*-{date}.log", "eu/{0:%Y/%m}/web-1-{0}.log"),
        ("{date:%d.%b.%y}", "{:%d.%b.%y}/a.jsonl"),
    ],
)
def test_the_first_day_is_found_from_the_paths(mill, template, name):
    for day in (dt.date(2026, 1, 2), dt.date(2025, 11, 30)):
        mill.log(name.format(day), "{}")
    mill.log("2020-99-99/a.jsonl", "{}")
    assert min(filed_dates(Source(path=f"{mill.logs}/{template}"), Lister())) == dt.date(
        2025, 11, 30
    )


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ({"path": "logs"}, [], "put {date} in"),
        ({}, ["--from", "2026-01-02", "--to", "2026-01-01"], "lies after"),
        ({}, ["--from", "yesterday"], "is not a date"),
    ],
)
def test_a_wrong_call_says_what_to_change(days, source, arguments, message):
    days.define(source=source)
    result = days.daily(*arguments)
    assert result.status == 2
    assert message in result.err


def test_with_nothing_to_do_spark_is_not_started(days):
    days.publish(1, [1])
    call = [sys.executable, JOBS / "daily.py", days.file, "--master", "local[1]", "--json"]
    environment = os.environ | {"JAVA_HOME": str(days.mill.folder)}
    done = subprocess.run(call, env=environment, capture_output=True, check=True)
    assert json.loads(done.stdout)["counts"]["up_to_date"] == 1


def test_a_job_raises_system_exit_only_when_it_fails(days, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["daily.py", str(days.file)])
    days.log(1, [1])
    runpy.run_path(str(JOBS / "daily.py"), run_name="__main__")
    days.log(2, ["x"])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path(str(JOBS / "daily.py"), run_name="__main__")

import datetime as dt
import shutil

import pytest

from shardmill.dataset import vacuum
from shardmill.dataset.drop import first_kept
from shardmill.dataset.run import now
from shardmill.dataset.store import Store, days_in_words
from shardmill.ingest import build
from support.mill import rows_of

WEEK = dt.timedelta(days=7)


@pytest.fixture
def three(days):
    for day in (1, 2, 3):
        days.publish(day, [day])
    return days


def keeping(days, keep):
    days.define(output={"path": str(days.mill.out), "keep": keep})


def test_dropped_days_are_not_read_nor_built_again_even_after_vacuum(three, cli):
    opened = three.mill.load()
    assert "2 days: 2026-01-01 to 2026-01-02" in cli("drop", three.file, "--to", "2026-01-02").out
    assert (three.ids(), len(rows_of(opened))) == ([3], 3)
    assert "Removed 0 runs" in cli("vacuum", three.file).err
    assert cli("vacuum", three.file, "--retain", "0").out.count("dropped ") == 2
    assert len(list(three.mill.out.rglob("*.tfrecord"))) == 1
    three.log(1, [4], "late.jsonl")
    assert three.daily("--force").days == {1: "dropped", 2: "dropped", 3: "built"}
    assert three.ids() == [3]


def test_ingest_builds_a_dropped_day_again(three, cli):
    cli("drop", three.file, "--from", "2026-01-03")
    three.publish(3, [4])
    assert (three.ids(), three.daily().days[3]) == ([1, 2, 4], "up_to_date")


def test_a_dropped_day_can_be_restored_until_vacuum(three, cli):
    files = three.mill.load().files()
    cli("drop", three.file, "--to", "2026-01-02")
    assert cli("restore", three.file, "--from", "2026-01-02").out == "Restored 1 day: 2026-01-02.\n"
    cli("vacuum", three.file, "--retain", "0")
    assert (three.mill.load().files(), three.ids()) == (files[1:], [2, 3])
    result = cli("restore", three.file)
    assert (result.status, "removed the builds of 2026-01-01" in result.err) == (1, True)


def test_a_day_can_go_back_to_an_earlier_build(three, cli):
    then = three.mill.load().as_of
    three.publish(2, [4])
    three.publish(3, [5])
    assert cli("restore", three.file, "--to", "2026-01-02", "--as-of", then).status == 0
    assert "Removed 2 runs" in cli("vacuum", three.file, "--retain", "0").err
    assert three.ids() == [1, 2, 5]


def test_a_build_that_no_longer_fits_is_not_restored(three, cli):
    cli("drop", three.file, "--to", "2026-01-02")
    three.define({"id": "string"})
    three.publish(3, [3])
    result = cli("restore", three.file)
    assert (result.status, "clash" in result.err, three.ids()) == (1, True, ["3"])


def test_a_forgotten_key_is_not_restored(three, cli, tmp_path):
    cli("drop", three.file, "--to", "2026-01-02")
    (tmp_path / "keys").write_text("1\n")
    assert cli("forget", three.file, "--by", "id", "--keys", tmp_path / "keys").status == 0
    assert "2026-01-01 hold keys that have been forgotten" in cli("restore", three.file).err
    assert cli("restore", three.file, "--from", "2026-01-02").status == 0
    assert three.ids() == [2, 3]


def test_vacuum_leaves_a_build_that_is_restored_while_it_looks(three, cli):
    cli("drop", three.file, "--to", "2026-01-01")
    [garbage] = vacuum.find_garbage(Store(three.mill.out), WEEK, now() + 2 * WEEK)
    cli("restore", three.file)
    assert (garbage.remove(), three.ids()) == (False, [1, 2, 3])


def test_a_day_that_is_dropped_while_it_is_built_stays_dropped(three, cli, monkeypatch):
    def commit(*arguments, commit=build.commit):
        cli("drop", three.file, "--to", "2026-01-01")
        return commit(*arguments)

    monkeypatch.setattr(build, "commit", commit)
    assert "has been dropped meanwhile" in three.ingest(1).err
    assert three.ids() == [2, 3]


def test_a_dry_run_changes_nothing(three, cli):
    cli("drop", three.file, "--to", "2026-01-01")
    before = three.stored()
    assert "Would drop 1 day" in cli("drop", three.file, "--to", "2026-01-02", "--dry-run").out
    assert "Would restore 1 day" in cli("restore", three.file, "--dry-run").out
    assert three.stored() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "say which days"),
        (["--to", "2062-01-01"], "pass both --from 2026-01-01 and --to 2026-01-03"),
        (["--from", "2026-01-03", "--to", "2026-01-02"], "lies after"),
        (["--from", ""], "is not a date"),
    ],
)
def test_a_dataset_is_not_emptied_by_accident(three, cli, arguments, message):
    result = cli("drop", three.file, *arguments)
    assert (result.status, message in result.err, three.ids()) == (2, True, [1, 2, 3])


def test_a_dataset_that_was_emptied_on_purpose_says_so(days, cli):
    days.publish(1, [1])
    cli("drop", days.file, "--from", "2026-01-01", "--to", "2026-01-01")
    assert "every day of" in cli("info", days.file).err
    cli("restore", days.file)
    assert days.ids() == [1]


def test_only_a_dated_dataset_has_days_to_drop(mill, cli):
    assert "no dataset" in cli("drop", mill.out, "--to", "2026-01-01").err
    mill.log("a.jsonl", [{"id": 1}])
    mill.build({"id": "int64"})
    assert "undated" in cli("drop", mill.out, "--to", "2026-01-01").err


def test_keep_drops_the_oldest_days_and_never_builds_older_ones(days):
    keeping(days, "2d")
    for day in (1, 2, 3):
        days.log(day, [day])
    days.daily()
    assert (days.ids(), list(days.mill.out.glob("runs/2026-01-01"))) == ([2, 3], [])
    days.publish(4, [4])
    assert days.ids() == [3, 4]


@pytest.mark.parametrize("command", ["drop", "daily"])
def test_a_new_keep_applies_with_nothing_to_build(three, cli, command):
    keeping(three, "2d")
    assert cli(command, three.file, "--dry-run").status == 0
    assert three.ids() == [1, 2, 3]
    assert cli(command, three.file).status == 0
    assert three.ids() == [2, 3]


def test_keep_is_not_counted_from_a_day_in_the_future():
    days = [dt.date(2026, 1, 10), dt.date(2206, 1, 11)]
    assert first_kept(WEEK, days) == dt.date(2026, 1, 4)
    assert first_kept(dt.timedelta.max, days) == first_kept(None, days) == dt.date.min


def test_drift_passes_over_dropped_days(three, cli):
    cli("drop", three.file, "--from", "2026-01-02")
    cli("vacuum", three.file, "--retain", "0")
    three.define(drift={"days": 1, "max_rows_change": 0.5})
    three.log(4, range(1000))
    assert "by more than `drift` allows" in three.ingest(4).err
    three.publish(4, [4])
    assert cli("report", three.file, "--from", "2026-01-04").status == 0


def test_vacuum_removes_the_events_that_no_later_day_looks_back_at(days, cli):
    history = {"seen": {"of": "id", "by": "id", "order": "ts", "last": 2, "days": 1}}
    days.define({"id": "int64", "ts": "timestamp"}, history=history)
    for day in (1, 2, 3):
        days.publish(day, [1], ts=f"2026-01-0{day}T00:00:00Z")
    cli("drop", days.file, "--from", "2026-01-03")
    assert "lookback" in cli("vacuum", days.file, "--retain", "0").out
    assert [path.name for path in days.mill.out.glob("lookback/*")] == ["2026-01-02"]
    shutil.rmtree(days.mill.out / "lookback")
    assert cli("vacuum", days.file, "--retain", "0").status == 0


def test_days_in_a_row_are_named_by_their_ends():
    days = [dt.date(2026, 1, day) for day in (9, 1, 2, 3)]
    assert days_in_words(days) == "2026-01-01 to 2026-01-03, 2026-01-09"

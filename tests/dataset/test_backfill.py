import datetime as dt
import shutil

import pytest

import shardmill
from shardmill.dataset import vacuum
from shardmill.dataset.run import now
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.ingest import build
from support.mill import rows_of

OLD, NEW = {"id": "int64"}, {"id": "string", "y": {"type": "bool", "role": "label"}}
WEEK = dt.timedelta(days=7)


@pytest.fixture
def changed(days):
    """Three stored days, and a pipeline that fits none of them."""
    for day in (1, 2, 3):
        days.publish(day, [day], y=True)
    days.define(NEW)
    return days


@pytest.fixture
def begun(changed):
    """The backfill has built the first day."""
    assert changed.ingest(1, "--backfill").status == 0
    return changed


def built(result):
    assert result.status == 0, result.err
    return [day for day, status in result.days.items() if status == "built"]


@pytest.mark.parametrize("flag", ["--stale", "--force"])
def test_readers_see_the_old_dataset_or_the_new_one_at_every_write(changed, monkeypatch, flag):
    assert "daily PIPELINE --stale" in changed.daily().err
    seen, write = [], Location.write

    def watched(place, content, **keys):
        if "_staging" not in place.path:
            seen.append(tuple(changed.ids()))
        write(place, content, **keys)

    monkeypatch.setattr(Location, "write", watched)
    assert built(changed.daily(flag)) == [1, 2, 3]
    assert list(dict.fromkeys(seen)) == [(1, 2, 3), ("1", "2", "3")]
    assert (built(changed.daily()), list(changed.mill.out.glob("backfills/*"))) == ([], [])


@pytest.mark.parametrize("flag", ["--stale", "--force"])
def test_an_interrupted_backfill_goes_on_where_it_stopped(changed, flag):
    changed.log(2, [2], y="maybe")
    result = changed.daily(flag)
    assert (result.status, "has 2 of 3 days" in result.err, changed.ids()) == (1, True, [1, 2, 3])
    changed.log(2, [2], y=True)
    assert (built(changed.daily(flag)), changed.ids()) == ([2], ["1", "2", "3"])


def test_a_changed_expr_is_backfilled_as_a_whole_too(changed):
    changed.define({"id": {"type": "int64", "expr": "n * 2"}}, {"types": {"n": "int64"}})
    for day in (1, 2, 3):
        changed.log(day, [day], n=day)
    changed.ingest(1, "--backfill")
    assert changed.ids() == [1, 2, 3]
    assert (built(changed.daily("--stale")), changed.ids()) == ([2, 3], [2, 4, 6])


def test_days_without_logs_are_named_before_any_work_and_can_be_dropped(changed, cli):
    shutil.rmtree(changed.mill.logs / "2026-01-01")
    before = changed.stored()
    for result in (changed.daily(), changed.daily("--stale")):
        assert (result.status, changed.stored()) == (2, before)
    command = result.err.splitlines()[-1].split()
    assert command[:2] == ["shardmill", "drop"]
    cli(*command[1:])
    assert (built(changed.daily("--stale")), changed.ids()) == ([2, 3], ["2", "3"])


def test_a_range_that_leaves_out_stored_days_begins_no_backfill(changed):
    result = changed.daily("--force", "--from", "2026-01-02")
    assert (result.status, "which exclude 2026-01-01" in result.err) == (2, True)


def test_the_old_pipeline_runs_on_until_the_backfill_ends(begun):
    begun.define(OLD)
    begun.log(4, [4], y=True)
    begun.log(1, [5], "late.jsonl", y=True)
    assert (built(begun.daily()), begun.ids()) == ([1, 4], [1, 2, 3, 4, 5])
    begun.define(NEW)
    assert (built(begun.daily("--stale")), begun.ids()) == ([1, 2, 3, 4], list("12345"))
    begun.define(OLD)
    assert begun.ingest(4).status == 2


def test_the_new_pipeline_joins_the_backfill_unasked(begun):
    begun.publish(4, [4], y=True)
    assert begun.ids() == [1, 2, 3]
    assert begun.daily().status == begun.daily("--stale").status == 0
    assert begun.ids() == list("1234")


def test_a_build_of_the_old_pipeline_that_ends_after_the_backfill_is_refused(begun, monkeypatch):
    def commit(*arguments):
        monkeypatch.undo()
        begun.define(NEW)
        assert built(begun.daily("--stale")) == [2, 3, 4]
        return build.commit(*arguments)

    monkeypatch.setattr(build, "commit", commit)
    begun.define(OLD)
    begun.log(4, [4], y=True)
    assert (begun.ingest(4).status, begun.ids()) == (2, list("1234"))


def test_days_that_are_dropped_meanwhile_neither_come_back_nor_hold_it_up(begun, cli):
    begun.ingest(2)
    for day in ("2026-01-01", "2026-01-03"):
        cli("drop", begun.file, "--from", day, "--to", day)
    assert (built(begun.daily()), begun.ids()) == ([], ["2"])


def test_keys_that_are_forgotten_meanwhile_do_not_come_back(changed, cli, tmp_path):
    changed.log(1, [1, 7], y=True)
    changed.ingest(1, "--backfill")
    (tmp_path / "keys").write_text("1\n")
    result = cli("forget", changed.mill.out, "--by", "id", "--keys", tmp_path / "keys", "--now")
    assert result.status == 0
    assert (built(changed.daily("--stale")), changed.ids()) == ([2, 3], ["2", "3", "7"])


def test_vacuum_leaves_a_backfill_until_it_has_been_abandoned(begun, cli):
    assert "Removed 0 runs" in cli("vacuum", begun.file, "--retain", "0").err
    store = Store(begun.mill.out)
    assert not list(vacuum.find_garbage(store, 4 * WEEK, now() + 2 * WEEK))
    [garbage] = vacuum.find_garbage(store, WEEK, now() + 2 * WEEK)
    assert (garbage.reason, garbage.remove(), garbage.run.folder.exists()) == (
        "backfill",
        True,
        False,
    )
    assert (begun.daily().status, begun.ids()) == (2, [1, 2, 3])


def test_a_waiting_build_whose_files_are_gone_is_built_again(begun):
    [waiting] = Store(begun.mill.out).waiting()
    shutil.rmtree(begun.mill.out / "runs/2026-01-01" / waiting.run)
    begun.daily("--stale")
    assert begun.ids() == [1, 2, 3]
    assert (built(begun.daily("--stale")), begun.ids()) == ([1], list("123"))


def test_the_old_dataset_can_be_read_and_put_back_until_vacuum(changed, cli):
    old = changed.mill.load()
    changed.daily("--stale")
    assert rows_of(shardmill.load(changed.mill.out, as_of=old.as_of)) == rows_of(old)
    assert cli("restore", changed.file, "--to", "2026-01-01", "--as-of", old.as_of).status == 1
    assert cli("restore", changed.file, "--as-of", old.as_of).status == 0
    changed.define(OLD)
    changed.publish(4, [4])
    assert changed.ids() == [1, 2, 3, 4]


def test_vocabularies_and_drift_follow_a_changed_type(days, cli):
    for day in (1, 2):
        days.publish(day, [5, 6] * 50, y=True)
    cli("vocab", days.file, "id")
    days.define(NEW, drift={"max_distance": 0.01, "max_missing_change": 0.01})
    result = days.daily("--stale")
    assert (built(result), result.err.count("none beyond noise")) == ([1, 2], 1)
    assert days.mill.load().vocabularies() == {}
    assert cli("vocab", days.file).status == cli("report", days.file).status == 0
    assert days.mill.load().vocabularies() == {"id": ["5", "6"]}


def test_python_can_backfill_day_by_day(changed, caplog):
    manifests = [shardmill.build(changed.file, f"2026-01-0{d}", backfill=True) for d in (3, 1, 2)]
    assert [manifest.committed is None for manifest in manifests] == [True, True, False]
    assert "2026-01-03 is not visible until" in caplog.text
    assert changed.ids() == list("123")

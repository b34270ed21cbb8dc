"""A stored day outlives its logs."""

import gzip
import shutil

import pytest

TIMED = {"id": "int64", "ts": "timestamp"}
FIRST_DAY = ("--from", "2026-01-01", "--to", "2026-01-01")


@pytest.fixture
def hours(days):
    """A stored day of four files."""
    files = [days.log(1, range(10 * n, 10 * n + 10), f"{n}.jsonl") for n in range(4)]
    assert days.daily().days == {1: "built"}
    return files


def test_a_day_is_kept_when_some_of_its_files_expire(days, hours):
    for file in hours[:3]:
        file.unlink()
    before, result = days.stored(), days.daily()
    assert (result.status, result.days) == (0, {1: "up_to_date"})
    for refused in (days.ingest(1), days.daily("--force")):
        assert (refused.status, "--allow-shrink" in refused.err) == (1, True)
    assert days.stored() == before
    assert days.daily("--allow-shrink").days == {1: "built"}
    assert days.ids() == list(range(30, 40))


@pytest.mark.parametrize("late_rows", [1, 10, 100])
def test_a_late_file_after_an_expired_one_fails_however_many_rows_it_has(days, hours, late_rows):
    hours[0].unlink()
    days.log(1, range(100, 100 + late_rows), "late.jsonl")
    before, result = days.stored(), days.daily()
    assert (result.status, result.days, days.stored()) == (1, {1: "failed"}, before)
    assert "lost 10 of the rows" in result.err
    assert "0.jsonl" in result.err
    assert days.ingest(1, "--allow-shrink").status == 0
    assert len(days.ids()) == 30 + late_rows


def test_files_that_are_renamed_or_joined_have_lost_nothing(days, hours):
    hours[0].rename(hours[0].with_name("renamed.jsonl"))
    days.log(1, [99], "late.jsonl")
    assert days.daily().days == {1: "built"}
    whole = b"".join(file.read_bytes() for file in hours[1:])
    days.mill.log("2026-01-01/all.jsonl.gz", gzip.compress(whole))
    for file in hours[1:]:
        file.unlink()
    assert days.daily().days == {1: "built"}
    assert days.ids() == [*range(40), 99]


@pytest.mark.parametrize("has_transform", [False, True])
def test_a_rolling_file_that_is_rotated_keeps_its_day(days, has_transform, spark):
    def write(first_ids, second_ids):
        rows = [(1, n) for n in first_ids] + [(2, n) for n in second_ids]
        days.mill.log("app.jsonl", [{"id": n, "ts": f"2026-01-0{d}T12:00Z"} for d, n in rows])

    code = days.mill.folder / "same.py"
    code.write_text("def same(frame, context):\n    return frame\n")
    keys = {"transform": f"{code}:same"} if has_transform else {}
    days.define(TIMED, {"path": str(days.mill.logs), "day": "ts"}, **keys)
    write(range(24), [])
    days.daily(*FIRST_DAY)
    write([23], range(100, 200))
    result = days.daily(*FIRST_DAY)
    assert (result.status, result.days, days.ids()) == (0, {1: "up_to_date"}, list(range(24)))


def test_a_late_file_does_not_cut_the_histories_that_look_at_expired_logs(days, spark):
    history = {"seen": {"of": "id", "by": "user", "order": "ts", "last": 9, "days": 2}}
    days.define(TIMED | {"user": "int64"}, history=history)
    old = days.log(1, [1], ts="2026-01-01T12:00Z", user=1)
    days.log(1, [2], "b.jsonl", ts="2026-01-01T13:00Z", user=1)
    days.publish(2, [3], ts="2026-01-02T12:00Z", user=1)
    old.unlink()
    assert days.daily("--from", "2026-01-02").days == {2: "up_to_date"}
    days.log(2, [4], "late.jsonl", ts="2026-01-02T13:00Z", user=1)
    result = days.daily("--from", "2026-01-02")
    assert (result.days, "--allow-shrink" in result.err) == ({2: "failed"}, True)
    assert [row["seen"] for row in days.mill.rows()] == [[1, 2]]


def test_a_day_with_no_list_of_files_is_judged_by_its_totals(days, hours):
    [listed] = days.mill.out.rglob("inputs.json")
    listed.unlink()
    moved = shutil.move(hours[0], days.mill.folder)
    assert (days.daily().days, len(days.ids())) == ({1: "up_to_date"}, 40)
    shutil.move(moved, hours[0])
    days.log(1, [99], "late.jsonl")
    assert (days.daily().days, len(days.ids())) == ({1: "built"}, 41)

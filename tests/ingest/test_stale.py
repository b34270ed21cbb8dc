"""Days that were built by other logic than the pipeline's, or from another side table."""

import json
import logging
import os
import shutil
from pathlib import Path

import pytest

import shardmill

FORMAT_1 = Path(__file__).parents[1] / "dataset/format-1/examples"
TIMED = {"id": "int64", "ts": "timestamp"}
TYPED = {"types": {"id": "int64"}}


def reasons(result):
    days = result.summary["days"]
    return {int(day["day"][-2:]): day["reason"] for day in days if day["status"] != "waiting"}


def table(days, *arguments):
    result = days.cli("daily", days.file, "--to", "2026-01-03", *arguments)
    assert result.status == 0, result.err
    return [" ".join(line.split()) for line in result.out.splitlines()]


@pytest.fixture
def three(days):
    for day in (1, 2, 3):
        days.log(day, [day, -day])
    assert days.daily().status == 0
    return days


def test_a_changed_where_makes_days_stale_and_only_stale_rebuilds_them(three):
    three.define(where="id > 0")
    before, result = three.stored(), three.daily()
    assert (result.status, result.summary["counts"]["stale"]) == (0, 3)
    assert result.summary["days"][0]["changes"] == ["where added"]
    assert "3 stale days again, pass --stale" in result.err
    assert table(three) == ["2026-01-01 to 2026-01-03 stale where added"]
    assert table(three, "--stale", "--dry-run") == ["2026-01-01 to 2026-01-03 due where added"]
    assert three.stored() == before
    assert three.daily("--stale", "--from", "2026-01-03").days == {3: "built"}
    assert three.daily("--stale").days == {1: "built", 2: "built", 3: "up_to_date"}
    assert three.ids() == [1, 2, 3]


def test_comments_moved_logs_and_keys_that_change_no_row_leave_days_up_to_date(days):
    days.define({"id": {"type": "int64", "expr": "id + 1"}}, TYPED, where="id > 0")
    days.publish(1, [1])
    moved = days.mill.logs.rename(days.mill.folder / "moved")
    days.define(
        {"id": {"expr": "id+1 -- from one", "type": "int64"}},
        TYPED | {"path": f"{moved}/{{date}}"},
        where="/* no tests */ id>0",
        max_rejected=0.5,
        output={"path": days.mill.out, "compression": "gzip"},
    )
    assert days.daily("--stale").days == {1: "up_to_date"}


def test_undoing_a_change_leaves_only_the_days_built_meanwhile_stale(three):
    three.define(where="id > 0")
    three.publish(4, [4])
    three.define()
    result = three.daily()
    assert reasons(result) == {1: None, 2: None, 3: None, 4: "where removed"}


def test_a_stale_day_with_new_input_is_built_by_the_new_logic(three):
    three.define(where="id > 0")
    three.log(2, [22, -22], "late.jsonl")
    result = three.daily()
    assert result.days == {1: "stale", 2: "built", 3: "stale"}
    assert reasons(result)[2] == "where added; input changed"
    assert three.ids(2) == [2, 22]


def test_a_stale_day_whose_logs_are_gone_or_have_shrunk_is_kept(three):
    three.log(2, [22], "more.jsonl")
    three.log(3, [3, -3, 33])
    three.daily()
    three.define(where="id > 0")
    shutil.rmtree(three.mill.logs / "2026-01-01")
    (three.mill.logs / "2026-01-02/more.jsonl").unlink()
    three.log(3, [3])
    result = three.daily("--stale")
    assert (result.status, result.days) == (0, dict.fromkeys([1, 2, 3], "stale"))
    assert reasons(result)[1] == "where added; its input is gone, so it is kept"
    assert all("--allow-shrink" in reasons(result)[day] for day in (2, 3))
    assert "pass --stale" not in result.err
    assert three.ids() == [-3, -2, -1, 1, 2, 3, 22, 33]
    assert three.daily("--stale", "--allow-shrink").days == {1: "stale", 2: "built", 3: "built"}


def test_an_expired_file_that_gave_the_day_no_rows_does_not_keep_it_stale(days):
    source = {"path": str(days.mill.logs), "day": "ts"}
    days.define(TIMED, source)
    old = days.log(1, [1], ts="2026-01-01T12:00:00Z")
    days.log(2, [2, -2], ts="2026-01-02T12:00:00Z")
    days.daily("--from", "2026-01-01", "--to", "2026-01-02")
    old.unlink()
    days.define(TIMED, source, where="id > 0")
    assert days.daily("--stale", "--to", "2026-01-02").days == {1: "stale", 2: "built"}


def test_a_stricter_where_is_not_taken_for_logs_that_have_shrunk(days):
    source, noon = {"day": "ts"}, "2026-01-01T12:00:00Z"
    days.define(TIMED, source)
    days.publish(1, [1, -1, -2], ts=noon)
    days.log(1, [1, -1, -2, 2], ts=noon)
    days.define(TIMED, source, where="id > 0")
    assert days.daily("--stale").days == {1: "built"}
    assert days.ids() == [1, 2]


def test_looking_further_back_makes_days_stale_and_not_due(days):
    def define(back):
        history = {"of": "id", "by": "user", "order": "ts", "last": 5, "days": back}
        days.define(TIMED | {"user": "int64"}, history={"seen": history})

    define(1)
    for day in (1, 2, 3):
        days.publish(day, [day], user=0, ts=f"2026-01-0{day}T12:00:00Z")
    define(2)
    result = days.daily("--allow-change")
    assert set(result.days.values()) == {"stale"}
    assert reasons(result)[3] == "history.seen.days 1 -> 2"
    days.daily("--stale")
    assert days.mill.rows("id")[-1]["seen"] == [1, 2]


def test_a_changed_expr_is_refused_or_allowed_or_built_into_every_day(three):
    three.define({"id": {"type": "int64", "expr": "10 * id"}}, TYPED)
    refused = three.daily()
    assert refused.status == 2
    assert "--allow-change" in refused.err
    assert "--stale" in refused.err
    three.log(4, [4])
    assert three.daily("--allow-change").days == {1: "stale", 2: "stale", 3: "stale", 4: "built"}
    assert reasons(three.daily())[1] == "features.id.expr added, source.types.id added"
    assert three.daily("--stale").summary["counts"]["built"] == 3
    assert three.ids(1) == [-10, 10]


def test_info_the_report_and_load_say_where_the_logic_changed(three, cli, caplog):
    def warnings():
        caplog.clear()
        shardmill.load(three.mill.out)
        return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]

    assert warnings() == []
    three.define({"id": "int64", "<b>": {"type": "int64", "default": 0, "optional": True}})
    three.daily("--stale", "--from", "2026-01-03")
    [line] = warnings()
    assert "(from 2026-01-03: features.<b> added)" in line
    assert "logic from 2026-01-03: features.<b> added\n" in cli("info", three.file).out
    assert "logic from" not in cli("info", three.file, "--to", "2026-01-02").out
    shown = json.loads(cli("info", three.file, "--json").out)["days"]
    assert [day["changes"] for day in shown] == [[], [], ["features.<b> added"]]
    assert shown[0]["logic"] == shown[1]["logic"] != shown[2]["logic"]
    assert "2026-01-03</b><span>features.&lt;b&gt; added" in cli("report", three.file).out
    three.daily("--stale")
    assert warnings() == []


def test_a_lost_record_of_the_logic_stops_nothing_and_the_next_build_restores_it(three):
    [record] = (three.mill.out / "logic").iterdir()
    whole = record.read_bytes()
    record.write_bytes(whole[:9])
    assert set(three.daily().days.values()) == {"up_to_date"}
    three.publish(4, [4])
    assert record.read_bytes() == whole


def test_a_day_that_forget_has_rewritten_keeps_its_logic(three, cli):
    (three.mill.folder / "keys.txt").write_text("1\n")
    erased = cli(
        "forget", three.file, "--by", "id", "--keys", three.mill.folder / "keys.txt", "--now"
    )
    assert (erased.status, three.ids(1)) == (0, [-1])
    assert three.daily().days[1] == "up_to_date"
    three.define(where="id > 0")
    assert reasons(three.daily())[1] == "where added"


def test_days_of_format_1_are_stale_only_where_their_definition_shows_it(days, cli):
    shutil.copytree(FORMAT_1, days.mill.out)
    stored = days.mill.load().store.definition(2).to_dict()
    days.define(stored["stored"]["features"], splits=stored["splits"], where="id < 100")
    result = days.daily("--stale")
    assert (result.status, result.days) == (0, {1: "stale", 2: "up_to_date"})
    assert reasons(result)[1] == "features.brand added; its input is gone, so it is kept"
    keys = {"ts": "2026-01-03T00:00:00Z", "exact": [0, 1], "clicked": True, "brand": "b"}
    days.publish(3, [3], price=1, tags=[], grid=[], **keys)
    lines = cli("info", days.file).out.splitlines()
    assert [line for line in lines if "logic" in line] == [
        "logic from 2026-01-02: features.brand added"
    ]


def test_an_edited_transform_makes_days_stale_from_python_and_the_command(days, spark):
    code = days.mill.folder / "keep.py"
    code.write_text("LEAST = 0\ndef keep(frame): return frame.where(frame.id > LEAST)\n")
    days.define(transform="keep.py:keep")
    days.log(1, [1, 2])
    shardmill.build(days.file, "2026-01-01", spark=spark)
    code.write_text("# Why.\n" + code.read_text())
    assert days.daily().days == {1: "up_to_date"}
    code.write_text(code.read_text().replace("= 0", "= 1"))
    assert reasons(days.daily()) == {1: "transform changed"}
    assert days.daily("--stale").days == {1: "built"}
    assert days.ids() == [2]
    assert not any(b"LEAST" in content for content in days.stored().values())


def test_a_transform_that_cannot_be_told_makes_no_day_stale(days, spark):
    days.log(1, [1])
    more = spark.range(1)
    pipeline = shardmill.Pipeline.from_file(days.file).replace(transform=lambda df: df.union(more))
    shardmill.build(pipeline, "2026-01-01", spark=spark)
    (days.mill.folder / "same.py").write_text("def same(frame): return frame")
    days.define(transform="same.py:same")
    assert days.daily().days == {1: "up_to_date"}
    days.define()
    assert reasons(days.daily()) == {1: "transform removed"}


@pytest.fixture
def catalog(days):
    """Writes a side table that two stored days have looked up."""

    def write(brand, name="a.jsonl"):
        shutil.rmtree(days.mill.logs / "catalog", ignore_errors=True)
        return days.mill.log(f"catalog/{name}", [{"id": n, "brand": brand} for n in (1, 2, 3)])

    side = {"path": f"{days.mill.logs}/catalog", "types": {"id": "int64", "brand": "string"}}
    brand = {"type": "string", "from": "catalog.brand", "default": ""}
    days.define(
        {"id": "int64", "brand": brand}, {"also": {"catalog": side}}, join={"catalog": {"by": "id"}}
    )
    write("old")
    days.publish(1, [1, 9])
    days.publish(2, [2])
    return write


def test_a_changed_side_table_makes_old_days_stale_and_new_days_take_it(days, catalog):
    catalog("newer")
    days.log(3, [3])
    result = days.daily()
    assert (result.status, result.days) == (0, {1: "stale", 2: "stale", 3: "built"})
    assert reasons(result)[1] == "source.also.catalog changed"
    assert [row["brand"] for row in days.mill.rows("id")] == ["old", "old", "newer", ""]
    assert days.daily("--stale").days == {1: "built", 2: "built", 3: "up_to_date"}
    assert [row["brand"] for row in days.mill.rows("id")] == ["newer"] * 3 + [""]


def test_a_side_table_that_has_lost_rows_is_taken_only_on_request(days, catalog):
    days.mill.log("catalog/a.jsonl", [{"id": 2, "brand": "newer"}])
    result = days.daily("--stale")
    assert (result.status, result.days) == (0, {1: "stale", 2: "stale"})
    assert "--allow-shrink" in reasons(result)[1]
    assert days.daily("--stale", "--allow-shrink").days == {1: "built", 2: "built"}
    assert [row["brand"] for row in days.mill.rows("id")] == ["", "newer", ""]


def test_a_side_table_that_is_exported_again_with_the_same_bytes_has_not_changed(days, catalog):
    os.utime(catalog("old", "part-7f3a.jsonl"), (5, 5))
    assert days.daily("--stale").days == {1: "up_to_date", 2: "up_to_date"}


def test_info_and_the_report_show_each_joins_match_rate(days, catalog, cli):
    first, second = cli("info", days.file).out.splitlines()[-2:]
    assert (first.split()[-2:], second.split()[-2:]) == (["catalog", "50%"], ["catalog", "100%"])
    page = cli("report", days.file).out
    assert "<b>66.7%</b><small>matched by catalog" in page
    assert "2026-01-01: 50% of 2 rows" in page


def test_a_new_join_makes_days_stale_but_its_late_clicks_make_them_due(days):
    noon = "2026-01-01T12:00:00Z"
    days.define(TIMED)
    days.publish(1, [1, 2], ts=noon)
    days.mill.log("clicks/a.jsonl", [{"id": 1, "ts": noon}])
    days.define(
        TIMED | {"y": {"type": "bool", "expr": "clicks.ts IS NOT NULL", "role": "label"}},
        {"also": {"clicks": {"path": f"{days.mill.logs}/clicks", "types": TIMED}}},
        join={"clicks": {"by": "id", "order": "ts", "after": "1h"}},
    )
    planned = reasons(days.daily("--stale", "--dry-run"))
    assert planned == {1: "features.y added, join.clicks added, source.also.clicks added"}
    days.daily("--stale")
    days.mill.log("clicks/b.jsonl", [{"id": 2, "ts": noon}])
    assert reasons(days.daily()) == {1: "input changed"}
    assert [row["y"] for row in days.mill.rows("id")] == [1, 1]


def test_an_edited_query_makes_days_stale_although_it_gives_other_rows(days, spark):
    def define(least):
        query = f"SELECT id FROM range(3) WHERE id >= {least} AND {{date}} IS NOT NULL"
        days.file = days.mill.pipeline_file({"id": "int64"}, source={"query": query})

    define(0)
    shardmill.build(days.file, "2026-01-01", spark=spark)
    define(1)
    assert reasons(days.daily("--to", "2026-01-01")) == {1: "source.query changed"}


def test_dropped_days_are_not_built_again_even_when_stale_or_forced(three, cli):
    assert cli("drop", three.file, "--to", "2026-01-01").status == 0
    three.define(where="id > 0")
    assert three.daily("--stale", "--force").days == {1: "dropped", 2: "built", 3: "built"}
    assert three.ids() == [2, 3]


def test_daily_builds_only_the_days_that_keep_covers_and_drops_the_rest(three):
    three.define(output={"path": three.mill.out, "keep": "2d"})
    three.log(4, ["bad"])
    before = three.stored()
    assert three.daily("--dry-run").days == {1: "dropped", 2: "dropped", 3: "up_to_date", 4: "due"}
    assert three.stored() == before
    assert three.daily().days == {1: "dropped", 2: "up_to_date", 3: "up_to_date", 4: "failed"}
    for day in (4, 5, 6):
        three.log(day, [day])
    assert three.daily().days == dict.fromkeys([1, 2, 3, 4], "dropped") | {5: "built", 6: "built"}
    assert three.ids() == [5, 6]


def test_a_backfill_that_a_day_holds_up_fails_and_goes_on_where_it_stopped(three):
    three.define({"id": "string"})
    shutil.move(three.mill.logs / "2026-01-01", three.mill.folder / "away")
    refused = three.daily("--stale")
    assert refused.status == 2
    assert "shardmill drop" in refused.err
    three.log(1, [[1], [-1]])
    first = three.daily("--stale")
    assert (first.status, first.days) == (1, {1: "failed", 2: "built", 3: "built"})
    assert "Published" not in first.err
    assert three.ids(2) == [-2, 2]
    shutil.rmtree(three.mill.logs / "2026-01-01")
    assert three.daily().days == {1: "failed", 2: "up_to_date", 3: "up_to_date"}
    shutil.move(three.mill.folder / "away", three.mill.logs / "2026-01-01")
    assert three.daily("--force").days == {1: "built", 2: "up_to_date", 3: "up_to_date"}
    assert three.ids(2) == ["-2", "2"]

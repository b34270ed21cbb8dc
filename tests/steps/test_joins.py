"""Joins, against naive Python, both for sides that a task holds and for those that none can."""

import datetime as dt

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.errors import InputError, PipelineError
from shardmill.ingest import inputs, shuffle, sides, sort
from support.mill import Mill

HOUR, DAY, FIRST = 3_600_000, 86_400_000, 1_767_225_600_000
TIME = {"type": "timestamp", "format": "epoch_ms"}
JOINS = {
    "clicks": {"by": ["user", "item"], "order": "ts", "after": "6h"},
    "profiles": {"by": "user", "order": "ts", "before": "1d"},
    "catalog": {"by": "item"},
}
FEATURES = {
    "n": "int64",
    "user": {"type": "string", "nullable": True},
    "item": {"type": "int64", "nullable": True},
    "ts": TIME | {"nullable": True},
    "click": {"type": "int64", "from": "clicks.n", "default": -1, "role": "label"},
    "profile": {"type": "int64", "from": "profiles.n", "default": -1},
    "brand": {"type": "int64", "expr": "catalog.n + 100", "default": -1},
}


def source(mill, **changes):
    keys = {"n": "int64", "user": "string", "item": "int64", "ts": TIME}
    also = {
        name: {
            "path": f"{mill.logs}/{name}" + "/{date}" * ("order" in join),
            "types": {k: v for k, v in keys.items() if k == "n" or k in str(join)},
        }
        | changes.pop(name, {})
        for name, join in JOINS.items()
    }
    return {"path": f"{mill.logs}/shown/{{date}}", "also": also} | changes


def date(day):
    return str(dt.date(2026, 1, 1) + dt.timedelta(day))


def log(mill, name, rows, days=range(4)):
    """By their days, each of which also gets a row that matches nothing."""
    for day in days:
        own = [row for row in rows if ((row["ts"] or FIRST + 2 * DAY) - FIRST) // DAY == day]
        filler = [] if name == "shown" else [{"n": 0, "user": "?", "item": 99, "ts": FIRST}]
        mill.log(f"{name}/{date(day)}/a.jsonl", own + filler)


def logs(mill, shown, clicks=(), profiles=(), catalog=()):
    for name, rows in {"shown": shown, "clicks": clicks, "profiles": profiles}.items():
        log(mill, name, list(rows))
    mill.log("catalog/a.jsonl", [*catalog, {"n": 0, "item": 99}])


def build(mill, features=FEATURES, day=2, spark=None, changes=None, **keys):
    keys = {"source": source(mill, **changes or {}), "join": JOINS} | keys
    return mill.build(features, date(day), spark, **keys)


def event(n, ts=2 * DAY, user="a", item=1):
    return {"n": n, "user": user, "item": item, "ts": FIRST + ts}


@pytest.fixture(params=["held", "shuffled"])
def size(request, monkeypatch):
    if request.param == "shuffled":
        monkeypatch.setattr(sides, "HELD_BYTES", 0)
        monkeypatch.setattr(sort, "_BATCH_BYTES", 300)
        monkeypatch.setattr(shuffle, "_SORTED_BYTES", 4000)


def events(days, least=0):
    moments = [0, 1, 6 * HOUR, 6 * HOUR + 1, 18 * HOUR, DAY - 1]
    times = [FIRST + day * DAY + moment for day in days for moment in moments]
    row = st.fixed_dictionaries(
        {
            "user": st.sampled_from(["hot"] * 4 + ["b", "", None]),
            "item": st.sampled_from([1, 1, 2, 0, None]),
            "ts": st.sampled_from([*times, None]),
        }
    )
    rows = st.lists(row, min_size=max(least, 25), max_size=60)
    return rows.map(lambda rows: [row | {"n": n} for n, row in enumerate(rows, 1)])


def naive(row, clicks, profiles, catalog):
    def matches(side, by, low, high):
        if None in (row[key] for key in (*by, "ts")):
            return []
        own = (other for other in side if all(other[key] == row[key] for key in by))
        within = (o for o in own if o["ts"] is not None and low <= o["ts"] - row["ts"] <= high)
        return [other["n"] for other in sorted(within, key=lambda other: other["ts"])]

    return row | {
        "click": [*matches(clicks, ["user", "item"], 0, 6 * HOUR), -1][0],
        "profile": [-1, *matches(profiles, ["user"], -DAY, -1)][-1],
        "brand": next((o["n"] + 100 for o in catalog if o["item"] == row["item"] is not None), -1),
    }


@settings(max_examples=8)
@given(events([2]), events([1, 2, 3]), events([0, 1, 2, 3]))
def test_each_row_gets_the_match_that_a_naive_search_finds(
    tmp_path_factory, size, shown, clicks, profiles
):
    mill = Mill(tmp_path_factory.mktemp("join"))
    catalog = [{"n": n, "item": item} for n, item in enumerate([None, 1, None, 0])]
    logs(mill, shown, clicks, profiles, catalog)
    rows = build(mill).rows
    expected = [naive(row, clicks, profiles, catalog) for row in shown]
    assert mill.rows("n") == expected
    assert (rows.read, rows.written) == (len(shown), len(shown))
    assert {name: (found.rows, found.matched) for name, found in rows.joins.items()} == {
        name: (len(shown), sum(row[feature] != -1 for row in expected))
        for name, feature in zip(JOINS, ["click", "profile", "brand"], strict=True)
    }


def test_spark_gives_the_local_engines_records_from_files_and_its_rows_from_a_dataframe(
    mill, spark, size
):
    shown = [event(n, 2 * DAY + n * HOUR, "ab"[n % 2], n % 3) for n in range(24)]
    others = [event(n, DAY + 2 * n * HOUR + 5, "ab"[n % 2], n % 3) for n in range(30)]
    catalog = [{"n": 7, "item": 1}]
    logs(mill, shown, others, others, catalog)
    assert build(mill).splits == build(mill, spark=spark).splits
    frame = spark.createDataFrame(shown).repartition(3)
    spark.createDataFrame(catalog).createOrReplaceTempView("catalog_rows")
    table = {"path": [], "table": "catalog_rows"}
    pipeline = mill.pipeline(FEATURES, source(mill, catalog=table), join=JOINS)
    shardmill.write(frame, pipeline, date=date(2))
    assert mill.rows("n") == [naive(row, others, others, catalog) for row in shown]


def test_a_key_may_come_from_an_earlier_join_and_where_from_any(mill, size):
    mill.log("rows/a.jsonl", [{"items": [{"id": 1}, {"id": 2}, {"id": 3}]}])
    mill.log("catalog.csv", "ID,Brand,tags,v\n1,x,a|b,[1.5]\n2,y,,\n3,z,c,[2]\n")
    mill.log("brands.parquet", pa.table({"brand": ["x", "y"], "since": [1990, 2020]}))
    tags, vector = ({"type": kind, "shape": [None]} for kind in ("string", "float32"))
    types = {"item": {"type": "int64", "from": "id"}, "brand": "string", "v": vector}
    also = {
        "catalog": {
            "path": mill.logs / "catalog.csv",
            "types": types | {"tags": tags | {"separator": "|"}},
        },
        "brands": {
            "path": mill.logs / "brands.parquet",
            "types": {"brand": "string", "since": "int64"},
        },
    }
    features = {
        "item": {"type": "int64", "from": "items.id"},
        "brand": {"type": "string", "from": "catalog.brand"},
        "tags": tags | {"from": "catalog.tags"},
        "v": vector | {"from": "catalog.v"},
    }
    rows = mill.build(
        features,
        source={"path": mill.logs / "rows", "explode": "items", "also": also},
        join={"catalog": {"by": "item"}, "brands": {"by": "brand"}},
        where="Brands.Since > 0",
        sql="spark",
    ).rows
    assert mill.rows("item") == [
        {"item": 1, "brand": "x", "tags": ["a", "b"], "v": [1.5]},
        {"item": 2, "brand": "y", "tags": [], "v": []},
    ]
    assert (rows.read, rows.filtered, rows.written) == (1, 1, 2)


def test_a_key_that_a_lookup_has_twice_is_named(mill, size):
    logs(mill, [event(1)], catalog=[{"n": n, "item": n % 40} for n in range(41)])
    with pytest.raises(InputError, match=r"join.catalog: .*/catalog has more .* with item = 0\."):
        build(mill)
    assert not (mill.out / "manifests").exists()


def test_a_row_without_a_required_match_is_rejected_with_its_own_line(mill, size):
    logs(mill, [event(1), event(2, item=2), event(3, item="x")], catalog=[{"n": 5, "item": 1}])
    build(mill, FEATURES | {"brand": {"type": "int64", "from": "catalog.n"}}, max_rejected=1)
    assert [(r["line"], r["feature"], r["raw"][:7]) for r in mill.rejects()] == [
        (2, "brand", b'{"n": 2'),
        (3, "item", b'{"n": 3'),
    ]


def test_a_sides_bad_rows_are_kept_and_have_their_own_share(mill):
    clicks = [event(n) for n in range(1, 10)] + [event("x")]
    logs(mill, [event(n) for n in range(1000)], clicks)
    with pytest.raises(InputError, match=r"1 of 13 rows of `source.also.clicks` were rejected"):
        build(mill, max_rejected=0.01)
    rows = build(mill, max_rejected=0.1).rows
    assert (rows.read, rows.written, rows.rejected) == (1001, 1000, 1)
    [reject] = mill.rejects()
    assert (reject["file"], reject["line"]) == (f"{mill.logs}/clicks/{date(2)}/a.jsonl", 10)


def test_a_row_filed_too_late_for_its_clicks_is_rejected_rather_than_called_unclicked(mill):
    logs(mill, [event(1)], [event(7, HOUR)])
    mill.log(f"shown/{date(2)}/late.jsonl", [event(2, 0)])
    build(mill, max_rejected=1)
    assert "raise `source.also.clicks.days_before`" in mill.rejects()[0]["reason"]
    more = {"days_before": 1}
    build(mill, changes={"clicks": more, "profiles": more})
    assert [row["click"] for row in mill.rows("n")] == [-1, 7]


def test_a_labels_day_waits_for_its_window_and_is_built_again_for_late_clicks(days, monkeypatch):
    mill = days.mill

    def daily(day, hour):
        moment = dt.datetime(2026, 1, day, hour, tzinfo=dt.UTC)
        for module in ("inputs", "sides", "daily"):
            monkeypatch.setattr(f"shardmill.ingest.{module}.now", lambda: moment)
        [outcome] = days.daily("--from", date(2)).summary["days"][:1]
        return outcome["status"], outcome.get("reason")

    days.define(FEATURES, source(mill), join=JOINS)
    log(mill, "shown", [event(1, 3 * DAY - 1)], [2])
    log(mill, "clicks", [], [2])
    log(mill, "profiles", [], [0])
    mill.log("catalog/a.jsonl", [{"n": 0, "item": 1}])
    assert "is open until 2026-01-04 06:00 UTC" in daily(4, 5)[1]
    assert "no input matches" in daily(4, 7)[1]
    log(mill, "clicks", [event(2, 3 * DAY + HOUR, "b")], [3])
    assert "has no row from 2026-01-04 06:00 UTC on" in daily(4, 7)[1]
    mill.log(f"clicks/{date(3)}/b.jsonl", [event(3, 3 * DAY + 6 * HOUR, "b")])
    assert (daily(4, 7)[0], mill.rows()[0]["click"]) == ("built", -1)
    assert daily(4, 8)[0] == "up_to_date"
    mill.log(f"clicks/{date(3)}/c.jsonl", [event(4, 3 * DAY + HOUR)])
    assert (daily(4, 9)[0], mill.rows()[0]["click"]) == ("built", 4)


def test_outside_utc_a_join_also_reads_the_date_that_its_day_ends_on_in_utc(mill):
    west = source(mill, timezone="America/Los_Angeles")
    pipeline = mill.pipeline(FEATURES, west, join=JOINS)
    assert [inputs.side_offsets(pipeline, name) for name in JOINS] == [
        range(-1, 3),
        range(-2, 2),
        range(1),
    ]


def test_a_side_in_one_file_is_cut_by_its_day(mill):
    logs(mill, [event(1)])
    mill.log("catalog/a.jsonl", [event(n, n * DAY) for n in range(4)])
    types = {"n": "int64", "item": "int64", "ts": TIME}
    build(mill, changes={"catalog": {"day": "ts", "types": types}})
    assert mill.rows()[0]["brand"] == 102


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"join": {"click": JOINS["clicks"]}}, "'click' is not a side input.*mean 'clicks'"),
        ({"join": {"catalog": {"by": "user"}}}, "`source.also.catalog.types` needs `user: string`"),
        ({"join": {"clicks": {"by": "user", "order": "ts"}}}, "give `order` with `after` or"),
        ({"join": {"clicks": JOINS["clicks"] | {"after": "400d"}}}, "from 1m to 366d"),
        ({"join": JOINS | {"profiles": {"by": "user"}}}, "a lookup could give a row its future"),
        ({"where": "click.ts IS NULL"}, "Did you mean 'clicks.ts'"),
        ({"where": "brand > 0"}, r"not features: write \(catalog.n \+ 100\)"),
        ({"join": {"clicks": JOINS["clicks"]}}, "'catalog' is not joined: add it to `join`"),
        ({"where": "clicks.tss IS NULL"}, "where: 'tss' is not in `source.also.clicks.types`"),
        (
            {"features": FEATURES | {"dwell": {"type": "int64", "expr": "clicks.n"}}},
            "features.dwell: it reads 'clicks', which comes after the row",
        ),
        (
            {"features": FEATURES | {"user": {"type": "string", "expr": "catalog.n::TEXT"}}},
            "join.clicks: its `by` or `order` reads the join 'catalog'",
        ),
    ],
)
def test_a_mistake_in_a_join_is_named(mill, keys, message):
    logs(mill, [event(1)])
    with pytest.raises(PipelineError, match=message):
        build(mill, **keys)


def test_a_side_with_no_files_and_a_lookup_with_no_rows_are_named(mill):
    logs(mill, [event(1)])
    with pytest.raises(InputError, match=r"check `source\.also\.profiles\.path`"):
        build(mill, changes={"profiles": {"path": f"{mill.logs}/profile/{{date}}"}})
    with pytest.raises(InputError, match=r"holds no rows, so `join\.catalog` could match none"):
        build(mill, changes={"catalog": {"path": mill.log("catalog.csv", "n,item\n")}})


def test_a_column_that_no_row_of_a_side_has_is_named(mill):
    logs(mill, [event(1)])
    mill.log("catalog/a.jsonl", [{"n": 1, "item_id": 1}])
    with pytest.raises(InputError, match=r"no column 'item', which `source.also.catalog` reads"):
        build(mill)

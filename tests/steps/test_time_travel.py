"""No row sees what was not known at its time, and earlier days are seen as they were stored."""

import datetime as dt
import json
import random
from collections import defaultdict
from itertools import product

import pyarrow as pa
import pytest

import shardmill
from shardmill.errors import PipelineError

LABELLING = """
from pyspark.sql import functions as F

def label(shown, context):
    clicks = context.also["clicks"].withColumnRenamed("ts", "click_ts")
    return shown.join(clicks, "id", "left").withColumn("clicked", F.col("click_ts").isNotNull())
"""
FEATURES = {"id": "int64", "user": "int64", "ts": "timestamp"}
SEEN = {"of": "id", "by": "user", "order": "ts", "last": 5}


@pytest.fixture
def labelled(mill):
    """Writes a pipeline whose label comes from the clicks of up to a day later."""
    code = mill.folder / "label.py"
    code.write_text(LABELLING)
    types = {"id": "int64", "ts": "timestamp"}
    clicks = {"path": f"{mill.logs}/clicks/{{date}}", "days_after": 1, "types": types}
    source = {"path": f"{mill.logs}/shown/{{date}}", "also": {"clicks": clicks}}
    return lambda **history: mill.pipeline_file(
        FEATURES | {"clicked": {"type": "bool", "role": "label"}},
        source=source | {"types": {"click_ts": "timestamp"}},
        transform=f"{code}:label",
        history={"seen": SEEN | history} if history else {},
    )


def log(mill, kind, day, times):
    rows = [{"id": id_, "user": 1, "ts": f"{day}T{time}Z"} for id_, time in times.items()]
    mill.log(f"{kind}/{day}/a.jsonl", rows)


def statuses(cli, *arguments):
    days = json.loads(cli("daily", *arguments, "--json", "--dry-run").out)["days"]
    return [day["status"] for day in days]


def test_a_day_waits_until_the_day_of_its_labels_has_ended(mill, cli, labelled):
    today = dt.datetime.now(dt.UTC).date()
    yesterday = today - dt.timedelta(1)
    for kind, day in [("shown", yesterday), ("clicks", yesterday), ("clicks", today)]:
        log(mill, kind, day, {1: "00:00"})
    assert statuses(cli, labelled(), "--to", yesterday) == ["waiting"]
    refused = cli("ingest", labelled(), "--date", yesterday)
    assert (refused.status, "is not over yet" in refused.err) == (1, True)


def test_a_day_waits_for_the_files_of_its_labels_until_later_ones_come(mill, cli, labelled):
    for kind in ("shown", "clicks"):
        log(mill, kind, "2026-01-01", {1: "00:00"})
    assert statuses(cli, labelled())[0] == "waiting"
    log(mill, "clicks", "2026-01-03", {1: "00:00"})
    assert statuses(cli, labelled())[0] == "due"


def test_a_history_of_a_late_label_holds_a_click_only_after_it(mill, cli, labelled, spark):
    log(mill, "shown", "2026-01-01", {1: "10:00", 2: "11:00"})
    log(mill, "shown", "2026-01-02", {3: "08:00", 4: "09:00", 5: "10:00"})
    log(mill, "clicks", "2026-01-01", {2: "11:01"})
    log(mill, "clicks", "2026-01-02", {1: "09:00"})
    log(mill, "clicks", "2026-01-03", {3: "00:00"})
    for history in ({"where": "clicked"}, {"of": "clicked"}, {"of": "click_ts"}):
        refused = cli("ingest", labelled(**history), "--date", "2026-01-02")
        assert (refused.status, "`known_at`" in refused.err) == (2, True)
    pipeline = labelled(where="clicked", known_at="click_ts", days=2)
    assert cli("ingest", pipeline, "--date", "2026-01-02").status == 0
    assert [row["seen"] for row in mill.rows("id")] == [[2], [2], [1, 2]]


@pytest.mark.parametrize("source", [{}, {"day": "ts", "lateness": "1d"}])
def test_each_earlier_day_is_deduplicated_on_its_own(mill, spark, source):
    for day in ("2026-01-01", "2026-01-02", "2026-01-03"):
        mill.log(f"{day}/a.jsonl", [{"id": 7, "user": 1, "ts": f"{day}T10:00Z"}] * 2)
    keys = {"dedupe": {"by": "id"}, "history": {"seen": SEEN | {"days": 3}}}
    source = source | {"path": f"{mill.logs}/{{date}}"}
    mill.build(FEATURES, "2026-01-03", spark, source=source, **keys)
    assert [row["seen"] for row in mill.rows()] == [[7, 7]]


def test_the_days_of_a_history_are_never_ignored(mill, spark):
    pipeline = mill.pipeline(FEATURES, history={"seen": SEEN | {"days": 3}})
    frame = spark.sql("SELECT 1 id, 1 user, TIMESTAMP '2026-01-03' ts")
    with pytest.raises(PipelineError, match=r"set `source\.day`"):
        shardmill.write(frame, pipeline, "2026-01-03")
    with pytest.raises(PipelineError, match=r"put \{date\}"):
        shardmill.build(pipeline, "2026-01-03", spark=spark)


def test_ties_go_by_the_order_of_the_files_when_spark_reads_them(mill, spark):
    def rows(first):
        return [{"key": n % 8, "id": n} for n in range(first, first + 16)]

    mill.log("a.parquet", pa.Table.from_pylist([r for r in rows(0) if r["key"] < 3]))
    mill.log("b.jsonl", [row for row in rows(100) if row["key"] < 6])
    mill.log("c.csv", "key,id\n" + "".join(f"{r['key']},{r['id']}\n" for r in rows(200)))
    features = {"key": "int64", "id": "int64"}
    mill.build(features, spark=spark, source={"reader": "spark"}, dedupe={"by": "key"})
    assert [row["id"] for row in mill.rows("key")] == [0, 1, 2, 107, 100, 101, 206, 207]


START, HOUR = dt.datetime(2026, 1, 1, tzinfo=dt.UTC), dt.timedelta(hours=1)
MOMENT = 51  # In hours. The labels' window of the day before reaches past it.
BY_ITEM = {"by": "item", "order": "ts", "window": "30h"}
BY_USER = {"by": "user", "order": "ts"}
RANKING = {
    "sql": "spark",
    "join": {
        "clicks": {"by": ["request", "item"], "order": "ts", "after": "6h"},
        "profiles": BY_USER | {"before": "1d"},
        "catalog": {"by": "item"},
    },
    "features": {
        "request": "string",
        "slot": "int64",
        "user": "int64",
        "ts": "timestamp",
        "item": {"type": "int64", "from": "items.id"},
        "tier": {"type": "int64", "from": "profiles.tier", "default": -1},
        "brand": {"type": "string", "from": "catalog.brand", "default": ""},
        "clicked": {"type": "bool", "expr": "clicks.ts IS NOT NULL", "role": "label"},
        "dwell": {"type": "int64", "from": "clicks.dwell", "default": 0, "role": "label"},
        "smoothed": {"type": "float32", "expr": "(item_clicks + 1) / (views + 2)"},
        "leaked_label": {"type": "int64", "from": "clicks.dwell", "default": 0, "role": "input"},
    },
    "history": {
        "seen": BY_USER | {"of": "item", "last": 5, "days": 1},
        "liked": BY_USER | {"of": "item", "last": 5, "days": 2, "where": "clicked"},
        "outcomes": BY_USER | {"of": "clicked", "last": 5, "days": 2},
        "liked_at_once": BY_USER
        | {"of": "item", "last": 5, "days": 2, "where": "clicked", "known_at": "clicks.ts"},
        "leaked_history": BY_USER | {"of": "clicked", "last": 5, "days": 2, "known_at": "ts"},
    },
    "aggregates": {
        "views": BY_ITEM | {"op": "count"},
        "item_clicks": BY_ITEM | {"op": "sum", "of": "clicked"},
        "rate": BY_ITEM | {"op": "mean", "of": "clicked"},
        "longest": BY_ITEM | {"op": "max", "of": "dwell"},
        "shortest": BY_ITEM | {"op": "min", "of": "dwell", "where": "clicked"},
        "long_clicks": BY_ITEM | {"op": "count", "where": "clicks.dwell > 500"},
        "since_click": BY_ITEM | {"op": "since_last", "where": "clicked"},
        "leaked_rate": BY_ITEM | {"op": "mean", "of": "clicked", "known_at": "ts"},
    },
}


def write_events(mill, future):
    """Three days on whole hours, so with many ties. From MOMENT on, all depends on `future`."""

    def chance(hour, *event):
        return random.Random(str([hour, *event, hour >= MOMENT and future]))

    events = defaultdict(list)

    def add(kind, hour, **fields):
        time = START + hour * HOUR
        events[f"{kind}/{time.date()}/a.jsonl"].append(fields | {"ts": time.isoformat()})

    for hour, number in product(range(72), range(3)):
        # One request at the very moment stays, to show that it sees none of its ties.
        shown = random.Random(0) if (hour, number) == (MOMENT, 0) else chance(hour, number)
        request, items = f"{hour}-{number}", shown.sample(range(8), shown.randint(1, 4))
        user = shown.randrange(4)
        add("requests", hour, request=request, user=user, items=[{"id": item} for item in items])
        for item, at in product(items, range(hour, hour + 8)):
            if (click := chance(at, request, item)).random() < 0.1:
                add("clicks", at, request=request, item=item, dwell=click.randrange(1, 1000))
    for hour, user in product(range(72), range(4)):
        if (change := chance(hour, "profile", user)).random() < 0.1 or hour == MOMENT:
            add("profiles", hour, user=user, tier=change.randrange(1000))
    for name, rows in events.items():
        mill.log(name, rows)
    mill.log("catalog.csv", "item,brand\n" + "".join(f"{n},b{n % 3}\n" for n in range(7)))


def ranking_rows(mill, future, spark):
    write_events(mill, future)
    sides = {
        "clicks": {"request": "string", "item": "int64", "ts": "timestamp", "dwell": "int64"},
        "profiles": {"user": "int64", "ts": "timestamp", "tier": "int64"},
    }
    also = {name: {"path": f"{mill.logs}/{name}/{{date}}", "types": t} for name, t in sides.items()}
    types = {"item": "int64", "brand": "string"}
    source = {
        "path": f"{mill.logs}/requests/{{date}}",
        "explode": {"column": "items", "position": "slot"},
        "also": also | {"catalog": {"path": f"{mill.logs}/catalog.csv", "types": types}},
    }
    for date in ("2026-01-02", "2026-01-03"):
        mill.build(date=date, spark=spark, allow_shrink=True, source=source, **RANKING)
    return {(row["request"], row["slot"]): row for row in mill.rows()}


@pytest.mark.parametrize("engine", ["local", "spark"])
def test_no_input_changes_with_the_future_unless_it_is_told_to_leak(mill, request, engine):
    spark = request.getfixturevalue("spark") if engine == "spark" else None
    one, other = (ranking_rows(mill, future, spark) for future in (1, 2))

    def changed(keys):
        return {
            name for key in keys for name, value in one[key].items() if value != other[key][name]
        }

    moment = (START + MOMENT * HOUR).timestamp() * 1000
    past = {key for key, row in one.items() if row["ts"] < moment or key[0] == f"{MOMENT}-0"}
    labels, leaks = {"clicked", "dwell"}, {"leaked_label", "leaked_history", "leaked_rate"}
    assert changed(past) == labels | leaks
    # Every other feature could have changed: it does after the moment.
    assert changed(one.keys() & other.keys() - past) == {*one[min(one)]} - {"request", "slot", "ts"}

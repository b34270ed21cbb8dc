"""Whole jobs with steps, against naive Python on random events with many ties."""

import random
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.ingest import shuffle, sort, stages
from shardmill.steps.step import with_key_starts
from shardmill.steps.window import Lookback, Window

DAY_MS, FIRST_MS = 86_400_000, 1_767_225_600_000
DAYS = ["2026-01-01", "2026-01-02", "2026-01-03"]
FEATURES = {
    "n": "int64",
    "user": "string",
    "ts": {"type": "timestamp", "format": "epoch_ms"},
    "item": {"type": "int64", "default": -1},
    "tags": {"type": "string", "shape": [None]},
    "ctr": {"type": "bool", "expr": "n % 3 = 0", "role": "label"},
}
HISTORY = {
    "items": {"of": "item", "by": "user", "order": "ts", "last": 4, "days": 1},
    "tag_lists": {"of": "tags", "by": "user", "order": "ts", "last": 4, "days": 1},
    "clicked": {"of": "n", "by": "user", "order": "ts", "last": 50, "days": 2, "where": "ctr = 1"},
    "today": {"of": "n", "by": "item", "order": "ts", "last": 3},
}


def random_days(seed):
    rng, moments = random.Random(seed), [0, 1, 5000, DAY_MS // 2, DAY_MS - 1]
    return {
        day: [
            {
                "n": 100 * index + n,
                "user": rng.choice("abcdef"),
                "ts": FIRST_MS + index * DAY_MS + rng.choice(moments),
                "item": rng.choice([None, 1, 2, 3]),
                "tags": rng.sample("xyz", rng.randrange(3)),
                "event": rng.choice([None, *range(40)]),
            }
            for n in range(60)
        ]
        for index, day in enumerate(DAYS)
    }


def stored(event):
    row = {name: event.get(name) for name in FEATURES}
    return row | {
        "item": -1 if event["item"] is None else event["item"],
        "ctr": event["n"] % 3 == 0,
    }


def in_time_order(events):
    return sorted(events, key=itemgetter("ts", "n"))


def naive_history(event, events, of, by, last, days=0, where=None, **_):
    earliest = event["ts"] - days * DAY_MS if days else event["ts"] // DAY_MS * DAY_MS
    return [
        stored(other)[of]
        for other in in_time_order(events)
        if other[by] == event[by] is not None
        and earliest <= other["ts"] < event["ts"]
        and (not where or stored(other)["ctr"])
    ][-last:]


def naive_dedupe(events):
    firsts = {}
    for event in in_time_order(events):
        firsts.setdefault(-event["n"] - 1 if event["event"] is None else event["event"], event)
    return list(firsts.values())


@pytest.fixture(params=["local", "local, with little memory", "spark"])
def session(request, monkeypatch):
    """That of the engine to build on."""
    if "memory" in request.param:
        monkeypatch.setattr(shuffle, "_SORTED_BYTES", 1000)
        for name, value in {"_BATCH_BYTES": 500, "_CHUNKS_PER_RUN": 2, "_MERGED_CHUNKS": 2}.items():
            monkeypatch.setattr(sort, name, value)
    return request.getfixturevalue("spark") if request.param == "spark" else None


def build(mill, spark, days, **steps):
    for day, events in days.items():
        mill.log(f"{day}/a.jsonl", events)
    source = {"path": f"{mill.logs}/{{date}}", "types": {"event": "int64"}}
    return mill.build(FEATURES, DAYS[-1], spark, source=source, **steps).rows


@pytest.mark.parametrize("seed", [0, 1])
def test_history_equals_the_reference_across_days(mill, session, seed):
    days = random_days(seed)
    rows = build(mill, session, days, history=HISTORY)
    everything = [event for events in days.values() for event in events]
    assert mill.rows("n") == [
        stored(event) | {name: naive_history(event, everything, **h) for name, h in HISTORY.items()}
        for event in days[DAYS[-1]]
    ]
    assert (rows.read, rows.written) == (60, 60)


def test_dedupe_history_and_group_together_equal_the_reference(mill, session):
    days, history = random_days(2), {"today": HISTORY["today"]}
    dedupe, group = {"by": "event", "order": "ts"}, {"by": "user", "order": "ts", "last": 5}
    output = {"record": "sequence_example"}
    rows = build(mill, session, days, dedupe=dedupe, history=history, group=group, output=output)

    kept = naive_dedupe(days[DAYS[-1]])
    events = [stored(e) | {"today": naive_history(e, kept, **history["today"])} for e in kept]
    expected = []
    for user, members in groupby(
        sorted(events, key=itemgetter("user", "ts", "n")), itemgetter("user")
    ):
        latest = list(members)[-5:]
        expected.append({name: [e[name] for e in latest] for name in latest[0]} | {"user": user})
    assert mill.rows("user") == expected
    assert rows.removed == {"dedupe": 60 - len(kept), "group": len(kept) - len(expected)}


def test_every_engine_writes_the_same_bytes_with_every_step(mill, session, monkeypatch):
    steps = {"dedupe": {"by": "event"}, "sample": {"label": "ctr", "negatives": 0.5}}
    steps["group"] = {"by": ["user", "ts", "user"], "order": "n", "context": "ctr"}
    steps["history"] = {name: HISTORY[name] for name in ("items", "clicked", "today")}
    monkeypatch.setattr(stages, "_PARTITION_BYTES", 200)
    results = []
    for each in (session, None):
        rows = build(mill, each, random_days(4), **steps)
        monkeypatch.undo()
        results.append((rows, [shard.location.read() for shard in mill.load().shards]))
    assert results[0] == results[1]
    assert all(rows.removed[step] for step in ("dedupe", "group", "sample"))


def test_history_of_a_dataframe_takes_earlier_days_from_the_same_frame(mill, spark):
    days, history = random_days(3), {"clicked": HISTORY["clicked"]}
    everything = [event for events in days.values() for event in events]
    columns = "n long, user string, ts long, item long, tags array<string>, event long"
    pipeline = mill.pipeline(FEATURES, source={"day": "ts"}, history=history)
    shardmill.write(spark.createDataFrame(everything, columns), pipeline, DAYS[1])
    assert [sorted(row["clicked"]) for row in mill.rows("n")] == [
        sorted(naive_history(event, everything, **history["clicked"])) for event in days[DAYS[1]]
    ]


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 5), st.booleans(), st.integers(-1, 7)),
        min_size=1,
        max_size=30,
    ),
    st.integers(1, 4),
    st.none() | st.integers(1, 3),
    st.sampled_from([None, "known"]),
    st.integers(1, 7),
)
@settings(max_examples=400)
def test_history_is_the_same_wherever_a_batch_ends(events, last, span, known_at, size):
    rows = [
        {"key": key or None, "ts": ts, "value": n if counts else None}
        | {"known": None if known < 0 else known}
        for n, (key, ts, counts, known) in enumerate(sorted(events))
    ]
    table = pa.RecordBatch.from_pylist(rows, pa.schema(dict.fromkeys(rows[0], pa.int64())))
    window = Window("ts", Lookback("value", last, span, known_at))
    batches = [table.slice(at, size) for at in range(0, len(table), size)]
    lists = (
        window(b, starts, np.ones(len(b), bool)) for b, starts in with_key_starts(batches, ["key"])
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shardmill.steps.window._MAPPED_ROWS", 2)
        patch.setattr("shardmill.steps.window._GATHERED_ROWS", 1)
        recalled = [row for some in lists for row in some.to_pylist()]
    assert recalled == [
        [
            other["value"]
            for other in rows
            if other["key"] == row["key"] is not None and other["value"] is not None
            if row["ts"] - (span or 99) <= other["ts"] < row["ts"]
            if not known_at or (other["known"] is not None and other["known"] < row["ts"])
        ][-last:]
        for row in rows
    ]

"""Aggregates against their definition, in exact arithmetic."""

import math
import random
import re
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.errors import PipelineError
from shardmill.ingest import shuffle, sort, stages
from shardmill.kernels import spill
from shardmill.kernels.sorting import sort_order
from shardmill.sources.faults import Faults
from shardmill.steps import aggregate, window
from shardmill.steps.look_back import LookBackStep
from shardmill.steps.step import hashed_key, made_features

MINUTE, HOUR, DAY, FIRST = 60_000, 3_600_000, 86_400_000, 1_767_225_600_000
DAYS = ["2026-01-01", "2026-01-02", "2026-01-03"]
OPS = ["count", "sum", "mean", "min", "max", "since_last"]
TIME = {"type": "timestamp", "format": "epoch_ms"}
BY_USER = {"by": "user", "order": "ts"}


def seen_by(row, events, span, of=None, where=None, known_at=None):
    return [
        event
        for event in events
        if event["user"] == row["user"] is not None and None not in (event["ts"], row["ts"])
        if row["ts"] - span <= event["ts"] < row["ts"]
        if (not of or event[of] is not None) and (not where or event[where])
        if not known_at or (event[known_at] is not None and event[known_at] < row["ts"])
    ]


def naive(op, row, events, of):
    values = [event[of] for event in events] if of else []
    if op == "count" or not events:
        return len(events) if op in ("count", "sum") else None
    if op == "since_last":
        return (row["ts"] - max(event["ts"] for event in events)) / 1000
    if op in ("min", "max"):
        return {"min": min, "max": max}[op](values, key=lambda value: (math.isnan(value), value))
    special = [value for value in values if not math.isfinite(value)]
    total = sum(special) if special else sum(map(Fraction, values))
    if op == "sum" and isinstance(values[0], int):
        return int(total) if -(2**63) <= total < 2**63 else None
    total /= len(values) if op == "mean" else 1
    return float(total) if special or abs(total) < 2**200 else math.inf * (1 if total > 0 else -1)


def assert_same(found, expected):
    """A float may be one float32 from the nearest, since it is rounded twice."""
    if expected is None or (isinstance(expected, int) and isinstance(found, int)):
        assert found == expected
    else:
        with np.errstate(over="ignore"):
            rounded = float(np.float32(expected))
        assert found == pytest.approx(rounded, rel=2**-23, abs=2**-149, nan_ok=True)


def run_step(events, own_from, size, kind, **keys):
    """The features of `events[own_from:]`, from batches of `size` rows."""
    types = {"user": "int64", "ts": "timestamp", "known": "timestamp", "x": kind}
    pipeline = shardmill.Pipeline(features={"n": "int64"}, source={"types": types}, **keys)
    step = LookBackStep(pipeline, pipeline.look_backs)
    schema = pa.schema(dict.fromkeys(types, pa.int64()) | {"x": pa.type_for_alias(kind)})
    given = pa.RecordBatch.from_pylist(events, schema)
    columns = step.prepare({n: given[n] for n in types}, None, Faults(len(events)))
    rows = pa.record_batch(columns | {"n": np.arange(len(events))})

    def batches(part):
        part = part.take(sort_order(part, [*step.key, step.order[0]]))
        return (part[at : at + size] for at in range(0, len(part), size))

    earlier = rows[:own_from].select(step.event_columns)
    made = step.apply(batches(rows[own_from:]), batches(earlier.filter(earlier[0].is_valid())))
    table = pa.concat_batches(list(made)).sort_by("n")
    return pa.record_batch(made_features(table)).to_pylist()


@pytest.fixture(scope="module")
def little_room():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_LEAST_ROWS": 2, "_HELD_BYTES": 100, "_COPIED_BYTES": 50}.items():
            patch.setattr(spill, name, value)
        patch.setattr(aggregate, "_MOST_MOVES", 3)
        patch.setattr(window, "_MAPPED_ROWS", 3)
        patch.setattr(window, "_GATHERED_ROWS", 2)
        yield


VALUES = {
    "int64": st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1),
    "int8": st.integers(-128, 127),
    "float32": st.floats(width=32),
    "float64": st.floats() | st.sampled_from([1e308, -1e308, 1e30, -1e30, 0.1]),
}
MOMENTS = st.builds(lambda m, ms: m * MINUTE + ms, st.integers(0, 5), st.integers(-1, 1))


@st.composite
def events_of_a_kind(draw):
    kind = draw(st.sampled_from(sorted(VALUES)))
    event = {
        "user": st.sampled_from([1, 1, 1, 1, 1, 2, 3, None]),
        "ts": st.one_of(*[MOMENTS] * 5, st.none()),
        "known": MOMENTS | st.none(),
        "x": VALUES[kind] | st.none(),
    }
    return kind, draw(st.lists(st.fixed_dictionaries(event), min_size=4, max_size=25))


def minutes_of(*values):
    return [{"user": 1, "ts": n * MINUTE, "known": 0, "x": x} for n, x in enumerate(values)]


@given(events_of_a_kind(), st.integers(0, 24), st.integers(1, 9), st.integers(1, 3), st.booleans())
@example(("float32", minutes_of(1e30, 1.0, 0.5, 0.0, 0.0)), 0, 2, 2, False)
@example(("float64", minutes_of(1e308, 1.0, -1e308, 0.0, 0.0)), 1, 2, 3, False)
@example(("float32", minutes_of(math.inf, -math.inf, 1.0, math.nan, 2.0, 3.0, 0.0)), 0, 9, 2, True)
@example(("int64", minutes_of(2**63 - 1, 1, -1, -(2**63), 0, 0)), 0, 1, 3, False)
@settings(max_examples=100)
def test_every_op_equals_its_definition_wherever_batches_and_days_end(
    little_room, drawn, own_from, size, minutes, waits
):
    (kind, events), known_at = drawn, "known" if waits else None
    own_from, keys = own_from % len(events), BY_USER | {"of": "x", "known_at": known_at}
    aggregates = {op: keys | {"op": op, "window": f"{minutes}m"} for op in OPS}
    history = {"last": keys | {"last": 3, "days": 1, "of": "known"}}
    found = run_step(events, own_from, size, kind, aggregates=aggregates, history=history)
    for row, features in zip(events[own_from:], found, strict=True):
        seen = seen_by(row, events, minutes * MINUTE, "x", known_at=known_at)
        for op in OPS:
            assert_same(features[op], naive(op, row, seen, "x"))
        listed = sorted(seen_by(row, events, DAY, known_at=known_at), key=lambda e: e["ts"])
        assert features["last"] == [event["known"] or 0 for event in listed[-3:]]


def test_a_hot_key_with_events_that_become_known_in_any_order_goes_through_files(little_room):
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(0, 5 * MINUTE, 1500))
    known, values = times + rng.integers(0, 2 * MINUTE, len(times)), np.arange(len(times))
    events = pa.table({"user": values * 0, "ts": times, "known": known, "x": values}).to_pylist()
    keys = BY_USER | {"of": "x", "known_at": "known", "window": "1m"}
    history = {"last": BY_USER | {"of": "x", "known_at": "known", "last": 3, "days": 1}}
    aggregates = {op: keys | {"op": op} for op in OPS}
    found = run_step(events, 500, 100, "int64", aggregates=aggregates, history=history)
    for time, features in zip(times[500:], found, strict=True):
        assert features["last"] == values[known < time][-3:].tolist()
        seen = values[(times >= time - MINUTE) & (known < time)]
        assert [features[op] for op in ("count", "sum", "min", "max")] == [
            *(len(seen), seen.sum(), seen.min(), seen.max())
        ]


def test_keys_are_hashed_by_their_values_alone():
    def hashes(*columns):
        return list(zip(*(half.to_pylist() for half in hashed_key(columns)), strict=True))

    assert hashes(pa.array([1, -1], "int8")) == hashes(pa.array([1, -1]))
    assert hashes(pa.array(["a"])) == hashes(pa.array(["a"], pa.large_string()))
    assert hashes(pa.array([0.0, 1.5], "float32")) == hashes(pa.array([-0.0, 1.5]))
    assert hashes(pa.array([2**64 - 1], "uint64")) != hashes(pa.array([-1]))
    pairs = hashes(pa.array(["a", "ab", "b", "a"]), pa.array(["bc", "c", "a", None]))
    assert (len({half for pair in pairs[:3] for half in pair}), pairs[3]) == (6, (None, None))
    # Builds find their events under the hashes that earlier releases have stored.
    assert hashes(pa.array([7]), pa.array(["a"])) == [(-3031114344980479238, -2305865499136152361)]


FEATURES = {"n": "int64", "price": {"type": "float32", "nullable": True}, "bought": "bool"}
TYPES = {"user": "string", "ts": TIME, "paid": TIME}
AGGREGATES = {
    "views": {"op": "count", "window": "1d"},
    "priced": {"op": "count", "window": "2d", "of": "price"},
    "spent": {"op": "sum", "window": "2d", "of": "price", "where": "bought", "known_at": "paid"},
    "orders": {"op": "sum", "window": "1d", "of": "bought"},
    "rate": {"op": "mean", "window": "1d", "of": "bought"},
    "cheapest": {"op": "min", "window": "2d", "of": "price"},
    "latest": {"op": "max", "window": "1d", "of": "paid"},
    "idle": {"op": "since_last", "window": "2d", "where": "bought"},
}


def random_days():
    rng, moments = random.Random(0), [0, 1, HOUR, DAY // 2, DAY - 1]
    return {
        day: [
            {
                "n": 100 * index + n,
                "user": rng.choice(["robot"] * 5 + [*"abcdef", None]),
                "ts": (ts := FIRST + index * DAY + rng.choice(moments)) if n else None,
                "paid": rng.choice([None, ts, ts + HOUR, ts + DAY]) if n else None,
                "price": rng.choice([None, 0.25, 3.5, 2.0**40]),
                "bought": rng.randrange(2),
            }
            for n in range(60)
        ]
        for index, day in enumerate(DAYS)
    }


@pytest.mark.parametrize("engine", ["local", "local, with little memory", "spark"])
def test_a_build_equals_the_reference_across_days(mill, request, monkeypatch, engine):
    if "memory" in engine:
        monkeypatch.setattr(shuffle, "_SORTED_BYTES", 2000)
        monkeypatch.setattr(stages, "_PARTITION_BYTES", 2000)
        for name, value in {"_BATCH_BYTES": 500, "_CHUNKS_PER_RUN": 2, "_MERGED_CHUNKS": 2}.items():
            monkeypatch.setattr(sort, name, value)
    days, spark = random_days(), request.getfixturevalue("spark") if engine == "spark" else None
    for day, events in days.items():
        mill.log(f"{day}/a.jsonl", events)
    source = {"path": f"{mill.logs}/{{date}}", "types": TYPES}
    aggregates = {name: BY_USER | keys for name, keys in AGGREGATES.items()}
    rows = mill.build(FEATURES, DAYS[-1], spark, source=source, aggregates=aggregates).rows

    everything = [event for events in days.values() for event in events]
    for row, found in zip(days[DAYS[-1]], mill.rows("n"), strict=True):
        for name, keys in AGGREGATES.items():
            span, conditions = int(keys["window"][0]) * DAY, ("of", "where", "known_at")
            seen = seen_by(row, everything, span, *map(keys.get, conditions))
            assert_same(found[name], naive(keys["op"], row, seen, keys.get("of")))
    assert (rows.read, rows.written) == (60, 60)
    stored = mill.load().schema.features
    assert {name: (stored[name].type, stored[name].nullable) for name in AGGREGATES} == {
        **dict.fromkeys(["views", "priced", "orders"], ("int64", False)),
        **dict.fromkeys(["rate", "cheapest", "idle"], ("float32", True)),
        **{"spent": ("float32", False), "latest": ("timestamp", True)},
    }


def test_an_event_that_is_filed_just_past_midnight_of_the_windows_first_day_counts(mill):
    mill.log(f"{DAYS[0]}/a.jsonl", [{"n": 0, "user": "a", "ts": FIRST + DAY}])
    mill.log(f"{DAYS[2]}/a.jsonl", [{"n": 1, "user": "a", "ts": FIRST + 2 * DAY}])
    source = {"path": f"{mill.logs}/{{date}}", "types": {"user": "string", "ts": TIME}}
    views = BY_USER | {"op": "count", "window": "1d"}
    mill.build({"n": "int64"}, DAYS[2], source=source, aggregates={"views": views})
    assert mill.rows() == [{"n": 1, "views": 1}]


def test_a_default_counts_as_a_value_and_a_null_does_not(mill):
    mill.log("a.jsonl", [{"user": "a", "ts": n, "x": x} for n, x in enumerate([4, None, 0])])
    features = {"ts": TIME, "user": "string", "x": {"type": "int64", "nullable": True}}
    features["or_0"] = {"type": "int64", "from": "x", "default": 0}
    means = {f"mean_{x}": BY_USER | {"op": "mean", "of": x, "window": "1m"} for x in ("x", "or_0")}
    mill.build(features, aggregates=means)
    assert [mill.rows("ts")[-1][name] for name in means] == [4, 2]


def test_a_row_whose_sum_overflows_is_rejected_and_later_rows_are_right_again(mill):
    values = [2**63 - 1, 1, -5, 0]
    path = mill.log("a.jsonl", [{"user": "a", "ts": n, "x": x} for n, x in enumerate(values)])
    total = BY_USER | {"op": "sum", "of": "x", "window": "1m"}
    features = {"ts": TIME, "user": "string", "x": "int64"}
    rows = mill.build(features, aggregates={"total": total}, max_rejected=0.5).rows
    assert [row["total"] for row in mill.rows("ts")] == [0, 2**63 - 1, 2**63 - 5]
    [reject] = mill.rejects()
    assert (rows.rejected, reject["line"], reject["feature"]) == (1, 3, "total")
    assert reject["file"].endswith(str(path))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"op": "sum"}, "aggregates.a: `op: sum` needs `of`"),
        (
            {"op": "mean", "of": "user"},
            "aggregates.a: a mean needs numbers, and 'user' is a string",
        ),
        ({"op": "sum", "of": "ts"}, "a sum needs numbers"),
        ({"op": "max", "of": "xs"}, "aggregates.a.of: 'xs' must be a single value"),
        ({"op": "max", "of": "nn"}, "aggregates.a.of: 'nn' is not a feature"),
        ({"op": "max", "of": "n", "fill": 0.5}, "aggregates.a: `fill` 0.5 is not a value of type"),
        ({"op": "count", "fill": 0}, "a count is never missing"),
        ({"op": "count", "order": "n"}, "aggregates.a.order: 'n' must be a single timestamp"),
        ({"op": "count", "known_at": "n"}, "aggregates.a.known_at: 'n' must be a single timestamp"),
        ({"op": "count", "window": "0m"}, "give a duration from 1m to 366d"),
    ],
)
def test_a_mistaken_aggregate_is_refused_by_its_key(mill, keys, message):
    features = {"n": "int64", "xs": {"type": "int64", "shape": [None]}}
    with pytest.raises(PipelineError, match=re.escape(message)):
        mill.pipeline(
            features, {"types": TYPES}, aggregates={"a": BY_USER | {"window": "1h"} | keys}
        )


def test_under_group_a_missing_integer_needs_a_fill(mill):
    mill.log("a.jsonl", [{"user": "a", "ts": n, "n": n + 5} for n in range(3)])
    most, source = BY_USER | {"op": "max", "of": "n", "window": "1m"}, {"types": TYPES}
    with pytest.raises(PipelineError, match="give it a `fill`"):
        mill.build({"n": "int64"}, source=source, aggregates={"most": most}, group=BY_USER)
    filled = {"most": most | {"fill": -1}}
    mill.build({"n": "int64"}, source=source, aggregates=filled, group=BY_USER)
    assert mill.rows() == [{"n": [5, 6, 7], "most": [-1, 5, 6]}]

"""Each step by itself, on a DataFrame, with the result read back into Spark."""

import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

import shardmill
from shardmill.engines.choice import LazySpark
from shardmill.ingest.build import build_day
from shardmill.schema.steps import Keyed
from shardmill.steps import STEPS
from shardmill.steps.step import Step, where, with_key_starts

COLUMNS = "user string, ts bigint, n bigint"
EVENTS = [("a", 5, 1), ("a", 1, 2), ("a", 6, 3), ("b", None, 4), ("b", 2, 5), ("a", 9, 6)]
EVENTS += [(None, 1, 7), (None, 2, 8)]
TYPES = {"user": "string", "ts": {"type": "timestamp", "format": "epoch_ms"}}
DAY_MS = 86_400_000


def written(mill, frame, **step):
    pipeline = mill.pipeline({"n": "int64"}, {"types": TYPES}, **step)
    return shardmill.write(frame, pipeline).rows, mill.load().to_spark(frame.sparkSession)


def assert_rows(frame, rows, columns):
    expected = frame.sparkSession.createDataFrame(rows, columns)
    assert_df_equality(frame, expected, ignore_row_order=True, ignore_nullable=True)


def test_dedupe_keeps_the_earliest_and_every_row_with_no_key(mill, spark):
    frame = spark.createDataFrame(EVENTS, COLUMNS)
    rows, kept = written(mill, frame, dedupe={"by": "user", "order": "ts"})
    assert_rows(kept, [(2,), (5,), (7,), (8,)], "n long")
    assert rows.removed == {"dedupe": 4}


def test_group_lists_the_last_events_in_order_and_counts_all(mill, spark):
    frame = spark.createDataFrame(EVENTS, COLUMNS).where("user = 'a'")
    rows, groups = written(mill, frame, group={"by": "user", "order": "ts", "last": 3})
    assert_rows(groups, [([1, 3, 6],)], "n array<long>")
    assert rows.removed == {"group": 3}


def test_history_sees_neither_the_row_nor_its_ties_nor_beyond_its_span(mill):
    times = [5 if ts == 6 else ts for _, ts, _ in EVENTS]
    events = [
        {"user": user, "ts": ts and ts * DAY_MS // 4, "n": n}
        for (user, _, n), ts in zip(EVENTS, times, strict=True)
    ]
    mill.log("a.jsonl", events)
    of_n = {"of": "n", "by": "user", "order": "ts"}
    history = {"two": of_n | {"last": 2}, "near": of_n | {"last": 9, "days": 1}}
    mill.build({"n": "int64"}, source={"types": TYPES}, history=history)
    expected = [(2, [], []), (1, [2], [2]), (3, [2], [2]), (6, [1, 3], [1, 3])]
    expected += [(n, [], []) for n in (4, 5, 7, 8)]
    assert [tuple(row.values()) for row in mill.rows("n")] == sorted(expected)


def test_a_robot_with_a_million_events_gets_its_history(mill, spark):
    spark.range(1_000_000, numPartitions=1).select(
        F.lit("robot").alias("user"),
        F.floor(F.col("id") / 250_000).alias("ts"),
        F.col("id").alias("n"),
    ).write.parquet(str(mill.logs))
    history = {"before": {"of": "n", "by": "user", "order": "ts", "last": 2}}
    mill.build({"n": "int64"}, source={"types": TYPES}, history=history)
    counts = mill.load().to_spark(spark).groupBy("before").count()
    expected = [([], 250_000)] + [([n - 2, n - 1], 250_000) for n in (250_000, 500_000, 750_000)]
    assert_rows(counts, expected, "before array<long>, count long")


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_floats_are_keys_and_orders_by_their_value(mill, kind):
    keys = ["0.0", "-0.0", "nan", "-nan", "1.5", "1.5", "1.5"]
    orders = ["2", "-3", "nan", "inf", "-1", "-2.5", "0"]
    mill.log("a.csv", "n,k,o\n" + "".join(f"{n},{keys[n]},{orders[n]}\n" for n in range(7)))
    types = {"k": kind, "o": kind}
    mill.build({"n": "int64"}, source={"types": types}, dedupe={"by": "k", "order": "o"})
    assert [row["n"] for row in mill.rows("n")] == [1, 3, 5]


def test_a_new_step_is_a_class_its_model_and_a_line_in_the_registry(mill, monkeypatch):
    class Repeats(Step):
        name = "repeats"

        def apply(self, batches):
            return (where(batch, ~starts) for batch, starts in with_key_starts(batches, self.key))

    class Pipeline(shardmill.Pipeline):
        repeats: Keyed | None = None

    monkeypatch.setitem(STEPS, "repeats", Repeats)
    mill.log("a.jsonl", [{"user": user, "n": n} for user, _, n in EVENTS])
    keys = dict(mill.pipeline({"n": "int64"}, {"types": TYPES}))
    rows = build_day(Pipeline(**keys, repeats={"by": "user", "order": "n"}), None, LazySpark()).rows
    assert ([row["n"] for row in mill.rows("n")], rows.removed) == ([2, 3, 5, 6], {"repeats": 4})

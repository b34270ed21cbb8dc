"""Each step alone, on a DataFrame."""

from chispa import assert_df_equality
from pyspark.sql import functions as F

from shardmill.ingest.steps.dedupe import dedupe
from shardmill.ingest.steps.group import group
from shardmill.ingest.steps.history import Lookback, history

COLUMNS = "user string, ts bigint, n bigint"
EVENTS = [("a", 5, 1), ("a", 1, 2), ("a", 5, 3), ("b", None, 4), ("b", 2, 5), ("a", 9, 6)]
EVENTS += [(None, 1, 7), (None, 2, 8)]


def assert_rows(frame, rows, columns):
    expected = frame.sparkSession.createDataFrame(rows, columns)
    assert_df_equality(frame, expected, ignore_row_order=True, ignore_nullable=True)


def test_dedupe_keeps_the_earliest_and_every_row_with_no_key(spark):
    kept = dedupe(spark.createDataFrame(EVENTS, COLUMNS), ["user"], ["ts", "n"], "removed")
    assert_rows(
        kept.select("n", "removed"), [(2, 3), (5, 1), (7, 0), (8, 0)], "n long, removed long"
    )


def test_group_lists_the_last_events_in_order_and_counts_all(spark):
    rows = spark.createDataFrame(EVENTS, COLUMNS).where("user = 'a'")
    groups = group(rows, ["user"], ["ts", "n"], 3, "events", {"count": F.count("*")})
    assert_rows(groups.select("events.n", "count"), [([1, 3, 6], 4)], "n array<long>, count long")


def test_history_sees_neither_the_row_nor_its_ties_nor_beyond_its_span(spark):
    lookbacks = [Lookback("n", "two", last=2), Lookback("n", "near", last=9, span=4)]
    rows = history(spark.createDataFrame(EVENTS, COLUMNS), ["user"], ["ts", "n"], lookbacks)
    expected = [(2, [], []), (1, [2], [2]), (3, [2], [2]), (6, [1, 3], [1, 3])]
    expected += [(n, [], []) for n in (4, 5, 7, 8)]
    assert_rows(
        rows.select("n", "two", "near"), expected, "n long, two array<long>, near array<long>"
    )


def test_a_robot_with_a_million_events_gets_its_history(spark):
    events = spark.range(1_000_000).select(
        F.lit("robot").alias("user"),
        F.floor(F.col("id") / 250_000).alias("ts"),
        F.col("id").alias("n"),
    )
    rows = history(events, ["user"], ["ts", "n"], [Lookback("n", "before", last=2)])
    expected = [([], 250_000)] + [([n - 2, n - 1], 250_000) for n in (250_000, 500_000, 750_000)]
    assert_rows(rows.groupBy("before").count(), expected, "before array<long>, count long")

"""Parquet files and DataFrames give the values that Spark sees in them."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.engines.spark.engine import settings

LIST = {"shape": [None]}


def test_times_in_maps_and_beside_int96_ones_keep_their_zones(mill, spark):
    instant, clock = "TIMESTAMP '2026-01-01 00:00:00Z'", "TIMESTAMP_NTZ '2026-01-01 00:00:00'"
    query = f"SELECT map('k', {instant}) m, named_struct('a', {instant}, 'b', {clock}) s"
    spark.sql(query).write.parquet(str(mill.logs))
    features = {name: {"type": "timestamp", "from": name} for name in ("m.k", "s.a", "s.b")}
    mill.build(features, source={"timezone": "Europe/Paris"})
    midnight = 1_767_225_600_000
    assert mill.rows() == [{"m.k": midnight, "s.a": midnight, "s.b": midnight - 3_600_000}]


@pytest.mark.parametrize("kind", ["INT96", "TIMESTAMP_MICROS"])
def test_dates_in_the_legacy_calendar_are_read_as_spark_reads_them(mill, spark, kind):
    days = ["0001-01-02", "1000-03-01", "1582-10-04", "1582-10-15", "1850-06-01", "2026-01-01"]
    legacy = {
        f"spark.sql.parquet.{key}RebaseModeInWrite": "LEGACY" for key in ("datetime", "int96")
    }
    frame = spark.sql(f"SELECT explode(array({str(days)[1:-1]})) text")
    with settings(spark, legacy | {"spark.sql.parquet.outputTimestampType": kind}):
        frame.selectExpr("date(text) d", "timestamp(text) ts").write.parquet(str(mill.logs))
    read = spark.read.parquet(str(mill.logs))
    expected = read.selectExpr("unix_date(d) * 86400000L d", "unix_millis(ts) ts").collect()
    mill.build({"d": "timestamp", "ts": "timestamp"})
    assert mill.rows("d") == [row.asDict() for row in sorted(expected)]


def test_a_variant_is_read_at_any_depth_from_a_frame_and_from_its_files(mill, spark):
    texts = ['{"a": 1, "b": [{"c": "x"}], "d": 1.10}', '{"a": "2", "b": [], "e": 5}'] * 5
    frame = spark.sql(
        f"SELECT parse_json(explode) v FROM (SELECT explode(array({str(texts)[1:-1]})) explode)"
    )
    frame = frame.selectExpr("named_struct('v', v) s", "array(v) vs", """parse_json('"q"') top""")
    features = {
        "a": {"type": "int64", "from": "s.v.a", "optional": True, "default": -1},
        "c": {"type": "string", "from": "s.v.b.c", "optional": True} | LIST,
        "d": {"type": "string", "from": "s.v.d", "optional": True, "default": ""},
        "e": {"type": "int64", "from": "vs.e", "optional": True, "nulls": "drop"} | LIST,
        "top": "string",
    }
    expected = [
        *[{"a": 1, "c": ["x"], "d": "1.10", "e": [], "top": "q"}] * 5,
        *[{"a": 2, "c": [], "d": "", "e": [5], "top": "q"}] * 5,
    ]
    shardmill.write(frame, mill.pipeline(features))
    assert mill.rows("a") == expected
    frame.write.parquet(str(mill.logs))
    mill.build(features)
    assert mill.rows("a") == expected


def test_a_map_of_structs_gives_a_field_of_each_value(mill):
    kind = pa.map_(pa.string(), pa.struct({"price": pa.int64()}))
    mill.log(
        "a.parquet", pa.table({"m": pa.array([[("a", {"price": 1}), ("b", {"price": 2})]], kind)})
    )
    prices = {"type": "int64", "from": "m.price", "entries": "values", "optional": True} | LIST
    mill.build({"prices": prices, "b": {"type": "int64", "from": "m.b.price"}})
    assert mill.rows() == [{"prices": [1, 2], "b": 2}]


def test_decimals_and_times_as_text_are_plain_and_the_same_in_every_zone(mill):
    moment = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
    for number, (zone, text) in enumerate({"UTC": "0", "Asia/Tokyo": "1e-9"}.items()):
        columns = {
            "m": pa.array([Decimal(text)], pa.decimal128(20, 10)),
            "ts": pa.array([moment], pa.timestamp("us", zone)),
        }
        mill.log(f"{number}.parquet", pa.table(columns))
    mill.build({"m": "string", "ts": "string"})
    assert mill.rows("m") == [
        {"m": m, "ts": "2026-01-01 00:00:00.000000Z"} for m in ("0.0000000000", "0.0000000010")
    ]


def test_a_footer_that_counts_no_rows_does_not_hide_those_of_the_row_groups(mill):
    path = mill.log("a.parquet", pa.table({"id": range(5)}))
    # Field 3 of the footer is that count, and the list of row groups follows it.
    path.write_bytes(path.read_bytes().replace(b"\x16\x0a\x19\x1c", b"\x16\x00\x19\x1c"))
    assert pq.read_metadata(path).num_rows == 0
    mill.build({"id": "int64"})
    assert mill.rows("id") == [{"id": number} for number in range(5)]


def test_parquet_columns_with_one_name_or_a_field_s_path_are_told_apart(mill):
    columns = {"n": [1], "a": [{"b": 2, "c": 3}], "a.b": [4], "again": [5]}
    mill.log("a.parquet", pa.table(columns).rename_columns(["n", "a", "a.b", "n"]))
    paths = {"first": "n_1", "second": "n_2", "dotted": "`a.b`"}
    mill.build({name: {"type": "int64", "from": path} for name, path in paths.items()})
    assert mill.rows() == [{"first": 1, "second": 5, "dotted": 4}]

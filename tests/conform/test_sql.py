import datetime as dt
import warnings
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from shardmill.conform.spark_sql import translate
from shardmill.conform.sql import evaluate
from shardmill.errors import InputError, PipelineError

EVENTS = [
    {"id": 1, "event": "click", "clicks": "2", "device": {"os": "ios"}, "price": 0.1},
    {"id": 2, "event": "view", "clicks": 0, "device": {"os": "web"}, "price": 3},
    {"event": "heartbeat"},
    {"id": 4},
]
TYPES = {"types": {"event": "string", "clicks": "int64", "device.os": "string"}}


def test_where_filters_before_features_are_required_and_null_filters_too(mill):
    mill.log("a.jsonl", EVENTS)
    features = {
        "id": "int64",
        "price": "float32",
        "ctr": {"type": "float32", "expr": "clicks >= 1"},
        "os": {"type": "string", "expr": "upper(device.os) -- shouted"},
        "cheap": {"type": "bool", "expr": "PRICE = 0.1"},
    }
    rows = mill.build(features, source=TYPES, where="event <> 'heartbeat'").rows
    assert (rows.read, rows.written, rows.filtered, rows.rejected) == (4, 2, 2, 0)
    assert [(r["ctr"], r["os"], r["cheap"]) for r in mill.rows("id")] == [
        (1, "IOS", 1),
        (0, "WEB", 0),
    ]


def test_a_row_is_rejected_when_its_column_or_its_expression_fails(mill):
    rows = [{"n": 1, "s": "5"}, {"n": 1.5, "s": "5"}, {"n": 1, "s": "x"}, {"n": 1, "s": None}]
    mill.log("a.jsonl", rows)
    feature = {"type": "int64", "expr": "n + s::INT", "default": -1}
    mill.build({"v": feature}, source={"types": {"n": "int64", "s": "string"}}, max_rejected=1)
    assert mill.rows("v") == [{"v": -1}, {"v": 6}]
    assert [(r["line"], r["feature"]) for r in mill.rejects()] == [(2, "n"), (3, "v")]


def test_json_in_a_csv_cell_is_reached_through_expr(mill):
    mill.log("a.csv", 'id,payload\n1,"{""a"": {""b"": 2}, ""tags"": [""x""]}"\n2,oops\n')
    features = {
        "b": {"type": "int64", "expr": "payload->'a'->>'b'"},
        "tags": {"type": "string", "shape": [None], "expr": "payload->'$.tags'"},
    }
    mill.build(features, source={"types": {"payload": "string"}}, max_rejected=0.5)
    assert mill.rows() == [{"b": 2, "tags": ["x"]}]


def test_parquet_columns_bring_their_own_types(mill):
    mill.log("a.parquet", pa.table({"xs": [[1, 2]], "d": [{"os": "ios"}], "odd name": [3]}))
    expr = 'list_transform(xs, lambda x: x * "odd name" + len(d.os))'
    mill.build({"v": {"type": "int64", "shape": [None], "expr": expr}})
    assert mill.rows() == [{"v": [6, 9]}]


def test_times_in_sql_are_in_the_sources_zone(mill):
    mill.log("a.jsonl", [{"ts": "2024-01-01T23:30:00Z"}])
    features = {"ts": "timestamp", "hour": {"type": "int64", "expr": "hour(ts)"}}
    mill.build(features, source={"timezone": "Asia/Tokyo"})
    assert mill.rows()[0]["hour"] == 8


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("price > 1", r"types: \{price: string\}"),
        ("id >", "where: syntax error|where: .*[Pp]arser"),
        ("id > 1; DROP TABLE t", "one SQL expression"),
        ("nope(id)", "nope"),
        ("random() < 0.5", "rerun"),
        ("list_filter([id], x -> x > 1) = []", "where: .*lambda x"),
        ("id + 1", "true or false"),
        ("id IN (SELECT 1 FROM read_csv('a.csv'))", "where: "),
    ],
)
def test_wrong_sql_is_a_pipeline_error(mill, where, message):
    mill.log("a.jsonl", EVENTS)
    with pytest.raises(PipelineError, match=message):
        mill.build({"id": "int64"}, where=where)


def test_a_typo_in_where_does_not_quietly_filter_every_row(mill):
    mill.log("a.jsonl", EVENTS)
    with pytest.raises(InputError, match="Did you mean 'event'"):
        mill.build({"id": "int64"}, source={"types": {"evnt": "string"}}, where="evnt = 'click'")


TABLE = {"x": [100.0], "items": [[5, 6]], "s": ["aa"], "none": pa.array([None], pa.string())}


def value_of(mill, expr, **keys):
    mill.log("a.parquet", pa.table(TABLE | {"day": [dt.date(2026, 1, 4)]}))
    mill.build({"v": {"type": "string", "expr": expr, "default": "NULL"}}, **keys)
    return mill.rows()[0]["v"]


@pytest.mark.parametrize(
    ("expr", "spark", "duckdb"),
    [
        ("round(log(x), 1)", "4.6", "2"),
        ("items[1]", "6", "5"),
        ("dayofweek(day)", "1", "0"),
        ("extract(dow FROM day)", "1", "0"),
        ("concat(s, none)", "NULL", "aa"),
        ("CAST(1.5 AS INT)", "1", "2"),
        ("CAST(x / 8 + 1 AS INT)", "13", "14"),
        ("regexp_replace(s, 'a', 'b')", "bb", "ba"),
        ('"s"', "s", "aa"),
        ("len('\\n')", "1", "2"),
        ("3 ^ 2", "1", "9"),
        ("ln(x - 100)", "NULL", "-inf"),
    ],
)
def test_sql_with_two_meanings_needs_its_dialect_named(mill, expr, spark, duckdb):
    with pytest.raises(PipelineError, match=r"in Spark, and .* in DuckDB.*`sql: spark`"):
        value_of(mill, expr)
    assert not mill.out.exists() or not list(mill.out.rglob("*.json"))
    assert (value_of(mill, expr, sql="spark"), value_of(mill, expr, sql="duckdb")) == (
        spark,
        duckdb,
    )


@pytest.mark.parametrize(
    ("expr", "value"),
    [
        ("round(ln(x), 1)", "4.6"),
        ("CAST(floor(x / 8) AS INT)", "12"),
        ("upper(s) || trim(BOTH 'a' FROM 'aba')", "AAb"),
        ("list_sum(items)", "11"),
        ("map(['k'], [1])['k']", "1"),
        ("date_trunc('month', day)::DATE", "2026-01-01"),
    ],
)
def test_sql_with_one_meaning_needs_no_dialect(mill, expr, value):
    assert value_of(mill, expr) == value


@pytest.mark.parametrize("sql", [None, "duckdb", "spark"])
@pytest.mark.parametrize("expr", ["now()", "current_date", "year(today())", "age(day)", "*"])
def test_the_clock_and_a_star_are_refused(mill, sql, expr):
    with pytest.raises(PipelineError, match=r"features\.v\.expr: "):
        value_of(mill, expr, sql=sql)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_sql_sees_a_value_before_its_feature_cuts_pads_or_fills_it(mill, name):
    rows = [{"items": [1, None, 3], "n": -9}, {"items": [], "n": 1}, {"items": [4], "n": 2}]
    mill.log(name, rows if name == "a.jsonl" else pa.Table.from_pylist(rows))
    features = {
        "items": {"type": "int64", "shape": [2], "pad": True, "truncate": True, "nulls": "drop"},
        "n": {"type": "int64", "missing": -9, "default": 0},
        "size": {"type": "int64", "expr": "len(items)"},
        "twice": {"type": "int64", "expr": "2 * n", "default": -1},
    }
    mill.build(features)
    assert [(row["size"], row["twice"]) for row in mill.rows("n")] == [(3, -1), (0, 2), (1, 4)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize(("features", "expr"), [("aA", "a - A"), ("a", "a - A"), ("a", "A + 0")])
def test_columns_that_differ_in_case_are_never_taken_for_one(mill, name, features, expr):
    rows = [{"a": 5, "A": 3}]
    mill.log(name, rows if name == "a.jsonl" else pa.Table.from_pylist(rows))
    with pytest.raises(PipelineError, match=r"cannot tell the columns '[aA]' and '[aA]' apart"):
        mill.build(dict.fromkeys(features, "int64") | {"v": {"type": "int64", "expr": expr}})
    source = {"types": {"other": {"type": "int64", "from": "A"}}}
    mill.build({"a": "int64", "v": {"type": "int64", "expr": "a - other"}}, source=source)
    assert mill.rows() == [{"a": 5, "v": 2}]


def test_a_translation_that_failed_is_not_tried_for_each_batch(monkeypatch):
    tried, real = [], translate.translate
    monkeypatch.setattr(translate, "translate", lambda *given: tried.append(given) or real(*given))
    for count in (1, 2, 3):
        columns = {"n": pa.array([7] * count)}
        [(values, _)] = evaluate({"where": "round(list_sum([n]))"}, columns, count, "UTC", None)
        assert values.to_pylist() == [7] * count
    assert len(tried) == 1


def test_threads_evaluate_their_own_rows_and_leave_the_warnings_alone():
    def found(number):
        sql = f"regexp_extract(s, '[a||~~+--]({number})')"  # Python would warn of this set.
        return evaluate({"v": sql}, {"s": pa.array([f"~{number}"])}, 1, "UTC", "spark")[0][0][0]

    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert [str(text) for text in pool.map(found, range(40))] == list(map(str, range(40)))
    assert warnings.filters == filters

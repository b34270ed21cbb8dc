import pyarrow as pa
import pytest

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

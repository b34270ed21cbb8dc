"""SQL that names a history or an aggregate."""

import re

import pyarrow as pa
import pytest

import shardmill
from shardmill.errors import InputError, PipelineError
from shardmill.ingest import stages
from shardmill.schema.sql_text import and_parts, bare_names
from shardmill.sources import splits

BY_USER = {"by": "user", "order": "ts"}
FEATURES = {"user": "string", "ts": {"type": "timestamp", "format": "epoch_ms"}, "item": "int64"}
STEPS = {
    "history": {"recent": BY_USER | {"of": "item", "last": 2}},
    "aggregates": {
        "views": BY_USER | {"op": "count", "window": "1h"},
        "idle": BY_USER | {"op": "since_last", "window": "1h"},
        "item_views": {"by": "item", "order": "ts", "op": "count", "window": "1h"},
    },
}
EVENTS = [
    {"user": user, "ts": 1000 * n, "item": item}
    for n, (user, item) in enumerate(zip("aabaaba", [1, 2, 1, 1, 3, 1, 2], strict=True))
]


def computed(kind, expr, **keys):
    return {"type": kind, "expr": expr} | keys


def column(mill, name):
    return [row[name] for row in mill.rows("ts")]


@pytest.mark.parametrize("engine", ["local", "spark"])
def test_features_are_made_of_histories_aggregates_and_source_columns(mill, request, engine):
    mill.log("a.jsonl", EVENTS)
    derived = {
        "share": computed("float32", "item_views / (Views + 1)"),
        "seen": computed("bool", "array_contains(recent, ITEM)"),
        "pause": computed("float32", "idle * 2", nullable=True),
    }
    spark = request.getfixturevalue("spark") if engine == "spark" else None
    for dialect in ("spark", "duckdb", None)[: 1 if spark else 3]:
        mill.build(derived | FEATURES, None, spark, True, sql=dialect, **STEPS)
        assert column(mill, "share") == pytest.approx([0, 0, 1, 2 / 3, 0, 3 / 2, 1 / 5])
        assert column(mill, "seen") == [0, 0, 0, 1, 0, 1, 0]
        assert column(mill, "pause") == [None, 2, None, 4, 2, 6, 4]


def test_source_columns_have_the_types_that_other_sql_sees(mill):
    table = pa.Table.from_pylist(EVENTS[:2])
    table = table.append_column("kind", pa.array(["x", "y"]).dictionary_encode())
    for name, width in (("a", "int32"), ("b", "int64")):
        mill.log(f"{name}.parquet", table.append_column("size", pa.array([1, 2], width)))
    text = "concat(kind, size, '/', year(ts), '/', views)"
    source = {"types": {"ts": FEATURES["ts"]}}
    mill.build(FEATURES | {"text": computed("string", text)}, source=source, sql="spark", **STEPS)
    assert column(mill, "text") == ["x1/1970/0"] * 2 + ["y2/1970/2"] * 2


def test_a_source_column_whose_types_clash_is_refused(mill):
    for name, sizes in (("a", [1, 2]), ("b", ["1", "2"])):
        table = pa.Table.from_pylist(EVENTS[:2]).append_column("size", pa.array(sizes))
        mill.log(f"{name}.parquet", table)
    with pytest.raises(InputError, match=r"size.*declare its type"):
        mill.build(FEATURES | {"x": computed("string", "size || views")}, sql="duckdb", **STEPS)


def test_the_parts_of_where_that_name_an_aggregate_leave_the_events_alone(mill):
    mill.log("a.jsonl", EVENTS)
    rows = mill.build(FEATURES, where="views >= 2 AND item BETWEEN 1 AND 2", **STEPS).rows
    assert [(row["ts"], row["views"], row["recent"]) for row in mill.rows("ts")] == [
        *[(3000, 2, [1, 2]), (6000, 3, [2, 1])]
    ]
    assert (rows.filtered, rows.written) == (5, 2)


def test_rows_on_which_it_fails_are_rejected_with_their_file_and_line(mill, monkeypatch):
    monkeypatch.setattr(stages, "_PARTITION_BYTES", 500)
    monkeypatch.setattr(splits, "_MOST_TASK_BYTES", 500)
    events = [{"user": f"u{n % 20}", "ts": n, "item": n} for n in range(60)]
    mill.log("a.jsonl", [*events[:10], "bad", *events[10:30]])
    mill.log("b.jsonl", events[30:])
    features = FEATURES | {
        "pause": computed("float32", "idle"),
        "n": computed("int64", "views / 2"),
    }
    rows = mill.build(features, sql="spark", max_rejected=1, **STEPS).rows
    assert (rows.rejected, column(mill, "item")) == (41, list(range(40, 60)))
    assert [(r["file"][-7:], r["line"], r["feature"]) for r in mill.rejects()] == [
        *(("a.jsonl", n, None if n == 11 else "pause" if n < 22 else "n") for n in range(1, 32)),
        *(("b.jsonl", n, "n") for n in range(1, 11)),
    ]
    with pytest.raises(InputError, match="'pause' has no value"):
        mill.build(features, sql="spark", **STEPS)


def test_a_dataframes_rows_are_rejected_there_too(mill, spark):
    features = FEATURES | {"pause": computed("float32", "idle")}
    frame = spark.createDataFrame(EVENTS, "user string, ts long, item long")
    rows = shardmill.write(frame, mill.pipeline(features, max_rejected=1, **STEPS)).rows
    assert (rows.rejected, column(mill, "pause")) == (2, [1, 2, 1, 3, 2])
    assert all(reject["file"].startswith("the DataFrame, partition") for reject in mill.rejects())


def test_group_lists_them_and_sample_follows(mill):
    mill.log("a.jsonl", [event | {"y": 1} for event in EVENTS])
    features = FEATURES | {"pause": computed("int64", "idle", default=-1)}
    features["y"] = {"type": "bool", "role": "label"}
    keys = {"group": BY_USER | {"context": "y"}, "sample": {"label": "y", "negatives": 0.5}}
    mill.build(features, **keys, **STEPS)
    assert [row["pause"] for row in mill.rows("user")] == [[-1, 1, 2, 1, 2], [-1, 3]]


def test_a_declared_source_column_comes_before_a_history_of_its_name(mill):
    mill.log("a.jsonl", [event | {"views": 9} for event in EVENTS])
    source = {"types": {"views": "int64"}}
    mill.build(FEATURES | {"own": computed("int64", "views")}, source=source, **STEPS)
    assert column(mill, "own") == [9] * len(EVENTS)


def test_a_mistake_in_it_shows_before_any_task_runs(mill, monkeypatch):
    mill.log("a.jsonl", EVENTS)
    monkeypatch.delattr(stages, "StepTask")
    with pytest.raises(PipelineError, match=r"features\.x\.expr: .*upper"):
        mill.build(FEATURES | {"x": computed("string", "upper(recent)")}, sql="duckdb", **STEPS)


COUNT = BY_USER | {"op": "count", "window": "1h"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"aggregates": {"views": COUNT | {"of": "busy"}}},
            "views.of: 'busy' is made of this very",
        ),
        ({"aggregates": {"views": COUNT | {"where": "views > 1"}}}, "which is a cycle"),
        ({"aggregates": {"views": COUNT | {"where": "BUSY = 1"}}}, "which is a cycle"),
        ({"history": {"h": BY_USER | {"of": "views", "last": 1}}}, "history.h.of: 'views' comes"),
        ({"dedupe": {"by": "busy"}}, "dedupe: 'busy' comes from `aggregates.views`"),
        ({"group": {"by": "views", "order": "ts"}}, "group: 'views' comes from"),
        ({"splits": {"column": "busy"}}, "splits.column: 'busy' comes from"),
        ({"sample": {"label": "busy", "negatives": 0.5}}, "sample: 'busy' comes from"),
        ({"history": {"views": BY_USER | {"of": "item", "last": 1}}}, "has this name already"),
    ],
)
def test_what_cannot_wait_for_an_aggregate_is_refused(mill, keys, message):
    features = FEATURES | {"busy": computed("int64", "views", role="label")}
    with pytest.raises(PipelineError, match=re.escape(message)):
        mill.pipeline(features, **{"aggregates": {"views": COUNT}} | keys)


@pytest.mark.parametrize("dialect", ["spark", "duckdb"])
@pytest.mark.parametrize(
    "parts",
    [
        ["a OR b AND c"],
        ["a AND b OR c"],
        ["(a OR b)", "NOT c", "d = 'x AND y OR z'"],
        ["a NOT BETWEEN 1 AND 2", "b BETWEEN (c AND d) AND 3"],
        ["CASE WHEN a AND b OR c THEN t.end ELSE f(d AND e) END", "x[a AND b]", "t.or"],
        ["a /* OR */", "b -- OR it's\n= 'é'", "c"],
    ],
)
def test_where_is_cut_only_at_its_own_ands(dialect, parts):
    assert list(and_parts(" and ".join(parts), dialect)) == parts


def test_texts_fields_and_functions_name_no_aggregate():
    names = {"a", "b", "c", "d", "e f", "t"}
    assert bare_names("""'a' || t.b || c(D) || `e f` || "a" """, "spark") & names == {"d", "e f"}
    assert bare_names("""$$a$$ || t.b || c(D) || "e f" """, "duckdb") & names == {"d", "e f"}

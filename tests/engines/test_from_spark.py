"""A DataFrame in, with no feature listed."""

import datetime as dt
import math

import pytest
import tensorflow as tf
from chispa import assert_df_equality
from pyspark.ml.linalg import Matrices, SparseVector, Vectors
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

import shardmill
from shardmill.errors import PipelineError

# Each column as Spark makes it, and then each feature as it should come back.
EVERY_TYPE = {
    "tiny": ("-3Y", {"tiny": "-3L"}),
    "small": ("300S", {"small": "300L"}),
    "whole": ("70000", {"whole": "70000L"}),
    "least": ("-9223372036854775808L", {"least": "-9223372036854775808L"}),
    "single": ("1.5F", {"single": "1.5F"}),
    "double": ("0.1D", {"double": "0.1F"}),
    "price": ("cast(12.34 as decimal(10, 2))", {"price": "12.34F"}),
    "key": ("cast(9007199254740993 as decimal(20, 0))", {"key": "9007199254740993L"}),
    "flag": ("true", {"flag": "1L"}),
    "text": ("'é😀'", {"text": "'é😀'"}),
    "empty": ("''", {"empty": "''"}),
    "collated": ("'Ab' collate utf8_lcase", {"collated": "'Ab'"}),
    "blob": ("x'fff0'", {"blob": "x'fff0'"}),
    "day": ("date'2024-01-01'", {"day": "1704067200000L"}),
    "instant": ("timestamp'2024-01-01 23:30:00+02:00'", {"instant": "1704144600000L"}),
    "clock": ("timestamp_ntz'2024-01-01 21:30:00'", {"clock": "1704144600000L"}),
    "nothing": ("null", {"nothing": "cast(null as string)"}),
    "variant": ("""parse_json('{"a": [1, "x"]}')""", {"variant": """'{"a":[1,"x"]}'"""}),
    "with.dot": ("5", {"with.dot": "5L"}),
    "s": (
        "named_struct('a', 1, 'b', named_struct('c', 'x'), 'd.e', 2)",
        {"s_a_2": "1L", "s_b_c": "'x'", "s_d_e": "2L"},
    ),
    "s.a": ("8", {"s.a": "8L"}),
    "s_a": ("9", {"s_a": "9L"}),
    "items": ("array(1, 2)", {"items": "array(1L, 2L)"}),
    "grid": ("array(array(1, 2), array())", {"grid": "array(array(1L, 2L), array())"}),
    "events": (
        "array(named_struct('a', 1, 't', 'x'), named_struct('a', 2, 't', 'y'))",
        {"events_a": "array(1L, 2L)", "events_t": "array('x', 'y')"},
    ),
    "m": ("map('a', 1.5D)", {"m_keys": "array('a')", "m_values": "array(1.5F)"}),
    "ms": (
        "map(1, named_struct('x', 7))",
        {"ms_keys": "array(1L)", "ms_values_x": "array(7L)"},
    ),
    "ml": ("map('a', array(1, 2))", {"ml_keys": "array('a')", "ml_values": "array(array(1L, 2L))"}),
    "mm": (
        "map('a', map('b', 3))",
        {
            "mm_keys": "array('a')",
            "mm_values_keys": "array(array('b'))",
            "mm_values_values": "array(array(3L))",
        },
    ),
}


def unless_second(sql, otherwise="null"):
    return F.expr(f"if(id = 1, {otherwise}, {sql})")


def test_every_type_comes_back_and_so_does_a_null_of_it(spark, mill):
    rows = spark.range(2)
    frame = rows.select("id", *(unless_second(v).alias(k) for k, (v, _) in EVERY_TYPE.items()))
    expected = [
        unless_second(sql, "array()" if sql.startswith("array") else "null").alias(name)
        for _, features in EVERY_TYPE.values()
        for name, sql in features.items()
    ]
    shardmill.write(frame, output=mill.out)
    stored = mill.load().to_spark(spark).orderBy("id")
    assert_df_equality(stored, rows.select("id", *expected), ignore_nullable=True)

    records = next(iter(tf.data.TFRecordDataset(mill.load().files()).batch(2)))
    parsed = tf.io.parse_example(records, shardmill.feature_spec(frame.schema))
    first = parsed["id"].numpy().argmin()
    assert sorted(parsed) == sorted(stored.columns)
    assert float(parsed["price"][first]) == pytest.approx(12.34)
    assert math.isnan(parsed["price"][1 - first])
    assert parsed["grid"][first].to_list() == [[1, 2], []]


def test_a_vector_is_dense_or_stays_sparse(spark, mill):
    rows = [(0, SparseVector(2**18, {7: 1.5, 9: 2.0})), (1, Vectors.dense([3.0, 0.0]))]
    frame = spark.createDataFrame(rows, ["id", "v"])
    sparse = {f"v_{part}": {"from": "v", "entries": part} for part in ("keys", "values")}
    manifest = shardmill.write(frame, output=mill.out, features=sparse)
    assert mill.rows("id") == [
        {"id": 0, "v_keys": [7, 9], "v_values": [1.5, 2.0]},
        {"id": 1, "v_keys": [0, 1], "v_values": [3.0, 0.0]},
    ]
    assert manifest.splits["train"][0].bytes < 300
    shardmill.write(frame, output=mill.out)
    assert [row["v"] for row in mill.rows("id")] == [list(v.toArray()) for _, v in rows]


def test_one_error_lists_each_column_that_cannot_be_stored(spark):
    frame = spark.createDataFrame([(Matrices.dense(1, 1, [1]),)], ["matrix"]).selectExpr(
        "matrix", "1 as fine", "named_struct('wait', interval 2 days) as s", "1 as a", "2 as a"
    )
    with pytest.raises(PipelineError) as refusal:
        shardmill.feature_spec(frame.schema)
    assert str(refusal.value).splitlines()[1:-1] == [
        "  matrix: is an ML matrix: make it an array of arrays, with a UDF",
        "  s.wait: has the type interval day: cast it to bigint, which counts its last unit",
        "  a: needs a name of its own: use toDF",
    ]
    without = dict.fromkeys(["matrix", "s", "a"])
    assert list(shardmill.feature_spec(frame.schema, features=without)) == ["fine"]


def test_features_adjust_rename_add_and_leave_out(spark):
    schema = StructType.fromDDL(
        "id long not null, clicked boolean, w int, price double, v array<double>, secret string"
    )
    features = {
        "label": {"from": "clicked", "role": "label"},
        "w": {"role": "weight"},
        "price": {"default": -1},
        "v": {"shape": [4]},
        "secret": None,
        "dear": {"type": "bool", "expr": "price > 5"},
    }
    assert shardmill.Pipeline.from_spark(schema, features=features).to_dict()["features"] == {
        "id": {"type": "int64"},
        "w": {"type": "float32", "role": "weight"},
        "price": {"type": "float32", "default": -1},
        "v": {"type": "float32", "shape": (4,)},
        "label": {"type": "bool", "from": "clicked", "role": "label"},
        "dear": {"type": "bool", "expr": "price > 5"},
    }
    assert shardmill.Pipeline.from_spark(StructType.fromDDL("v variant not null")).schema.nullable
    with pytest.raises(PipelineError, match="give keys by name"):
        shardmill.Pipeline.from_spark(schema, features=["id"])
    for typo in ({"role": "label"}, None):
        with pytest.raises(PipelineError, match="Did you mean 'clicked'"):
            shardmill.Pipeline.from_spark(schema, features={"click": typo})


def test_a_null_label_rejects_its_row_and_that_is_said(spark, mill, caplog):
    frame = spark.createDataFrame([(1, True), (2, None)], "id long, clicked boolean")
    shardmill.write(frame, output=mill.out, features={"clicked": {"role": "label"}}, max_rejected=1)
    assert mill.rows() == [{"id": 1, "clicked": 1}]
    assert "Some rows were rejected" in caplog.text


def test_a_column_stays_nullable_on_a_day_when_spark_knows_that_it_is_not(spark, mill):
    for day, value in {"2026-01-01": "nullif(1, 1)", "2026-01-02": "0"}.items():
        shardmill.write(spark.sql(f"select {value} as n"), output=mill.out, date=day)
    assert mill.rows() == [{"n": None}, {"n": 0}]


def test_strings_keep_their_bytes_and_their_nulls(spark, mill):
    values = [None, b"", b"\xff", b"\xff" * 70, "é".encode() * 40, b"\xff\xc0\x93", b"12345678"]
    rows = [(n, *(values[(n + k) % 7] for k in range(4))) for n in range(50)]
    frame = spark.createDataFrame(rows, "id long, a binary, b binary, c binary, d binary")
    texts = frame.withColumns({name: F.col(name).cast("string") for name in "abcd"})
    shardmill.write(texts, output=mill.out, features=dict.fromkeys("abcd", "bytes"))
    assert [tuple(row.values()) for row in mill.rows("id")] == rows


def test_a_transform_may_be_a_function_that_holds_a_dataframe(spark, mill):
    names = spark.createDataFrame([(1, "one")], "id long, name string")
    mill.log("a.jsonl", [{"id": 1}, {"id": 2}])

    def named(frame, context):
        return frame.join(names, "id").withColumn("day", F.lit(str(context.date)))

    features = {"id": "int64", "name": "string", "day": "string"}
    manifest = mill.build(features, "2026-01-01", spark, transform=named)
    assert mill.rows() == [{"id": 1, "name": "one", "day": "2026-01-01"}]
    assert manifest.rows.removed == {"transform": 1}

    output = mill.folder / "other"
    shardmill.write(spark.range(3), output=output, transform=lambda frame: frame.join(names, "id"))
    assert list(shardmill.load(output)) == [{"id": 1, "name": "one"}]


def test_write_takes_a_pipeline_or_its_keys(spark, mill):
    with pytest.raises(PipelineError, match="pass output="):
        shardmill.write(spark.range(1))
    with pytest.raises(PipelineError, match="not both"):
        shardmill.write(spark.range(1), mill.pipeline({"id": "int64"}), output=mill.out)


def test_a_pipeline_survives_its_file(spark, mill):
    schema = StructType.fromDDL("id long, ts timestamp, `a: b\n😀` double, m map<string, int>")
    pipeline = shardmill.Pipeline.from_spark(
        schema,
        features={"id": {"fill": -1}, "x": {"type": "float32", "default": math.inf}},
        source={"path": f"{mill.logs}/{{date}}", "day": "ts", "lateness": "2h"},
        where="id <> 1 -- 'not' \"one\"",
        splits={"by": "ts", "until": {"train": dt.date(2026, 1, 1), "eval": None}},
        transform="math:sqrt",
        output=mill.out,
    )
    (path := mill.folder / "other name.yaml").write_text(
        pipeline.replace(transform=math.sqrt).to_yaml()
    )
    assert shardmill.Pipeline.from_file(path) == pipeline
    with pytest.raises(PipelineError, match="top level of a module"):
        pipeline.replace(transform=lambda frame: frame).to_yaml()

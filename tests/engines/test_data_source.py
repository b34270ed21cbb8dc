"""The `shardmill` data source, against Spark and TensorFlow's own parser."""

import datetime as dt
import json
import os
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import tensorflow as tf
from chispa import assert_df_equality
from pyspark import TaskContext
from pyspark.errors import AnalysisException
from pyspark.sql.datasource import CaseInsensitiveDict
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from shardmill.engines.spark.data_source import Shardmill, register
from shardmill.errors import DatasetError, InputError, PipelineError
from shardmill.infer import record_files
from support.tfrecords import example, parse_with, read, snapshot, write

COLUMNS = "id int, n bigint, x double, price decimal(10,2), s string, b binary, tags array<string>"
ROWS = [
    (1, -(2**63), 0.5, Decimal("12.34"), "é", b"\xff", ["a", ""]),
    (2, None, None, None, None, None, None),
    (3, 0, 0.0, Decimal("0.00"), "", b"", []),
]
RECORDS = [
    example(id=1, n=-(2**63), x=0.5, price=12.34, s="é", b=b"\xff", tags=["a", ""]),
    example(id=2),
    example(id=3, n=0, x=0.0, price=0.0, s="", b=b"", tags=[]),
]


@pytest.fixture
def source(spark):
    register(spark)
    return Source(spark)


class Source:
    """`save` and `load` make Spark's calls in this process, which is much quicker than a job."""

    def __init__(self, spark):
        self.spark = spark

    def _schema(self, columns):
        return columns if isinstance(columns, StructType) else StructType.fromDDL(columns)

    def save(self, path, columns, rows, *, overwrite=False, **options):
        schema, options = self._schema(columns), CaseInsensitiveDict(path=str(path), **options)
        rows = [dict(zip(schema.names, row, strict=True)) for row in rows]
        batch = pa.RecordBatch.from_pylist(rows, to_arrow_schema(schema, timezone="UTC"))
        writer = Shardmill(options).writer(schema, overwrite)
        try:
            writer.commit([writer.write(iter([batch[:1], batch[1:]]))])
        except Exception:
            writer.abort([])
            raise

    def load(self, path, given=None, **options):
        source = Shardmill(CaseInsensitiveDict(path=str(path), **options))
        reader = source.reader(self._schema(given) if given else source.schema())
        batches = [batch for task in reader.partitions() for batch in reader.read(task)]
        return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


def parsed(records, kind=tf.train.Example):
    return sorted(
        map(kind.FromString, records), key=lambda r: r.SerializeToString(deterministic=True)
    )


def test_a_save_with_no_mode_writes_the_connectors_layout_and_reads_back(spark, source, tmp_path):
    frame, out = spark.createDataFrame(ROWS, COLUMNS), tmp_path / "out"
    writer = frame.write.format("shardmill").option("recordType", "Example").option("codec", "gzip")
    writer.save(str(out))
    assert parsed(read(out / "part-*.tfrecord.gz", "GZIP")) == parsed(RECORDS)
    assert {p.name for p in out.iterdir() if p.suffix != ".gz"} == {"_SUCCESS", "_schema.json"}
    back = spark.read.format("shardmill").schema(frame.schema).load(str(out))
    assert_df_equality(back, frame, ignore_row_order=True)
    before = snapshot(out)
    with pytest.raises(DatasetError, match=r'there already: use mode\("overwrite"\)'):
        writer.save(str(out))
    writer.mode("ignore").save(str(out))
    assert snapshot(out) == before


def test_every_kind_of_column_is_stored_and_has_a_spec(spark, source, cli, tmp_path):
    frame = spark.sql(
        """SELECT true AS flag, DATE'1970-01-02' AS day, timestamp_millis(5) AS ts, 3S AS small,
        named_struct('a', 1, 'b', array(2.5F)) AS s, map('k', 7) AS m, parse_json('[1]') AS v,
        array(array(1), array(2, 3)) AS deep, NULL AS nothing, 4 AS `a.b`"""
    )
    frame.write.save(str(tmp_path), "shardmill")
    row = {"flag": 1, "day": 86_400_000, "ts": 5, "small": 3, "s_a": 1, "s_b": [2.5]}
    row |= {"m_keys": ["k"], "m_values": [7], "v": "[1]", "deep": [[1], [2, 3]]}
    row |= {"nothing": None, "a.b": 4}
    assert spark.read.format("shardmill").load(str(tmp_path)).first().asDict() == row
    assert json.loads(cli("head", tmp_path).out) == row
    tensors = parse_with(cli("spec", tmp_path).out, read(tmp_path / "*.tfrecord"))
    assert (tensors["deep"], tensors["m_keys"]) == ([row["deep"]], [[b"k"]])
    [(flag, day, ts)] = source.load(tmp_path, "flag boolean, day date, ts timestamp")
    assert (flag, day, ts.timestamp()) == (True, dt.date(1970, 1, 2), 0.005)


def test_a_task_whose_worker_dies_is_retried_and_leaves_nothing(spark, source, tmp_path):
    out, seen = tmp_path / "out", tmp_path / "seen"

    def die_once(batches):
        import time

        yield from batches
        if (task := TaskContext.get()).partitionId() == 1 and not task.attemptNumber():
            for _ in range(600):
                if list(out.glob("_temporary/*/*.tfrecord")):
                    seen.touch()
                    break
                time.sleep(0.05)
            os._exit(1)

    frame = spark.range(100_000, numPartitions=2).mapInArrow(die_once, "id bigint")
    frame.write.format("shardmill").save(str(out))
    assert seen.exists()
    assert sorted(path.name[:10] for path in out.iterdir()) == [
        *("_SUCCESS", "_schema.js", "part-00000", "part-00001")
    ]
    assert source.load(out) == [(n,) for n in range(100_000)]


def test_a_failed_overwrite_loses_nothing_and_a_job_may_replace_its_input(spark, source, tmp_path):
    source.save(tmp_path, "ids array<bigint>", [([1],), ([2],)])
    before, frame = snapshot(tmp_path), spark.read.format("shardmill").load(str(tmp_path))
    bad = frame.selectExpr("array(nullif(ids[0], 2)) AS ids").repartition(2)
    with pytest.raises(InputError, match=r"^a value of 'ids' has a null in a list.*\"features\""):
        bad.write.format("shardmill").mode("overwrite").save(str(tmp_path))
    assert snapshot(tmp_path) == before
    frame.selectExpr("ids[0] * 10 AS id").write.save(str(tmp_path), "shardmill", "overwrite")
    assert source.load(tmp_path) == [(10,), (20,)]


def test_partition_by_writes_folders_and_a_dynamic_overwrite_keeps_others(spark, source, tmp_path):
    rows = [(1, "007"), (2, "a/b=c"), (3, None), (4, "007"), (5, ""), (6, "x.tmp")]
    frame = spark.createDataFrame(rows, "id bigint, k string").coalesce(1)
    frame.write.format("shardmill").partitionBy("k").save(str(tmp_path))
    [file] = tmp_path.glob("k=007/*")
    assert parsed(read(file)) == parsed([example(id=1), example(id=4)])
    assert sorted(source.load(tmp_path)) == rows
    spark.conf.set(key := "spark.sql.sources.partitionOverwriteMode", "DYNAMIC")
    try:
        frame.where("id = 4").write.save(str(tmp_path), "shardmill", "overwrite", "k")
    finally:
        spark.conf.unset(key)
    assert sorted(source.load(tmp_path)) == rows[1:]
    source.save(tmp_path, "id bigint, k int", [(9, 1)], overwrite=True, partitionBy="k")
    assert [path.name for path in tmp_path.glob("k=*")] == ["k=1"]


def test_a_scan_of_parquet_files_gives_the_records_that_spark_would(spark, source, tmp_path):
    spark.createDataFrame(ROWS, COLUMNS).write.parquet(str(tmp_path / "in"), partitionBy="id")
    frame = spark.read.parquet(str(tmp_path / "in"))
    frame.write.save(str(tmp_path / "out"), "shardmill")
    assert parsed(read(tmp_path / "out/*.tfrecord")) == parsed(RECORDS)
    assert len(list(tmp_path.glob("out/part-*"))) == 1 < frame.rdd.getNumPartitions()


def test_spark_itself_can_run_the_writer(spark, source, tmp_path):
    writer = spark.createDataFrame(ROWS, COLUMNS).write.format("shardmill")
    sparks_own = type(writer).save.__wrapped__
    sparks_own(writer, str(tmp_path), mode="append")
    assert parsed(read(tmp_path / "*.tfrecord")) == parsed(RECORDS)
    with pytest.raises(AnalysisException, match="UNSUPPORTED_DATA_SOURCE_SAVE_MODE"):
        sparks_own(writer, str(tmp_path / "new"), mode="error")


def test_load_finds_a_relative_path_as_save_does(spark, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spark.range(3, numPartitions=1).write.format("shardmill").save("plain")
    assert spark.read.format("shardmill").load("plain").count() == 3
    with pytest.raises(InputError, match=r"^there is no dataset and no TFRecord file at [^\n]*$"):
        spark.read.load("absent", "shardmill")


def test_other_formats_are_saved_as_ever(spark, source, tmp_path):
    register(spark)
    spark.range(2).selectExpr("id", "1 AS k").write.save(str(tmp_path / "a"), "json", None, "k")
    assert list(tmp_path.glob("a/k=1/*.json"))


def test_only_a_list_of_lists_is_a_feature_list(source, tmp_path):
    columns = "id bigint, flat array<bigint>, steps array<array<string>>"
    rows = [(1, [1, 2], [["a"], [], ["b", "c"]]), (2, None, None), (3, [4], [])]
    source.save(tmp_path, columns, rows, recordType="SequenceExample")
    expected = [
        example({"steps": rows[0][2]}, id=1, flat=[1, 2]),
        example({}, id=2),
        example({"steps": []}, id=3, flat=[4]),
    ]
    ours = [tf.train.SequenceExample.FromString(r) for r in read(tmp_path / "*.tfrecord")]
    for record, theirs in zip(
        ours, map(tf.train.SequenceExample.FromString, expected), strict=True
    ):
        assert (record.context, record.feature_lists) == (theirs.context, theirs.feature_lists)
    assert source.load(tmp_path) == rows


@pytest.mark.parametrize(
    ("codec", "extension", "tensorflows"),
    [
        ("none", "", ""),
        ("org.apache.hadoop.io.compress.GzipCodec", ".gz", "GZIP"),
        ("org.apache.hadoop.io.compress.DefaultCodec", ".deflate", "ZLIB"),
        ("DEFLATE", ".deflate", "ZLIB"),
    ],
)
def test_bytes_are_written_as_they_are(source, tmp_path, codec, extension, tensorflows):
    rows = [(b"\xff",), (b"",), (b"abc",)]
    options = {"recordType": "ByteArray", "codec": codec, "maxRecordsPerFile": "2"}
    source.save(tmp_path, "raw binary", rows, **options)
    files = sorted(tmp_path.glob(f"*.tfrecord{extension}"))
    assert [read(file, tensorflows) for file in files] == [[b"\xff", b""], [b"abc"]]
    assert source.load(tmp_path) == source.load(tmp_path, "own binary") == rows


def test_no_rows_make_a_folder_that_reads_as_empty(source, tmp_path):
    source.save(tmp_path, "id bigint", [])
    assert read(tmp_path / "*.tfrecord") == source.load(tmp_path) == []
    (tmp_path / "_schema.json").unlink()
    assert source.load(tmp_path, "id bigint") == []


@pytest.mark.parametrize(
    ("columns", "row", "options", "words"),
    [
        ("a double", (1e40,), {}, "'a' .it is '1e.40'. is outside the range"),
        ("a array<array<int>>", ([None],), {}, "'a' has a null in a list"),
        ("a decimal(20,0)", (Decimal(2**24 + 1),), {}, "'a'.* would change 16777217: cast"),
        ("a binary", (None,), {"recordType": "ByteArray"}, "'a' has a null"),
        ("a binary, b int", (b"", 1), {"recordType": "ByteArray"}, "one binary column"),
        ("a interval day", (None,), {}, "a: has the type interval"),
        ("a int", (1,), {"codec": "snappy"}, "TensorFlow cannot read 'snappy'"),
        ("a int", (1,), {"recordType": "Exampel"}, "Did you mean 'Example'"),
        ("a int", (1,), {"recordTyp": "Example"}, "Did you mean 'recordType'"),
        ("a int", (1,), {"features": "{a"}, "give JSON"),
        ("a int", (1,), {"partitionBy": "a"}, "every column"),
        ("a int, k float", (1, 1.0), {"partitionBy": "k"}, "cast it to a string"),
    ],
)
def test_what_cannot_be_stored_fails_the_job(source, tmp_path, columns, row, options, words):
    with pytest.raises((InputError, PipelineError), match=words):
        source.save(tmp_path / "out", columns, [row], **options)
    assert not (tmp_path / "out").exists()


def test_the_features_option_is_the_way_out(source, tmp_path):
    features = json.dumps({"a": {"nulls": "drop"}, "d": "int64", "e": {"default": 7}})
    row = ([1, None], Decimal(2**60 + 1), Decimal(5), None)
    columns = "a array<int>, d decimal(20,0), small decimal(5,0), e int"
    source.save(tmp_path, columns, [row], features=features)
    assert source.load(tmp_path) == [([1], 2**60 + 1, 5.0, 7)]


@pytest.mark.parametrize("is_ours", [True, False])
def test_an_append_must_fit_what_is_there(source, tmp_path, is_ours):
    if is_ours:
        source.save(tmp_path, "a bigint not null, b array<string>", [(1, ["x", "y"])])
    else:
        write(tmp_path / "part-0.tfrecord", [example(a=1, b=["x", "y"])])
    before, fitting = snapshot(tmp_path), "a int, b array<string>"
    for columns, options, words in [
        ("a float, b array<string>", {}, "'a' is int64 there and float"),
        ("a int, b string", {}, "'b' is"),
        ("a int, c int", {}, "'b' is .* there and absent here"),
        (fitting, {"codec": "gzip"}, "the codec is none there and gzip here"),
        (fitting, {"partitionBy": "a"}, "the partitioning is none there"),
    ]:
        with pytest.raises(DatasetError, match=words):
            source.save(tmp_path, columns, [(None, None)], **options)
    assert snapshot(tmp_path) == before
    source.save(tmp_path, fitting, [(None, ["z"])])
    assert sorted(source.load(tmp_path), key=str) == [(1, ["x", "y"]), (None, ["z"])]
    assert record_files.RecordFiles([str(tmp_path)]).schema().nullable == ["a"]


def test_an_overwrite_replaces_tfrecord_files_and_nothing_else(source, mill, tmp_path):
    mill.log("a.jsonl", [{"id": 1}])
    mill.build({"id": "int64"})
    shard, before = Path(mill.load().files()[0]), snapshot(tmp_path)
    for folder in (mill.out, shard.parent, mill.out / "new", mill.logs, tmp_path):
        with pytest.raises(DatasetError, match=r"is a shardmill dataset|not named as a TFRecord"):
            source.save(folder, "id int", [(2,)], overwrite=True)
    assert snapshot(tmp_path) == before
    out = write(tmp_path / "theirs/k=1/part-r-00000", [example(a=1)]).parent.parent
    (out / "._SUCCESS.crc").touch()
    (out / ".gitignore").touch()
    source.save(out, "id int", [(2,)], overwrite=True)
    assert {name[:5] for name in snapshot(out)} == {".giti", "_SUCC", "_sche", "part-"}
    assert source.load(out) == [(2,)]


def test_only_the_columns_asked_for_are_decoded(source, tmp_path):
    write(tmp_path / "k=5/a.tfrecord", [example(id=1, bad=1), example(id=2, bad="x")])
    assert source.load(tmp_path, columns="k, id") == [(5, 1), (5, 2)]
    assert source.load(tmp_path, "k string, id array<int>, no float")[0] == ("5", [1], None)
    assert source.load(tmp_path, "k int") == [(5,), (5,)]
    assert source.load(tmp_path / "k=5", columns="id, k", basePath=str(tmp_path))[0] == (1, 5)
    assert len(source.load(tmp_path, recordType="ByteArray")[0]) == 2
    with pytest.raises(InputError, match=r"a\.tfrecord has a record whose 'bad'.*`columns`"):
        source.load(tmp_path)


@pytest.mark.parametrize(
    ("value", "column"),
    [
        (2**31, "a int"),
        (2, "a boolean"),
        (1.5, "a bigint"),
        (2**24 + 1, "a float"),
        (1, "a date"),
        (12345.0, "a decimal(4,2)"),
        ([1, 2], "a bigint"),
        (b"\xff", "a string"),
        ("1", "a bigint"),
        (1, "a string"),
        (None, "a bigint not null"),
        (1, "a struct<b: int>"),
    ],
)
def test_a_given_type_that_would_change_a_value_is_an_error(source, tmp_path, value, column):
    write(tmp_path / "a.tfrecord", [example(a=value)])
    with pytest.raises((InputError, PipelineError), match=r"'a'.*schema"):
        source.load(tmp_path, column)


def test_a_key_that_the_sample_missed_fails_the_read(source, tmp_path, monkeypatch):
    monkeypatch.setattr(record_files, "SAMPLE_BYTES", 1000)
    write(tmp_path / "a.tfrecord", [*(example(id=n) for n in range(500)), example(id=0.5, late=2)])
    with pytest.raises(InputError, match=r"has the key 'late' too.*scanAll"):
        source.load(tmp_path)
    assert source.load(tmp_path, scanAll="true")[-2:] == [(499.0, None), (0.5, 2)]


def test_a_dataset_is_read_by_split_and_day(spark, source, days):
    features = {"id": "int64", "deep": {"type": "float32", "shape": [None, 2]}}
    output = {"path": str(days.mill.out), "rows_per_record": 3}
    splits = {"by": "id", "shares": {"train": 0.5, "eval": 0.5}}
    days.define(features, output=output, splits=splits)
    days.publish(1, range(10), deep=[[1, 2]])
    days.publish(2, range(10, 20), deep=[])
    frame = spark.read.format("shardmill").load(str(days.mill.out), split="eval", end="2026-01-01")
    rows = days.mill.rows(split="eval", end="2026-01-01")
    assert [row.asDict() for row in frame.collect()] == rows
    assert sorted(source.load(days.mill.out, "id int")) == [(n,) for n in range(20)]
    assert source.load(days.mill.out, columns="deep", start="2026-01-02") == [([],)] * 10
    with pytest.raises(PipelineError, match="'id' is stored as bigint"):
        source.load(days.mill.out, "id string")


@pytest.mark.connector
@pytest.mark.parametrize("record_type", ["Example", "SequenceExample"])
def test_our_records_equal_the_connectors_and_each_reads_the_other(
    spark, source, tmp_path, record_type
):
    frame = spark.createDataFrame(ROWS, COLUMNS).drop("price")
    frame = frame.selectExpr("*", "id % 2 AS k", "array(float(id), 2F) AS v", "array(id) AS one")
    if record_type == "SequenceExample":
        frame = frame.selectExpr("*", "if(id > 1, NULL, array(tags, array('x'))) AS steps")
    options = {"recordType": record_type, "codec": "org.apache.hadoop.io.compress.GzipCodec"}
    kind, records = getattr(tf.train, record_type), []
    for name in ("tfrecord", "shardmill"):
        frame.write.save(str(tmp_path / name), name, partitionBy="k", **options)
        messages = parsed(read(tmp_path / name / "k=*/part-*.tfrecord.gz", "GZIP"), kind)
        records.append([str(message).replace("feature_lists {\n}\n", "") for message in messages])
    assert records[0] == records[1]
    for reader, writer in [("tfrecord", "shardmill"), ("shardmill", "tfrecord")]:
        back = spark.read.load(str(tmp_path / writer), reader, frame.schema, **options)
        assert sorted(back.select(frame.columns).collect()) == sorted(frame.collect())
    inferred = spark.read.format("shardmill").load(str(tmp_path / "tfrecord"))
    assert sorted(inferred.columns) == sorted(frame.columns)

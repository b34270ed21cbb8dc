"""A DataFrame that only scans Parquet is read from its files, with the rows that Spark gives."""

import datetime as dt
import uuid

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import shardmill
from shardmill.dataset.storage import Location
from shardmill.engines.spark.engine import settings
from shardmill.engines.spark.parquet_scan import scan_behind
from shardmill.errors import InputError
from shardmill.sources.batch import Request

COLUMNS = [
    "id",
    "if(id = 3, null, concat('n', id)) as name",
    "timestamp_seconds(id * 1000) as ts",
    "timestamp_ntz'2024-01-01 10:00:00' as clock",
    "cast(id / 4 as decimal(9, 2)) as price",
    "named_struct('a', array(id), 'm', map('k', id)) as s",
    "if(id = 5, null, date_add(date'2026-01-01', cast(id % 2 as int))) as dt",
    "concat('a b/', id % 2) as `the site`",
    "cast(id % 2 as int) as k",
]


@pytest.fixture(scope="module")
def folder(spark, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("scan") / "name=above")
    spark.range(12, numPartitions=1).selectExpr(*COLUMNS).write.parquet(
        path, partitionBy=["dt", "the site", "k"]
    )
    return path


def files_behind(frame):
    requests = [Request(name, None, "") for name in frame.columns]
    scan = scan_behind(frame, "it", requests, Location.of("out"))
    return scan and len(scan.files)


def test_the_files_give_the_rows_that_spark_gives(spark, mill, folder):
    frame = spark.read.parquet(folder).where("k = 1")
    frame = frame.toDF("k", *frame.columns[1:-1], "id")
    assert files_behind(frame) == 2
    results = []
    for reader in ("native", "spark"):
        where = "id = 1 AND (dt IS NULL OR dt > DATE '2026-01-01') AND k < 11"
        shardmill.write(frame, output=mill.out, source={"reader": reader}, where=where)
        results.append(mill.rows("k"))
    assert results[0] == results[1]
    assert [row["k"] for row in results[0]] == [1, 3, 5, 7, 9]
    assert (results[0][1]["name"], results[0][2]["dt"]) == (None, None)


def test_a_column_that_the_dataframe_left_out_is_not_read(spark, mill, folder):
    frame = spark.read.parquet(folder).select("id")
    features = {"name": {"type": "string", "optional": True, "default": "none"}}
    shardmill.write(frame, output=mill.out, features=features)
    assert {row["name"] for row in mill.rows()} == {"none"}
    with pytest.raises(InputError, match="the DataFrame has no column 'name'"):
        shardmill.write(frame, output=mill.out, features={"name": "string"})


def test_a_table_s_day_is_read_from_its_files(spark, mill):
    table = f"events_{uuid.uuid4().hex}"
    spark.sql(f"create table {table} (id long, dt date) using parquet partitioned by (dt)")
    rows = "(1, date'2026-01-01'), (null, date'2026-01-01'), (3, date'2026-01-02')"
    spark.sql(f"insert into {table} values {rows}")
    source = {"table": table, "partition": {"dt": "{date}"}}
    mill.build({"id": "int64"}, dt.date(2026, 1, 1), spark, source=source, max_rejected=1)
    assert mill.rows() == [{"id": 1}]
    assert mill.rejects()[0]["file"].endswith(".parquet")


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.where("id > 3"),
        lambda frame: frame.limit(3),
        lambda frame: frame.sample(0.5),
        lambda frame: frame.withColumn("id", F.col("id") + 1),
        lambda frame: frame.select("s.a"),
        lambda frame: frame.select("id").distinct(),
        lambda frame: frame.union(frame),
        lambda frame: frame.select("id", "_metadata"),
        lambda frame: frame.where("k = (select 1 from range(1))"),
    ],
)
def test_spark_evaluates_any_other_plan(spark, folder, change):
    assert files_behind(change(spark.read.parquet(folder))) is None


def test_spark_reads_where_it_would_not_take_the_files_as_they_are(spark, mill, folder):
    assert files_behind(spark.read.parquet(folder)) == 3
    assert files_behind(spark.read.parquet(folder, int96RebaseMode="LEGACY")) is None
    with settings(spark, {"spark.sql.files.ignoreCorruptFiles": "true"}):
        assert files_behind(spark.read.parquet(folder)) is None
    cached = spark.read.parquet(folder).cache()
    assert files_behind(cached) is None
    cached.unpersist()

    path = str(mill.log("a.parquet", pa.table({"id": pa.array([1], pa.int32())})))
    for schema, count in {"id int": 1, "id long": None, "ID int": None, "x int": None}.items():
        assert files_behind(spark.read.schema(schema).parquet(path)) == count
    assert files_behind(spark.read.parquet(path, path)) is None
    listed = spark.read.parquet(path)
    mill.log("a.parquet", pa.table({"id": pa.array(range(100), pa.int32())}))
    assert files_behind(listed) is None


def test_a_history_looks_back_over_the_same_files(spark, mill):
    times = [dt.datetime(2026, 1, day, 12, tzinfo=dt.UTC) for day in (1, 2, 2, 3)]
    path = mill.log("a.parquet", pa.table({"id": [1, 2, 3, 4], "user": [7] * 4, "ts": times}))
    frame = spark.read.parquet(str(path))
    assert files_behind(frame) == 1
    history = {"ids": {"of": "id", "by": "user", "order": "ts", "last": 5, "days": 2}}
    shardmill.write(
        frame, None, "2026-01-02", output=mill.out, source={"day": "ts"}, history=history
    )
    assert [(row["id"], row["ids"]) for row in mill.rows("id")] == [(2, [1]), (3, [1])]

"""Delta's own jar, on Spark 4.1: as `source.table`, and as the judge of what its folders hold."""

import datetime as dt
import os
from pathlib import Path

import pytest

from shardmill.engines.choice import LazySpark
from shardmill.engines.spark.session import start_spark
from shardmill.errors import InputError
from shardmill.ingest.daily import Daily
from support.splits import read_in_splits

pytestmark = pytest.mark.slow

VECTORS = "'delta.enableDeletionVectors' = 'true'"


@pytest.fixture(scope="module")
def sql(tmp_path_factory):
    jar = Path(os.environ["DELTA_JAR"])
    settings = {
        "spark.jars": ",".join(map(str, jar.parent.glob("ivy/jars/io.delta_*.jar"))),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.hadoop.parquet.block.size": "4096",
    }
    with start_spark("local[2]", settings) as spark:
        yield spark.sql


def assert_read_as_spark_reads(sql, folder):
    expected = sql(f"select * from delta.`{folder}` order by id").toArrow()
    rows = read_in_splits(folder, expected.column_names, splits=3)
    assert sorted(rows, key=lambda row: row["id"]) == expected.to_pylist()
    return rows


@pytest.mark.parametrize(("mapping", "checkpoints"), [("name", "classic"), ("id", "v2")])
def test_a_table_with_mapped_columns_and_deletion_vectors_is_read_exactly(
    mill, sql, mapping, checkpoints
):
    table = f"delta.`{mill.logs}`"
    sql(
        f"create table {table} (id long, s struct<a: int, b: string>, n int, old string, "
        "m map<string, array<struct<x: int>>>, ts timestamp, `p t` timestamp, k string) "
        f"using delta partitioned by (`p t`, k) tblproperties ({VECTORS}, "
        f"'delta.columnMapping.mode' = '{mapping}', 'delta.checkpointPolicy' = '{checkpoints}', "
        "'delta.checkpointInterval' = '4', 'delta.enableTypeWidening' = 'true')"
    )
    sql(
        f"insert into {table} select id, if(id % 9 = 0, null, struct(int(id), 'x')), 5, 'gone', "
        "map('k', array(struct(2))), timestamp_seconds(id), timestamp'2026-01-01 03:00:00', "
        "if(id % 2 = 0, 'a b%/:', null) from range(0, 3000, 1, 1)"
    )
    sql(f"delete from {table} where id % 7 = 3 or id between 1000 and 1999")
    for change in (
        "rename column s.a to renamed",
        "rename column m.value.element.x to y",
        "drop column old",
        "add columns (old string, s.added date)",
        "alter column n type double",
    ):
        sql(f"alter table {table} {change}")
    sql(f"update {table} set old = 'new', n = 0.5 where id = 4")
    for version in range(8):  # As the log's cleanup would.
        (mill.logs / f"_delta_log/{version:020}.json").unlink()
    assert list(mill.logs.glob("deletion_vector_*.bin"))
    assert len(assert_read_as_spark_reads(sql, mill.logs)) == 1714

    vectors = list(mill.logs.glob("deletion_vector_*.bin"))
    for vector in vectors:
        vector.write_bytes(vector.read_bytes().replace(b"\0\0", b"\0\1"))
    with pytest.raises(InputError, match=r"deletion_vector_.*which is damaged"):
        mill.build({"id": "int64"})


def test_daily_rebuilds_the_day_of_a_deleted_row_by_table_and_by_folder(mill, sql):
    table, features = f"delta.`{mill.logs}`", {"id": "int64", "ts": "timestamp"}
    features |= {"a": {"type": "int64", "from": "v.a"}}
    sql(
        f"create table {table} using delta partitioned by (dt) tblproperties ({VECTORS}) as "
        "select id, timestamp'2026-01-01 12:00:00Z' + make_dt_interval(id % 2) ts, "
        """date(ts) dt, parse_json('{"a": 7}') v from range(0, 6, 1, 1)"""
    )
    sql(f"create table events using delta location '{mill.logs}'")
    sources = [
        {"table": table, "partition": {"dt": "{date}"}},
        {"table": "events", "day": "ts"},
        {"path": mill.logs, "day": "ts"},
        {"path": mill.logs / "dt={date}"},
    ]
    spark, days = LazySpark(session=sql.__self__), (dt.date(2026, 1, 1), dt.date(2026, 1, 2))
    dailies = [
        Daily(mill.pipeline(features, source, {"path": mill.out / str(number)}), spark, *days)
        for number, source in enumerate(sources)
    ]

    def statuses():
        return {tuple(day.status for day in daily.build(daily.plan())) for daily in dailies}

    assert statuses() == {("built", "built")}
    sql(f"delete from {table} where id = 3")
    assert statuses() == {("up_to_date", "built")}
    for daily in dailies:
        mill.out = daily.pipeline.output_path
        assert [(row["id"], row["a"]) for row in mill.rows("id")] == [
            (n, 7) for n in (0, 1, 2, 4, 5)
        ]

    sql(f"create table delta.`{mill.folder}/clone` shallow clone {table}")
    rows = read_in_splits(mill.folder / "clone", ["id"])
    assert sorted(row["id"] for row in rows) == [0, 1, 2, 4, 5]

"""An Iceberg table, on Spark 4.1: the latest that Iceberg has a jar for."""

import datetime as dt
import os

import pytest

from shardmill.engines.choice import LazySpark
from shardmill.engines.spark.session import start_spark
from shardmill.errors import InputError
from shardmill.ingest.daily import Daily

pytestmark = pytest.mark.slow


def test_a_row_deleted_from_an_iceberg_table_leaves_its_day_alone_to_be_rebuilt(mill):
    iceberg = "org.apache.iceberg.spark"
    settings = {
        "spark.jars": os.environ["ICEBERG_JAR"],
        "spark.sql.extensions": f"{iceberg}.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": f"{iceberg}.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": str(mill.logs),
        "spark.sql.shuffle.partitions": "2",
    }
    features = {"id": "int64", "ts": "timestamp"}
    pipeline = mill.pipeline(features, {"table": "lake.events", "day": "ts"})
    with start_spark("local[2]", settings) as spark:
        spark.sql(
            "create table lake.events (id long, ts timestamp) partitioned by (days(ts)) "
            "tblproperties ('write.delete.mode' = 'merge-on-read')"
        )
        spark.sql(
            "insert into lake.events select /*+ coalesce(1) */ id, "
            "timestamp'2026-01-01 12:00:00Z' + make_dt_interval(id % 2) from range(6)"
        )
        daily = Daily(pipeline, LazySpark(session=spark), dt.date(2026, 1, 1), dt.date(2026, 1, 2))
        assert [day.status for day in daily.build(daily.plan())] == ["built", "built"]
        spark.sql("delete from lake.events where id = 3")
        assert [day.status for day in daily.build(daily.plan())] == ["up_to_date", "built"]
    assert [row["id"] for row in mill.rows("id")] == [0, 1, 2, 4, 5]
    with pytest.raises(InputError, match="Iceberg"):
        mill.build(features, "2026-01-03", source={"path": mill.logs / "events/data"})

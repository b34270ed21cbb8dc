"""Input that needs jars from Maven: S3 through Hadoop, and an Iceberg table. For Spark 3.5."""

import datetime as dt
import os

import pytest

import shardmill
from shardmill.errors import InputError
from shardmill.ingest.daily import Daily
from shardmill.ingest.spark.session import LazySpark, start_spark
from support.clicks_site import PIPELINE, SHARDMILL, Site, contents
from support.mill import rows_of
from support.servers import KEYS, ROOT, conf

pytestmark = pytest.mark.slow
IVY = {"spark.jars.ivy": str(ROOT / "build/ivy")}


def test_spark_reads_logs_for_which_only_it_has_the_keys(tmp_path, store, bucket):
    site = Site(tmp_path, f"s3://{bucket}/logs").write_logs()
    expected = site.expected()[1]
    no_access = os.environ | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}
    output = site.start(*SHARDMILL, "daily", PIPELINE, env=no_access).finish(1)
    assert "source.reader: spark" in output

    hadoop = {"endpoint": store.variables["AWS_ENDPOINT_URL"], "endpoint.region": "us-east-1"}
    hadoop |= dict(zip(("access.key", "secret.key"), KEYS.values(), strict=True))
    hadoop |= {"aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"}
    hadoop |= {"path.style.access": "true"}
    settings = {f"spark.hadoop.fs.s3a.{key}": value for key, value in hadoop.items()}
    settings |= IVY | {"spark.jars.packages": "org.apache.hadoop:hadoop-aws:3.3.4"}
    pipeline = tmp_path / "clicks.yaml"
    pipeline.write_text(PIPELINE.read_text().replace("  day: ts", "  reader: spark\n  day: ts"))
    arguments = ["daily", pipeline, "--to", "2026-01-03", *conf(settings)]
    site.start(*SHARDMILL, *arguments, env=no_access).finish()
    assert contents(site.dataset)[1] == expected
    [reference] = tmp_path.glob("reference-*")
    built, wanted = (rows_of(shardmill.load(path)) for path in (site.dataset, reference))
    assert sorted(map(str, built)) == sorted(map(str, wanted))


def test_a_row_deleted_from_an_iceberg_table_leaves_its_day_alone_to_be_rebuilt(mill):
    iceberg = "org.apache.iceberg.spark"
    settings = IVY | {
        "spark.jars.packages": "org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.10.1",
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

"""A client with no Java, and a Spark Connect server on the cluster."""

import datetime as dt
import os
import socket
import sys

import pyarrow as pa
import pytest

import shardmill
from shardmill.engines.choice import LazySpark
from shardmill.engines.spark.session import start_spark
from shardmill.ingest.daily import Daily
from support.clicks_site import PIPELINE, SHARDMILL, contents
from support.servers import (
    HOST,
    Process,
    bare_environment,
    conf,
    free_port,
    spark_home,
    wait_for,
)

pytestmark = pytest.mark.slow
DAY = dt.date(2026, 1, 1)


@pytest.fixture(scope="module")
def remote(cluster, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("connect")
    settings = {"spark.connect.grpc.binding.address": HOST, "spark.connect.grpc.binding.port": port}
    settings |= {"spark.sql.shuffle.partitions": 3}
    server = "org.apache.spark.sql.connect.service.SparkConnectServer"
    command = [spark_home() / "bin/spark-submit", "--master", cluster.url, "--class", server]
    variables = bare_environment(PYSPARK_PYTHON=sys.executable)
    with Process([*command, *conf(settings)], folder / "log", env=variables) as process:
        wait_for(lambda: socket.create_connection((HOST, port)).close() is None, process)
        yield f"sc://{HOST}:{port}"


@pytest.fixture(scope="module")
def session(remote):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # Spark sets this, and would leave it set.
        session = start_spark(remote)
        yield session
        session.stop()


def test_daily_through_connect_makes_the_same_shards(site, remote, cluster, tmp_path):
    no_java = os.environ | {"JAVA_HOME": str(tmp_path)}
    site.start(*SHARDMILL, "daily", PIPELINE, "--master", remote, env=no_java).finish()
    assert contents(site.dataset) == site.expected()


def test_a_dataframe_with_steps_is_written_and_the_session_lives_on(mill, session):
    frame = session.range(100).selectExpr("id % 10 as id")
    pipeline = shardmill.Pipeline(features={"id": "int64"}, dedupe={"by": "id"}, output=mill.out)
    shardmill.write(frame, pipeline)
    assert mill.rows("id") == [{"id": id_} for id_ in range(10)]
    assert frame.count() == 100


def test_a_scan_of_parquet_needs_no_features_and_no_plan(mill, session):
    rows = [{"a": "x", "b": None, "c": "é"}, {"a": "y", "b": "", "c": None}]
    frame = session.read.parquet(str(mill.log("a.parquet", pa.Table.from_pylist(rows))))
    shardmill.write(frame, output=mill.out)
    assert mill.rows("a") == rows


def test_the_data_source_writes_and_reads(mill, session):
    shardmill.register(session)
    frame = session.range(4).selectExpr("id", "cast(id % 2 as int) as k")
    frame.write.format("shardmill").partitionBy("k").save(str(mill.out))
    assert sorted(session.read.format("shardmill").load(str(mill.out)).collect()) == frame.collect()


@pytest.mark.parametrize("kind", ["table", "query", "files"])
def test_input_that_only_spark_sees_is_built_once(mill, session, kind):
    mill.log(f"{DAY}/a.jsonl", [{"id": 1, "dt": str(DAY)}])
    source = {"path": f"{mill.logs}/{{date}}", "reader": "spark"}
    if kind == "table":
        session.read.json(f"{mill.logs}/{DAY}").write.saveAsTable("events")
        source = {"table": "events", "partition": {"dt": "{date}"}}
    if kind == "query":
        source = {"query": "select 1 as id where {date} = date'2026-01-01'", "path": ()}
    daily = Daily(mill.pipeline({"id": "int64"}, source), LazySpark(session=session), DAY, DAY)
    for status in ("built", "up_to_date"):
        [outcome] = daily.build(daily.plan())
        assert outcome.status == status, outcome.reason
    assert mill.rows() == [{"id": 1}]


def test_a_failure_on_the_server_is_told_in_one_line(mill, session):
    frame = session.range(3).selectExpr("cast(raise_error('no luck') as long) + id as id")
    pipeline = shardmill.Pipeline(features={"id": "int64"}, output=mill.out)
    with pytest.raises(shardmill.ShardmillError, match=r"^[^\n]*no luck[^\n]*$"):
        shardmill.write(frame, pipeline)

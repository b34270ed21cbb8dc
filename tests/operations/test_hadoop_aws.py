"""`reader: spark` on S3, through the jar that fits Spark's own Hadoop."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.dataset.rejects import latest_runs, read_rejects
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from support.clicks_site import PIPELINE, SHARDMILL, Site, contents
from support.mill import rows_of
from support.servers import KEYS, ROOT, conf, hadoop_version

pytestmark = pytest.mark.slow
IVY = {"spark.jars.ivy": str(ROOT / "build/ivy")}


def spark_settings(store):
    hadoop = {"endpoint": store.variables["AWS_ENDPOINT_URL"], "endpoint.region": "us-east-1"}
    hadoop |= dict(zip(("access.key", "secret.key"), KEYS.values(), strict=True))
    hadoop |= {"aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"}
    hadoop |= {"path.style.access": "true"}
    settings = {f"spark.hadoop.fs.s3a.{key}": value for key, value in hadoop.items()}
    return (
        settings | IVY | {"spark.jars.packages": f"org.apache.hadoop:hadoop-aws:{hadoop_version()}"}
    )


def test_python_reads_a_table_s_files_only_on_the_store_that_it_writes_to(tmp_path, store, bucket):
    with Location.of(f"s3://{bucket}/a table/k=1/a.parquet").create() as stream:
        pq.write_table(pa.table({"id": [1, None]}), stream)
    source = {"table": f"parquet.`s3a://{bucket}/a table`"}
    outputs = {f"s3://{bucket}/out": "a.parquet", str(tmp_path / "out"): ", partition 0"}
    script = f"""
import shardmill
from shardmill.engines.spark.session import start_spark
spark = start_spark("local[1]", {spark_settings(store)!r})
for output in {list(outputs)!r}:
    keys = dict(source={source!r}, features=dict(id="int64", k="int64"), max_rejected=1)
    shardmill.build(shardmill.Pipeline(output=output, **keys))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)
    for output, origin in outputs.items():
        assert rows_of(shardmill.load(output)) == [{"id": 1, "k": 1}]
        [rejects] = read_rejects([run.rejects for run in latest_runs(Store(output))])
        assert rejects["file"][0].as_py().endswith(origin)


def test_spark_reads_logs_for_which_only_it_has_the_keys(tmp_path, store, bucket):
    site = Site(tmp_path, f"s3://{bucket}/logs").write_logs()
    expected = site.expected()[1]
    no_access = os.environ | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}
    output = site.start(*SHARDMILL, "daily", PIPELINE, env=no_access).finish(1)
    assert "source.reader: spark" in output

    settings = spark_settings(store)
    pipeline = tmp_path / "clicks.yaml"
    pipeline.write_text(PIPELINE.read_text().replace("  day: ts", "  reader: spark\n  day: ts"))
    arguments = ["daily", pipeline, "--to", "2026-01-03", *conf(settings)]
    site.start(*SHARDMILL, *arguments, env=no_access).finish()
    assert contents(site.dataset)[1] == expected
    [reference] = tmp_path.glob("reference-*")
    built, wanted = (rows_of(shardmill.load(path)) for path in (site.dataset, reference))
    assert sorted(map(str, built)) == sorted(map(str, wanted))

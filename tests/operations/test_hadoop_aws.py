"""`reader: spark` on S3, through the jar that fits Spark's own Hadoop."""

import os

import pytest

import shardmill
from support.clicks_site import PIPELINE, SHARDMILL, Site, contents
from support.mill import rows_of
from support.servers import KEYS, ROOT, conf, hadoop_version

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
    settings |= IVY | {"spark.jars.packages": f"org.apache.hadoop:hadoop-aws:{hadoop_version()}"}
    pipeline = tmp_path / "clicks.yaml"
    pipeline.write_text(PIPELINE.read_text().replace("  day: ts", "  reader: spark\n  day: ts"))
    arguments = ["daily", pipeline, "--to", "2026-01-03", *conf(settings)]
    site.start(*SHARDMILL, *arguments, env=no_access).finish()
    assert contents(site.dataset)[1] == expected
    [reference] = tmp_path.glob("reference-*")
    built, wanted = (rows_of(shardmill.load(path)) for path in (site.dataset, reference))
    assert sorted(map(str, built)) == sorted(map(str, wanted))

"""spark-submit with the archive of `make dist`, on executors that have nothing of ours."""

import subprocess
import sys

import pytest

from support.clicks_site import PIPELINE, contents
from support.servers import (
    ARCHIVE,
    BOTH_WORKERS,
    ROOT,
    bare_environment,
    conf,
    event_log,
    events,
    spark_home,
)

pytestmark = pytest.mark.slow
QUIET_AND_SMALL = {"spark.log.level": "WARN", "spark.sql.shuffle.partitions": 2}


def submit(site, cluster, job, *arguments, settings=ARCHIVE):
    options = ["--master", cluster.url, *conf(settings | QUIET_AND_SMALL)]
    command = [spark_home() / "bin/spark-submit", *options, ROOT / "jobs" / job, *arguments]
    return site.start(*command, env=bare_environment())


def test_the_workers_python_has_nothing_of_ours(tmp_path):
    call = ["python{}.{}".format(*sys.version_info), "-c", "import shardmill"]
    done = subprocess.run(call, env=bare_environment(), cwd=tmp_path, capture_output=True)
    assert b"No module named 'shardmill'" in done.stderr


def test_daily_builds_every_good_day_in_one_application_on_both_workers(site, cluster, tmp_path):
    expected = site.expected()
    (tmp_path / "logs/2025-12-20").mkdir()
    (tmp_path / "logs/2025-12-20/cut.jsonl.gz").write_bytes(b"\x1f\x8b\x08")
    settings = ARCHIVE | BOTH_WORKERS | event_log(tmp_path / "events")
    settings |= {"spark.hadoop.mapreduce.output.fileoutputformat.compress": "true"}
    output = submit(site, cluster, "daily.py", PIPELINE, settings=settings).finish(1)
    assert "cut.jsonl.gz" in output
    assert contents(site.dataset) == expected
    assert len(events(tmp_path / "events", "ApplicationStart")) == 1
    tasks = events(tmp_path / "events", "TaskEnd")
    assert len({task["Task Info"]["Host"] for task in tasks}) == 2

    (tmp_path / "logs/2025-12-20/cut.jsonl.gz").unlink()
    applications = cluster.state()["completedapps"]
    submit(site, cluster, "daily.py", PIPELINE).finish()
    assert cluster.state()["completedapps"] == applications


def test_steps_across_rows_and_spark_s_own_reader_run_on_the_cluster(site, cluster, tmp_path):
    steps = tmp_path / "steps.yaml"
    steps.write_text(
        PIPELINE.read_text().replace("  day: ts", "  reader: spark\n  day: ts")
        + "dedupe: {by: event_id, order: ts}\n"
        + "history: {recent: {of: item_id, by: user_id, order: ts, last: 5, days: 1}}\n"
    )
    submit(site, cluster, "ingest.py", steps, "--date", "2026-01-02").finish()
    site.run("ingest", steps, "--date", "2026-01-02", "--output", tmp_path / "local")
    assert contents(site.dataset) == contents(tmp_path / "local")


def test_executors_without_the_archive_get_an_error_that_names_it(site, cluster):
    settings = ARCHIVE | {"spark.pyspark.python": "python{}.{}".format(*sys.version_info)}
    del settings["spark.archives"]
    job = submit(site, cluster, "ingest.py", PIPELINE, "--date", "2026-01-01", settings=settings)
    with job:
        assert job.wait() == 1
    [error] = [line for line in job.log.read_text().splitlines() if line.startswith("shardmill:")]
    assert "make dist" in error

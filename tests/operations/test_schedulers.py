"""Each scheduler runs its file from jobs/ or conf/, in an environment of its own."""

import datetime as dt
import json
import re
import sys
from pathlib import Path

import pytest

import shardmill
from support.clicks_site import contents
from support.servers import ROOT, bare_environment, spark_home

pytestmark = pytest.mark.slow
RUN_DAG = """
import datetime as dt, sys
from airflow_dag import dag

run = dag.test(logical_date=dt.datetime(2026, 1, 2, 3, tzinfo=dt.UTC))
sys.exit(run.state != "success")
"""


def test_the_airflow_dag_builds_up_to_the_day_that_has_ended(site, cluster, tmp_path):
    # The shipped settings, less the connector's jar and sized for these workers.
    home = tmp_path / "home"
    (home / "conf").mkdir(parents=True)
    for name in ("dist", "jobs", "conf/clicks.yaml"):
        (home / name).symlink_to(ROOT / name)
    settings = (ROOT / "conf/spark-defaults.conf").read_text()
    (home / "conf/spark-defaults.conf").write_text(
        re.sub(r"(?m)^spark\.(jars|executor).*", "", settings)
    )
    (dags := tmp_path / "airflow/dags").mkdir(parents=True)
    (dags / "airflow_dag.py").write_text((ROOT / "jobs/airflow_dag.py").read_text())
    variables = bare_environment(
        SHARDMILL_HOME=home,
        PYTHONPATH=dags,
        AIRFLOW_HOME=dags.parent,
        AIRFLOW__CORE__LOAD_EXAMPLES=False,
        AIRFLOW_CONN_SPARK_DEFAULT=json.dumps({"conn_type": "spark", "host": cluster.url}),
    )
    variables["PATH"] = f"{spark_home()}/bin:{variables['PATH']}"
    python = ROOT / ".venv-airflow/bin/python"
    site.start(python, "-m", "airflow", "db", "migrate", env=variables).finish()
    site.start(python, "-c", RUN_DAG, env=variables).finish()
    assert shardmill.load(site.dataset).days == [dt.date(2026, 1, 1), dt.date(2026, 1, 2)]
    assert [app["name"] for app in cluster.state()["completedapps"]] == [
        "shardmill-clicks-2026-01-02"
    ]


def test_the_flyte_workflow_trains_on_every_row_of_the_split(site, tmp_path):
    command = [ROOT / ".venv-flyte/bin/flyte", "run", "--local", "jobs/flyte_workflow.py", "clicks"]
    variables = bare_environment(HOME=tmp_path, DO_NOT_TRACK=1)
    output = site.start(*command, "--day", "2026-01-02", env=variables, cwd=ROOT).finish()
    assert f"'rows': {len(shardmill.load(site.dataset).select('train'))}.0" in output


def test_the_cron_lines_build_the_days_and_say_nothing(site, tmp_path):
    (tmp_path / ".venv").symlink_to(Path(sys.prefix))
    (tmp_path / "conf").symlink_to(ROOT / "conf")
    lines = re.findall(r"(?m)^(?:[\d*]+ ){5}(.*)", (ROOT / "conf/crontab").read_text())
    variables = {"PATH": "/usr/bin:/bin", "SHARDMILL_HOME": str(tmp_path)}
    assert [site.start("/bin/sh", "-c", line, env=variables).finish() for line in lines] == ["", ""]
    assert contents(site.dataset) == site.expected()

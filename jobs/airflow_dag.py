"""An Airflow 3 DAG: bring the last days up to date, then clean up.

It needs the Spark provider, the connection `spark_default`, and `make dist` run in SHARDMILL_HOME.
Airflow's own environment needs nothing of shardmill.
"""

import datetime as dt
import os
import shlex
from pathlib import Path

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, CronDataIntervalTimetable

HOME = Path(os.environ.get("SHARDMILL_HOME", "/opt/shardmill"))
PIPELINE = str(HOME / "conf/clicks.yaml")
PYTHON = str(HOME / "dist/environment/bin/python")
START = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
# Days as far back as this are built again if their logs have changed.
FIRST_DAY = f"{{{{ [macros.ds_add(ds, -7), '{START.date()}'] | max }}}}"

with DAG(
    "clicks",
    start_date=START,
    # Under "@daily", `ds` would be the day that is just starting. The hour allows for lateness.
    schedule=CronDataIntervalTimetable("0 3 * * *", timezone="UTC"),
    catchup=False,
    max_active_runs=1,
) as dag:
    daily = SparkSubmitOperator(
        task_id="daily",
        name="shardmill-clicks-{{ ds }}",
        application=str(HOME / "jobs/daily.py"),
        application_args=[PIPELINE, "--from", FIRST_DAY, "--to", "{{ ds }}"],
        properties_file=str(HOME / "conf/spark-defaults.conf"),
        archives=f"{HOME}/dist/shardmill.tar.gz#environment",
        conf={
            "spark.pyspark.driver.python": PYTHON,
            "spark.pyspark.python": "./environment/bin/python",
        },
        retries=2,
        retry_delay=dt.timedelta(minutes=30),
    )
    daily >> BashOperator(
        task_id="vacuum", bash_command=shlex.join([PYTHON, "-m", "shardmill", "vacuum", PIPELINE])
    )

"""Getting a Spark session: the caller's, spark-submit's, or a quiet local one."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from shardmill.engines.stderr import hidden_on_stderr
from shardmill.errors import SetupError, require

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_LOOPBACK = "127.0.0.1"
_LOCAL = {
    "spark.driver.bindAddress": _LOOPBACK,
    "spark.driver.host": _LOOPBACK,
    "spark.ui.enabled": "false",
    # Cells are compact, and on one machine no network waits for them.
    "spark.shuffle.compress": "false",
    "spark.shuffle.checksum.enabled": "false",
    "spark.python.unix.domain.socket.enabled": "true",
}
# These bypass Log4j, and Spark's launcher adds the options that cause the first two.
_JVM_NOTICES = (
    rb"WARNING: Using incubator modules|WARNING: package \S+ not in java\.base"
    rb"|Setting default log level|To adjust logging level"
)


def start_spark(master: str | None = None, conf: Mapping[str, str] = {}) -> SparkSession:
    require("pyspark", "spark")
    from pyspark.sql import SparkSession

    builder = SparkSession.Builder()
    if master and master.startswith("sc://"):
        return builder.remote(master).config(map=dict(conf)).getOrCreate()
    settings, given = {"spark.app.name": "shardmill"}, _submitted_settings()
    if not is_submitted():
        _require_java()
        settings |= _embedded()
    master = master or given.get("spark.master", "local[*]")
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", _LOOPBACK)
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        settings |= _LOCAL
        if not given.get("spark.submit.pyFiles"):  # The daemon starts before those are on its path.
            settings["spark.python.daemon.module"] = "shardmill.engines.spark.daemon"
    settings = {key: value for key, value in settings.items() if key not in given}
    try:
        with hidden_on_stderr(_JVM_NOTICES):
            return builder.master(master).config(map={**settings, **conf}).getOrCreate()
    except Exception as error:
        problem = next((line for line in str(error).splitlines() if "Exception:" in line), error)
        raise SetupError(f"Spark {master} did not start; it needs Java 25: {problem}") from None


def _embedded() -> dict[str, str]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
    # The rows are held by Python's workers, which need the larger part.
    heap = min(max(memory // 4, 1024), 1024 * (os.process_cpu_count() or 1) + 2048)
    quiet = Path(__file__).with_name("quiet.properties").as_uri()
    return {
        "spark.driver.memory": f"{heap}m",
        "spark.driver.defaultJavaOptions": f"-Dlog4j2.configurationFile={quiet} -XX:+UseParallelGC",
        "spark.ui.showConsoleProgress": "false",
    }


def active_session() -> SparkSession | None:
    if "pyspark.sql" not in sys.modules:
        return None
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _submitted_settings() -> dict[str, str]:
    if not is_submitted():
        return {}
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized()
    return dict(SparkConf().getAll())


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=f"{home}/bin" if home else None):
        raise SetupError("Spark needs Java 25: install a JDK of that version, or set JAVA_HOME")

"""Starting the JVM of an embedded Spark, without the notices that it prints on every start."""

import os
import re
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway

from shardmill.errors import SetupError

# These bypass Log4j, and Spark's launcher adds the options that cause the first two.
_NOTICE = re.compile(
    rb"WARNING: Using incubator modules|WARNING: package \S+ not in java\.base"
    rb"|Setting default log level|To adjust logging level"
)


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=f"{home}/bin" if home else None):
        raise SetupError("Spark needs Java 25: install a JDK of that version, or set JAVA_HOME")


def start_jvm(settings: Mapping[str, str]) -> None:
    """Does nothing if the process has its JVM already: PySpark keeps one until it exits."""
    if SparkContext._gateway:
        return
    reading, writing = os.pipe()
    threading.Thread(target=_pass_on, args=[reading], name="shardmill-jvm", daemon=True).start()
    try:
        conf = SparkConf().setAll(list(settings.items()))
        gateway = launch_gateway(conf, {"stderr": writing})  # type: ignore[no-untyped-call]
    finally:
        os.close(writing)
    SparkContext._ensure_initialized(gateway=gateway)


def _pass_on(descriptor: int) -> None:
    """All else still reaches stderr, such as a failed start or what a user's UDF prints."""
    with open(descriptor, "rb") as lines:
        for line in lines:
            if not _NOTICE.match(line):
                with suppress(OSError):  # The JVM would block if we stopped reading.
                    os.write(2, line)

"""Which engine runs a job: Spark if the caller asked for it or the job needs it, else the local."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from shardmill.engines.engine import Engine
from shardmill.engines.local import LocalEngine
from shardmill.engines.progress import showing_progress
from shardmill.engines.spark.session import active_session, is_submitted, start_spark

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class LazySpark:
    """Starts Spark only when it is needed. A session that was already there is never stopped."""

    def __init__(
        self,
        master: str | None = None,
        conf: Mapping[str, str] = {},
        session: SparkSession | None = None,
    ) -> None:
        self._master, self._conf = master or os.environ.get("SPARK_REMOTE"), conf
        self._session, self._is_ours = session, False
        self.is_asked_for = bool(self._master or conf or session is not None or is_submitted())

    def get(self) -> SparkSession:
        if self._session is None:
            self._session = active_session()
            self._is_ours = self._session is None
            self._session = self._session or start_spark(self._master, self._conf)
        return self._session

    def __enter__(self) -> LazySpark:
        return self

    def __exit__(self, *_: object) -> None:
        if is_submitted() and "SPARK_YARN_STAGING_DIR" in os.environ:
            self.get()  # YARN fails a cluster-mode driver that never starts Spark.
        if self._session is not None and self._is_ours:
            self._session.stop()


@contextmanager
def open_engine(spark: LazySpark, label: str, *, needs_spark: bool) -> Iterator[Engine[Any]]:
    opening: AbstractContextManager[Engine[Any]]
    if needs_spark or spark.is_asked_for:
        session = spark.get()
        from shardmill.engines.spark.engine import SparkEngine

        opening = SparkEngine.open(session)
    else:
        opening = LocalEngine.open()
    with opening as engine, showing_progress(label, engine.count_tasks):
        yield engine

"""Spark tables as a source."""

import datetime as dt
import functools
import logging
import operator
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.errors import AnalysisException
from pyspark.logger import PySparkLogger
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import TimestampType

from shardmill.conform.days import midnight_ms
from shardmill.dataset.store import Day
from shardmill.engines.spark.errors import plain_errors
from shardmill.errors import InputError
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import spark_name
from shardmill.schema.source import Source, with_date

_BY_PATH = re.compile(r"\w+\.`.*/.*`")  # As in delta.`/data/clicks`, which is in no catalog.


def read_table(
    spark: SparkSession,
    source: Source,
    day: Day,
    offsets: Sequence[int] = (0,),
    pipeline: Pipeline | None = None,
    *,
    with_misfiled: bool = False,
) -> DataFrame:
    """The partitions that may hold the rows of the days at `offsets` from `day`.

    Given the pipeline, Spark also passes over rows whose `source.day` is another day;
    `with_misfiled` keeps those of the day's own partition, for the check of their lateness.
    """
    days = [day and day + dt.timedelta(days=offset) for offset in offsets]
    with _table_errors(source):
        frame = spark.read.table(with_date(str(source.table), day))
        if source.partition:
            dates = dict.fromkeys(date for each in days for date in source.filing_dates(each))
            frame = frame.where(_any([_partition(source, date) for date in dates]))
        if pipeline and day and (time := time_column(frame, source, pipeline)) is not None:
            start, end = (
                F.timestamp_millis(F.lit(midnight_ms(day + dt.timedelta(days=n), source.timezone)))
                for n in (min(offsets), max(offsets) + 1)
            )
            is_wanted = time.isNull() | ((time >= start) & (time < end))
            if with_misfiled and source.has_dated_location:
                is_wanted |= _partition(source, day)
            frame = frame.where(is_wanted)
        frame.schema  # noqa: B018 - Spark Connect resolves names only when asked.
    return frame


def snapshot(
    spark: SparkSession, source: Source, day: Day, pipeline: Pipeline
) -> list[tuple[object, ...]]:
    """The files that hold the day's rows, each with its number of live rows.

    The table's own snapshot number would not do: each new day changes it for all the old ones.
    """
    if not _BY_PATH.fullmatch(name := with_date(str(source.table), day)):
        with _table_errors(source):
            spark.catalog.refreshTable(name)
    frame = read_table(spark, source, day, pipeline=pipeline)
    with plain_errors():
        try:
            files = frame.select(F.input_file_name().alias("file"))
            return [tuple(row) for row in files.groupBy("file").count().collect()]
        except AnalysisException:  # A view of a join has no one file for a row.
            return [(count,)] if (count := frame.count()) else []


def _partition(source: Source, date: Day) -> Column:
    tests = (F.col(spark_name(k)) == F.lit(with_date(v, date)) for k, v in source.partition.items())
    return functools.reduce(operator.and_, tests)


def _any(tests: list[Column]) -> Column:
    """As a balanced tree, because Spark recurses through it."""
    half = len(tests) // 2
    return _any(tests[:half]) | _any(tests[half:]) if half else tests[0]


def time_column(frame: DataFrame, source: Source, pipeline: Pipeline) -> Column | None:
    """The column behind `source.day`, if Spark reads it as the conform step would."""
    if source is not pipeline.source or not source.day or pipeline.transform:
        return None
    column = pipeline.column(source.day)
    name = column.from_ or source.day
    is_instant = name in frame.columns and frame.schema[name].dataType == TimestampType()
    return F.col(spark_name(name)) if is_instant and not getattr(column, "expr", None) else None


@contextmanager
def _table_errors(source: Source) -> Iterator[None]:
    # Spark also logs a wrong name, with the JVM's whole stack. Other threads' records pass.
    loggers = [
        PySparkLogger.getLogger(f"{kind}QueryContextLogger") for kind in ("SQL", "DataFrame")
    ]
    thread = threading.get_ident()

    def is_anothers(record: logging.LogRecord) -> bool:
        return record.thread != thread

    for logger in loggers:
        logger.addFilter(is_anothers)
    with plain_errors():
        try:
            yield
        except AnalysisException as error:
            problem = str(error).partition("\n")[0]
            raise InputError(f"cannot read the table {source.table}: {problem}") from None
        finally:
            for logger in loggers:
                logger.removeFilter(is_anothers)

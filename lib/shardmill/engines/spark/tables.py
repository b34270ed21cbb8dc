"""Spark tables and queries as a source."""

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
from shardmill.engines.spark.engine import union
from shardmill.engines.spark.errors import plain_errors
from shardmill.errors import InputError
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import spark_name
from shardmill.schema.source import DATE, Source, with_date

_FILED = "the date that was asked for"
_BY_PATH = re.compile(r"\w+\.`.*/.*`")  # As in delta.`/data/clicks`, which is in no catalog.
# A parameter cannot stand in quotes, in a comment or in a name.
_IN_A_QUERY = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|--[^\n]*|/\*.*?\*/"""
    rf"|(?P<parameter>(?<!\w){DATE.pattern}(?!\w))|{DATE.pattern}",
    re.DOTALL,
)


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
    dates = list(dict.fromkeys(date for each in days for date in source.filing_dates(each)))
    with _table_errors(source):
        if source.query:
            frame = _queried(spark, source.query, dates if source.has_dated_location else [day])
        else:
            frame = spark.read.table(with_date(str(source.table), day))
        if source.partition:
            frame = frame.where(_any([_partition(source, date) for date in dates]))
        if pipeline and day and (time := time_column(frame, source, pipeline)) is not None:
            start, end = (
                F.timestamp_millis(F.lit(midnight_ms(day + dt.timedelta(days=n), source.timezone)))
                for n in (min(offsets), max(offsets) + 1)
            )
            is_wanted = time.isNull() | ((time >= start) & (time < end))
            if with_misfiled and source.has_dated_location:
                is_wanted |= F.col(_FILED) == day if source.query else _partition(source, day)
            frame = frame.where(is_wanted)
        frame = frame.drop(_FILED) if source.query else frame
        frame.schema  # noqa: B018 - Spark Connect resolves names only when asked.
    return frame


def _queried(spark: SparkSession, query: str, dates: Sequence[Day]) -> DataFrame:
    def rows_of(date: Day) -> DataFrame:
        values: dict[str, object] = {}

        def bound(match: re.Match[str]) -> str:
            if not (match["parameter"] and date):
                return with_date(match[0], date)
            name = f"date_{len(values)}"
            values[name] = date if match[0] == "{date}" else with_date(match[0], date)
            return f":{name}"

        # As a subquery it cannot be a command, which Spark would carry out at once.
        text = _IN_A_QUERY.sub(bound, query).rstrip("; \t\r\n")
        return spark.sql(f"SELECT * FROM ({text}\n)", values).withColumn(_FILED, F.lit(date))

    return union([rows_of(date) for date in dates])


def snapshot(
    spark: SparkSession, source: Source, day: Day, pipeline: Pipeline
) -> list[tuple[object, ...]]:
    """The files that hold the day's rows, each with its number of live rows.

    The table's own snapshot number would not do: each new day changes it for all the old ones.
    A query's rows may come from anywhere, so it gives their number and a hash of their values.
    """
    if source.query:
        with plain_errors():
            return _checksum(read_table(spark, source, day, pipeline=pipeline))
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


def _checksum(frame: DataFrame) -> list[tuple[object, ...]]:
    # Spark hashes no maps or Variants, but any row has a JSON text.
    hashes = F.xxhash64(F.to_json(F.struct("*"), {"timeZone": "UTC"})).cast("decimal(38, 0)")
    [(count, total)] = frame.select(hashes.alias("h")).agg(F.count("h"), F.sum("h")).collect()
    return [(count, total)] if count else []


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
            problem = str(error).strip().partition("\n")[0]
            what = "run `source.query`" if source.query else f"read the table {source.table}"
            raise InputError(f"cannot {what}: {problem}") from None
        finally:
            for logger in loggers:
                logger.removeFilter(is_anothers)

"""A pipeline's steps, applied in their order to rows that have been taken in."""

from collections import defaultdict

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from shardmill.ingest.carried import (
    DAY,
    IS_EARLIER,
    NEGATIVE,
    POSITION,
    REMOVED,
    history_columns,
    step_column,
)
from shardmill.ingest.finishing import EVENTS
from shardmill.ingest.rows import CELLS, KEY, SPLIT
from shardmill.ingest.steps.dedupe import dedupe
from shardmill.ingest.steps.group import group
from shardmill.ingest.steps.history import Lookback, history
from shardmill.schema.pipeline import Pipeline

_DAY_MS = 86_400_000


def with_distinct_keys(rows: DataFrame, *, is_cached: bool) -> DataFrame:
    """For rows keyed by their content: number the copies, so that each has a key of its own."""
    carried = [name for name in rows.columns if name not in (KEY, SPLIT, CELLS, POSITION)]
    rows = rows.withColumn(KEY, F.xxhash64(KEY, *carried, *map(F.isnull, carried)))
    order = POSITION if POSITION in rows.columns else KEY
    copy = F.row_number().over(Window.partitionBy(KEY).orderBy(order))
    # Looking for copies shuffles only the keys; numbering them shuffles the rows.
    if is_cached and rows.groupBy(KEY).count().where("count > 1").isEmpty():
        copy = F.lit(1)
    rows = rows.withColumn(KEY, F.xxhash64(KEY, copy))
    return rows.withColumn(POSITION, F.coalesce(POSITION, KEY)) if order == POSITION else rows


def apply_steps(pipeline: Pipeline, rows: DataFrame, earlier: DataFrame | None) -> DataFrame:
    rows = _deduped(pipeline, rows)
    if pipeline.history:
        rows = _with_histories(pipeline, rows, earlier and _deduped(pipeline, earlier, DAY))
    return _grouped(pipeline, rows)


def _columns(pipeline: Pipeline, *names: str | None) -> list[str]:
    return [step_column(pipeline, name) for name in names if name]


def _deduped(pipeline: Pipeline, rows: DataFrame, *within: str) -> DataFrame:
    if not (step := pipeline.dedupe):
        return rows
    order = [*_columns(pipeline, step.order), POSITION]
    return dedupe(rows, [*_columns(pipeline, *step.by), *within], order, REMOVED["dedupe"])


def _with_histories(pipeline: Pipeline, rows: DataFrame, earlier: DataFrame | None) -> DataFrame:
    passes = defaultdict(list)
    for name, step in pipeline.history.items():
        values, result = history_columns(pipeline, name)
        known_at = step.known_at and step_column(pipeline, step.known_at)
        passes[step.by, step.order].append(
            Lookback(values, result, step.last, step.days * _DAY_MS or None, known_at)
        )
        if earlier and not step.days:
            earlier = earlier.drop(values)
    for (by, order), lookbacks in passes.items():
        rows = rows.withColumn(IS_EARLIER, F.lit(False))
        if earlier and any(lookback.span for lookback in lookbacks):
            rows = rows.unionByName(earlier.withColumn(IS_EARLIER, F.lit(True)), True)
        keys, times = _columns(pipeline, *by), [*_columns(pipeline, order), POSITION]
        rows = history(rows, keys, times, lookbacks, IS_EARLIER)
    return rows.drop(*(lookback.values for some in passes.values() for lookback in some))


def _grouped(pipeline: Pipeline, rows: DataFrame) -> DataFrame:
    if not (step := pipeline.group):
        return rows
    totals = {REMOVED["group"]: F.count("*") - 1}
    if pipeline.dedupe:
        totals[REMOVED["dedupe"]] = F.sum(REMOVED["dedupe"])
    order = [*_columns(pipeline, step.order), POSITION]
    groups = group(rows, _columns(pipeline, *step.by), order, step.last, EVENTS, totals)
    inherited = [name for name in (KEY, SPLIT, NEGATIVE) if name in rows.columns]
    firsts = (F.col(EVENTS)[0][name].alias(name) for name in inherited)
    return groups.select(*firsts, F.lit(b"").alias(CELLS), EVENTS, *totals)

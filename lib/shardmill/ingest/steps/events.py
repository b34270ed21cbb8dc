"""What each row offers to the histories of later rows."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardmill.errors import PipelineError
from shardmill.ingest.conform.sql import as_sql_type, as_verdicts, columns_used, evaluate
from shardmill.ingest.sources.faults import Faults, Report
from shardmill.records.arrays import number_array
from shardmill.records.defaults import with_defaults
from shardmill.schema.feature import Column, Feature
from shardmill.schema.pipeline import Pipeline


def names_in_histories(pipeline: Pipeline) -> list[str]:
    return [
        used
        for name, history in pipeline.history.items()
        for used in (history.of, *_names_in_where(pipeline, name))
    ]


def event_values(
    pipeline: Pipeline, name: str, columns: Mapping[str, pa.Array], faults: Faults
) -> pa.Array:
    """Each row's value for a history, and null only where its `where` leaves the row out.

    A missing value is filled in, so that the histories of one key stay aligned.
    """
    history, place = pipeline.history[name], f"history.{name}.where"
    column = pipeline.column(history.of)
    values = _filled(columns[history.of], column, column.filler)
    if history.where is None:
        return values
    inputs = {
        used: as_sql_type(
            _filled(columns[used], pipeline.column(used), None), pipeline.column(used)
        )
        for used in _names_in_where(pipeline, name)
    }
    [(verdicts, failed)] = evaluate(
        {place: history.where}, inputs, len(values), pipeline.source.timezone
    )
    Report(faults, name)(failed, "has a `where` that fails on this row")
    return values.take(number_array(np.arange(len(values)), as_verdicts(verdicts, place)))


def _filled(values: pa.Array, column: Column, otherwise: object) -> pa.Array:
    default = getattr(column, "default", None)
    keys = column.model_dump(include={"type", "shape"})
    feature = Feature.model_construct(**keys, default=otherwise if default is None else default)
    return with_defaults(values, feature)


def _names_in_where(pipeline: Pipeline, name: str) -> list[str]:
    where, place = pipeline.history[name].where, f"history.{name}.where"
    known = {other.lower(): other for other in (*pipeline.source.types, *pipeline.features)}
    names = [
        known.get(used.lower(), used) for used in (columns_used(where, place) if where else ())
    ]
    for used in names:
        try:
            pipeline.column(used)
        except ValueError as error:
            raise PipelineError(f"{place}: {error}") from None
    return names

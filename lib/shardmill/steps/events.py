"""Which rows are events of a history or an aggregate, and with which values."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardmill.conform.sql import as_sql_type, as_verdicts, columns_used, evaluate
from shardmill.errors import PipelineError
from shardmill.kernels.arrays import is_present, number_array
from shardmill.kernels.jit import Flags
from shardmill.records.decode import with_defaults
from shardmill.schema.feature import Column, Feature
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import Aggregate
from shardmill.sources.faults import Faults, Report
from shardmill.steps.aggregate import as_operands


def event_values(
    pipeline: Pipeline, name: str, chosen: Flags, columns: Mapping[str, pa.Array], faults: Faults
) -> pa.Array:
    """Each row's value, and null where the row is no event."""
    model = pipeline.look_backs[name]
    if not isinstance(model, Aggregate):
        values = _history_values(pipeline, name, chosen, columns, faults)
    else:
        values = _filled(columns[model.of], pipeline.column(model.of), None) if model.of else None
        if values is None or not model.needs_values:
            present = chosen if values is None else chosen & is_present(values)
            return number_array(np.zeros(len(chosen), np.int8), present)
        values = as_operands(values)
    return values if chosen.all() else values.take(number_array(np.arange(len(values)), chosen))


def _history_values(
    pipeline: Pipeline, name: str, chosen: Flags, columns: Mapping[str, pa.Array], faults: Faults
) -> pa.Array:
    """A missing value is filled in, so that the histories of one key stay aligned.

    A null with no `fill` is passed over; but where that would shift it against another history,
    it is a fault.
    """
    history = pipeline.history[name]
    column, values = pipeline.column(history.of), columns[history.of]
    if not isinstance(column, Feature) or column.can_be_listed:
        return _filled(values, column, column.filler)
    if values.null_count and (others := aligned_with(pipeline, name)):
        needed = (history.known_at or history.order, *history.columns)
        is_event = chosen & np.logical_and.reduce([is_present(columns[n]) for n in needed])
        reason = (
            f"has no value, and '{name}' must stay aligned with '{others[0]}': give it a `fill`"
        )
        Report(faults, history.of)(is_event & ~is_present(values), reason)
    return values


def aligned_with(pipeline: Pipeline, name: str) -> list[str]:
    """The histories that list the same events' values of another column."""
    own = pipeline.look_backs[name]
    others = ((n, h) for n, h in pipeline.history.items() if h.of != own.of)
    return [n for n, h in others if h.model_copy(update={"of": own.of}) == own]


def chosen_rows(
    pipeline: Pipeline, name: str, columns: Mapping[str, pa.Array], faults: Faults
) -> Flags:
    """The rows that a history's or an aggregate's `where` keeps."""
    where, key = pipeline.look_backs[name].where, f"{pipeline.key_of(name)}.where"
    count = len(faults.rejected)
    if where is None:
        return np.ones(count, bool)
    inputs = {
        used: as_sql_type(
            _filled(columns[used], pipeline.column(used), None), pipeline.column(used)
        )
        for used in names_in_where(pipeline, name)
    }
    [(verdicts, failed)] = evaluate(
        {key: where}, inputs, count, pipeline.source.timezone, pipeline.sql
    )
    Report(faults, name)(failed, "has a `where` that fails on this row")
    return as_verdicts(verdicts, key)


def _filled(values: pa.Array, column: Column, otherwise: object) -> pa.Array:
    default = getattr(column, "default", None)
    keys = column.model_dump(include={"type", "shape"})
    feature = Feature.model_construct(**keys, default=otherwise if default is None else default)
    return with_defaults(values, feature)


def names_in_where(pipeline: Pipeline, name: str) -> list[str]:
    where, key = pipeline.look_backs[name].where, f"{pipeline.key_of(name)}.where"
    sides = pipeline.source.also
    joined = (f"{join}.{column}" for join in pipeline.join for column in sides[join].types)
    declared = [*joined, *pipeline.source.types, *pipeline.features]
    known = {other.lower(): other for other in declared}
    names = [
        used if used in declared else known.get(used.lower(), used)
        for used in (columns_used(where, key, pipeline.sql) if where else ())
    ]
    if len({name.lower() for name in names}) < len(set(names)):
        raise PipelineError(f"{key}: SQL cannot tell names apart by their case: rename one")
    for used in names:
        try:
            pipeline.column(used)
        except ValueError as error:
            raise PipelineError(f"{key}: {error}") from None
    return names

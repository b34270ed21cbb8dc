"""`history`: each row gets lists of its key's earlier events."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from shardmill.conform.sql import as_sql_type, as_verdicts, columns_used, evaluate
from shardmill.errors import PipelineError
from shardmill.kernels.arrays import is_present, number_array
from shardmill.kernels.jit import Flags, Ints
from shardmill.records.decode import with_defaults
from shardmill.schema.feature import Column, Feature
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import History
from shardmill.sources.faults import Faults, Report
from shardmill.steps.step import (
    FEATURE,
    Columns,
    Rows,
    Step,
    is_of_the_day,
    sort_column,
    with_columns,
)
from shardmill.steps.window import Lookback, Window

_DAY_MS = 86_400_000
_MOST_VALUES = 1 << 20
_BYTES_PER_VALUE = 4


class HistoryStep(Step):
    """Makes all the histories that share a key and an order."""

    def __init__(self, pipeline: Pipeline, histories: dict[str, History]) -> None:
        super().__init__(pipeline, next(iter(histories.values())))
        self._histories = histories
        for name, history in self._histories.items():
            self.columns += filter(
                None, [history.known_at, history.of, *_names_in_where(pipeline, name)]
            )
        self.days = max(history.days for history in self._histories.values())
        self._values_per_row = sum(history.last for history in self._histories.values())
        self.added_bytes = _BYTES_PER_VALUE * self._values_per_row

    @classmethod
    def of(cls, pipeline: Pipeline, model: dict[str, History]) -> list[Step]:
        passes: dict[object, dict[str, History]] = defaultdict(dict)
        for name, history in model.items():
            passes[history.by, history.order][name] = history
        return [cls(pipeline, histories) for histories in passes.values()]

    def prepare(self, columns: Columns, splits: Ints | None, faults: Faults) -> Columns:
        extra = super().prepare(columns, splits, faults)
        for name, history in self._histories.items():
            values = _event_values(self.pipeline, name, columns, faults)
            are_events = history.days or splits is not None
            extra[f"events {name}"] = values if are_events else pa.nulls(len(values), values.type)
            if history.known_at:
                extra[sort_column(history.known_at)] = columns[history.known_at]
        return extra

    def apply(self, batches: Rows) -> Rows:
        windows = {}
        for name, history in self._histories.items():
            known_at = history.known_at and sort_column(history.known_at)
            span = history.days * _DAY_MS or None
            lookback = Lookback(f"events {name}", history.last, span, known_at)
            windows[FEATURE + name] = Window(self.key, self.order[0], lookback)
        size = max(1, _MOST_VALUES // self._values_per_row)
        for batch in (b.slice(at, size) for b in batches for at in range(0, len(b), size)):
            wanted = is_of_the_day(batch)
            lists = {name: window.lists(batch, wanted) for name, window in windows.items()}
            yield with_columns(batch, lists)


def check_known_at(pipeline: Pipeline, given: Collection[str] | None = None) -> None:
    """Refuse a history of what a transform may have learned from later events.

    That is a label; or, once the transform's input columns are `given`, any column that it makes.
    """
    sides = {
        name: side
        for name, side in pipeline.source.also.items()
        if pipeline.transform and side.is_dated and (given is None or side.days_after)
    }
    labels = [_columns_of(pipeline, n) for n, f in pipeline.features.items() if f.role == "label"]
    inputs = {name.lower() for name in given or ()}
    for name, history in pipeline.history.items() if sides else ():
        for used in [history.of, *_names_in_where(pipeline, name)] if not history.known_at else ():
            columns = _columns_of(pipeline, used)
            is_made = any(not {c, c.partition(".")[0]} & inputs for c in columns)
            if any(label <= columns for label in labels if label) if given is None else is_made:
                raise PipelineError(
                    f"history.{name}: '{used}' may come from later events in `source.also."
                    f"{min(sides)}`, so a row could see its own future. Set `known_at` to the "
                    "column with the time at which it became known, such as that of the click; "
                    f"or to `{history.order}`, if it is known when the event happens."
                )


def _columns_of(pipeline: Pipeline, name: str) -> set[str]:
    """The source columns that a feature is made of."""
    column = pipeline.column(name)
    if expr := getattr(column, "expr", None):
        return {used.lower() for used in columns_used(expr, f"features.{name}.expr", pipeline.sql)}
    return {(column.from_ or name).lower()}


def _event_values(
    pipeline: Pipeline, name: str, columns: Mapping[str, pa.Array], faults: Faults
) -> pa.Array:
    """Each row's value for a history, and null where the row is no event of it.

    A missing value is filled in, so that the histories of one key stay aligned. A null with no
    `fill` is passed over; but where that would shift it against another history, it is a fault.
    """
    history = pipeline.history[name]
    column, values = pipeline.column(history.of), columns[history.of]
    chosen = _chosen(pipeline, name, columns, faults)
    if not isinstance(column, Feature) or column.can_be_listed:
        values = _filled(values, column, column.filler)
    elif values.null_count and (others := _aligned_with(pipeline, name)):
        needed = (history.order, history.known_at or history.order, *history.by)
        is_event = chosen & np.logical_and.reduce([is_present(columns[n]) for n in needed])
        reason = (
            f"has no value, and '{name}' must stay aligned with '{others[0]}': give it a `fill`"
        )
        Report(faults, history.of)(is_event & ~is_present(values), reason)
    return values if chosen.all() else values.take(number_array(np.arange(len(values)), chosen))


def _aligned_with(pipeline: Pipeline, name: str) -> list[str]:
    """The histories that list the same events' values of another column."""
    own = pipeline.history[name]
    return [
        n for n, h in pipeline.history.items() if h.of != own.of and h.replace(of=own.of) == own
    ]


def _chosen(
    pipeline: Pipeline, name: str, columns: Mapping[str, pa.Array], faults: Faults
) -> Flags:
    """The rows that a history's `where` keeps."""
    history, key = pipeline.history[name], f"history.{name}.where"
    count = len(columns[history.of])
    if history.where is None:
        return np.ones(count, bool)
    inputs = {
        used: as_sql_type(
            _filled(columns[used], pipeline.column(used), None), pipeline.column(used)
        )
        for used in _names_in_where(pipeline, name)
    }
    [(verdicts, failed)] = evaluate(
        {key: history.where}, inputs, count, pipeline.source.timezone, pipeline.sql
    )
    Report(faults, name)(failed, "has a `where` that fails on this row")
    return as_verdicts(verdicts, key)


def _filled(values: pa.Array, column: Column, otherwise: object) -> pa.Array:
    default = getattr(column, "default", None)
    keys = column.model_dump(include={"type", "shape"})
    feature = Feature.model_construct(**keys, default=otherwise if default is None else default)
    return with_defaults(values, feature)


def _names_in_where(pipeline: Pipeline, name: str) -> list[str]:
    where, key = pipeline.history[name].where, f"history.{name}.where"
    declared = [*pipeline.source.types, *pipeline.features]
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

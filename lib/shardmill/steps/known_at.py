"""When an event becomes known. Until then, no history or aggregate may hold it."""

import datetime as dt
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.conform.lineage import joins_behind, paths_behind
from shardmill.errors import PipelineError
from shardmill.kernels.arrays import is_present, number_array, numbers_of
from shardmill.kernels.jit import Ints
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import History
from shardmill.steps.events import aligned_with, names_in_where

_ALWAYS = np.iinfo(np.int64).min


class _LaterJoin(NamedTuple):
    name: str
    order: str
    after: dt.timedelta


class KnownAt(NamedTuple):
    """At the latest of the time in a column, and the ends of some joins' windows."""

    column: str | None
    joins: tuple[_LaterJoin, ...] = ()
    otherwise: tuple[_LaterJoin, ...] = ()
    """Their ends stand for a null in `column`: by then it is known that nothing matched."""

    @classmethod
    def of(cls, pipeline: Pipeline, name: str) -> KnownAt | None:
        """None for what is known when it happens."""
        model, dedupe = pipeline.look_backs[name], pipeline.dedupe
        # Histories that list the same events stay aligned, so they wait together.
        values = [model.of, *(pipeline.history[other].of for other in aligned_with(pipeline, name))]
        used = [*filter(None, values), *model.columns, *names_in_where(pipeline, name)]
        # The pipeline's `where` and `dedupe` decide whether there is an event at all.
        used += dedupe.columns if dedupe else []
        read = _later_joins(pipeline, used, pipeline.early_where)
        if not model.known_at:
            return cls(None, read) if read else None
        if timed := _later_joins(pipeline, [model.known_at]):
            others = tuple(join for join in read if join not in timed)
            return cls(model.known_at, others, timed if others != read else ())
        return cls(model.known_at) if model.known_at != model.order else None

    @property
    def columns(self) -> list[str]:
        orders = (join.order for join in (*self.joins, *self.otherwise))
        return list(filter(None, [self.column, *orders]))

    def times(self, columns: Mapping[str, pa.Array]) -> pa.Array:
        """An event counts for rows strictly after its time. A null is never."""
        known = _ends(self.joins, columns)
        if not self.column:
            return number_array(known)
        given, present = numbers_of(columns[self.column]), is_present(columns[self.column])
        if self.otherwise:
            given = np.where(present, given, _ends(self.otherwise, columns))
        return number_array(np.maximum(given, known), None if self.otherwise else present)


def _later_joins(
    pipeline: Pipeline, names: list[str], sql: str | None = None
) -> tuple[_LaterJoin, ...]:
    behind = joins_behind(pipeline, names, [sql])
    return tuple(
        _LaterJoin(name, join.order, join.after)
        for name, join in pipeline.join.items()
        if name in behind and join.order and join.after
    )


def _ends(joins: tuple[_LaterJoin, ...], columns: Mapping[str, pa.Array]) -> Ints:
    """A row with no time has no window, and so nothing to wait for."""
    ends = np.array(_ALWAYS)
    for join in joins:
        times, span = columns[join.order], join.after // dt.timedelta(milliseconds=1)
        ends = np.maximum(ends, np.where(is_present(times), numbers_of(times) + span, _ALWAYS))
    return ends


def check_known_at(pipeline: Pipeline, given: Collection[str] | None = None) -> None:
    """Refuse a history or an aggregate that could show a row its own future, or never anything."""
    for name, model in pipeline.look_backs.items():
        for used in (used for used in model.columns if _later_joins(pipeline, [used])):
            raise PipelineError(
                f"{pipeline.key_of(name)}: '{used}' comes from a join with `after`, so the result "
                "would tell each row whether it has a match. For `by` and `order`, name columns "
                "that the row has when it happens; `of`, `where` and `known_at` may use the join."
            )
        _check_window(pipeline, name)
        if pipeline.transform and not model.known_at:
            _check_transform(pipeline, name, given)


def _check_window(pipeline: Pipeline, name: str) -> None:
    model, known = pipeline.look_backs[name], KnownAt.of(pipeline, name)
    key, span = (
        ("days", dt.timedelta(model.days))
        if isinstance(model, History)
        else ("window", model.window)
    )
    for join in known.joins if known and span else ():
        if join.order == model.order and span <= join.after:
            raise PipelineError(
                f"{pipeline.key_of(name)}: an event is known only after `join.{join.name}.after`, "
                f"when it is too old to count. Give a longer `{key}`; or, to count a match as "
                f"soon as it happens, `known_at: {join.name}.{join.order}`."
            )


def _check_transform(pipeline: Pipeline, name: str, given: Collection[str] | None) -> None:
    """A transform may have learned a label from later events.

    Once its input columns are `given`, the same goes for any column that it makes.
    """
    model = pipeline.look_backs[name]
    sides = [
        side_name
        for side_name, side in pipeline.source.also.items()
        if side.is_dated and (side.days_after or (given is None and side_name not in pipeline.join))
    ]
    labels = [_made_of(pipeline, n) for n, f in pipeline.features.items() if f.role == "label"]
    inputs = {column.lower() for column in (*(given or ()), *pipeline.join)}
    for used in filter(None, [model.of, *names_in_where(pipeline, name)] if sides else ()):
        columns = _made_of(pipeline, used)
        is_made = any(not {c, c.partition(".")[0]} & inputs for c in columns)
        if is_made and (given is not None or any(label <= columns for label in labels if label)):
            raise PipelineError(
                f"{pipeline.key_of(name)}: '{used}' may come from later events in `source.also."
                f"{min(sides)}`, so a row could see its own future. Set `known_at` to the "
                "column with the time at which it became known, such as that of the click; "
                f"or to `{model.order}`, if it is known when the event happens."
            )


def _made_of(pipeline: Pipeline, name: str) -> set[str]:
    return {path.lower() for path in paths_behind(pipeline, [name])}

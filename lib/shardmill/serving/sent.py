"""What ingestion takes from other rows, and a request must bring: joins, histories, aggregates."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.conformer import Conformer
from shardmill.conform.cursor import JsonCursor, Maps, Walk
from shardmill.conform.lineage import join_of, paths_behind
from shardmill.conform.shapes import conform_values
from shardmill.conform.sql import as_sql_type
from shardmill.kernels.arrays import Spans
from shardmill.kernels.jit import Flags, Ints
from shardmill.records.decode import with_defaults
from shardmill.schema.feature import Column
from shardmill.schema.paths import steps_of
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import Source
from shardmill.serving.events import SourceRules
from shardmill.sources.batch import Batch, root_names
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats.jsonl import object_batch
from shardmill.sources.json_scan import OPEN_ARRAY, OPEN_OBJECT, N
from shardmill.sources.json_values import ABSENT, Json, pick_members
from shardmill.steps.derived import Deriver
from shardmill.steps.step import Columns

_AS_GIVEN = dict.fromkeys(["from_", "format", "entries"])


class Sent(NamedTuple):
    """Of each event of one call."""

    members: Mapping[str, Json]
    rows: Ints
    """How many rows it comes to."""


class SentValues:
    """Makes the columns that depend on other rows."""

    def __init__(
        self, pipeline: Pipeline, columns: Mapping[str, Column], rules: SourceRules
    ) -> None:
        self._pipeline, self._rules = pipeline, rules
        self._look_backs = pipeline.look_back_features
        own = {n: c for n, c in columns.items() if n not in self._look_backs}
        paths = {name: paths_behind(pipeline, [name]) for name in own}
        self._joins = {name: _joins_of(pipeline, paths[name]) for name in own}
        derived = pipeline.derived_features
        self._columns = {n: c for n, c in own.items() if self._joins[n] or n in derived}
        self.names = {*self._look_backs, *self._columns}

        self._sql = {
            name: {f"features.{name}.expr": str(derived[name].expr)}
            for name in self._columns
            if name in derived
        }
        self._derivers = {name: Deriver(pipeline, sql) for name, sql in self._sql.items()}
        conformers = [self._conformer(name) for name in self._columns]
        self.requests = [request for each in conformers for request in each.requests]
        """What those need of the event itself."""
        used = root_names(request for each in conformers for request in each.joined)
        self._sides = {
            name: {key: column for key, column in side.types.items() if f"{name}.{key}" in used}
            for name, side in pipeline.source.also.items()
            if any(name in joins for joins in self._joins.values())
        }
        self._side_rules = {
            name: SourceRules(pipeline.source.also[name], types)
            for name, types in self._sides.items()
        }
        keys = {
            **{name: paths[name] for name in self._columns},
            **{n: paths_behind(pipeline, each.columns) for n, each in pipeline.look_backs.items()},
        }
        self.keys = list(dict.fromkeys([*keys, *self._sides]))
        """Under which an event may send something."""
        self._by_element = {name for name in keys if _vary(pipeline, keys[name])} | {
            name for name in self._sides if _vary(pipeline, [f"{name}."])
        }

    def __call__(self, batch: Batch, sent: Sent) -> Columns:
        values = {key: self._of_rows(key, batch, sent) for key in self.keys}
        columns = {name: self._look_back(name, values[name], batch) for name in self._look_backs}
        typed: Columns = {}
        for name in self._sides:
            typed |= self._side(name, values[name], batch)
        batch = replace(batch, columns=batch.columns | typed, typed=batch.typed.union(typed))
        return columns | {name: self._made(name, values, columns, batch) for name in self._columns}

    def _of_rows(self, key: str, batch: Batch, sent: Sent) -> Json:
        """What differs between elements lies in each of them, or in a list beside theirs."""
        values, explode = sent.members[key].take(batch.numbers - 1), self._pipeline.source.explode
        if key not in self._by_element or not explode or batch.elements is None:
            return values
        offsets, items = sent.members[key].items()
        fits = sent.members[key].starts_with(OPEN_ARRAY) & (np.diff(offsets) == sent.rows)
        is_listed = fits[batch.numbers - 1]
        places = (offsets[batch.numbers - 1] + batch.elements)[is_listed]
        values.starts[is_listed], values.ends[is_listed] = items.starts[places], items.ends[places]
        is_wrong = values.has_value & ~is_listed
        for path in explode.column:
            if isinstance(elements := batch.columns[".".join(steps_of(path))], Json):
                own = pick_members(elements, [key])[0][key]
                values, is_wrong = own.where(own.is_given, values), is_wrong & ~own.is_given
        reason = "differs between elements: send it in each of them, or as a list of as many values"
        Report(batch.faults, key)(is_wrong, reason)
        return values

    def _look_back(self, name: str, values: Json, batch: Batch) -> pa.Array:
        feature, is_history = self._look_backs[name], name in self._pipeline.history
        history = "is a history: send it as a list, if only as []"
        aggregate = "is an aggregate: send its value, or null if there were no events"
        Report(batch.faults, name)(~values.is_given, history if is_history else aggregate)
        # Over no events, a history is empty, and a count or a sum is 0.
        over_none = {"default": 0} if feature.is_required else {}
        given = self._as_given(name, feature, values, batch)
        return with_defaults(given, feature.model_copy(update=over_none))

    def _side(self, name: str, rows: Json, batch: Batch) -> Columns:
        """The columns that the join would add, where a row is sent, and nulls elsewhere."""
        types, rules = self._sides[name], self._side_rules[name]
        conformer = self._side_conformers[name]
        spans = Spans(rows.data, rows.starts.clip(0), rows.ends.clip(0))
        report = Report(Faults(len(batch)))
        side = object_batch(spans, spans, batch.numbers, conformer.requests, report, {})
        rules.apply(side, rows, side.columns.keys())
        columns = conformer(side)
        for fault in side.faults.table().to_pylist()[:1]:
            batch.faults.add(
                np.array([fault["row"]]), f"{name}.{fault['feature']}", fault["reason"], None
            )
        return {f"{name}.{key}": as_sql_type(columns[key], types[key]) for key in types}

    def _made(
        self, name: str, values: Mapping[str, Json], look_backs: Columns, batch: Batch
    ) -> pa.Array:
        """From its sides' rows if they are sent, or else as it is sent. A null is no match."""
        column, own, joins = self._columns[name], values[name], self._joins[name]
        has_rows = np.ones(len(batch), bool)
        for join in joins:
            has_rows &= values[join].starts_with(OPEN_OBJECT) | values[join].starts_with(N)
        sides = " and ".join(f"'{join}'" for join in joins)
        reason = f"is joined: send its value or the matching row of {sides}, or null for no match"
        Report(batch.faults, name)(~has_rows & ~own.is_given, reason)
        is_sent: Flags = own.has_value & ~has_rows
        given = self._as_given(name, column, own, batch, heeded=is_sent)
        if is_sent.all():
            return given
        batch.faults.ignored = is_sent
        made = self._conformers[name](batch)
        if name in self._derivers:
            made = self._derivers[name](made | look_backs, batch.faults)
        batch.faults.ignored = np.zeros_like(is_sent)
        return pc.if_else(is_sent, given, made[name]) if is_sent.any() else made[name]

    @cached_property
    def _conformers(self) -> dict[str, Conformer]:
        """Made at the first request, since `maps` may have to list the logs."""
        return {name: self._conformer(name, self._rules.maps) for name in self._columns}

    @cached_property
    def _side_conformers(self) -> dict[str, Conformer]:
        conformers = {}
        for name, types in self._sides.items():
            keys = {"source": self._pipeline.source.also[name], "join": {}}
            alone = self._pipeline.model_copy(update=keys)
            conformers[name] = Conformer(alone, types, maps=self._side_rules[name].maps)
        return conformers

    def _conformer(self, name: str, maps: Maps | None = None) -> Conformer:
        if name in self._sql:
            return Conformer(self._pipeline, {}, maps=maps, carried=self._sql[name])
        return Conformer(self._pipeline, {name: self._columns[name]}, maps=maps)

    def _as_given(
        self, name: str, column: Column, values: Json, batch: Batch, heeded: Flags | None = None
    ) -> pa.Array:
        """A value as it is stored, so no spelling of the logs applies."""
        column = column.model_copy(update=_AS_GIVEN)
        if heeded is not None:
            values = values.where(heeded, Json(values.data, *np.full((2, len(batch)), ABSENT)))
        cursor = JsonCursor(values, 0, Walk([], column), Report(batch.faults, name))
        return conform_values(cursor, column, Source(timezone=self._pipeline.source.timezone))


def _joins_of(pipeline: Pipeline, paths: Iterable[str]) -> list[str]:
    return sorted({join for path in paths if (join := join_of(pipeline, path))})


def _vary(pipeline: Pipeline, paths: list[str]) -> bool:
    """Whether these source columns may differ between the elements of one list."""
    if not (explode := pipeline.source.explode):
        return False
    own = [steps_of(path.lower()) for path in (*explode.column, explode.position) if path]
    keys = [key for join in _joins_of(pipeline, paths) for key in pipeline.join[join].columns]
    return any(steps_of(path.lower())[: len(each)] == each for path in paths for each in own) or (
        bool(keys) and _vary(pipeline, paths_behind(pipeline, keys))
    )

"""The conform step: `where`, `expr`, casts, missing values and rejects, in one pass."""

import datetime as dt
from collections.abc import Mapping
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from shardmill.errors import PipelineError
from shardmill.ingest.conform.cursor import ArrowCursor, JsonCursor, Walk
from shardmill.ingest.conform.shapes import conform_values
from shardmill.ingest.conform.sql import as_sql_type, as_verdicts, columns_used, evaluate
from shardmill.ingest.sources.batch import Batch, Request
from shardmill.ingest.sources.faults import Report
from shardmill.ingest.sources.json_values import ABSENT, Json
from shardmill.records.arrays import is_present, numbers_of
from shardmill.records.jit import Flags
from shardmill.schema.feature import Column, Feature
from shardmill.schema.pipeline import Pipeline

_MOST_NEARBY_NAMES = 2000


class Conformer:
    """Conforms batches to some named columns, and remembers which source columns it has met."""

    def __init__(
        self,
        pipeline: Pipeline,
        columns: Mapping[str, Column],
        *,
        where: str | None = None,
        days: tuple[dt.date, dt.date] | None = None,
    ) -> None:
        """`days` keeps the rows whose `source.day` lies in that range, both ends included."""
        self._pipeline, self._source, self._days = pipeline, pipeline.source, days
        self._where = {"where": where} if where else {}
        self._columns = dict(columns)
        if days and self._source.day:
            self._columns.setdefault(self._source.day, pipeline.column(self._source.day))
        self._expressions = {
            name: column.expr
            for name, column in self._columns.items()
            if isinstance(column, Feature) and column.expr
        }
        self._direct = {
            name: Request(column.from_ or name, column, _user(name, pipeline))
            for name, column in self._columns.items()
            if name not in self._expressions
        }
        self._for_where = self._sql_requests(self._where)
        self._for_expressions = self._sql_requests(_by_place(self._expressions))
        used = (self._direct, self._for_where, self._for_expressions)
        self.requests = [request for requests in used for request in requests.values()]
        self.found: set[str] = set()
        self.nearby: set[str] = set()

    def __call__(self, batch: Batch) -> dict[str, pa.Array]:
        """The columns, with every row still in them: `batch.faults` says which rows to keep."""
        faults, columns = batch.faults, {}
        if self._where:
            [(verdicts, failed)] = self._evaluate(self._where, self._for_where, batch)
            Report(faults)(failed, "`where` fails on this row")
            faults.ignored |= ~as_verdicts(verdicts, "where") & ~faults.rejected
        if self._days and (name := self._source.day):
            columns = self._conform([name], batch)
            Report(faults, name)(~is_present(columns[name]), "is missing, so the row has no day")
            start, end = (midnight_ms(d, self._source.timezone) for d in _as_range(self._days))
            times = numbers_of(columns[name])
            faults.ignored |= ((times < start) | (times >= end)) & ~faults.rejected
        return columns | self._conform([n for n in self._columns if n not in columns], batch)

    def _conform(self, names: list[str], batch: Batch) -> dict[str, pa.Array]:
        columns = {}
        for name in names:
            if name in self._direct:
                columns[name] = self._read(self._direct[name], self._columns[name], name, batch)
        if computed := {name: self._expressions[name] for name in names if name not in columns}:
            results = self._evaluate(_by_place(computed), self._for_expressions, batch)
            for name, (values, failed) in zip(computed, results, strict=True):
                column, report = self._columns[name], Report(batch.faults, name)
                report(failed, "has an `expr` that fails on this row")
                cursor = ArrowCursor(values, 0, Walk([], column), report)
                columns[name] = conform_values(cursor, column, self._source)
        for name, values in columns.items():
            column = self._columns[name]
            if values.null_count and isinstance(column, Feature) and column.is_required:
                reason = "has no value: give it a `default`, or leave such rows out with `where`"
                Report(batch.faults, name)(~is_present(values), reason)
        return columns

    def _read(self, request: Request, column: Column, name: str, batch: Batch) -> pa.Array:
        walk, report = Walk(request.path.split("."), column), Report(batch.faults, name)
        values = conform_values(_cursor(request, walk, batch, report), column, self._source)
        if walk.arrived:
            self.found.add(request.path)
        elif request.path not in self.found and len(self.nearby) < _MOST_NEARBY_NAMES:
            for names in (*walk.nearby, batch.other_names):
                self.nearby.update(names())
        return values

    def _sql_requests(self, expressions: Mapping[str, str]) -> dict[str, Request]:
        """What to read for some SQL, by the name that it will have there."""
        readers = {
            feature.from_ or name: _for_sql(feature)
            for name, feature in reversed(self._pipeline.features.items())
            if not feature.expr
        }
        requests = {}
        for place, expression in expressions.items():
            for used in columns_used(expression, place):
                unknown = Request(used, None, f"`{place}`")
                known = (
                    (name, declared[name])
                    for declared in (self._source.types, readers)
                    for root in unknown.roots
                    for name in declared
                    if name.lower() == root.lower()
                )
                name, column = next(known, (used, None))
                requests[name] = Request((column and column.from_) or name, column, unknown.user)
        return requests

    def _evaluate(
        self, expressions: Mapping[str, str], requests: Mapping[str, Request], batch: Batch
    ) -> list[tuple[pa.Array, Flags]]:
        inputs = {}
        for name, request in requests.items():
            root = next((root for root in request.roots if root in batch.typed), None)
            if root and name not in self._source.types:
                inputs[root] = batch.columns[root]
                self.found.add(request.path)
            elif request.column:
                values = self._read(request, request.column, name, batch)
                inputs[name] = as_sql_type(values, request.column)
            else:
                raise PipelineError(
                    f"{request.user} uses the column '{name}', whose type is not known. Add this "
                    f"line under `source:`, with the right type:\n  types: {{{name}: string}}"
                )
        return evaluate(expressions, inputs, len(batch), self._source.timezone)


def midnight_ms(day: dt.date, timezone: str) -> int:
    return int(dt.datetime.combine(day, dt.time(), ZoneInfo(timezone)).timestamp()) * 1000


def _as_range(days: tuple[dt.date, dt.date]) -> tuple[dt.date, dt.date]:
    return days[0], days[1] + dt.timedelta(days=1)


def _by_place(expressions: Mapping[str, str]) -> dict[str, str]:
    return {f"features.{name}.expr": sql for name, sql in expressions.items()}


def _user(name: str, pipeline: Pipeline) -> str:
    return f"the feature '{name}'" if name in pipeline.features else "the pipeline"


def _for_sql(feature: Feature) -> Feature:
    """SQL compares with literals such as 0.1, which a float32 would miss."""
    return feature.model_copy(update={"type": "float64"}) if feature.type == "float32" else feature


def _cursor(request: Request, walk: Walk, batch: Batch, report: Report) -> ArrowCursor | JsonCursor:
    roots = [(batch.columns[r], r.count(".") + 1) for r in request.roots if r in batch.columns]
    if not roots:
        return ArrowCursor(pa.nulls(len(batch)), 0, walk, report)
    values, depth = roots[0]
    if not isinstance(values, Json):
        return ArrowCursor(values, depth, walk, report)
    if len(roots) == 1:
        return JsonCursor(values, depth, walk, report)
    # Each row may spell a dotted path as one key or as nested objects.
    given = [values.is_given for values, _ in roots]
    starts = np.select(given, [values.starts for values, _ in roots], ABSENT)
    ends = np.select(given, [values.ends for values, _ in roots], ABSENT)
    depths = np.select(given, [depth for _, depth in roots], 1)
    return JsonCursor(Json(values.data, starts, ends), depths, walk, report)

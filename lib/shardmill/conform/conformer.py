"""The conform step: `where`, `expr`, casts, missing values and rejects, in one pass."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardmill.conform.casts import without_missing
from shardmill.conform.cursor import ArrowCursor, Maps, Walk, cursor_at, plain
from shardmill.conform.days import Days
from shardmill.conform.lineage import join_of
from shardmill.conform.shapes import KEEP_NULLS, conform_values
from shardmill.conform.sql import as_sql_type, as_verdicts, columns_used, evaluate
from shardmill.errors import PipelineError, suggest
from shardmill.kernels.arrays import is_present
from shardmill.kernels.jit import Flags
from shardmill.schema.feature import Column, Feature
from shardmill.schema.paths import steps_of
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.batch import Batch, Request
from shardmill.sources.faults import Report
from shardmill.sources.json_values import Json

CARRIED = "sql "
"""Starts the name of a column that is read for SQL which runs in a later step."""
_MOST_NEARBY_NAMES = 2000
_ANY = Column(type="json", optional=True)


class Conformer:
    """Conforms batches to some named columns, and remembers which source columns it has met."""

    def __init__(
        self,
        pipeline: Pipeline,
        columns: Mapping[str, Column],
        *,
        where: str | None = None,
        days: Days | None = None,
        maps: Maps | None = None,
        carried: Mapping[str, str] = {},
    ) -> None:
        """`days` keeps the rows whose `source.day` lies in them. `carried` is later SQL."""
        self._pipeline, self._source, self._days = pipeline, pipeline.source, days
        self._maps = maps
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
        self.spellings: dict[str, str] = {}
        """The names in SQL that were taken for a declared column in another case."""
        self._for_where = self._sql_requests(self._where)
        self._for_expressions = self._sql_requests(_by_key(self._expressions))
        self._carried = self._sql_requests(carried)
        used = (self._direct, self._for_where, self._for_expressions, self._carried)
        every = [request for requests in used for request in requests.values()]
        self.joined = [request for request in every if join_of(pipeline, request.path)]
        """The columns that joins add to a batch. `requests` has those that are read."""
        self.requests = [request for request in every if not join_of(pipeline, request.path)]
        self.requests += [Request(name, _ANY, "SQL") for name in self.spellings]
        self.found: set[str] = set()
        self.nearby: set[str] = set()

    def __call__(self, batch: Batch, known: Mapping[str, pa.Array] = {}) -> dict[str, pa.Array]:
        """The columns, with every row still in them: `batch.faults` says which rows to keep.

        Those in `known` have been conformed already, without a fault.
        """
        faults, columns = batch.faults, dict(known)
        if self._where:
            [(verdicts, failed)] = self._evaluate(self._where, self._for_where, batch)
            Report(faults)(failed, "`where` fails on this row")
            faults.ignored |= ~as_verdicts(verdicts, "where") & ~faults.rejected
        if self._days and (name := self._source.day):
            columns |= self._conform([name] * (name not in known), batch)
            self._days.keep_own(batch, columns[name])
        columns |= self._conform([n for n in self._columns if n not in columns], batch)
        return columns | {CARRIED + n: v for n, v in self._inputs(self._carried, batch).items()}

    def _conform(self, names: list[str], batch: Batch) -> dict[str, pa.Array]:
        columns = {}
        for name in names:
            if name in self._direct:
                columns[name] = self._read(self._direct[name], self._columns[name], name, batch)
        if computed := {name: self._expressions[name] for name in names if name not in columns}:
            results = self._evaluate(_by_key(computed), self._for_expressions, batch)
            for name, (values, failed) in zip(computed, results, strict=True):
                column, report = self._columns[name], Report(batch.faults, name)
                report(failed, "has an `expr` that fails on this row")
                cursor = ArrowCursor(values, 0, Walk([], column), report)
                columns[name] = conform_values(cursor, column, self._source)
        for name, values in columns.items():
            column = self._columns[name]
            if values.null_count and isinstance(column, Feature) and column.is_required:
                way = "make it `nullable`, " * (column.role == "input" and not column.shape)
                reason = (
                    f"has no value: give it a `default`, {way}or leave such rows out with `where`"
                )
                Report(batch.faults, name)(~is_present(values), reason)
        return columns

    def _read(self, request: Request, column: Column, name: str, batch: Batch) -> pa.Array:
        walk, report = Walk(steps_of(request.path), column, self._maps), Report(batch.faults, name)
        values = conform_values(cursor_at(request, walk, batch, report), column, self._source)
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
        joined, requests = _joined(self._pipeline), {}
        for key, expression in expressions.items():
            later = {name.lower() for name in self._pipeline.look_backs_in(expression)}
            for used in columns_used(expression, key, self._pipeline.sql):
                if used.lower() in later:
                    continue
                unknown = Request(used, None, f"`{key}`")
                known = (
                    (name, declared[name])
                    for spelled in (str, str.lower)
                    for declared in (self._source.types, joined, readers)
                    for root in unknown.roots
                    for name in declared
                    if spelled(name) == spelled(root)
                )
                name, column = next(known, (used, None))
                if not used.startswith(name) and "." not in name and not (column and column.from_):
                    self.spellings[used[: len(name)]] = name
                requests[name] = Request((column and column.from_) or name, column, unknown.user)
        return requests

    def _evaluate(
        self, expressions: Mapping[str, str], requests: Mapping[str, Request], batch: Batch
    ) -> list[tuple[pa.Array, Flags]]:
        inputs = self._inputs(requests, batch)
        return evaluate(expressions, inputs, len(batch), self._source.timezone, self._pipeline.sql)

    def _inputs(self, requests: Mapping[str, Request], batch: Batch) -> dict[str, pa.Array]:
        inputs = {}
        for name, request in requests.items():
            root = next((root for root in request.roots if root in batch.typed), None)
            if root and name not in self._source.types:
                column = request.column if root == name else None
                inputs[root] = _as_typed(batch.column(root), column)
                self.found.add(request.path)
            elif request.column:
                values = self._read(request, request.column, name, batch)
                inputs[name] = as_sql_type(values, request.column)
            else:
                raise _unknown(request, self._pipeline)
        self._check_cases(inputs, batch)
        return inputs

    def _check_cases(self, inputs: dict[str, pa.Array], batch: Batch) -> None:
        """SQL ignores case, so two columns that differ only in it would be taken for one."""
        firsts: dict[str, str] = {}
        for name in list(inputs):
            first = firsts.setdefault(name.lower(), name)
            if first != name and not _are_same(inputs[first], inputs.pop(name)):
                raise _differ_in_case(name, first)
        for used, name in self.spellings.items():
            if batch.has(used) and not _are_same(batch.column(used), batch.column(name)):
                raise _differ_in_case(used, name)


def _unknown(request: Request, pipeline: Pipeline) -> PipelineError:
    name, uses = request.path, f"{request.user} uses"
    if (side := name.partition(".")[0]) in pipeline.source.also and "." in name:
        return PipelineError(f"{uses} '{name}', but '{side}' is not joined: add it to `join`")
    if feature := pipeline.features.get(name):
        return PipelineError(
            f"{uses} '{name}', but SQL sees the source's columns, not features: write "
            f"({feature.expr or feature.from_}) in its place. If the source has such a column too, "
            f"declare it under `source:`:\n  types: {{{name}: {feature.type}}}"
        )
    hint = suggest(name, [*pipeline.look_backs, *pipeline.source.types, *_joined(pipeline)])
    return PipelineError(
        f"{uses} the column '{name}', whose type is not known.{hint} "
        f"{'Otherwise add' if hint else 'Add'} this line under `source:`, with the right type:\n"
        f"  types: {{{name}: string}}"
    )


def _joined(pipeline: Pipeline) -> dict[str, Column]:
    """The columns of the joins' sides, by their paths."""
    paths = (f"{j}.{name}" for j in pipeline.join for name in pipeline.source.also[j].joined_types)
    return {path: pipeline.column(path) for path in paths}


def _are_same(one: pa.Array | Json | None, other: pa.Array | Json | None) -> bool:
    if isinstance(one, Json) and isinstance(other, Json):
        return np.array_equal(one.starts, other.starts)
    if not (isinstance(one, pa.Array) and isinstance(other, pa.Array)):
        return False
    # By their bytes too, since a NaN is equal to nothing.
    return bool(
        one.equals(other)
        or pa.record_batch({"": one}).serialize() == pa.record_batch({"": other}).serialize()
    )


def _differ_in_case(name: str, other: str) -> PipelineError:
    return PipelineError(
        f"SQL cannot tell the columns '{name}' and '{other}' apart. Give one another name under "
        f"`source:`, with its type, for the SQL:\n"
        f"  types: {{other: {{type: string, from: {name}}}}}"
    )


def _as_typed(values: pa.Array, column: Column | None) -> pa.Array:
    """A column that has its type from the source. What its feature calls missing is NULL."""
    if column and column.missing and not pa.types.is_nested(values.type):
        return without_missing(plain(values), column)
    return values


def _by_key(expressions: Mapping[str, str]) -> dict[str, str]:
    return {f"features.{name}.expr": sql for name, sql in expressions.items()}


def _user(name: str, pipeline: Pipeline) -> str:
    return f"the feature '{name}'" if name in pipeline.features else "the pipeline"


def _for_sql(feature: Feature) -> Column:
    """Reads the source's own value, before it is cut, padded or rounded."""
    if feature.entries:
        return Column(type="json", optional=feature.optional)
    keys = feature.model_dump(include={"format", "missing", "optional", "separator"})
    kind = "float64" if feature.dtype.kind == "f" else feature.type
    column = Column(type=kind, shape=(None,) * len(feature.shape), **keys)
    return column.model_copy(update={"nulls": KEEP_NULLS})

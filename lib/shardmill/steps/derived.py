"""The SQL that names a history or an aggregate, and so must wait until those are made."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardmill.conform.conformer import CARRIED, Conformer
from shardmill.conform.cursor import plain
from shardmill.conform.sql import as_sql_type, columns_used
from shardmill.kernels.arrays import is_present
from shardmill.kernels.jit import Ints
from shardmill.records.decode import with_defaults
from shardmill.schema.feature import batch_rows
from shardmill.schema.paths import roots_of
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import arrow_type
from shardmill.sources.batch import Batch, numbered
from shardmill.sources.faults import Faults, Report
from shardmill.steps.group import reject_nulls
from shardmill.steps.step import (
    BYTES_PER_VALUE,
    FEATURE,
    LINE,
    ORIGIN,
    Columns,
    Rows,
    Step,
    in_slices,
    made_features,
    where,
    with_columns,
)


class DerivedStep(Step):
    """Any rows would do. It has the key of the step before it, and so runs in the same task."""

    rejects = True

    def __init__(self, pipeline: Pipeline, after: Step) -> None:
        super().__init__(pipeline, None)
        self.key, self.order = after.key, after.order
        self.added_bytes = sum(
            BYTES_PER_VALUE * math.prod(size or 1 for size in f.shape)
            for f in pipeline.derived_features.values()
        )
        self._derive, self._is_tried = Deriver(pipeline, pipeline.derived_expressions), False

    @classmethod
    def of(cls, pipeline: Pipeline, model: Step) -> list[Step]:
        return [cls(pipeline, model)] if pipeline.derived_expressions or _sums(pipeline) else []

    def prepare(self, columns: Columns, splits: Ints | None, faults: Faults) -> Columns:
        carried = {name: plain(c) for name, c in columns.items() if name.startswith(CARRIED)}
        if not self._is_tried and splits is not None:  # So that a mistake shows before the shuffle.
            self._is_tried = True
            none = {n: pa.array([], arrow_type(f)) for n, f in self._derive.look_backs.items()}
            self._derive({name: c[:0] for name, c in carried.items()} | none, Faults(0))
        return carried

    def apply(
        self, batches: Rows, count: Callable[[pa.RecordBatch, Faults], None] = lambda *_: None
    ) -> Rows:
        """`count` is told of each batch's filtered and rejected rows."""
        sums = _sums(self.pipeline)
        size = batch_rows(self.pipeline.derived_features.values())
        for batch in in_slices(batches, size):
            faults, made = Faults(len(batch)), made_features(batch)
            carried = {name: batch[name] for name in batch.schema.names if name.startswith(CARRIED)}
            for name in sums:
                Report(faults, name)(~is_present(made[name]), "is a sum too large for an int64")
            derived = self._derive(carried | made, faults)
            if self.pipeline.group:
                reject_nulls(derived, self.pipeline, faults)
                features = self.pipeline.features
                derived = {n: with_defaults(values, features[n]) for n, values in derived.items()}
            count(batch, faults)
            rows = batch.drop_columns([*carried, ORIGIN, LINE])
            yield where(
                with_columns(rows, {FEATURE + n: c for n, c in derived.items()}), faults.kept
            )


class Deriver:
    """Makes features of some of `Pipeline.derived_expressions`, and applies their `where`."""

    def __init__(self, pipeline: Pipeline, expressions: Mapping[str, str]) -> None:
        self._pipeline, self._expressions = pipeline, expressions
        named = {name for sql in expressions.values() for name in pipeline.look_backs_in(sql)}
        self.look_backs = {n: f for n, f in pipeline.look_back_features.items() if n in named}
        self._roots = {
            root
            for key, sql in expressions.items()
            for used in columns_used(sql, key, pipeline.sql)
            for root in roots_of(used)
        }

    def __call__(self, columns: Mapping[str, pa.Array], faults: Faults) -> Columns:
        """`columns` holds the `look_backs`, and what a Conformer has carried for the same SQL."""
        inputs = {n.removeprefix(CARRIED): c for n, c in columns.items() if n.startswith(CARRIED)}
        inputs |= {name: as_sql_type(columns[name], f) for name, f in self.look_backs.items()}
        in_any_case = {name.lower(): values for name, values in inputs.items()}
        named = {r: in_any_case[r.lower()] for r in self._roots if r.lower() in in_any_case}
        rows = numbered(0, len(faults.rejected))
        return self._conformer(Batch(rows, named, np.asarray, faults, typed=frozenset(named)))

    @cached_property
    def _conformer(self) -> Conformer:
        """It knows of no declared column, since each has been read already."""
        pipeline, source = self._pipeline, self._pipeline.source.model_copy(update={"types": {}})
        features = {
            name: feature
            for name, feature in pipeline.features.items()
            if f"features.{name}.expr" in self._expressions
        }
        bare = Pipeline.model_construct(source=source, sql=pipeline.sql, features=features)
        return Conformer(bare, features, where=self._expressions.get("where"))


def _sums(pipeline: Pipeline) -> list[str]:
    """Those that may overflow."""
    features = pipeline.look_back_features
    return [
        name
        for name, each in pipeline.aggregates.items()
        if each.op == "sum" and features[name].type == "int64"
        if each.of and pipeline.column(each.of).type == "int64"
    ]

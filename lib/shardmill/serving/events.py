"""JSON objects as the rows of a source, whatever format its files have."""

import json
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from shardmill.conform.cursor import Maps
from shardmill.errors import PipelineError, ShardmillError
from shardmill.kernels.jit import Ints
from shardmill.schema.feature import Column
from shardmill.schema.paths import steps_of
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, fold
from shardmill.sources.formats import Format
from shardmill.sources.formats.parts import TypedFormat
from shardmill.sources.json_values import ABSENT, Json, pick_members
from shardmill.sources.listing import Lister, filed_dates, list_inputs
from shardmill.sources.reader import format_named, format_of


class SourceRules:
    """Where the source's formats read a row otherwise than JSON Lines does."""

    def __init__(self, source: Source, declared: Mapping[str, Column]) -> None:
        self._source, self._declared = source, declared

    def apply(self, batch: Batch, objects: Json, declared: Collection[str]) -> None:
        """Events are read as JSON, but CSV's names ignore case, and some texts are missing."""
        lacking = {name: fold(name) for name, c in batch.columns.items() if not c.is_given.all()}
        keys = objects.take(batch.faults.kept).member_names(most=None) if lacking else []
        folds = {key: fold(key) for key in keys if key not in declared}
        pairs = [
            (k, n) for k in folds for n, folded in lacking.items() if k != n and folds[k] == folded
        ]
        if pairs and not any(format_.raw_rows for format_ in self._formats):
            others = pick_members(objects, list(dict(pairs)))[0]
            for key, name in pairs:
                own, other = batch.columns[name], others[key]
                lacks = ~own.is_given
                own.starts[lacks], own.ends[lacks] = other.starts[lacks], other.ends[lacks]
        source = self._source
        # Of the formats that need no declaring, CSV has all the texts that any has.
        for text in format_named(source.format_name("") or "csv").missing_texts(source):
            for column in batch.columns.values():
                rows = _rows_with(column, json.dumps(text).encode())
                if len(rows) and all(text in f.missing_texts(source) for f in self._formats):
                    column.starts[rows] = column.ends[rows] = ABSENT

    @cached_property
    def maps(self) -> Maps | None:
        """In a typed source, a path goes on in a map's structs. Its keys' column tells a map."""
        paths = [
            (tuple(steps_of(column.from_ or name)), column)
            for name, column in self._declared.items()
            if column.entries
        ]
        if not any(path[1:] for path, _ in paths) or not all(
            isinstance(format_, TypedFormat) for format_ in self._formats
        ):
            return None
        return {(path, len(c.shape) - 1) for path, c in paths if c.entries == "keys"}

    @cached_property
    def _formats(self) -> set[Format]:
        """Those of the source. Its files are looked at only if an event's values depend on it."""
        source = self._source
        names = [source.format_name(path) or "" for path in source.path]
        if all(names):
            return set(map(format_named, names))
        try:
            last = max(filed_dates(source, Lister()), default=None)
            return set(map(format_of, list_inputs(source, last)))
        except ShardmillError:
            raise PipelineError(
                "an event has an empty text, a map or a name in another case, which formats read "
                f"differently, and {source.describe(None)} does not tell which the logs were: "
                "set `source.format`"
            ) from None


def _rows_with(column: Json, spelling: bytes) -> Ints:
    rows = np.flatnonzero(column.ends - column.starts == len(spelling))
    found = column.data[column.starts[rows, None] + np.arange(len(spelling))]
    return np.asarray(rows[(found == list(spelling)).all(axis=1)])

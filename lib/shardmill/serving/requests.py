"""Raw events to the records that a served model takes, by the code that built its dataset."""

import base64
import datetime as dt
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.conformer import Conformer
from shardmill.conform.cursor import Maps
from shardmill.errors import InputError, PipelineError, ShardmillError
from shardmill.kernels.arrays import Strings, is_present, numbers_of, offsets_of
from shardmill.kernels.jit import Ints
from shardmill.records.assemble import encode
from shardmill.records.decode import with_defaults
from shardmill.schema.paths import steps_of
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import Group
from shardmill.sources.batch import Batch, fold
from shardmill.sources.faults import Report
from shardmill.sources.formats import Format
from shardmill.sources.formats.jsonl import parse_json_lines
from shardmill.sources.formats.parts import TypedFormat
from shardmill.sources.json_values import ABSENT, Json, pick_members
from shardmill.sources.lines import Lines
from shardmill.sources.listing import Lister, filed_dates, list_inputs
from shardmill.sources.reader import format_named, format_of
from shardmill.steps.group import as_lists, latest, reject_nulls

type Event = Mapping[str, Any] | str | bytes
type Request = Event | Sequence[Event]
_AS_GIVEN = dict.fromkeys(["from_", "expr", "format"])


class RequestEncoder:
    """Gives events the values that ingestion would give them, with neither Spark nor TensorFlow.

    An event is a dict or a line of JSON. It needs no label, and `where` does not apply to it.
    A request is one event; or, where the pipeline has a `group`, the list of a group's events.
    """

    def __init__(self, pipeline: Pipeline | str | os.PathLike[str]) -> None:
        if not isinstance(pipeline, Pipeline):
            pipeline = Pipeline.from_file(pipeline)
        # Without the key, what was stored is DuckDB's reading.
        pipeline = pipeline.replace(sql=pipeline.sql or "duckdb")
        self._pipeline, schema = pipeline, pipeline.schema.unpacked
        self._schema = schema.only(*schema.names("input"))
        # A history is made of other rows, so it must come with the event, under its own name.
        self._features = {
            name: feature.model_copy(update=_AS_GIVEN if name in pipeline.history else {})
            for name, feature in pipeline.event_features.items()
            if name in self._schema.features
        }
        group = pipeline.group
        order = {group.order: pipeline.column(group.order)} if group else {}
        self._columns = order | self._features

    def encode(self, requests: Iterable[Request]) -> list[bytes]:
        """A serialized record for each request. What ingestion would reject is an InputError."""
        if isinstance(requests, Mapping | str | bytes):
            raise PipelineError("give a list, even for one event: encode([event])")
        if not (given := list(requests)):
            return []
        group = self._pipeline.group
        columns = self._grouped(given, group) if group else self._conformed(given)
        return list(encode(self._schema, columns).to_pylist())

    def rest_body(self, requests: Iterable[Request]) -> dict[str, Any]:
        """The JSON for TensorFlow Serving's `:predict` URL."""
        records = self.encode(requests)
        return {"instances": [{"b64": base64.b64encode(record).decode()} for record in records]}

    def _conformed(self, events: Sequence[Request]) -> dict[str, pa.Array]:
        conformer = Conformer(self._pipeline, self._columns, maps=self._maps)
        lines = Strings.of(pa.array(map(_line, events), pa.large_binary()))
        batch = parse_json_lines(Lines.of(lines.spans()), conformer.requests)
        self._as_in_files(batch, lines, batch.columns.keys() - conformer.spellings)
        columns = conformer(batch)
        for name in self._pipeline.history.keys() & self._features.keys():
            absent = ~is_present(columns[name]) if batch.has(name) else np.ones(len(batch), bool)
            Report(batch.faults, name)(absent, "is a history: send it as a list, if only as []")
        if self._pipeline.group:
            reject_nulls(columns, self._pipeline, batch.faults)
        for fault in batch.faults.table().to_pylist()[:1]:
            feature = f"'{fault['feature']}' " if fault["feature"] else ""
            raise InputError(f"event {fault['row']} is refused: {feature}{fault['reason']}")
        return columns

    def _grouped(self, groups: Sequence[Any], step: Group) -> dict[str, pa.Array]:
        if not all(isinstance(events, list | tuple) and events for events in groups):
            raise InputError("the pipeline groups events, so each request is a list of one or more")
        columns = self._conformed([event for events in groups for event in events])
        owners = np.repeat(np.arange(len(groups)), [len(events) for events in groups])
        keys = pa.table({"owner": owners, "order": columns[step.order]})
        order = numbers_of(pc.sort_indices(keys, [("owner", "ascending"), ("order", "ascending")]))
        kept, offsets = latest(offsets_of(np.bincount(owners)), step.last or len(owners))
        events = {
            name: with_defaults(columns[name], feature).take(order[kept])
            for name, feature in self._features.items()
        }
        return as_lists(events, offsets, self._pipeline)

    def _as_in_files(self, batch: Batch, lines: Strings, declared: set[str]) -> None:
        """Events are read as JSON, but CSV's names ignore case, and some texts are missing."""
        objects = Json(*lines.spans())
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
        source = self._pipeline.source
        # Of the formats that need no declaring, CSV has all the texts that any has.
        for text in format_named(source.format_name("") or "csv").missing_texts(source):
            for column in batch.columns.values():
                rows = _rows_with(column, json.dumps(text).encode())
                if len(rows) and all(text in f.missing_texts(source) for f in self._formats):
                    column.starts[rows] = column.ends[rows] = ABSENT

    @cached_property
    def _maps(self) -> Maps | None:
        """In a typed source, a path goes on in a map's structs. Its keys' feature tells a map."""
        paths = [
            (tuple(steps_of(feature.from_ or name)), feature)
            for name, feature in self._pipeline.features.items()
            if feature.entries
        ]
        if not any(path[1:] for path, _ in paths) or not all(
            isinstance(format_, TypedFormat) for format_ in self._formats
        ):
            return None
        return {(path, len(f.shape) - 1) for path, f in paths if f.entries == "keys"}

    @cached_property
    def _formats(self) -> set[Format]:
        """Those of the source. Its files are looked at only if an event's values depend on it."""
        source = self._pipeline.source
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


def _line(event: Request) -> bytes:
    if not isinstance(event, str | bytes):
        event = json.dumps(event, default=_as_json)
    line = event.encode(errors="surrogatepass") if isinstance(event, str) else event
    return line.strip() or b"null"  # A blank line would be passed over.


def _as_json(value: Any) -> Any:
    if isinstance(value, dt.date):
        return value.isoformat()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal):
        return str(value)
    raise InputError(f"an event holds a {type(value).__name__}: give it as JSON would")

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
from shardmill.conform.cursor import Walk, cursor_at
from shardmill.conform.explode import Exploder
from shardmill.errors import InputError, PipelineError
from shardmill.kernels.arrays import Strings, numbers_of, offsets_of
from shardmill.kernels.jit import Ints
from shardmill.records.assemble import encode
from shardmill.records.decode import with_defaults
from shardmill.schema.feature import Column
from shardmill.schema.paths import steps_of
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import Group
from shardmill.serving.events import SourceRules
from shardmill.serving.sent import Sent, SentValues
from shardmill.sources.batch import Batch
from shardmill.sources.batch import Request as ColumnRequest
from shardmill.sources.faults import Report
from shardmill.sources.formats.jsonl import parse_json_lines
from shardmill.sources.json_values import Json, pick_members
from shardmill.sources.lines import Lines
from shardmill.steps.group import as_lists, latest, reject_nulls
from shardmill.steps.step import Columns

type Event = Mapping[str, Any] | str | bytes
type Request = Event | Sequence[Event]
_MOST_ROWS = 1 << 17


class RequestEncoder:
    """Gives events the values that ingestion would give them, with neither Spark nor TensorFlow.

    An event is a dict or a line of JSON. It needs no label, and `where` does not apply to it.
    A request is one event; or, where the pipeline has a `group`, the list of a group's events.
    What comes from other rows, by a join, a history or an aggregate, is sent with the event.
    """

    def __init__(self, pipeline: Pipeline | str | os.PathLike[str]) -> None:
        if not isinstance(pipeline, Pipeline):
            pipeline = Pipeline.from_file(pipeline)
        # Without the key, what was stored is DuckDB's reading.
        pipeline = pipeline.replace(sql=pipeline.sql or "duckdb")
        self._pipeline, schema = pipeline, pipeline.schema.unpacked
        self._schema = schema.only(*schema.names("input"))
        features = {n: f for n, f in pipeline.event_features.items() if n in self._schema.features}
        order = (
            {pipeline.group.order: pipeline.column(pipeline.group.order)} if pipeline.group else {}
        )
        self._features, self._rules = features, SourceRules(pipeline.source, pipeline.features)
        self._sent = SentValues(pipeline, order | features, self._rules)
        self._own = {n: c for n, c in (order | features).items() if n not in self._sent.names}

    def encode(self, requests: Iterable[Request]) -> list[bytes]:
        """A serialized record for each request, or with `source.explode` for each element.

        What ingestion would reject is an InputError.
        """
        if isinstance(requests, Mapping | str | bytes):
            raise PipelineError("give a list, even for one event: encode([event])")
        given, group = list(requests), self._pipeline.group
        if group and not all(isinstance(events, list | tuple) and events for events in given):
            raise InputError("the pipeline groups events, so each request is a list of one or more")
        groups: list[Any] = given if group else [given]
        columns, numbers = self._conformed([event for events in groups for event in events])
        if not len(numbers):
            return []
        if group:
            owners = np.repeat(np.arange(len(groups)), [len(events) for events in groups])
            columns = self._grouped(columns, owners[numbers], group)
        return list(encode(self._schema, columns).to_pylist())

    def rest_body(self, requests: Iterable[Request]) -> dict[str, Any]:
        """The JSON for TensorFlow Serving's `:predict` URL."""
        records = self.encode(requests)
        return {"instances": [{"b64": base64.b64encode(record).decode()} for record in records]}

    @cached_property
    def _conformer(self) -> Conformer:
        return Conformer(self._pipeline, self._own, maps=self._rules.maps)

    def _conformed(self, events: Sequence[Request]) -> tuple[Columns, Ints]:
        """The rows, and the index of each one's event."""
        if not events:
            return {}, np.empty(0, np.int64)
        source, conformer = self._pipeline.source, self._conformer
        exploder = Exploder(source, [*conformer.requests, *self._sent.requests])
        lines = Strings.of(pa.array(map(_line, events), pa.large_binary())).spans()
        given = parse_json_lines(Lines.of(lines), exploder.requests)
        _raise_fault(given)
        self._rules.apply(given, Json(*lines), given.columns.keys() - conformer.spellings)
        for path in source.explode.column if source.explode else ():
            _require_list(path, given)
        batches = list(exploder(given, _MOST_ROWS))
        _raise_fault(given)
        numbers = np.concatenate([given.numbers[:0], *(batch.numbers for batch in batches)]) - 1
        members = pick_members(lines, self._sent.keys)[0]
        sent, parts = Sent(members, np.bincount(numbers, minlength=len(given))), []
        for batch in batches:
            parts.append(conformer(batch) | self._sent(batch, sent))
            if self._pipeline.group:
                reject_nulls(parts[-1], self._pipeline, batch.faults)
            _raise_fault(batch)
        names = parts[0] if parts else ()
        return {name: pa.concat_arrays([part[name] for part in parts]) for name in names}, numbers

    def _grouped(self, columns: Columns, owners: Ints, step: Group) -> Columns:
        keys = pa.table({"owner": owners, "order": columns[step.order]})
        order = numbers_of(pc.sort_indices(keys, [("owner", "ascending"), ("order", "ascending")]))
        sizes = np.unique(owners, return_counts=True)[1]
        kept, offsets = latest(offsets_of(sizes), step.last or len(owners))
        events = {
            name: with_defaults(columns[name], feature).take(order[kept])
            for name, feature in self._features.items()
        }
        return as_lists(events, offsets, self._pipeline)


def _require_list(path: str, batch: Batch) -> None:
    """In the logs a row may lack it, but a caller who gets no record should know why."""
    request, report = ColumnRequest(path, None, ""), Report(batch.faults, path)
    lists = cursor_at(request, Walk(steps_of(path), Column(type="json")), batch, report).values
    report(~lists.is_given, "is exploded: send it as a list, if only as []")


def _raise_fault(batch: Batch) -> None:
    if batch.faults.rejected.any():
        fault = batch.faults.table().to_pylist()[0]
        row, feature = fault["row"], f"'{fault['feature']}' " if fault["feature"] else ""
        element = "" if batch.elements is None else f", element {batch.elements[row]},"
        raise InputError(
            f"event {batch.numbers[row] - 1}{element} is refused: {feature}{fault['reason']}"
        )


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

"""JSON Lines: one object on each line."""

from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import InputError
from shardmill.kernels.arrays import Spans
from shardmill.kernels.jit import Ints
from shardmill.schema.source import Source
from shardmill.sources import json_scan as scan
from shardmill.sources.batch import Batch, Request, root_names
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import LineFormat
from shardmill.sources.json_layout import Layout, layout_of
from shardmill.sources.json_values import TOO_DEEP, Json, pick_members
from shardmill.sources.lines import Lines
from shardmill.sources.splits import InputFile

_PROBLEMS = {
    scan.MALFORMED: "the line is not valid JSON; each object must be whole on one line",
    scan.TOO_DEEP: f"the line {TOO_DEEP}",
    scan.NOT_AN_OBJECT: "the line is not a JSON object",
}
_START_BYTES, _START_LINES = 1 << 20, 1 << 14


class JsonLines(LineFormat):
    raw_rows = "json"

    def parse(
        self, lines: Lines, source: Source, requests: list[Request], file: InputFile
    ) -> Batch:
        batch = parse_json_lines(lines, requests)
        if 1 in lines.numbers[:1] and 2 * batch.faults.rejected.sum() > len(batch):
            _check_layout(lines, file)
        return batch

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        return {} if layout_of(start) == Layout("jsonl") else None


def parse_json_lines(lines: Lines, requests: list[Request]) -> Batch:
    lines = lines.without_blanks()
    report = Report(Faults(len(lines.numbers)))
    readable = lines.readable(report)
    return object_batch(lines.spans, readable, lines.numbers, requests, report, _PROBLEMS)


def object_batch(
    rows: Spans,
    readable: Spans,
    numbers: Ints,
    requests: list[Request],
    report: Report,
    problems: dict[int, str],
) -> Batch:
    """`readable` is `rows` with those emptied that are rejected already."""
    columns, verdicts = pick_members(readable, root_names(requests))
    for verdict, problem in problems.items():
        report(verdicts == verdict, problem)

    def raw(selection: Ints) -> pa.Array:
        return rows.take(selection).gather().to_arrow()

    def other_names() -> list[str]:
        objects = raw(np.flatnonzero(verdicts == scan.VALID)[:200])
        return Json.parse(objects, Report.unheeded(len(objects)), "").member_names()

    return Batch(numbers, dict(columns), raw, report.faults, other_names=other_names)


def _check_layout(lines: Lines, file: InputFile) -> None:
    """A `.json` name means JSON Lines, but many such files are not."""
    first = lines.spans.take(slice(_START_LINES))
    start = b"\n".join(map(first.bytes_at, range(first.size)))[:_START_BYTES]
    name, path = layout_of(start)
    if name == "json" or (path and lines.too_long[0]):
        records = f" and `source.records: {path}`" if path else ""
        raise InputError(
            f"{file.location} is JSON, but not with one event on each line: "
            f"set `source.format: json`{records}"
        )

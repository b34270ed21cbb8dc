"""JSON Lines: one object on each line."""

import numpy as np

from shardmill.schema.source import Source
from shardmill.sources import json_scan as scan
from shardmill.sources.batch import Batch, Request, root_names
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import LineFormat
from shardmill.sources.json_values import TOO_DEEP, Json, pick_members
from shardmill.sources.lines import Lines
from shardmill.sources.splits import InputFile

_PROBLEMS = {
    scan.MALFORMED: "the line is not valid JSON; each object must be whole on one line",
    scan.TOO_DEEP: f"the line {TOO_DEEP}",
    scan.NOT_AN_OBJECT: "the line is not a JSON object; if the file is one array, use jq -c '.[]'",
}


class JsonLines(LineFormat):
    raw_rows = "json"

    def parse(
        self, lines: Lines, source: Source, requests: list[Request], file: InputFile
    ) -> Batch:
        return parse_json_lines(lines, requests)


def parse_json_lines(lines: Lines, requests: list[Request]) -> Batch:
    lines = lines.without_blanks()
    report = Report(Faults(len(lines.numbers)))
    spans = lines.readable(report)
    columns, verdicts = pick_members(spans, root_names(requests))
    for verdict, problem in _PROBLEMS.items():
        report(verdicts == verdict, problem)

    def other_names() -> list[str]:
        objects = spans.take(np.flatnonzero(verdicts == scan.VALID)[:200]).gather().to_arrow()
        return Json.parse(objects, Report.unheeded(len(objects)), "").member_names()

    return Batch(lines.numbers, dict(columns), lines.raw, report.faults, other_names=other_names)

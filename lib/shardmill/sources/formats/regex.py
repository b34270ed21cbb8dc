"""Text logs, cut into columns by the named groups of a regular expression."""

import re
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import PipelineError
from shardmill.kernels.arrays import Strings, is_present
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, bind
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import Columns, LineFormat
from shardmill.sources.formats.access_logs import PRESETS, feature_keys
from shardmill.sources.lines import Lines
from shardmill.sources.splits import InputFile

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\((?!\?)", re.DOTALL)
_JUDGED_LINES, _SAMPLED_BYTES = 200, 1 << 20


class Regex(LineFormat):
    def parse(
        self, lines: Lines, source: Source, requests: list[Request], file: InputFile
    ) -> Batch:
        lines = lines.without_blanks()
        report = Report(Faults(len(lines.numbers)))
        groups = _extract(lines.readable(report).gather().to_arrow(text=True), source.pattern or "")
        report(~is_present(groups), "the line does not match `source.pattern`")
        bound = bind(requests, groups.type.names, "`source.pattern`", file.partitions)
        values = groups.flatten()
        columns = {name: _empty_as_null(values[index]) for name, index in bound.items()}
        return Batch(lines.numbers, columns, lines.raw, report.faults)

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        lines = filter(bytes.strip, start.splitlines()[:_JUDGED_LINES])
        texts = pa.array([line.decode("utf-8-sig", "replace") for line in lines], pa.string())
        matches = {name: is_present(_extract(texts, name)).sum() for name in PRESETS}
        if not (most := max(matches.values())) or 2 * most < len(texts):
            return None
        # A few lines that were cut short do not make it a log of fewer columns.
        return {"pattern": next(name for name in PRESETS if matches[name] >= 0.95 * most)}

    def columns(self, file: InputFile, source: Source) -> Columns:
        pattern = source.pattern or ""
        names = _extract(pa.array([""]), pattern).type.names
        if pattern not in PRESETS:
            return names, {}
        with self.first_lines(file, source, _SAMPLED_BYTES) as reader:
            for lines in islice(reader, 1):
                texts = lines.readable(Report.unheeded(lines.spans.size)).gather()
                rest = _extract(texts.to_arrow(text=True), pattern).flatten()[-1]
                if is_present(_empty_as_null(rest)).any():
                    return names, {}
        return names[:-1], {}  # No line goes on after the preset's own fields.

    def missing_texts(self, source: Source) -> tuple[str, ...]:
        return ("",)

    def known_features(self, file: InputFile, source: Source) -> dict[str, dict[str, Any]]:
        if (preset := source.pattern or "") not in PRESETS:
            return {}
        return {name: feature_keys(preset, name) for name in self.columns(file, source)[0]}


def _extract(texts: pa.Array, pattern: str) -> pa.Array:
    """A struct of the named groups for each text that starts with a match, and null for others."""
    # Arrow refuses groups that have no name.
    grouped = _TOKEN.sub(lambda m: "(?:" if m[0] == "(" else m[0], PRESETS.get(pattern, pattern))
    if pattern in PRESETS:  # They cut at ASCII alone, and RE2 is several times quicker on bytes.
        texts = texts.cast(pa.large_binary())
    try:
        return pc.extract_regex(texts, f"^(?:{grouped})")
    except pa.ArrowInvalid as error:
        raise PipelineError(f"source.pattern: {error}. Patterns have RE2's syntax.") from None


def _empty_as_null(texts: pa.Array) -> pa.Array:
    strings = Strings.of(texts)
    given = strings.offsets[1:] > strings.offsets[:-1]
    return strings.to_arrow(given & is_present(texts), text=True)

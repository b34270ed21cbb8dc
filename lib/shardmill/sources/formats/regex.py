"""Text logs, cut into columns by the named groups of a regular expression."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import PipelineError
from shardmill.kernels.arrays import Strings, is_present
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, bind
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import Columns, LineFormat
from shardmill.sources.lines import Lines
from shardmill.sources.splits import InputFile

_QUOTED = r'(?:[^"\\]|\\.)*'
_COMMON = (
    r"(?P<ip>\S+) (?P<identity>\S+) (?P<user>\S+) \[(?P<time>[^\]]+)\] "
    rf'"(?:(?P<method>[A-Z]+) (?P<path>\S+) (?P<protocol>[^\s"]+)|{_QUOTED})" '
    r"(?P<status>\d{3}) (?P<bytes>\d+|-)"
)
_PRESETS = {
    "combined": rf'{_COMMON} "(?P<referer>{_QUOTED})" "(?P<agent>{_QUOTED})"',
    "common": _COMMON,
}
"""The access log formats of nginx and Apache, by their names there."""

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\((?!\?)", re.DOTALL)


class Regex(LineFormat):
    empty_is_missing = True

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

    def columns(self, file: InputFile, source: Source) -> Columns:
        return _extract(pa.array([""]), source.pattern or "").type.names, {}


def _extract(texts: pa.Array, pattern: str) -> pa.Array:
    """A struct of the named groups for each text that starts with a match, and null for others."""
    # Arrow refuses groups that have no name.
    grouped = _TOKEN.sub(lambda m: "(?:" if m[0] == "(" else m[0], _PRESETS.get(pattern, pattern))
    try:
        return pc.extract_regex(texts, f"^(?:{grouped})")
    except pa.ArrowInvalid as error:
        raise PipelineError(f"source.pattern: {error}. Patterns have RE2's syntax.") from None


def _empty_as_null(texts: pa.Array) -> pa.Array:
    strings = Strings.of(texts)
    given = strings.offsets[1:] > strings.offsets[:-1]
    return strings.to_arrow(given & is_present(texts), text=True)

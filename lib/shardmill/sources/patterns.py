"""Text logs, cut into columns by the named groups of a regular expression."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import PipelineError
from shardmill.kernels.arrays import Strings, is_present
from shardmill.sources.batch import Batch, Request, bind
from shardmill.sources.faults import Faults, Report
from shardmill.sources.lines import Lines

_QUOTED = r'(?:[^"\\]|\\.)*'
_COMMON = (
    r"(?P<ip>\S+) (?P<identity>\S+) (?P<user>\S+) \[(?P<time>[^\]]+)\] "
    rf'"(?:(?P<method>[A-Z]+) (?P<path>\S+) (?P<protocol>[^\s"]+)|{_QUOTED})" '
    r"(?P<status>\d{3}) (?P<bytes>\d+|-)"
)
PRESETS = {
    "combined": rf'{_COMMON} "(?P<referer>{_QUOTED})" "(?P<agent>{_QUOTED})"',
    "common": _COMMON,
}
"""The access log formats of nginx and Apache, by their names there."""

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\((?!\?)", re.DOTALL)


def extract(texts: pa.Array, pattern: str) -> pa.Array:
    """A struct of the named groups for each text that starts with a match, and null for others."""
    # Arrow refuses groups that have no name.
    grouped = _TOKEN.sub(lambda m: "(?:" if m[0] == "(" else m[0], PRESETS.get(pattern, pattern))
    try:
        return pc.extract_regex(texts, f"^(?:{grouped})")
    except pa.ArrowInvalid as error:
        raise PipelineError(f"source.pattern: {error}. Patterns have RE2's syntax.") from None


def parse_text_lines(
    lines: Lines, requests: list[Request], pattern: str, partitions: dict[str, str | None]
) -> Batch:
    lines = lines.without_blanks()
    report = Report(Faults(len(lines.numbers)))
    groups = extract(lines.readable(report).gather().to_arrow(text=True), pattern)
    report(~is_present(groups), "the line does not match `source.pattern`")
    names, values = [field.name for field in groups.type], groups.flatten()
    columns = {
        name: _empty_as_null(values[place])
        for name, place in bind(requests, names, "`source.pattern`", partitions).items()
    }
    return Batch(lines.numbers, columns, lines.raw, report.faults)


def _empty_as_null(texts: pa.Array) -> pa.Array:
    strings = Strings.of(texts)
    given = strings.offsets[1:] > strings.offsets[:-1]
    return strings.to_arrow(given & is_present(texts), text=True)

"""W3C extended logs, as CloudFront and IIS write them. Each `#Fields` names the rows below it."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import Spans, as_flags, empty, numbers_of, offsets_of
from shardmill.kernels.jit import Bytes, Flags, Ints, OutFlags, OutGrid, OutInts, kernel
from shardmill.kernels.memory import byte_at
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, bind, unique_names
from shardmill.sources.faults import BadFile, Faults, Report
from shardmill.sources.formats import Columns, Scan, TextFormat
from shardmill.sources.formats.fields import QUOTE, SPACE, closing_quote, field_texts, find_byte
from shardmill.sources.lines import LineReader, Lines, next_line_start
from shardmill.sources.splits import InputFile

_FIELDS, _NULL = b"#Fields:", "-"
_TAB, _HASH = b"\t#"
_LONGEST_FIELDS = 1 << 20
_SEARCH_BYTES, _SAMPLED_BYTES = 4 << 20, 32 << 20
_LARGEST_CUT = 2 << 30


class W3c(TextFormat):
    def read_lines(self, reader: LineReader, scan: Scan) -> Iterator[Batch]:
        file, above = scan.split.file, list(scan.source.columns)
        if scan.split.start:
            with file.open() as stream:
                start = next_line_start(stream, scan.split.start, scan.size)
                above = _names_above(stream, start) or above
        for lines in reader:
            is_row, headers, owners = _sections(lines, above)
            yield _parse(lines.take(is_row), headers, owners[is_row], scan.requests, file)
            above = headers[owners[-1]]

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        text = start.removeprefix(codecs.BOM_UTF8)
        return {} if re.match(rb"(?:\s*+#(?!Fields:)[^\r\n]*+)*+\s*+#Fields:", text) else None

    def columns(self, file: InputFile, source: Source) -> Columns:
        names = dict.fromkeys(source.columns)
        with self.first_lines(file, source, _SEARCH_BYTES) as reader:
            for lines in reader:
                names |= dict.fromkeys(chain(*map(unique_names, _sections(lines, [])[1])))
                if reader.consumed > _SAMPLED_BYTES:
                    break
        return list(names), {}

    def missing_texts(self, source: Source) -> tuple[str, ...]:
        return "", _NULL

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        """Each split searches all that lies before it, which many splits would do too often."""
        return file.size <= _LARGEST_CUT


def _names_in(directive: bytes) -> list[str]:
    if len(directive) > _LONGEST_FIELDS:
        raise BadFile(f"has a #Fields line of over {_LONGEST_FIELDS >> 20} MiB")
    return directive.removeprefix(_FIELDS).decode(errors="replace").split()


def _names_above(stream: BinaryIO, end: int) -> list[str]:
    """Those of the last `#Fields` line that starts before `end`."""
    overlap = len(b"\n" + codecs.BOM_UTF8 + _FIELDS)
    while end:
        start = stream.seek(max(end - _SEARCH_BYTES, 0))
        text = stream.read(end - start)
        at = len(text)
        while (at := text.rfind(_FIELDS, 0, at)) >= 0:
            before = text[max(at - 4, 0) : at].removesuffix(codecs.BOM_UTF8)
            if before.endswith(b"\n") or not (before or start):
                stream.seek(start + at)
                return _names_in(stream.read(_LONGEST_FIELDS + 1).partition(b"\n")[0])
        end = start + overlap if start else 0
    return []


def _sections(lines: Lines, above: list[str]) -> tuple[Flags, list[list[str]], Ints]:
    """Which lines are rows, the distinct headers from `above` on, and each line's among them."""
    is_row = ~lines.blank
    is_row[is_row] = lines.spans.data[lines.spans.starts[is_row]] != _HASH
    comments = np.flatnonzero(~is_row & ~lines.blank)
    texts = lines.raw(comments)
    are_fields = as_flags(pc.starts_with(texts, _FIELDS))
    coded = texts.filter(are_fields).dictionary_encode()
    headers = [above, *map(_names_in, coded.dictionary.to_pylist())]
    lengths = np.diff(np.concatenate([[0], comments[are_fields], [len(is_row)]]))
    return is_row, headers, np.append(0, numbers_of(coded.indices) + 1).repeat(lengths)


def _parse(
    rows: Lines, headers: list[list[str]], owners: Ints, requests: list[Request], file: InputFile
) -> Batch:
    """A column that a row's header lacks is missing there, as a key of JSON may be."""
    anywhere = dict.fromkeys(request.roots[0] for request in requests)
    bounds = [bind(requests, header, str(file.location), anywhere) for header in headers]
    widths = np.array([len(header) for header in headers])
    firsts, count = offsets_of(widths), len(owners)
    # Each column is cut out once, however many names read it.
    places: dict[tuple[int, ...], list[str]] = {}
    for name in dict.fromkeys(chain(*(bounds[owner] for owner in np.unique(owners)))):
        indices = (
            first + own[name] for first, own in zip(firsts, bounds, strict=False) if name in own
        )
        places.setdefault(tuple(indices), []).append(name)
    targets = np.full(firsts[-1], -1)
    for target, place in enumerate(places):
        targets[list(place)] = target

    report = Report(Faults(count))
    spans = rows.readable(report)
    starts, ends = (empty(len(places) * count).reshape(len(places), count) for _ in range(2))
    starts[:] = ends[:] = 0
    fields, escaped = empty(count), np.zeros(len(places), bool)
    _split(*spans, firsts[owners], widths[owners], targets, starts, ends, escaped, fields)
    report(widths[owners] == 0, "no #Fields line stands above the line: set `source.columns`")
    report(fields < widths[owners], "the line has fewer fields than its #Fields line names")
    report(fields > widths[owners], "the line has more fields than its #Fields line names")
    columns: dict[str, pa.Array] = {}
    for target, names in enumerate(places.values()):
        own = Spans(spans.data, starts[target], ends[target])
        columns |= dict.fromkeys(names, field_texts(own, QUOTE if escaped[target] else None, _NULL))
    return Batch(
        rows.numbers, dict(columns), rows.raw, report.faults, other_names=lambda: chain(*headers)
    )


@kernel
def _split(
    data: Bytes,
    line_starts: Ints,
    line_ends: Ints,
    firsts: Ints,
    widths: Ints,
    targets: Ints,
    starts: OutGrid,
    ends: OutGrid,
    escaped: OutFlags,
    counts: OutInts,
) -> None:
    """Tabs part the fields of a line that has any, and runs of spaces those of the others."""
    for row in range(len(line_starts)):
        at, stop, fields = line_starts[row], line_ends[row], 0
        separator = _TAB if find_byte(data, at, stop, _TAB) < stop else SPACE
        while at <= stop and fields <= widths[row]:
            while separator == SPACE and at < stop and byte_at(data, at) == SPACE:
                at += 1
            if at == stop and (separator == SPACE or fields == widths[row]):
                break
            start, end, has_escapes = at, -1, False
            if at < stop and byte_at(data, at) == QUOTE:
                # IIS logs a client's quotes as they came, so one that does not close is text.
                close, doubled = closing_quote(data, at + 1, stop, QUOTE)
                if close + 1 == stop or (close < stop and byte_at(data, close + 1) == separator):
                    start, end, at, has_escapes = at + 1, close, close + 1, doubled
            if end < 0:
                end = at = find_byte(data, at, stop, separator)
            target = targets[firsts[row] + fields] if fields < widths[row] else -1
            if target >= 0:
                starts[target, row], ends[target, row] = start, -end if has_escapes else end
                escaped[target] |= has_escapes
            at, fields = at + 1, fields + 1
        counts[row] = fields

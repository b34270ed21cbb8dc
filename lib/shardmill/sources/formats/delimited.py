"""CSV and TSV. Each record is judged alone, so a stray quote costs one line and not the rest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import InputError
from shardmill.kernels.arrays import Spans, Strings, any_in, as_flags, empty
from shardmill.kernels.jit import Bytes, Flags, Ints, OutFlags, OutGrid, helper, kernel
from shardmill.kernels.memory import byte_at
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, bind, root_names, unique_names
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import Columns, Scan, TextFormat
from shardmill.sources.formats.dialect import Dialect
from shardmill.sources.formats.fields import QUOTE, SPACE, closing_quote, field_texts, find_byte
from shardmill.sources.formats.header import Header, find_header, is_later_header
from shardmill.sources.formats.table_guess import guess_columns, guess_separator
from shardmill.sources.lines import MAX_LINE_BYTES, LineReader, Lines
from shardmill.sources.splits import InputFile

_UNDERSCORE = ord("_")
_GUESSED_BYTES, _JUDGED_LINES = 1 << 20, 1000
_HASHES, _LONGEST_NAME = 1 << 16, 256
_WHOLE, _BLANK, _TOO_FEW, _TOO_MANY, _STRAY_QUOTE, _UNFINISHED = range(6)
_MAY_BE_SHORT = "; if rows may leave out their last, set `source.min_fields`"
_NEEDS_ESCAPE = r"""the line's quotes do not pair up: if \" is a quote, set `source.escape: \`"""


class Csv(TextFormat):
    separators = ",;\t|"
    """Those to try, the usual one first."""

    def read_lines(self, reader: LineReader, scan: Scan) -> Iterator[Batch]:
        split, file, requests = scan.split, scan.split.file, scan.requests
        if header := find_header(file, scan.source, self.separators, root_names(requests)):
            bound = bind(requests, header.names, str(file.location), file.partitions)
            skipped = 0 if split.start else header.lines
            multiline = scan.source.multiline and split.is_whole
            is_typed = any(r.column and r.column.dtype.kind != "O" for r in requests)
            yield from read_delimited(
                reader, header, bound, skipped, multiline, is_typed, scan.source.min_fields
            )

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        separator = guess_separator(start.decode(errors="replace"), self.separators)
        return {"separator": separator} if separator else None

    def columns(self, file: InputFile, source: Source) -> Columns:
        with self.first_lines(file, source, _GUESSED_BYTES) as reader:
            lines = next(iter(reader), None)
        if lines is None or lines.blank.all():
            return [], {}
        if lines.not_utf8[:_JUDGED_LINES].any():
            raise InputError(f"{file.location} is not UTF-8: pass --encoding, such as cp1252")
        data, starts, ends = lines.spans
        start = data[starts[0] : ends[-1]].tobytes().decode(errors="replace")
        return guess_columns(start, file.location.name, source, self.separators)

    def agreed(self, found: list[dict[str, Any]], names: list[list[str]]) -> dict[str, Any]:
        found = list(filter(None, found))
        keys = super().agreed(found, names)
        given = {key: [own[key] for own in found if key in own] for key in keys}
        if len(set(given.get("separator", ()))) > 1:
            del keys["separator"], keys["quoting"]  # Each file's header tells them.
        elif any(given.get("quoting", ())):
            keys["quoting"] = True
        if "\\" in given.get("escape", ()):
            keys["escape"] = "\\"  # It reads doubled quotes too.
        if "min_fields" in keys:
            keys["min_fields"] = min(given["min_fields"])
        if "columns" in keys:
            keys["columns"] = max(given["columns"], key=len)
            if 2 * len(given["columns"]) < len(found):
                del keys["columns"]  # They would make a row of each other file's header.
        # The parts of one export have the same header, or none. Only they have an `escape`.
        firsts = [frozenset(own) for own in names if own]
        if "escape" in keys and len(firsts) > 1 and len(set(firsts)) > max(len(firsts) / 2, 1):
            shared, widths = frozenset.intersection(*firsts), set(map(len, firsts))
            if len(widths) == 1 and 2 * len(shared) <= max(widths):
                keys["columns"] = unique_names([""] * max(widths))
        if keys.get("thousands") == keys.get("decimal", "."):
            del keys["thousands"]
        return keys

    def missing_texts(self, source: Source) -> tuple[str, ...]:
        null = Dialect(source.separator or "", escape=source.escape).null
        return () if source.escape else ("", null) if null else ("",)

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        """A line may start inside a quoted field."""
        return not source.multiline or source.quoting is False


class Tsv(Csv):
    separators = "\t,;|"

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        keys = super().recognise(start)
        return keys if keys == {"separator": "\t"} else None

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        if not source.multiline or source.quoting is not None:
            return super().can_be_cut(file, source, requests)
        # Only the header tells whether TSV is quoted.
        header = requests and find_header(file, source, self.separators, root_names(requests))
        return not (header and header.dialect.quoting)


def read_delimited(
    reader: LineReader,
    header: Header,
    bound: dict[str, int],
    skipped: int,
    multiline: bool,
    is_typed: bool,
    min_fields: int | None = None,
) -> Iterator[Batch]:
    """The `bound` columns of the records that follow the first `skipped` lines."""
    indices = sorted(set(bound.values()))
    targets = np.full(len(header.names), -1)
    targets[indices] = range(len(indices))
    named = max((index for index, name in enumerate(header.names) if name), default=0) + 1
    dialect, names, least = header.dialect, _name_marks(header), min(min_fields or named, named)
    separator = np.frombuffer(dialect.separator.encode(), np.uint8)
    escape = ord(dialect.escape or '"')
    for block in reader:
        lines = block.take(slice(max(skipped - block.numbers[0] + 1, 0), None))
        shape = (len(indices), min(lines.spans.size, reader.most_lines))
        starts, ends = (empty(shape[0] * shape[1]).reshape(shape) for _ in range(2))
        records, escaped = empty(3 * shape[1]).reshape(3, -1), np.zeros(len(indices), bool)
        count, used = _split(
            *lines.spans,
            separator,
            dialect.quoting,
            escape,
            dialect.escape is not None,
            dialect.is_exact,
            header.padded,
            multiline,
            lines.is_last,
            targets[:named],
            least,
            names,
            starts,
            ends,
            escaped,
            records,
        )
        if used < lines.spans.size:
            reader.put_back(lines.spans.size - used)
        whole = _whole_records(lines, np.append(records[0, :count], used))
        verdicts = records[1, :count]
        for row in np.flatnonzero(records[2, :count]).tolist():
            if is_later_header(header, indices, whole.spans.bytes_at(row), is_typed):
                verdicts[row] = _BLANK
        rows = np.flatnonzero(verdicts != _BLANK)
        selection = slice(count) if len(rows) == count else rows
        whole, verdicts = whole.take(selection), verdicts[selection]

        report = Report(Faults(len(rows)))
        whole.readable(report)
        if dialect.quoting and not dialect.escape and (broken := verdicts > _BLANK).any():
            raw = whole.raw(np.flatnonzero(broken))
            broken[broken] = as_flags(pc.match_substring(raw, '\\"'))
            report(broken, _NEEDS_ESCAPE)
        report(verdicts == _TOO_FEW, f"the line has fewer than {least} fields{_MAY_BE_SHORT}")
        report(verdicts == _TOO_MANY, f"the line has more than {named} fields")
        report(verdicts == _STRAY_QUOTE, 'a quoted field is not closed, or has a lone " in it')
        starts, ends = starts[:, selection], ends[:, selection]
        lost = np.flatnonzero(report.faults.rejected)
        starts[:, lost] = ends[:, lost] = 0
        fields = (Spans(lines.spans.data, *bounds) for bounds in zip(starts, ends, strict=True))
        texts = {
            index: field_texts(own, escape if has_escapes else None, dialect.null)
            for index, own, has_escapes in zip(indices, fields, escaped, strict=True)
            if len(rows)
        }
        columns = {name: texts[index] for name, index in bound.items() if texts}
        yield Batch(whole.numbers, columns, whole.raw, report.faults)


def _whole_records(lines: Lines, firsts: Ints) -> Lines:
    """Join the lines of each record; `firsts` ends with the line after the last record."""
    data, starts, ends = lines.spans
    return Lines(
        Spans(data, starts[firsts[:-1]], ends[firsts[1:] - 1]),
        lines.numbers[firsts[:-1]],
        lines.blank[firsts[:-1]],
        any_in(lines.too_long, firsts),
        any_in(lines.not_utf8, firsts),
    )


def _name_marks(header: Header) -> Flags:
    """Set at the first byte, and at the hash, of each way to write one of the header's names."""
    spellings = (form(name) for name in header.words for form in (str.lower, str.upper, str.title))
    marks = np.zeros(256 + _HASHES, bool)
    _mark(*Strings.of(pa.array([*header.words, *spellings], pa.large_string())), marks)
    return marks


@helper
def _name_hash(data: Bytes, at: int, end: int) -> int:
    """The same for any letter case and spacing."""
    state = 0
    for offset in range(at, min(end, at + _LONGEST_NAME)):
        byte = byte_at(data, offset)
        if byte > SPACE and byte != _UNDERSCORE:
            state = state * 263 + (byte | SPACE)
    return 256 + ((state ^ state >> 16) & (_HASHES - 1))


@kernel
def _mark(data: Bytes, offsets: Ints, marks: OutFlags) -> None:
    for name in range(len(offsets) - 1):
        marks[byte_at(data, offsets[name])] = True
        marks[_name_hash(data, offsets[name], offsets[name + 1])] = True


@helper
def _is_at(data: Bytes, at: int, end: int, separator: Bytes) -> bool:
    size = 0
    while size < len(separator) and at + size < end and byte_at(data, at + size) == separator[size]:
        size += 1
    return size == len(separator)


@kernel
def _split(
    data: Bytes,
    line_starts: Ints,
    line_ends: Ints,
    separator: Bytes,
    quoting: bool,
    escape: int,
    keeps_empty: bool,
    is_exact: bool,
    padded: bool,
    multiline: bool,
    is_last: bool,
    targets: Ints,
    least: int,
    names: Flags,
    starts: OutGrid,
    ends: OutGrid,
    escaped: OutFlags,
    records: OutGrid,
) -> tuple[int, int]:
    """Find each record's first line, verdict and fields, and whether it may be a header.

    Returns the records and lines used.
    """
    count = first = 0
    lead, size = byte_at(separator, 0), len(separator)
    while first < len(line_starts) and count < records.shape[1]:
        line, at, fields, verdict, filled, named = first, line_starts[first], 0, _BLANK, 0, 0
        while at <= line_ends[line]:
            while padded and at < line_ends[line] and byte_at(data, at) == SPACE:
                at += 1
            start, has_escapes, field_line = at, False, line
            if quoting and at < line_ends[line] and byte_at(data, at) == QUOTE:
                limit = min(line_ends[-1 if multiline else line], at + MAX_LINE_BYTES)
                start, (end, has_escapes) = at + 1, closing_quote(data, at + 1, limit, escape)
                has_escapes |= keeps_empty and start == end
                while end > line_ends[line]:
                    line += 1
                at = end + 1
                while at < line_ends[line] and byte_at(data, at) == SPACE != lead:
                    at += 1
                stop = line_ends[line]
                if end == limit or (at < stop and not _is_at(data, at, stop, separator)):
                    has_room = line_ends[-1] - start < MAX_LINE_BYTES
                    may_go_on = multiline and not is_last and end == line_ends[-1] and has_room
                    verdict = _UNFINISHED if may_go_on else _STRAY_QUOTE
                    break
            else:
                stop = line_ends[line]
                at = find_byte(data, at, stop, lead)
                while size > 1 and at < stop and not _is_at(data, at, stop, separator):
                    at = find_byte(data, at + 1, stop, lead)
                end = at
            if fields < len(targets) and targets[fields] >= 0:
                starts[targets[fields], count] = start
                ends[targets[fields], count] = -end if has_escapes else end
                escaped[targets[fields]] |= has_escapes
            while start < end and byte_at(data, start) <= SPACE:
                start += 1
            if start < end:
                verdict, filled = _WHOLE if fields < len(targets) else _TOO_MANY, filled + 1
                if names[byte_at(data, start)] and end - start <= _LONGEST_NAME:
                    named += names[_name_hash(data, start, end)]
            if fields >= len(targets) and line > field_line:
                verdict = _TOO_MANY  # Going on could take each line to the end of the file.
                break
            at, fields = at + size, fields + 1
        if verdict == _UNFINISHED:
            break
        if (
            verdict == _BLANK
            and is_exact
            and fields >= least
            and line_starts[first] < line_ends[line]
        ):
            verdict = _WHOLE
        if verdict == _WHOLE and fields < least:
            verdict = _TOO_FEW
        for field in range(fields, len(targets) if verdict == _WHOLE else 0):
            if targets[field] >= 0:
                starts[targets[field], count] = ends[targets[field], count] = 0
        records[0, count], records[1, count] = first, verdict
        records[2, count] = named > 1 or (named == 1 and filled <= 2)
        # The later lines of a record that makes no sense get their own chance.
        count, first = count + 1, (line if verdict <= _BLANK else first) + 1
    return count, first

"""CSV and TSV. Each record is judged alone, so a stray quote costs one line and not the rest."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import Spans, Strings, any_in, empty
from shardmill.kernels.jit import Bytes, Flags, Ints, OutFlags, OutGrid, helper, kernel
from shardmill.kernels.memory import byte_at
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, bind, root_names
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import Columns, Scan, TextFormat
from shardmill.sources.formats.header import Header, find_header, guess_header, is_later_header
from shardmill.sources.lines import MAX_LINE_BYTES, LineReader, Lines
from shardmill.sources.splits import InputFile

_QUOTE, _SPACE, _UNDERSCORE = b'" _'
_HASHES, _LONGEST_NAME = 1 << 16, 256
_WHOLE, _BLANK, _TOO_FEW, _TOO_MANY, _STRAY_QUOTE, _UNFINISHED = range(6)


class Csv(TextFormat):
    empty_is_missing = True
    separators = ",;\t|"
    """Those to try, the usual one first."""

    def read_lines(self, reader: LineReader, scan: Scan) -> Iterator[Batch]:
        split, file, requests = scan.split, scan.split.file, scan.requests
        if header := find_header(file, scan.source, self.separators, root_names(requests)):
            bound = bind(requests, header.names, str(file.location), file.partitions)
            skipped = 0 if split.start else header.lines
            multiline = scan.source.multiline and split.is_whole
            is_typed = any(r.column and r.column.dtype.kind != "O" for r in requests)
            yield from read_delimited(reader, header, bound, skipped, multiline, is_typed)

    def columns(self, file: InputFile, source: Source) -> Columns:
        return guess_header(file, source, self.separators)

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        """A line may start inside a quoted field."""
        return not source.multiline or source.quoting is False


class Tsv(Csv):
    separators = "\t,;|"

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        if not source.multiline or source.quoting is not None:
            return super().can_be_cut(file, source, requests)
        # Only the header tells whether TSV is quoted.
        header = requests and find_header(file, source, self.separators, root_names(requests))
        return not (header and header.quoting)


def read_delimited(
    reader: LineReader,
    header: Header,
    bound: dict[str, int],
    skipped: int,
    multiline: bool,
    is_typed: bool,
) -> Iterator[Batch]:
    """The `bound` columns of the records that follow the first `skipped` lines."""
    indices = sorted(set(bound.values()))
    targets = np.full(len(header.names), -1)
    targets[indices] = range(len(indices))
    named = max((index for index, name in enumerate(header.names) if name), default=0) + 1
    separator, names = ord(header.separator), _name_marks(header)
    for block in reader:
        lines = block.take(slice(max(skipped - block.numbers[0] + 1, 0), None))
        shape = (len(indices), min(lines.spans.size, reader.most_lines))
        starts, ends = (empty(shape[0] * shape[1]).reshape(shape) for _ in range(2))
        records, escaped = empty(3 * shape[1]).reshape(3, -1), np.zeros(len(indices), bool)
        count, used = _split(
            *lines.spans,
            separator,
            header.quoting,
            header.padded,
            multiline,
            lines.is_last,
            targets[:named],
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
        for verdict, amount in ((_TOO_FEW, "fewer"), (_TOO_MANY, "more")):
            report(verdicts == verdict, f"the line has {amount} than {named} fields")
        report(verdicts == _STRAY_QUOTE, 'a quoted field is not closed, or has a lone " in it')
        starts, ends = starts[:, selection], ends[:, selection]
        lost = np.flatnonzero(report.faults.rejected)
        starts[:, lost] = ends[:, lost] = 0
        texts = {
            index: _texts(Spans(lines.spans.data, starts[target], ends[target]), escaped[target])
            for target, index in enumerate(indices if len(rows) else ())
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


def _texts(fields: Spans, escaped: bool) -> pa.Array:
    """Fields as text. An empty one is missing; the end of one with doubled quotes is negated."""
    starts, ends = np.ascontiguousarray(fields.starts), np.abs(fields.ends)
    texts = Spans(fields.data, starts, ends).gather().to_arrow(ends > starts, text=True)
    if not escaped:
        return texts
    return pc.if_else(pa.array(fields.ends < 0), pc.replace_substring(texts, '""', '"'), texts)


@helper
def _name_hash(data: Bytes, at: int, end: int) -> int:
    """The same for any letter case and spacing."""
    state = 0
    for offset in range(at, min(end, at + _LONGEST_NAME)):
        byte = byte_at(data, offset)
        if byte > _SPACE and byte != _UNDERSCORE:
            state = state * 263 + (byte | _SPACE)
    return 256 + ((state ^ state >> 16) & (_HASHES - 1))


@kernel
def _mark(data: Bytes, offsets: Ints, marks: OutFlags) -> None:
    for name in range(len(offsets) - 1):
        marks[byte_at(data, offsets[name])] = True
        marks[_name_hash(data, offsets[name], offsets[name + 1])] = True


@helper
def _closing_quote(data: Bytes, at: int, limit: int) -> tuple[int, bool]:
    """Where the quoted text that starts at `at` ends, and whether it has doubled quotes."""
    doubled = False
    while at < limit:
        if byte_at(data, at) == _QUOTE:
            if at + 1 == limit or byte_at(data, at + 1) != _QUOTE:
                break
            at, doubled = at + 1, True
        at += 1
    return at, doubled


@kernel
def _split(
    data: Bytes,
    line_starts: Ints,
    line_ends: Ints,
    separator: int,
    quoting: bool,
    padded: bool,
    multiline: bool,
    is_last: bool,
    targets: Ints,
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
    while first < len(line_starts) and count < records.shape[1]:
        line, at, fields, verdict, filled, named = first, line_starts[first], 0, _BLANK, 0, 0
        while at <= line_ends[line]:
            while padded and at < line_ends[line] and byte_at(data, at) == _SPACE:
                at += 1
            start, doubled, field_line = at, False, line
            if quoting and at < line_ends[line] and byte_at(data, at) == _QUOTE:
                limit = min(line_ends[-1 if multiline else line], at + MAX_LINE_BYTES)
                start, (end, doubled) = at + 1, _closing_quote(data, at + 1, limit)
                while end > line_ends[line]:
                    line += 1
                at = end + 1
                while at < line_ends[line] and byte_at(data, at) == _SPACE != separator:
                    at += 1
                if end == limit or (at < line_ends[line] and byte_at(data, at) != separator):
                    has_room = line_ends[-1] - start < MAX_LINE_BYTES
                    may_go_on = multiline and not is_last and end == line_ends[-1] and has_room
                    verdict = _UNFINISHED if may_go_on else _STRAY_QUOTE
                    break
            else:
                while at < line_ends[line] and byte_at(data, at) != separator:
                    at += 1
                end = at
            if fields < len(targets) and targets[fields] >= 0:
                starts[targets[fields], count] = start
                ends[targets[fields], count] = -end if doubled else end
                escaped[targets[fields]] |= doubled
            while start < end and byte_at(data, start) <= _SPACE:
                start += 1
            if start < end:
                verdict, filled = _WHOLE if fields < len(targets) else _TOO_MANY, filled + 1
                if names[byte_at(data, start)] and end - start <= _LONGEST_NAME:
                    named += names[_name_hash(data, start, end)]
            if fields >= len(targets) and line > field_line:
                verdict = _TOO_MANY  # Going on could take each line to the end of the file.
                break
            at, fields = at + 1, fields + 1
        if verdict == _UNFINISHED:
            break
        if verdict == _WHOLE and fields < len(targets):
            verdict = _TOO_FEW
        records[0, count], records[1, count] = first, verdict
        records[2, count] = named > 1 or (named == 1 and filled <= 2)
        # The later lines of a record that makes no sense get their own chance.
        count, first = count + 1, (line if verdict <= _BLANK else first) + 1
    return count, first

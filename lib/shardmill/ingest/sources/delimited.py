"""CSV and TSV. Each record is judged alone, so a stray quote costs one line and not the rest."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.ingest.sources.batch import Batch
from shardmill.ingest.sources.faults import Faults, Report
from shardmill.ingest.sources.header import Header, are_names, refuse_other_order
from shardmill.ingest.sources.lines import MAX_LINE_BYTES, LineReader, Lines
from shardmill.records.arrays import Spans, any_in, empty
from shardmill.records.jit import Bytes, Flags, Ints, OutFlags, OutGrid, helper, kernel
from shardmill.records.machine import byte_at

_QUOTE, _SPACE = b'" '
_WHOLE, _BLANK, _TOO_FEW, _TOO_MANY, _STRAY_QUOTE, _UNFINISHED = range(6)


def read_delimited(
    reader: LineReader, header: Header, bound: dict[str, int], skipped: int, multiline: bool
) -> Iterator[Batch]:
    """The `bound` columns of the records that follow the first `skipped` lines."""
    places = sorted(set(bound.values()))
    targets = np.full(len(header.names), -1)
    targets[places] = range(len(places))
    named = max((place for place, name in enumerate(header.names) if name), default=0) + 1
    separator = ord(header.separator)
    for block in reader:
        lines = block.take(slice(max(skipped - block.numbers[0] + 1, 0), None))
        shape = (len(places), lines.spans.size)
        starts, ends = (empty(shape[0] * shape[1]).reshape(shape) for _ in range(2))
        records, escaped = empty(2 * shape[1]).reshape(2, -1), np.zeros(len(places), bool)
        count, used = _split(
            *lines.spans,
            separator,
            header.quoting,
            header.padded,
            multiline,
            lines.is_last,
            targets[:named],
            starts,
            ends,
            escaped,
            records,
        )
        if used < lines.spans.size:
            reader.put_back(lines.spans.size - used)
        whole = _whole_records(lines, np.append(records[0, :count], used))
        verdicts = records[1, :count]
        rows = np.flatnonzero((verdicts != _BLANK) & ~_repeats(whole.spans, header.text))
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
        columns = {
            name: _texts(Spans(lines.spans.data, starts[target], ends[target]), escaped[target])
            for name, place in bound.items()
            for target in [targets[place]]
        }
        for texts in list(columns.values())[:1]:
            suspects = np.flatnonzero(report.faults.rejected | are_names(header, texts))
            if len(suspects):
                refuse_other_order(header, places, whole.raw(suspects))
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


def _repeats(records: Spans, header: bytes) -> Flags:
    same = (records.ends - records.starts == len(header)) & bool(header)
    if same.any():
        texts = records.take(same).gather().to_arrow()
        same[same] = pc.equal(texts, header).to_numpy(zero_copy_only=False)
    return np.asarray(same)


def _texts(fields: Spans, escaped: bool) -> pa.Array:
    """Fields as text. An empty one is missing; the end of one with doubled quotes is negated."""
    starts, ends = np.ascontiguousarray(fields.starts), np.abs(fields.ends)
    texts = Spans(fields.data, starts, ends).gather().to_arrow(ends > starts, text=True)
    if not escaped:
        return texts
    return pc.if_else(pa.array(fields.ends < 0), pc.replace_substring(texts, '""', '"'), texts)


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
    starts: OutGrid,
    ends: OutGrid,
    escaped: OutFlags,
    records: OutGrid,
) -> tuple[int, int]:
    """Find each record's first line, verdict and fields. Returns the records and lines used."""
    count = first = 0
    while first < len(line_starts):
        line, at, fields, verdict = first, line_starts[first], 0, _BLANK
        while at <= line_ends[line]:
            while padded and at < line_ends[line] and byte_at(data, at) == _SPACE:
                at += 1
            start, doubled = at, False
            if quoting and at < line_ends[line] and byte_at(data, at) == _QUOTE:
                limit = min(line_ends[-1 if multiline else line], at + MAX_LINE_BYTES)
                start, (end, doubled) = at + 1, _closing_quote(data, at + 1, limit)
                while end > line_ends[line]:
                    line += 1
                at = end + 1
                while at < line_ends[line] and byte_at(data, at) == _SPACE != separator:
                    at += 1
                if end == limit or (at < line_ends[line] and byte_at(data, at) != separator):
                    has_room = len(data) - start <= MAX_LINE_BYTES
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
            while verdict != _TOO_MANY and start < end and byte_at(data, start) <= _SPACE:
                start += 1
            if start < end:
                verdict = _WHOLE if fields < len(targets) else _TOO_MANY
            at, fields = at + 1, fields + 1
        if verdict == _UNFINISHED:
            break
        if verdict == _WHOLE and fields < len(targets):
            verdict = _TOO_FEW
        records[0, count], records[1, count] = first, verdict
        # The later lines of a record that makes no sense get their own chance.
        count, first = count + 1, (line if verdict <= _BLANK else first) + 1
    return count, first

"""LIBSVM and SVMlight: on each line a label, perhaps `qid:7`, and then `index:value` pairs."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.arrays import Spans, Strings, as_flags, empty, list_array
from shardmill.kernels.jit import (
    Bytes,
    Flags,
    Ints,
    OutBytes,
    OutFlags,
    OutGrid,
    OutInts,
    helper,
    kernel,
)
from shardmill.kernels.memory import append, byte_at
from shardmill.records.compression import decompressed
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, bind
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import Columns, LineFormat
from shardmill.sources.json_scan import COLON, next_is, skip_space
from shardmill.sources.lines import Lines, as_utf8
from shardmill.sources.splits import InputFile

_HASH, _PLUS = b"#+"
_QID = np.frombuffer(b"qid:", np.uint8)
_ENDS_WORD = np.isin(np.arange(256), [*range(33), COLON, _HASH])
_MALFORMED = "the line is not a label and then `index:value` pairs, with spaces between them"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_START_BYTES = 1 << 20


class LibSvm(LineFormat):
    """Values stay text, so that each is rounded once, to the type of its feature."""

    def parse(
        self, lines: Lines, source: Source, requests: list[Request], file: InputFile
    ) -> Batch:
        lines = _without_comments(lines)
        report = Report(Faults(len(lines.numbers)))
        columns, malformed = _parse(lines.readable(report))
        report(malformed, _MALFORMED)
        names = list(columns)
        bound = bind(requests, names, str(file.location), file.partitions)
        used = {name: columns[names[index]] for name, index in bound.items()}
        return Batch(lines.numbers, used, lines.raw, report.faults)

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        columns, malformed = _parse_start(start)
        labels = pc.match_substring_regex(columns["label"], f"^{_NUMBER}(,{_NUMBER})*$")
        fits = ~malformed & as_flags(labels)
        values = columns["values"].filter(fits).flatten()
        numbers = as_flags(pc.match_substring_regex(values, f"^{_NUMBER}$"))
        return {} if 2 * fits.sum() > len(fits) and 2 * numbers.sum() > len(numbers) else None

    def columns(self, file: InputFile, source: Source) -> Columns:
        columns = _first_rows(file, source)
        has_qid = columns["qid"].null_count < len(columns["qid"])
        return [name for name in columns if has_qid or name != "qid"], {}

    def known_features(self, file: InputFile, source: Source) -> dict[str, dict[str, Any]]:
        lists = {"indices": "int64", "values": "float32"}
        known = {name: {"type": type_, "shape": [None]} for name, type_ in lists.items()}
        if pc.any(pc.match_substring(_first_rows(file, source)["label"], ",")).as_py():
            known["label"] = {"type": "int64", "shape": [None], "separator": ","}
        return known


def _first_rows(file: InputFile, source: Source) -> dict[str, pa.Array]:
    with file.open() as stream:
        text = as_utf8(decompressed(stream, file.compression), source.encoding)
        columns, malformed = _parse_start(text.read(_START_BYTES))
    return {name: values.filter(~malformed) for name, values in columns.items()}


def _parse_start(start: bytes) -> tuple[dict[str, pa.Array], Flags]:
    whole = start if len(start) < _START_BYTES else start.rpartition(b" ")[0]
    lines = Lines.of(Strings.of(pa.array(whole.splitlines(), pa.large_binary())).spans())
    lines = _without_comments(lines)
    return _parse(lines.readable(Report.unheeded(len(lines.numbers))))


def _without_comments(lines: Lines) -> Lines:
    holds_row = empty(len(lines.numbers), bool)
    _find_rows(*lines.spans, holds_row)
    return lines if holds_row.all() else lines.take(holds_row)


def _parse(lines: Spans) -> tuple[dict[str, pa.Array], Flags]:
    """The columns, and which lines are malformed."""
    size = int((lines.ends - lines.starts + 1).sum())
    heads, offsets = empty(4 * lines.size).reshape(4, -1), empty(lines.size + 1)
    indices, values = (
        Strings(empty(size, np.uint8), empty(size // len("1:1 ") + 1)) for _ in range(2)
    )
    malformed = empty(lines.size, bool)
    _split(*lines, heads, offsets, *indices, *values, malformed)

    def texts(starts: Ints, ends: Ints) -> pa.Array:
        return Spans(lines.data, starts, ends).gather().to_arrow(ends > starts, text=True)

    def lists(items: Strings) -> pa.Array:
        bounds = items.offsets[: offsets[-1] + 1]
        return list_array(offsets, Strings(items.data[: bounds[-1]], bounds).to_arrow(text=True))

    columns = {"label": texts(*heads[:2]), "qid": texts(*heads[2:])}
    return columns | {"indices": lists(indices), "values": lists(values)}, malformed


@kernel
def _find_rows(data: Bytes, starts: Ints, ends: Ints, holds_row: OutFlags) -> None:
    for line in range(len(starts)):
        at = skip_space(data, starts[line], ends[line])
        holds_row[line] = at < ends[line] and byte_at(data, at) != _HASH


@helper
def _word_end(data: Bytes, at: int, end: int) -> int:
    while at < end and not _ENDS_WORD[byte_at(data, at)]:
        at += 1
    return at


@helper
def _is_qid(data: Bytes, at: int, end: int) -> bool:
    size = 0
    while size < len(_QID) and next_is(data, at + size, end, _QID[size]):
        size += 1
    return size == len(_QID)


@kernel
def _split(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    heads: OutGrid,
    offsets: OutInts,
    indices: OutBytes,
    index_offsets: OutInts,
    values: OutBytes,
    value_offsets: OutInts,
    malformed: OutFlags,
) -> None:
    """`heads` gets the bounds of each label and qid, and `offsets` those of its pairs."""
    count = offsets[0] = index_offsets[0] = value_offsets[0] = 0
    for line in range(len(starts)):
        end = ends[line]
        at = skip_space(data, starts[line], end)
        stop = _word_end(data, at, end)
        stop = at if next_is(data, stop, end, COLON) else stop  # Multi-label data may have none.
        heads[0, line], heads[1, line] = at + next_is(data, at, stop - 1, _PLUS), stop
        at = stop = skip_space(data, stop, end)
        if _is_qid(data, at, end):
            at += len(_QID)
            stop = _word_end(data, at, end)
        heads[2, line], heads[3, line] = at, stop
        at = skip_space(data, stop, end)
        while at < end:
            colon = at
            while colon < end and 48 <= byte_at(data, colon) <= 57:
                colon += 1
            stop = _word_end(data, colon + 1, end)
            if colon == at or not next_is(data, colon, end, COLON) or stop == colon + 1:
                break
            to = append(indices, index_offsets[count], len(indices), data, at, colon - at)
            index_offsets[count + 1] = to
            to = append(
                values, value_offsets[count], len(values), data, colon + 1, stop - colon - 1
            )
            value_offsets[count + 1] = to
            at, count = skip_space(data, stop, end), count + 1
        malformed[line] = at < end and byte_at(data, at) != _HASH
        offsets[line + 1] = count = offsets[line] if malformed[line] else count

"""JSON in any layout: arrays of objects, objects one after another, and envelopes of either."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from shardmill.kernels.arrays import Spans, Strings, not_utf8
from shardmill.schema.source import Source
from shardmill.sources import json_scan
from shardmill.sources.batch import Batch, Request, numbered
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import Format, Scan
from shardmill.sources.formats.jsonl import object_batch
from shardmill.sources.json_layout import layout_of
from shardmill.sources.json_stream import MAX_ROW_BYTES, RowReader, Rows
from shardmill.sources.json_values import TOO_DEEP
from shardmill.sources.lines import as_utf8
from shardmill.sources.splits import InputFile

_PROBLEMS = {
    json_scan.MALFORMED: "the object is not valid JSON",
    json_scan.TOO_DEEP: f"the object {TOO_DEEP}",
    json_scan.NOT_AN_OBJECT: "the value is not a JSON object",
}
_TOO_LONG = (
    f"the object is longer than {MAX_ROW_BYTES >> 20} MiB; only its start is kept. "
    "If an array in it holds the events, set `source.records`"
)
_NOT_UTF8 = "the object is not UTF-8: set `source.encoding`, such as cp1252"

# Only at the top level does an object follow another with no comma. Nor can this be in a string:
# the quote would end it, and a string is followed by none of these bytes.
_BETWEEN_DOCUMENTS = re.compile(rb'\}(?=\s{0,100}\{\s{0,100}"[^\0- ,:\]}])')
_SEARCHED_BYTES, _OVERLAP = 1 << 18, 256
_MOST_BYTES_TO_A_CUT = 4 << 20


class JsonDocuments(Format):
    """A split has the documents that follow those that end in it. An array is never cut."""

    raw_rows = "json"

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        split, source, sizes = scan.split, scan.source, (scan.block_bytes, scan.most_rows)
        if self.is_plain(split.file, source) and not split.is_whole:
            start = _next_cut(stream, split.start, split.end) if split.start else 0
            if start is None:
                return
            end = _next_cut(stream, split.end, scan.size) or scan.size
            reader = RowReader(stream, source.records, *sizes, end - start, stream.seek(start))
        else:
            reader = RowReader(as_utf8(stream, source.encoding), source.records, *sizes)
        count = 0
        for rows in reader:
            batch = _batch(rows, count, scan)
            batch.extent = count = count + len(batch)
            batch.unpacked, batch.ahead = reader.consumed, reader.fetched
            yield batch

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        name, records = layout_of(start)
        return {"records": records} if records else {} if name == "json" else None

    def is_plain(self, file: InputFile, source: Source) -> bool:
        return file.compression == "none" and source.encoding == "utf-8"

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        with file.open() as stream:
            return _next_cut(stream, 0, min(file.size, _MOST_BYTES_TO_A_CUT)) is not None


def _next_cut(stream: BinaryIO, offset: int, limit: int) -> int | None:
    """The position after the first document that ends between the two and has another after it."""
    for at in range(offset, limit, _SEARCHED_BYTES):
        stream.seek(at)
        match = _BETWEEN_DOCUMENTS.search(stream.read(_SEARCHED_BYTES + _OVERLAP))
        if match and match.start() < min(_SEARCHED_BYTES, limit - at):
            return at + match.end()
    return None


def _batch(rows: Rows, first: int, scan: Scan) -> Batch:
    (data, starts, ends), report = rows.spans, Report(Faults(rows.spans.size))
    lacks = f"the document has no array '{scan.source.records}', which `source.records` names"
    report(rows.lack_path, lacks)
    report(rows.too_long, _TOO_LONG)
    # The gaps between the rows are checked as well, which lets valid text pass at once.
    report(not_utf8(Strings(data, np.stack([starts, ends], 1).ravel()))[::2], _NOT_UTF8)
    readable = Spans(data, starts, np.where(report.faults.rejected, starts, ends))
    numbers = numbered(first, len(starts))
    return object_batch(rows.spans, readable, numbers, scan.requests, report, _PROBLEMS)

"""How a file's start lays out its JSON: on lines, in documents, or in an envelope."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from shardmill.kernels.arrays import Spans
from shardmill.sources.faults import BadFile
from shardmill.sources.json_scan import VALID
from shardmill.sources.json_stream import RowReader
from shardmill.sources.json_values import pick_members

_BOM = b"\xef\xbb\xbf"
_OPENING = re.compile(rb'(\[\s*)?\{\s*"|\[\s*\]\s*$')
_CUT_LINE = re.compile(rb"[^,\[:\s][ \r]{0,2}\n\{")
_MOST_ROWS, _MOST_LEVELS, _MOST_KEYS, _MANY_EVENTS = 1 << 16, 3, 20, 50

_AWS_NAMES = {"Records", "logEvents"}
_LIST_NAMES = re.compile(r"data|(event|record|result|row|hit|value|log|message|doc)s?|entries")
_PAGE_KEYS = re.compile(
    r"(\w*version|\w*count|total|next|prev|page|per_page|\w*cursor|\w*token|offset|limit|has_?more"
    r"|status|code$|message$|ok$|success|error|meta|link|kind$|object$|took|timed_out|shards"
    r"|max_score|odata|schema|generated|exported).*"
)


class Layout(NamedTuple):
    format: str | None
    """`jsonl`, `json`, or None for other text."""
    records: str | None = None
    """Where the events lie, if each of the format's rows looks like an envelope."""


def layout_of(start: bytes) -> Layout:
    text = start.removeprefix(_BOM).lstrip()
    lines = [line for line in text.splitlines()[:_MOST_ROWS] if line.strip()]
    ends = np.cumsum([0, *map(len, lines)])
    on_lines = _objects(Spans(np.frombuffer(b"".join(lines), np.uint8), ends[:-1], ends[1:]))
    in_documents, is_whole = on_lines.take(slice(0)), False
    with suppress(BadFile):  # The start may end anywhere.
        for rows in RowReader(io.BytesIO(text), None, len(text) + 1, _MOST_ROWS):
            in_documents = in_documents if in_documents.size else _objects(rows.spans)
        is_whole = True

    # Among many good lines, one with two objects is just a broken line.
    if in_documents.size > 1.1 * on_lines.size or _opens_on_several_lines(text, in_documents):
        name, objects = "json", in_documents
    elif on_lines.size and 2 * on_lines.size >= len(lines):
        name, objects = "jsonl", on_lines
    elif not in_documents.size and _OPENING.match(text) and not _CUT_LINE.search(text):
        # The start ends inside the first row.
        name, objects = "jsonl" if len(lines) == 1 and text[:1] == b"{" else "json", in_documents
    else:
        return Layout(None)
    first = objects.bytes_at(0) if objects.size else text
    is_alone = objects.size <= is_whole and not text.startswith(b"[")
    return Layout(name, _records_in(first, is_alone))


def _objects(spans: Spans) -> Spans:
    return spans.take(pick_members(spans, [])[1] == VALID)


def _opens_on_several_lines(text: bytes, objects: Spans) -> bool:
    if not objects.size or text[: objects.starts[0]].strip() not in (b"", b"["):
        return False
    return b"\n" in text[: objects.ends[0]]


def _records_in(document: bytes, is_alone: bool) -> str | None:
    """An event may hold a list of objects too, but then it has fields of its own beside it."""
    arrays = list(_arrays(_valid_part(document), [], []))
    if not arrays:
        return None
    path, beside, events = max(arrays, key=lambda array: len(str(array[2])))
    only_paging = all(_PAGE_KEYS.match(key.lower().lstrip("_@")) for key in beside)
    is_envelope = (
        path[-1] in _AWS_NAMES
        or (only_paging and (is_alone or _LIST_NAMES.fullmatch(path[-1].lower())))
        or (is_alone and len(events) >= _MANY_EVENTS)
    )
    return ".".join(path) if is_envelope else None


def _valid_part(document: bytes) -> Any:
    """What a value holds before its text ends or has a mistake."""
    text = document.decode(errors="ignore")
    with suppress(ValueError, RecursionError):
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            return from_json(text[: error.pos], allow_partial=True)
    return None


def _arrays(
    value: Any, path: list[str], beside: list[str]
) -> Iterator[tuple[list[str], list[str], list[Any]]]:
    """The path to each array of objects, the keys that it passes by, and the array."""
    if isinstance(value, dict) and len(path) < _MOST_LEVELS:
        for key, member in value.items():
            if key and isinstance(member, dict | list):
                others = [other for other in islice(value, _MOST_KEYS) if other != key]
                yield from _arrays(member, [*path, key], beside + others)
    elif isinstance(value, list) and path:
        is_known = path[-1] in _AWS_NAMES
        if (value or is_known) and 2 * sum(isinstance(item, dict) for item in value) >= len(value):
            yield path, beside, value

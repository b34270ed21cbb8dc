"""The columns of a CSV or TSV file that no pipeline describes yet."""

import re
from collections import Counter
from typing import Any

from shardmill.errors import InputError
from shardmill.schema.source import Source
from shardmill.sources.header import SEPARATORS, cells_of, first_texts
from shardmill.sources.listing import InputFile
from shardmill.sources.reader import read_head, readable

_DATA = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d.*|true|false")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d\d?|\d{4,})")


def guess_columns(file: InputFile, source: Source) -> tuple[list[str], dict[str, Any]]:
    """The names of the columns, and the source's keys that it takes to read them."""
    with readable(file, source):
        head = read_head(file, source)
    texts = [text for text in first_texts(head) if text.strip()] if head else []
    if not texts:
        return [], {}
    if head and head.not_utf8.any():
        raise InputError(f"{file.location} is not UTF-8: pass --encoding, such as cp1252")
    tables = {s: [cells_of(text, s) for text in texts] for s in SEPARATORS[file.format]}
    separator = max(tables, key=lambda separator: _evenness(tables[separator]))
    width = _evenness(tables[separator])[2]
    rows = [row for row in tables[separator] if len(row) == width and any(row)]
    keys: dict[str, Any] = {}
    if separator != "," and any(_DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row):
        keys["decimal"] = ","
    # A spreadsheet pads a title to the full width.
    first = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > min(1, width - 1)), 0)
    if rows and _is_header(rows[first], rows[first + 1 :]):
        return [name for name in rows[first] if name], keys
    names = [f"c{number}" for number in range(1, width + 1)]
    return names, keys | {"columns": names}


def _evenness(rows: list[list[str]]) -> tuple[bool, int, int]:
    """Whether the rows are split at all, how many have the usual width, and that width."""
    count, width = max((count, width) for width, count in Counter(map(len, rows)).items())
    return width > 1, count, width


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    names = [cell for cell in row if cell]
    repeats = any(
        a == b != "" for other in below if other != row for a, b in zip(row, other, strict=True)
    )
    return not (repeats or any(map(_DATA.fullmatch, names)))

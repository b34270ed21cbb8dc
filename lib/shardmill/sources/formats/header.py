"""Finding the header, and the separator, of a CSV or TSV file."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from shardmill.errors import InputError
from shardmill.records.compression import decompressed
from shardmill.schema.source import Source
from shardmill.sources.batch import fold
from shardmill.sources.faults import BadFile
from shardmill.sources.formats import Columns
from shardmill.sources.lines import NOT_UTF8, LineReader, Lines, as_utf8
from shardmill.sources.splits import InputFile

_SEARCHED_LINES, _SEARCHED_BYTES = 50, 12 << 20
_BLOCK_BYTES, _BLOCK_LINES = 64 << 10, 1 << 16
_SEP_LINE = re.compile(r"sep=.")  # Excel's way to name the separator.
_LONGEST_SEARCHED = 1 << 20
_VALUE = re.compile(r"[-+.]*(\d.*)?|true|false|yes|no|on|off|[tfyn]|n/?a|nan|null|none|inf")
_DATA = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d.*|true|false")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d\d?|\d{4,})")


class Header(NamedTuple):
    names: list[str]
    separator: str
    quoting: bool
    padded: bool
    """Whether spaces follow each separator."""
    text: bytes
    """The header's own line, which files that were joined repeat."""
    lines: int
    """How many lines come before the data."""

    @property
    def words(self) -> list[str]:
        """The names that tell a header from data, which a number does not."""
        return [name for name in self.names if not re.fullmatch(r"[-+.\d]*", name)]


def find_header(
    file: InputFile, source: Source, separators: str, wanted: Collection[str]
) -> Header | None:
    """The first line that names most of the `wanted` columns; lines above it are a title."""
    head, texts = _read_head(file, source)
    if head is None:
        return None
    where, is_tsv = str(file.location), separators[0] == "\t"
    separators = source.separator or separators
    folded = {fold(name) for name in source.columns or wanted}
    if not source.columns and _only_first_names_all(texts, separators, folded):
        texts = texts[:1]  # Cutting up the others would take longer than reading a small file.
    rows = _tables(texts, separators)
    if source.columns:
        widths = {s: Counter(map(len, rows[s]))[len(source.columns)] for s in separators}
        separator = max(separators, key=widths.__getitem__)
        named = (i for i, row in enumerate(rows[separator]) if set(map(fold, row)) >= folded)
        line = next(named, -1)
    else:
        candidates = [(s, line) for line in range(len(texts)) for s in separators]
        separator, line = max(candidates, key=lambda c: _likeness(rows[c[0]][c[1]], folded))
        if not _likeness(rows[separator][line], folded)[0]:
            raise _no_header(head, texts, wanted, where)
    if line < 0:
        first = next((text for text in texts if text.strip()), "")
        quoting = _is_quoted(first, separator, is_tsv, source)
        skipped = 1 if _SEP_LINE.fullmatch(texts[0]) else 0
        return Header(list(source.columns), separator, quoting, False, b"", skipped)

    text, names = texts[line], rows[separator][line]
    if head.not_utf8[line]:
        raise InputError(f"{where}, line {line + 1}: {NOT_UTF8}")
    # A file that was joined from two has rows between its headers, and those are no title.
    alike = min(_likeness(names, folded)[0], 2)
    for above, row in enumerate(rows[separator][:line], 1):
        matches, filled = _likeness(row, folded)
        if matches >= alike and filled > 1:
            raise InputError(
                f"{where} has a header on line {above} and another on line {line + 1}: "
                "save each table as a file of its own"
            )
    width = max(sum(map(bool, names)), 2)
    if any(sum(map(bool, row)) >= width for row in rows[separator][:line]):
        raise InputError(f"{where} has full rows above its header on line {line + 1}: remove them")
    padded = len(names) > 1 and text.count(f"{separator} ") >= len(names) - 1
    quoting = _is_quoted(text, separator, is_tsv, source)
    own_line = head.spans.bytes_at(line)
    return Header(list(source.columns) or names, separator, quoting, padded, own_line, line + 1)


def guess_header(file: InputFile, source: Source, separators: str) -> Columns:
    """With no names to look for: the first full row, if it looks unlike the data below it."""
    head, texts = _read_head(file, source)
    if head is None or not (texts := [text for text in texts if text.strip()]):
        return [], {}
    if head.not_utf8.any():
        raise InputError(f"{file.location} is not UTF-8: pass --encoding, such as cp1252")
    tables = _tables(texts, separators)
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


def is_later_header(header: Header, indices: list[int], line: bytes, is_typed: bool) -> bool:
    """Whether a line heads a table that was joined on. Raises if that table's rows would misbind.

    `is_typed` says that some column in use is not text, so a row of words alone is no data.
    """
    text = line.decode(errors="replace")
    cells = [fold(cell) for cell in _cells_of(text, header.separator)]
    filled, wanted = list(filter(None, cells)), {fold(header.names[at]): at for at in indices}
    known = {*filled} & {*map(fold, header.words)}
    has_value = any(map(_VALUE.fullmatch, {*filled} - {*map(fold, header.names)}))
    has_gap = not all(cells[at] for at in indices if at < len(cells))
    are_words = len({*filled}) == len(filled) and not (has_value or has_gap)
    is_sure = len(known) > 1 or is_typed or line == header.text
    is_alike = known and is_sure and are_words and 2 * len(known) >= len(filled)
    if all(cells[at : at + 1] == [name] for name, at in wanted.items()):
        return bool(is_alike)
    if is_alike or (len(known) > 1 and wanted.keys() <= known):
        lacking = next((header.names[at] for name, at in wanted.items() if name not in cells), "")
        fault = f"which lacks the column '{lacking}'" if lacking else "with the columns elsewhere"
        raise BadFile(
            f"has a second header, {fault} ({text[:200]!r}): save each table as a file of its own"
        )
    return False


def _read_head(file: InputFile, source: Source) -> tuple[Lines | None, list[str]]:
    """A file's first lines, unless it is all blank, and the texts of those to search."""
    with file.open() as stream:
        text = as_utf8(decompressed(stream, file.compression), source.encoding)
        reader, head = LineReader(text, _BLOCK_BYTES, _BLOCK_LINES), None
        for head in reader:
            has_enough = head.spans.size >= _SEARCHED_LINES or reader.consumed > _SEARCHED_BYTES
            if head.is_last or has_enough:
                break
            reader.put_back(head.spans.size)
    if head is None or (head.blank.all() and head.is_last):
        return None, []
    lines = map(head.spans.bytes_at, range(min(_SEARCHED_LINES, head.spans.size)))
    return head, [line[:_LONGEST_SEARCHED].decode(errors="replace") for line in lines]


def _tables(texts: list[str], separators: str) -> dict[str, list[list[str]]]:
    return {separator: [_cells_of(text, separator) for text in texts] for separator in separators}


def _cells_of(text: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=separator != " "), [])
    except csv.Error:
        cells = text.split(separator)
    return [cell.strip() for cell in cells]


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


def _likeness(cells: list[str], folded: set[str]) -> tuple[int, int]:
    matches = len(folded.intersection(map(fold, cells)))
    return matches, sum(map(bool, cells)) if matches else 0


def _only_first_names_all(texts: list[str], separators: str, folded: set[str]) -> bool:
    words = re.findall(r"[^\W_]+", " ".join(folded))
    if any(all(word in text for word in words) for text in map(str.casefold, texts[1:])):
        return False
    return any(folded <= set(map(fold, _cells_of(texts[0], s))) for s in separators)


def _is_quoted(text: str, separator: str, is_tsv: bool, source: Source) -> bool:
    if source.quoting is not None:
        return source.quoting
    cells = [cell for cell in text.split(separator) if cell]
    all_quoted = bool(cells) and all(len(c) > 1 and c[0] == c[-1] == '"' for c in cells)
    return not is_tsv or separator != "\t" or all_quoted


def _no_header(head: Lines, texts: list[str], wanted: Collection[str], where: str) -> InputError:
    first = next((text for text in texts if text.strip()), "")[:200]
    encoding = " It is not UTF-8: set `source.encoding`." if head.not_utf8[:1].any() else ""
    return InputError(
        f"{where} has no header with any of the columns {', '.join(list(wanted)[:8])}; it starts "
        f"with {first!r}.{encoding} If it has no header, list its columns in `source.columns`; "
        "if its separator is none of , ; | and tab, set `source.separator`."
    )

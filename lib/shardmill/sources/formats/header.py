"""Finding the header, and the separator, of a CSV or TSV file."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from shardmill.errors import InputError
from shardmill.records.compression import decompressed
from shardmill.schema.source import Source
from shardmill.sources.batch import fold, unique_names
from shardmill.sources.faults import BadFile
from shardmill.sources.formats.dialect import Dialect
from shardmill.sources.lines import NOT_UTF8, LineReader, Lines, as_utf8
from shardmill.sources.splits import InputFile

_SEARCHED_LINES, _SEARCHED_BYTES = 50, 12 << 20
_BLOCK_BYTES, _BLOCK_LINES = 64 << 10, 1 << 16
_SEP_LINE = re.compile(r"sep=.")  # Excel's way to name the separator.
_LONGEST_SEARCHED = 1 << 20
_VALUE = re.compile(r"[-+.]*(\d.*)?|true|false|yes|no|on|off|[tfyn]|n/?a|nan|null|none|inf")


class Header(NamedTuple):
    names: list[str]
    dialect: Dialect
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
    candidates = [source.separator] if source.separator else separators
    dialects = [Dialect(s, escape=source.escape) for s in candidates]
    folded = {fold(name) for name in source.columns or wanted}
    if not source.columns and _only_first_names_all(texts, dialects, folded):
        texts = texts[:1]  # Cutting up the others would take longer than reading a small file.
    tables = {dialect: list(map(dialect.cells, texts)) for dialect in dialects}
    if source.columns:
        widths = range(min(source.min_fields or len(folded), len(folded)), len(source.columns) + 1)
        dialect = max(tables, key=lambda d: sum(len(row) in widths for row in tables[d]))
        named = (i for i, row in enumerate(tables[dialect]) if set(map(fold, row)) >= folded)
        line = next(named, -1)
    else:
        places = [(dialect, line) for line in range(len(texts)) for dialect in dialects]
        dialect, line = max(places, key=lambda at: _likeness(tables[at[0]][at[1]], folded))
        if not _likeness(tables[dialect][line], folded)[0]:
            raise _no_header(head, texts, wanted, where)
    rows = tables[dialect]
    text = texts[line] if line >= 0 else next((text for text in texts if text.strip()), "")
    may_be_raw = is_tsv and dialect.separator == "\t" and not source.escape
    is_quoted = not may_be_raw or dialect.is_all_quoted(text)
    dialect = dialect._replace(quoting=is_quoted if source.quoting is None else source.quoting)
    if line < 0:
        skipped = 1 if _SEP_LINE.fullmatch(texts[0]) else 0
        return Header(list(source.columns), dialect, False, b"", skipped)

    names = dialect.cells(text) if source.quoting is False else rows[line]
    if head.not_utf8[line]:
        raise InputError(f"{where}, line {line + 1}: {NOT_UTF8}")
    # A file that was joined from two has rows between its headers, and those are no title.
    alike = min(_likeness(names, folded)[0], 2)
    for above, row in enumerate(rows[:line], 1):
        matches, filled = _likeness(row, folded)
        if matches >= alike and filled > 1:
            raise InputError(
                f"{where} has a header on line {above} and another on line {line + 1}: "
                "save each table as a file of its own"
            )
    width = max(sum(map(bool, names)), 2)
    if any(sum(map(bool, row)) >= width for row in rows[:line]):
        raise InputError(f"{where} has full rows above its header on line {line + 1}: remove them")
    padded = len(names) > 1 and text.count(f"{dialect.separator} ") >= len(names) - 1
    own_line = head.spans.bytes_at(line)
    return Header(list(source.columns) or names, dialect, padded, own_line, line + 1)


def is_later_header(header: Header, indices: list[int], line: bytes, is_typed: bool) -> bool:
    """Whether a line heads a table that was joined on. Raises if that table's rows would misbind.

    `is_typed` says that some column in use is not text, so a row of words alone is no data.
    """
    text = line.decode(errors="replace")
    cells = [fold(cell) for cell in header.dialect.cells(text)]
    filled, wanted = list(filter(None, cells)), {fold(header.names[at]): at for at in indices}
    known = {*filled} & {*map(fold, header.words)}
    has_value = any(map(_VALUE.fullmatch, {*filled} - {*map(fold, header.names)}))
    has_gap = not all(cells[at] for at in indices if at < len(cells))
    are_words = (len({*filled}) == len(filled) or cells == [*map(fold, header.names)]) and not (
        has_value or has_gap
    )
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


def _likeness(cells: list[str], folded: set[str]) -> tuple[int, int]:
    names = list(filter(None, cells))
    spellings = {
        *names,
        *unique_names(names),
        *(f"{n}_1" for n, k in Counter(names).items() if k > 1),
    }
    matches = len(folded.intersection(map(fold, spellings)))
    return matches, len(names) if matches else 0


def _only_first_names_all(texts: list[str], dialects: list[Dialect], folded: set[str]) -> bool:
    words = re.findall(r"[^\W_]+", " ".join(folded))
    if any(all(word in text for word in words) for text in map(str.casefold, texts[1:])):
        return False
    return any(folded <= set(map(fold, dialect.cells(texts[0]))) for dialect in dialects)


def _no_header(head: Lines, texts: list[str], wanted: Collection[str], where: str) -> InputError:
    first = next((text for text in texts if text.strip()), "")[:200]
    encoding = " It is not UTF-8: set `source.encoding`." if head.not_utf8[:1].any() else ""
    return InputError(
        f"{where} has no header with any of the columns {', '.join(list(wanted)[:8])}; it starts "
        f"with {first!r}.{encoding} If it has no header, list its columns in `source.columns`; "
        "if its separator is none of , ; | and tab, set `source.separator`."
    )

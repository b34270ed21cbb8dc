"""For `init`: what the start of a delimited file tells of its dialect, header and numbers."""

import re
from collections import Counter
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from shardmill.schema.source import THOUSANDS, Source, grouped
from shardmill.sources.batch import unique_names
from shardmill.sources.formats import Columns
from shardmill.sources.formats.dialect import HIVE_NULL, HIVE_SEPARATOR, Dialect

type Rows = list[list[str]]

_FEW_ROWS, _MANY_ROWS, _MOST_CANDIDATES = 50, 500, 8
_SHORT_TEXT = 256 << 10
_BACKSLASH = "\\"
_SPARK_FILE = re.compile(r"part-\d+-(tid-\d+-)?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}.*c\d+")
_SYMBOLS = re.compile(r"""(?:[^\w\s"'()\[\]{}<>.,;+\-/\\]|[þ\x1c-\x1f]){1,8}""")
_PART_OF_VALUES = set(":@#$%&*=?!`€£¥°")
_DATA = re.compile(
    r"[-+]?[\d.,]+([eE][-+]?\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d.*|true|false|\d\d?[ -]\w{3}[ -]\d{4}.*"
)
_NO_NAME = re.compile(r'\\N|\{".*|\[[^,]*,.*|\w+://.*|[^\s@]+@[\w-]+(\.[\w-]+)+')
_NAME, _YEAR = re.compile(r"[^\W\d][\w .()-]*"), re.compile(r"(19|20)\d\d")
_NO_VALUE = {"", "-", "?", "na", "n/a", "nan", "null", "none", HIVE_NULL.lower()}
_DIGITS = re.compile(r"[-+]?\d[\d.,'\u2019\s]{0,60}")
_MARKUP = re.compile(r"\s*<[?!]")
_LOG_TIME = re.compile(r"\d\d:\d\d:\d\d,(\d{3}[ \]]| \w+  )")


class _Table(NamedTuple):
    """Some rows of a file, as one dialect cuts them up."""

    dialect: Dialect
    rows: Rows

    @classmethod
    def of(cls, text: str, dialect: Dialect, most: int = _FEW_ROWS) -> _Table:
        return cls(dialect, list(islice(filter(any, dialect.records(text)), most)) or [[]])

    @property
    def width(self) -> int:
        """Of most rows."""
        return max((count, width) for width, count in Counter(map(len, self.rows)).items())[1]

    @property
    def header(self) -> int | None:
        """The first full row, if it looks unlike the data below it."""
        width, rows = self.width, self.rows
        full = [at for at, row in enumerate(rows) if len(row) >= width]
        # A spreadsheet pads a title to the full width.
        titles = {at for at in full if width > 1 and not any(rows[at][1:])}
        first = next((at for at in full if at not in titles), full[0])
        row, *below = rows[first:]
        # Names for groups of columns may stand above the columns' own.
        is_above = below and len(below[0]) == width and _filled(below[0]) > _filled(row)
        if is_above and _heads_data(below[0], below[1:]) and _is_header(below[0], below[1:]):
            return first + 1
        return first if _is_header(row, below) else None

    @property
    def evenness(self) -> float:
        """The share of the rows that are as wide as most, or as the header."""
        widths = {self.width, len(self.rows[self.header or 0])}
        return sum(len(row) in widths for row in self.rows) / len(self.rows)

    @property
    def words(self) -> int:
        """How many cells hold more than marks, which a part of the true separator would leave."""
        return sum(any(map(str.isalnum, cell)) for row in self.rows for cell in row)


def guess_separator(text: str, separators: str) -> str | None:
    """The separator of a text that plainly is a table."""
    text = _tidy(text)
    table = _best_table(text, Source(), separators)
    is_log = table.dialect.separator == "," and bool(_LOG_TIME.search(text, 0, 1000))
    is_other = is_log or bool(_MARKUP.match(text))
    below = _Table(table.dialect, table.rows[table.header or 0 :])
    has_rows = len(below.rows) > 1 or table.dialect.separator == HIVE_SEPARATOR
    is_table = table.width > 1 and has_rows and below.evenness >= 0.8 and not is_other
    return table.dialect.separator if is_table else None


def guess_columns(text: str, name: str, source: Source, separators: str) -> Columns:
    """For the text that the file `name` starts with. What `source` says already is kept."""
    text, is_spark = _tidy(text), bool(_SPARK_FILE.match(name))
    separator = _best_table(text, source, separators).dialect.separator
    dialect = _dialect(text, separator, source, separators, is_spark)
    table = _Table.of(text, dialect, _MANY_ROWS)
    header, rows = _Table(dialect, table.rows[:_FEW_ROWS]).header, table.rows
    if header is not None and not _heads_data(rows[header], rows[header + 1 :]):
        are_names = all(map(_NAME.fullmatch, rows[header]))
        if separator == HIVE_SEPARATOR or (is_spark and not are_names):
            header = None  # Hive writes none, and Spark only when asked to.
    keys: dict[str, Any] = {"separator": separator, "quoting": dialect.quoting}
    keys |= {"escape": dialect.escape} if dialect.escape else {}
    if source.columns or header is None:
        # A few long rows may be broken, but more show that the others leave out their last fields.
        widths, few = Counter(map(len, rows)).items(), max(len(rows) // 20, 1)
        width = max(width for width, count in widths if count > few or width == table.width)
        names = keys["columns"] = list(source.columns) or unique_names([""] * width)
        if not source.separator and text.count(separator) == text.count(f"{separator} ") > 0:
            keys["separator"] += " "
    else:
        given, rows = rows[header], rows[header + 1 :]
        given = given[: max((at for at, cell in enumerate(given, 1) if cell), default=0)]
        has_values = {at for row in rows for at, cell in enumerate(row) if cell}
        names = [n for at, n in enumerate(unique_names(given)) if given[at] or at in has_values]
        width = len(given)
    short = [len(row) for row in rows if len(row) < width]
    if 2 * len(short) > len(rows):
        keys["min_fields"] = min(n for n in set(short) if n == max(short) or short.count(n) > 1)
    return names, keys | _number_keys(rows, separator)


def _tidy(text: str) -> str:
    """With plain line ends, and without the line in which Excel names the separator."""
    text = text.removeprefix("\ufeff")
    text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    return re.sub(r"\Asep=.\n", "", text)


def _best_table(text: str, source: Source, separators: str) -> _Table:
    """Cut up by the separator that gives the most even rows."""
    text = text[: max(text.find("\n", _SHORT_TEXT), _SHORT_TEXT)]

    def cut_by(separator: str) -> _Table:
        return _Table.of(text, _dialect(text, separator, source, separators, False))

    def rank(table: _Table) -> tuple[bool, float, bool, int, int]:
        separator = table.dialect.separator
        is_rare_in_values = separator in (HIVE_SEPARATOR, "\t") or (
            separator == ";" and not re.search(r"\D,|,\D", text)
        )
        is_split = table.width > 1
        return is_split, table.evenness, is_split and is_rare_in_values, table.words, len(separator)

    if source.separator:
        return cut_by(source.separator)
    first = text.lstrip("\n").partition("\n")[0]
    found = Counter(run for run in _SYMBOLS.findall(first) if run not in _PART_OF_VALUES)
    others = [*(run for run, _ in found.most_common(_MOST_CANDIDATES)), HIVE_SEPARATOR, "::"]
    candidates = dict.fromkeys(s for s in [*separators, *others] if s in text)
    tables = [table for table in map(cut_by, candidates) if table.width > 1]
    if not tables and (spaced := cut_by(" ")).evenness == 1 and spaced.width > 1:
        # Words have spaces between them too, so it takes numbers: under a header, or mostly.
        row, *below = spaced.rows
        numbers = sum(all(map(_DATA.fullmatch, column)) for column in zip(*below, strict=False))
        tables = [spaced] * (2 * numbers > spaced.width or _heads_data(row, below))
    return max(tables, key=rank) if tables else cut_by(separators[0])


def _dialect(text: str, separator: str, source: Source, separators: str, is_spark: bool) -> Dialect:
    plain, doubling = Dialect(separator, quoting=False), Dialect(separator)
    if source.quoting is False or source.escape:
        return Dialect(separator, source.quoting is not False, source.escape)
    if '"' not in text and not is_spark:
        is_raw = separator in (HIVE_SEPARATOR, "::") or separator == separators[0] == "\t"
        return doubling if source.quoting or not is_raw else plain

    dialect, (fields, strays) = doubling, _quoted_fields(text, doubling)
    if _BACKSLASH not in separator and (is_spark or '\\"' in text):
        escaping = doubling._replace(escape=_BACKSLASH)
        others, other_strays = _quoted_fields(text, escaping)
        doubles = any('"' in field for field in fields)
        if other_strays < strays or (is_spark and other_strays == strays and not doubles):
            dialect, fields, strays = escaping, others, other_strays
    table, first = _Table.of(text, dialect), text.lstrip("\n").partition("\n")[0]
    has_quoted_header = dialect.is_all_quoted(first)
    if not dialect.escape and (is_spark or ("" in fields and not has_quoted_header)):
        dialect = dialect._replace(escape='"')  # Its writer tells an empty text from none.
    if source.quoting or is_spark or has_quoted_header or separator in (",", ";"):
        return dialect
    # A writer that quotes leaves no other quotes, and has had a reason.
    is_habit = len(fields) >= max(text.count("\n") - 1, 2)
    has_reason = is_habit or any(not field or '"' in field for field in fields)
    is_needed = table.evenness > _Table.of(text, plain).evenness
    if is_needed or (fields and has_reason and strays <= len(fields) // 100):
        return dialect
    return plain if strays or separator != "|" else dialect


def _quoted_fields(text: str, dialect: Dialect) -> tuple[list[str], int]:
    """The texts of the well-formed quoted fields, and how many other quotes there are."""
    separator = re.escape(dialect.separator)
    opens = rf'(?<=\A")|(?<=\n")|(?<={separator}")|(?<={separator} ")'
    found = [quote[1] for quote in re.finditer(f'"(?:(?:{opens}){dialect.quoted})?', text)]
    return [field for field in found if field is not None], found.count(None)


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _columns_below(row: list[str], below: Rows) -> list[tuple[str, list[str]]]:
    """Each cell of the row, with the values under it."""
    columns = zip_longest(row, *(other for other in below if other != row), fillvalue="")
    return [(top, [c for c in cells if c.lower() not in _NO_VALUE]) for top, *cells in columns]


def _heads_data(row: list[str], below: Rows) -> bool:
    """Whether some word stands over a column of numbers or times."""
    return any(
        values and all(map(_DATA.fullmatch, values))
        for top, values in _columns_below(row, below)
        if top.lower() not in _NO_VALUE and not _DATA.fullmatch(top)
    )


def _is_header(row: list[str], below: Rows) -> bool:
    if any(map(_NO_NAME.fullmatch, row)):
        return False
    if data := list(filter(_DATA.fullmatch, row)):  # A pivot table names its columns by years.
        years = [int(cell) for cell in data if _YEAR.fullmatch(cell)]
        is_run = len(years) > 2 and years == list(range(years[0], years[0] + len(years)))
        return len(years) == len(data) and (is_run or _heads_data(row, below))
    return _heads_data(row, below) or not any(
        top in values or _is_alike(top, values) for top, values in _columns_below(row, below)
    )


def _is_alike(top: str, values: list[str]) -> bool:
    """Whether a cell is an id like those under it, as `u1` over `u2` is."""
    shapes = {re.sub(r"[\da-f]{8,}|\d+", "0", value) for value in [top, *values]}
    return len(shapes) == 1 and bool(values) and "0" in shapes.pop()


def _number_keys(rows: Rows, separator: str) -> dict[str, str]:
    """`decimal` and `thousands`, where some number can be read in no other way."""
    columns = [
        {cell for cell in column if cell.lower() not in _NO_VALUE}
        for column in zip_longest(*rows, fillvalue="")
    ]
    numeric = (c for c in columns if all(map(_DIGITS.fullmatch, c)))
    cells = [cell for column in numeric for cell in column]

    def some(pattern: str) -> bool:
        return any(map(re.compile(pattern).fullmatch, cells))

    def has_point(point: str) -> bool:
        others = (grouped(mark) for name, mark in THOUSANDS.items() if name != point)
        sure = rf"[-+]?(\d+[{point}](\d\d?|\d{{4,}})|(0|\d{{4,}})[{point}]\d+)"
        return some(rf"{sure}|({'|'.join(others)})[{point}]\d+")

    point = "," if separator != "," and has_point(",") and not has_point(".") else "."
    keys = {"decimal": point} if point == "," else {}
    for name, mark in THOUSANDS.items():
        # With no decimals beside them, such groups may be an address, a list or a fraction.
        is_beside_point = not has_point(name) and has_point(point) and some(grouped(mark))
        if name != point and (some(rf"{grouped(mark)}[{point}]\d+") or is_beside_point):
            return keys | {"thousands": name}
    return keys

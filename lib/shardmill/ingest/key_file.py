"""The keys to forget, from a file or from Python. No message shows a key."""

import codecs
import io
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Integral

import pyarrow as pa

from shardmill.conform.casts import cast
from shardmill.dataset.forgotten import INTEGER, KeyColumn
from shardmill.dataset.storage import Location
from shardmill.errors import InputError
from shardmill.records.compression import DAMAGE, compression_of, decompressed
from shardmill.schema.feature import Column
from shardmill.schema.source import Source
from shardmill.sources.batch import fold
from shardmill.sources.faults import Report
from shardmill.sources.formats.dialect import Dialect

type GivenKeys = str | os.PathLike[str] | Iterable[str | bytes | int]
MOST_KEY_BYTES = 1024
_HEADER_LINES = 50
_BREAKS = ",;\t"
"""What parts columns even without a header. A `|` is common within keys."""


def read_keys(given: GivenKeys, column: KeyColumn, format_: str | None) -> set[bytes]:
    """The keys as they are stored, with integers in decimal. `format_` is that of the logs."""
    if isinstance(given, str | os.PathLike):
        origin = str(location := Location.of(given))
        places = ((f"{origin}, line {line}", text) for line, text in _cells(location, column))
        entries: Iterable[tuple[str, object]] = places
    else:
        origin, entries = "`keys`", ((f"`keys`, item {n}", key) for n, key in enumerate(given, 1))
    keys, encoded = set(), {}
    for place, value in entries:
        if column.type == "bytes" and format_ and isinstance(value, str):
            encoded[place] = value
        else:
            keys.add(_as_key(value, column, place))
    if encoded:
        kind, report = Column(type="bytes", format=format_), Report.unheeded(len(encoded))
        values = cast(pa.array(encoded.values(), pa.large_string()), kind, Source(), report)
        for place, value in zip(encoded, values.to_pylist(), strict=True):
            if value is None:
                raise InputError(f"{place}: the key is not {format_}, as '{column.feature}' is")
            keys.add(_as_key(value, column, place))
    if not keys:
        raise InputError(f"{origin} holds no key: give one on each line")
    return keys


def _as_key(value: object, column: KeyColumn, place: str) -> bytes:
    if isinstance(value, bool) or not isinstance(value, str | bytes | Integral):
        raise InputError(f"{place}: a key is a str, bytes or an int, not {type(value).__name__}")
    key = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    if column.type == "int64":
        if (number := _integer(key)) is None:
            raise InputError(
                f"{place}: '{column.feature}' is an int64, and this key is not. Write each in "
                f"plain digits; a header must be '{column.feature}'"
            )
        return str(number).encode()
    if not 0 < len(key) <= MOST_KEY_BYTES:
        raise InputError(f"{place}: a key has from 1 to {MOST_KEY_BYTES:,} bytes")
    return key


def _integer(text: bytes) -> int | None:
    match = re.match(INTEGER.encode(), text)
    number = int(match.expand(rb"\1\2")) if match else None
    return number if number is not None and -(2**63) <= number < 2**63 else None


def _cells(location: Location, column: KeyColumn) -> Iterator[tuple[int, str]]:
    """The number and the key of each line that has one."""
    text = _text(location)
    names = {fold(name) for name in (column.feature, column.source)}
    for separator in f"{_BREAKS}|":
        for line, cells in islice(_records(text, separator), _HEADER_LINES):
            found = [index for index, cell in enumerate(cells) if fold(cell) in names]
            if found and sum(map(bool, cells)) > 1:
                if len(found) > 1:
                    raise InputError(f"{location} has {len(found)} columns '{column.feature}'")
                rows = (row for row in _records(text, separator) if row[0] > line)
                return _column(rows, found[0], len(cells), names, location)
    return _list(text, names, column, location)


def _column(
    rows: Iterable[tuple[int, list[str]]], index: int, width: int, names: set[str], where: Location
) -> Iterator[tuple[int, str]]:
    for line, cells in rows:
        if any(cells[width:]) or (len(cells) <= index and any(cells)):
            raise InputError(f"{where}, line {line}: it has {len(cells)} columns, not {width}")
        if any(key := cells[index : index + 1]) and fold(key[0]) not in names:
            yield line, key[0]


def _list(
    text: str, names: set[str], column: KeyColumn, where: Location
) -> Iterator[tuple[int, str]]:
    keys: list[tuple[int, str]] = []
    for line, whole in enumerate(text.split("\n"), 1):
        rest = whole.strip().strip(_BREAKS).strip()
        if quoted := re.fullmatch(r""""((?:[^"]|"")*)"|'([^']*)'""", rest):
            rest = (quoted[2] or (quoted[1] or "").replace('""', '"')).strip()
        elif re.search(rf"""[{_BREAKS}]|^(\{{\s*"|\[\s*("|$))""", rest) and rest[:4] != "sep=":
            raise InputError(
                f"{where}, line {line}: give one key on a line, in quotes if it holds a comma, or "
                f"a CSV file whose header has '{column.feature}'"
            )
        if fold(rest) in names:  # Above a header, what cannot be a key is a title.
            keys = [k for k in keys if column.type != "int64" or re.match(r"[-+]?\d", k[1])]
        elif rest and not re.fullmatch("sep=.?", rest):
            keys.append((line, rest))
    return iter(keys)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    line = 1
    for cells in Dialect(separator).records(text):
        yield line, cells
        line += 1 + sum(cell.count("\n") for cell in cells)


def _text(location: Location) -> str:
    try:
        content = location.read()
        content = decompressed(io.BytesIO(content), compression_of(content[: 1 << 20])).read()
    except DAMAGE as error:
        problem = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the keys in {location}: {problem}") from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{location} is not UTF-8 text: save it so, with one key on a line")
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", ""))

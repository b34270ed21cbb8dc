"""How a delimited file writes its fields. The few lines that tell a header are cut up here."""

import re
from collections.abc import Iterator
from typing import NamedTuple

HIVE_SEPARATOR, HIVE_NULL = "\x01", "\\N"


class Dialect(NamedTuple):
    separator: str
    quoting: bool = True
    escape: str | None = None
    """Keeps a quote or itself as text inside a quoted field. A doubled quote always is text."""

    @property
    def is_exact(self) -> bool:
        """Whether a program wrote the file, so that a row of empty fields is a row too."""
        return self.escape is not None or self.separator == HIVE_SEPARATOR

    @property
    def null(self) -> str | None:
        """The text for a missing value, beside an empty field."""
        return HIVE_NULL if self.separator == HIVE_SEPARATOR and not self.escape else None

    @property
    def quoted(self) -> str:
        """A pattern for the rest of a field after its opening quote. Its group is the text."""
        escape = re.escape(self._mark)
        escaped = f'|{escape}[{escape}"]?' if self.escape not in (None, '"') else ""
        return rf'((?:[^"{escape}]++|""{escaped})*+)" *?(?={re.escape(self.separator)}|\n|\Z)'

    def records(self, text: str) -> Iterator[list[str]]:
        """Each record's fields, without the spaces around them. Lines end in a line feed alone."""
        if not self.quoting or '"' not in text:
            for line in re.finditer(r"(?m)^.*", text):
                yield [cell.strip() for cell in line[0].split(self.separator)]
            return
        separator, mark, cells = re.escape(self.separator), re.escape(self._mark), []
        padding = "" if self.separator.startswith(" ") else " *+"
        for field in re.finditer(rf'(?:{padding}"{self.quoted}|(.*?))({separator}|\n|\Z)', text):
            quoted, plain, end = field.groups()
            cell = re.sub(f'"(")|{mark}([{mark}"])', r"\1\2", quoted) if quoted else plain
            cells.append((cell or "").strip())
            if end != self.separator:
                yield cells
                cells = []
            if not end:
                return

    def cells(self, line: str) -> list[str]:
        return next(self.records(line))

    def is_all_quoted(self, line: str) -> bool:
        cells = [cell for cell in line.split(self.separator) if cell]
        return bool(cells) and all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells)

    @property
    def _mark(self) -> str:
        return self.escape or '"'

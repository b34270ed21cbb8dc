"""The paths in `from`: names joined by dots. Backticks make one name of any text."""

import re
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

_STEP = re.compile(r"(?:`(?P<quoted>(?:[^`]|``)*)`|(?P<bare>[^.]*))\.")


class Node(NamedTuple):
    """A place in a column's nested values, and how a feature reaches it."""

    fields: tuple[str, ...]
    words: tuple[str, ...]
    """The fields, with `keys` or `values` for each map on the way."""
    rank: int = 0
    entries: str | None = None

    @classmethod
    def of(cls, column: str) -> Node:
        return cls((column,), (column,))

    def field(self, name: str) -> Node:
        return self._replace(fields=(*self.fields, name), words=(*self.words, name))

    def inside(self) -> Node:
        """The items of a list."""
        return self._replace(rank=self.rank + 1)

    def entry(self, entries: str) -> Node:
        """The keys or the values of a map."""
        return self._replace(rank=self.rank + 1, words=(*self.words, entries), entries=entries)

    @property
    def path(self) -> str:
        return path_of(self.fields)

    def path_among(self, columns: Iterable[str]) -> str:
        """A path that cannot be taken for the name of one of these columns."""
        if len(self.fields) > 1 and any("." in column for column in columns):
            return f"{_quoted(self.fields[0])}.{path_of(self.fields[1:])}"
        return self.path

    @property
    def name(self) -> str:
        return "_".join(word.replace(".", "_") or "unnamed" for word in self.words)

    @property
    def keys(self) -> dict[str, Any]:
        """Those of a feature's keys that follow from the place alone, but for `from`."""
        shape = {"shape": [None] * self.rank} if self.rank else {}
        return shape | ({"entries": self.entries} if self.entries else {})

    def free_name(self, columns: Container[str], taken: Container[str]) -> str:
        """A column keeps its own name, and any other value whose name is in use gets a number."""
        name, number = self.name, 1
        while name in taken or (name in columns and (name,) != self.words):
            name = f"{self.name}_{(number := number + 1)}"
        return name


def path_of(names: Iterable[str]) -> str:
    """The path through these fields and no others."""
    return ".".join(
        name if name and "." not in name and name[0] != "`" else _quoted(name) for name in names
    )


def roots_of(path: str) -> list[str]:
    """The columns that a path may lie in, best first: a bare dot may be part of a column's name."""
    first, *rest = _STEP.finditer(f"{path}.")
    roots = [_name(first)]
    for step in rest if first["quoted"] is None else ():
        if step["quoted"] is not None:
            break
        roots.append(f"{roots[-1]}.{step['bare']}")
    return roots[::-1]


def steps_of(path: str) -> list[str]:
    """The names on a path. Whichever root it lies in takes one step more than it has dots."""
    first, *rest = map(_name, _STEP.finditer(f"{path}."))
    return [*first.split("."), *rest]


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _name(step: re.Match[str]) -> str:
    return step["bare"] if step["quoted"] is None else step["quoted"].replace("``", "`")

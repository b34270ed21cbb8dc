"""The paths in `from`: names joined by dots. Backticks make one name of any text."""

import re
from collections.abc import Iterable

_STEP = re.compile(r"(?:`(?P<quoted>(?:[^`]|``)*)`|(?P<bare>[^.]*))\.")


def path_of(names: Iterable[str]) -> str:
    """The path through these fields and no others."""
    return ".".join(
        name if name and "." not in name and name[0] != "`" else f"`{name.replace('`', '``')}`"
        for name in names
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


def _name(step: re.Match[str]) -> str:
    return step["bare"] if step["quoted"] is None else step["quoted"].replace("``", "`")

"""What every reader yields, and what it is asked for."""

import datetime as dt
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import InputError, suggest
from shardmill.kernels.jit import Ints
from shardmill.schema.feature import Column
from shardmill.sources.faults import Faults
from shardmill.sources.json_values import Json
from shardmill.sources.splits import InputFile

type Filed = tuple[dt.date, dt.date] | None
"""The first and last date that some rows may be filed under."""


class Request(NamedTuple):
    """A source column that the pipeline needs."""

    path: str
    column: Column | None
    """None for a column that only SQL uses, whose type the source must know."""
    user: str
    """What needs it, in words."""

    @property
    def roots(self) -> list[str]:
        """The columns it may lie in, best first: a dot may also be part of a name."""
        parts = self.path.split(".")
        return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]

    @property
    def is_optional(self) -> bool:
        return self.column is not None and self.column.optional

    def not_found(self, where: str, names: Iterable[str]) -> InputError:
        known = list(names)
        hint = suggest(self.path, known) or (known and f" It has {', '.join(known[:30])}.") or ""
        return InputError(
            f"{where} has no column '{self.path}', which {self.user} reads.{hint} "
            "If the column may really be absent, declare it with `optional: true`."
        )


@dataclass
class Batch:
    """Some rows of a source, with their values still as the source spells them."""

    numbers: Ints
    """Each row's line or row number, from 1 at the start of its split."""
    columns: dict[str, pa.Array | Json]
    raw: Callable[[Ints], pa.Array]
    """The original bytes of some of the rows, which are given in rising order."""
    faults: Faults
    extent: int = 0
    """How many lines or rows of the split have been read so far."""
    consumed: float = 0
    """About how many of the file's bytes that took. `read_split` estimates it, if it is 0."""
    unpacked: int = 0
    """About how many bytes those are once decompressed."""
    ahead: int = 0
    """How many had been decompressed by then."""
    file: InputFile | None = None
    filed: Filed = None
    typed: frozenset[str] = frozenset()
    """The columns whose type the source declares."""
    other_names: Callable[[], Iterable[str]] = field(default=tuple)

    def __len__(self) -> int:
        return len(self.numbers)

    def has(self, name: str) -> bool:
        """Whether some row has the column, if only as a null."""
        values = self.columns.get(name)
        return bool(values.is_given.any()) if isinstance(values, Json) else values is not None


def root_names(requests: Iterable[Request]) -> list[str]:
    return list(dict.fromkeys(root for request in requests for root in request.roots))


def fold(name: str) -> str:
    """Spreadsheets and people change a header's case and spacing."""
    return "_".join(name.casefold().split())


def bind(
    requests: Iterable[Request], header: list[str], where: str, elsewhere: Mapping[str, object]
) -> dict[str, int]:
    """The index in `header` of each column to read. `elsewhere` has the columns from folders."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        exact.setdefault(name, []).append(index)
        folded.setdefault(fold(name), []).append(index)
    bound = {}
    for request in requests:
        matches = ((root, exact.get(root) or folded.get(fold(root))) for root in request.roots)
        root, found = next((match for match in matches if match[1]), (request.path, None))
        if found and len(found) > 1:
            raise InputError(f"{where} has {len(found)} columns named '{root}': rename all but one")
        if found:
            bound[root] = found[0]
        elif not request.is_optional and request.path not in elsewhere:
            raise request.not_found(where, header)
    return bound


def numbered(first: int, count: int) -> Ints:
    return np.arange(first + 1, first + count + 1)

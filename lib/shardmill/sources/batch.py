"""What every reader yields, and what it is asked for."""

import datetime as dt
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import InputError, suggest
from shardmill.kernels.arrays import offsets_of
from shardmill.kernels.jit import Ints
from shardmill.schema.feature import Column
from shardmill.schema.paths import roots_of
from shardmill.sources.faults import Faults
from shardmill.sources.json_values import ABSENT, Json
from shardmill.sources.splits import InputFile

type Filed = tuple[dt.date, dt.date] | None
"""The first and last date that some rows may be filed under."""

LINE_BITS = 40
"""How many of the low bits of a row's position are its number in its split."""
EXPLODE = "`source.explode`"
"""The `user` of the lists that are exploded, which cannot be optional."""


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
        return roots_of(self.path)

    @property
    def is_optional(self) -> bool:
        return self.column is not None and self.column.optional

    def not_found(self, where: str, names: Iterable[str]) -> InputError:
        known = list(names)
        hint = suggest(self.path, known) or (known and f" It has {', '.join(known[:30])}.") or ""
        way = " If the column may really be absent, declare it with `optional: true`."
        return InputError(
            f"{where} has no column '{self.path}', which {self.user} reads.{hint}"
            + way * (self.user != EXPLODE)
        )


class Parents(NamedTuple):
    """The rows that an exploded batch was made of. Their columns are read once, and repeated."""

    columns: dict[str, pa.Array | Json]
    offsets: Ints
    """Where each one's elements start among the batch's rows."""
    owners: Ints
    """For each row of the batch, its index among them."""
    holders: frozenset[str]
    """The columns that hold a list. To repeat one whole would take the square of its length."""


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
    typed: frozenset[str] = frozenset()
    """The columns whose type the source declares."""
    other_names: Callable[[], Iterable[str]] = field(default=tuple)

    # A format leaves the rest to whoever calls it.
    origin: str = ""
    file: InputFile | None = None
    filed: Filed = None
    split: int = 0
    is_cut: bool = False
    """Whether the file goes on in another split."""
    offset: int = 0
    """Makes the rows' numbers rise through the file, where Spark hands it over in blocks."""
    ids: Ints | None = None
    """From each row's file and position in it; None where Spark keeps no order to rely on."""
    joins: Sequence[Batch] = ()
    """The batches of small files that this one joins."""
    elements: Ints | None = None
    """After `explode`, each row's index in its list. Rows of one list have the same position."""
    parents: Parents | None = None
    """After `explode`, the columns that are not in `columns`."""

    def __len__(self) -> int:
        return len(self.numbers)

    def has(self, name: str) -> bool:
        """Whether some row has the column, if only as a null."""
        values = self.column(name)
        return bool(values.is_given.any()) if isinstance(values, Json) else values is not None

    def column(self, name: str) -> pa.Array | Json | None:
        """With a value for each row, be it the row's own or its parent's."""
        parents = self.parents
        if name in self.columns or not parents or name in parents.holders:
            return self.columns.get(name)
        return parents.columns[name].take(parents.owners) if name in parents.columns else None

    @property
    def form(self) -> object:
        """Equal for batches that can be joined."""
        types = {n: "JSON" if isinstance(c, Json) else str(c.type) for n, c in self.columns.items()}
        # Two dictionaries together may outgrow the type of their indices.
        has_dictionary = any("dictionary<" in kind for kind in types.values())
        return object() if has_dictionary else (types, self.filed)

    @property
    def parts(self) -> Sequence[Batch]:
        """One for each file that the rows come from."""
        return self.joins or [self]

    @property
    def positions(self) -> Ints:
        """Numbers that rise through the whole input."""
        splits = self._for_rows([part.split for part in self.parts])
        return self.numbers + self.offset + (splits << LINE_BITS)

    def origins_of(self, rows: Ints) -> pa.Array:
        origins = pa.array([part.origin for part in self.parts])
        return origins.take(self._for_rows(range(len(origins)))[rows])

    def _for_rows(self, of_parts: Sequence[int]) -> Ints:
        return np.repeat(of_parts, [len(part) for part in self.parts])


def joined(parts: list[Batch]) -> Batch:
    """Batches of one `form`, end to end. What is not given for each row is the first's."""
    if len(parts) == 1:
        return parts[0]
    firsts = offsets_of(np.array([len(part) for part in parts]))

    def raw(rows: Ints) -> pa.Array:
        owned = zip(
            parts, np.split(rows, np.searchsorted(rows, firsts[1:-1])), firsts, strict=False
        )
        return pa.concat_arrays([part.raw(own - first) for part, own, first in owned if len(own)])

    return replace(
        parts[0],
        numbers=np.concatenate([part.numbers for part in parts]),
        columns=_joined_columns(parts),
        raw=raw,
        faults=Faults.joined([part.faults for part in parts]),
        other_names=lambda: chain(parts[0].other_names(), parts[-1].other_names()),
        ids=np.concatenate([part.ids for part in parts if part.ids is not None]),
        joins=parts,
    )


def root_names(requests: Iterable[Request]) -> list[str]:
    return list(dict.fromkeys(root for request in requests for root in request.roots))


def fold(name: str) -> str:
    """Spreadsheets and people change a header's case and spacing."""
    return "_".join(name.casefold().split())


def unique_names(header: Sequence[str]) -> list[str]:
    """A name for each column: `count_2` for the second `count`, and `c3` for a third with none."""
    taken, seen, names = set(header), Counter[str](), []
    for number, given in enumerate(header, 1):
        seen[given] += 1
        name = given
        if seen[given] > 1 or not given:
            name = f"{given}_{seen[given]}" if given else f"c{number}"
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names


def bind(
    requests: Sequence[Request], header: list[str], where: str, elsewhere: Mapping[str, object]
) -> dict[str, int]:
    """The index in `header` of each column to read. `elsewhere` has the columns from folders.

    A name that is there twice means the first column only if the others are read too.
    """
    names, places = unique_names(header), _indices(header)
    repeated = {name: found for name, found in places.items() if name and len(found) > 1}
    exact = {f"{name}_1": found[:1] for name, found in repeated.items()} | _indices(names)
    folded, bound = _indices(map(fold, names)), {}
    claimed = {index for name in root_names(requests) for index in exact.get(name, ())}
    for request in requests:
        matches = ((root, exact.get(root) or folded.get(fold(root))) for root in request.roots)
        root, found = next((match for match in matches if match[1]), (request.path, None))
        if request.is_optional and root not in exact and claimed.issuperset(found or ()):
            continue  # `Type` is not the `type` that another feature reads.
        if found and len(found) > 1:
            raise _ambiguous(where, root, [names[index] for index in found])
        if found:
            bound[root] = found[0]
        elif not request.is_optional and request.roots[0] not in elsewhere:
            raise request.not_found(where, names)
    used = set(bound.values())
    for root, index in bound.items():
        first, *others = repeated.get(names[index], [index])
        if fold(root) == fold(names[first]) and not used.issuperset(others):
            raise _ambiguous(where, root, [f"{names[first]}_1", *(names[at] for at in others)])
    return bound


def _indices(names: Iterable[str]) -> dict[str, list[int]]:
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indices.setdefault(name, []).append(index)
    return indices


def _ambiguous(where: str, name: str, ways: list[str]) -> InputError:
    return InputError(
        f"{where} has {len(ways)} columns named '{name}': say which with "
        + " or ".join(f"`from: {way}`" for way in ways[:8])
    )


def numbered(first: int, count: int) -> Ints:
    return np.arange(first + 1, first + count + 1)


def _joined_columns(batches: Sequence[Batch]) -> dict[str, pa.Array | Json]:
    parts = {name: [batch.columns[name] for batch in batches] for name in batches[0].columns}
    jsons = {name: values for name, values in parts.items() if isinstance(values[0], Json)}
    arrays = {name: pa.concat_arrays(parts[name]) for name in parts if name not in jsons}
    return arrays | (_joined_json(jsons) if jsons else {})


def _joined_json(columns: dict[str, list[Json]]) -> dict[str, Json]:
    """All the JSON columns of one batch lie in one text."""
    texts = next(iter(columns.values()))
    data = np.concatenate([text.data for text in texts])
    firsts = offsets_of(np.array([len(text.data) for text in texts]))[:-1]
    shifts = firsts.repeat([len(text.starts) for text in texts])

    def shifted(bounds: Sequence[Ints]) -> Ints:
        together = np.concatenate(bounds)
        return np.where(together == ABSENT, ABSENT, together + shifts)

    return {
        name: Json(data, shifted([p.starts for p in parts]), shifted([p.ends for p in parts]))
        for name, parts in columns.items()
    }

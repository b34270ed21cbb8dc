"""A task's batches, with where they came from. Those of small files are joined into one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.dataset.store import Day, day_name
from shardmill.kernels.arrays import offsets_of
from shardmill.kernels.hashing import hash_text, scrambled
from shardmill.kernels.jit import Ints
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, numbered
from shardmill.sources.faults import Faults
from shardmill.sources.json_values import ABSENT, Json
from shardmill.sources.reader import read_split
from shardmill.sources.splits import FileSplit

LINE_BITS = 40
_SMALL_FILE_BYTES, _JOINED_BYTES = 2 << 20, 6 << 20
_BATCH_COST = 16 << 10


class InputBatch(NamedTuple):
    batch: Batch
    origin: str
    split: int
    keys: Ints | None = None
    """From each row's file and position in it; None where Spark keeps no order to rely on."""
    is_cut: bool = False
    """Whether the file goes on in another split."""
    parts: Sequence[InputBatch] = ()
    """The batches of small files that this one joins; `origin` and `split` are the first's."""
    offset: int = 0
    """Makes the rows' numbers rise through the file, where Spark hands it over in blocks."""

    @property
    def positions(self) -> Ints:
        """Numbers that rise through the whole input."""
        splits = self._for_rows([part.split for part in self._parts])
        return self.batch.numbers + self.offset + (splits << LINE_BITS)

    @property
    def is_from_file(self) -> bool:
        return self._parts[0].batch.file is not None

    def origins_of(self, rows: Ints) -> pa.Array:
        origins = pa.array([part.origin for part in self._parts])
        return origins.take(self._for_rows(range(len(origins)))[rows])

    @property
    def _parts(self) -> Sequence[InputBatch]:
        return self.parts or [self]

    def _for_rows(self, of_parts: Sequence[int]) -> Ints:
        return np.repeat(of_parts, [len(part.batch) for part in self._parts])


def read_splits(
    splits: Iterable[FileSplit], source: Source, requests: list[Request], most_rows: int, day: Day
) -> Iterator[InputBatch]:
    def read(split: FileSplit) -> Iterator[InputBatch]:
        file, count = split.file, 0
        seed = hash_text(f"{day_name(day)}\0{file.relative}\0{split.start}", 0)
        for batch in read_split(split, source, requests, most_rows):
            keys = scrambled(numbered(count, len(batch)), seed)
            yield InputBatch(batch, str(file.location), split.number, keys, split.end < file.size)
            count += len(batch)

    for are_small, run in groupby(splits, _is_small_file):
        batches = chain.from_iterable(map(read, run))
        if are_small:  # Conforming has a price for each batch.
            for _, alike in groupby(batches, _form_of):
                yield from map(_joined, bundled(alike, lambda part: _share_of(part, most_rows)))
        else:
            yield from batches


def bundled[T](items: Iterable[T], share_of: Callable[[T], float]) -> Iterator[list[T]]:
    """Neighbours in lists, each of which ends as soon as its shares add up to one."""
    waiting, size = [], 0.0
    for item in items:
        waiting.append(item)
        if (size := size + share_of(item)) >= 1:
            yield waiting
            waiting, size = [], 0
    if waiting:
        yield waiting


def _is_small_file(split: FileSplit) -> bool:
    return split.is_whole and split.file.size <= _SMALL_FILE_BYTES


def _share_of(part: InputBatch, most_rows: int) -> float:
    return max((part.batch.unpacked + _BATCH_COST) / _JOINED_BYTES, len(part.batch) / most_rows)


def _form_of(part: InputBatch) -> object:
    """Batches of equal form can be joined."""
    batch = part.batch
    form = {n: "JSON" if isinstance(c, Json) else str(c.type) for n, c in batch.columns.items()}
    # Two dictionaries together may outgrow the type of their indices.
    return object() if any("dictionary<" in kind for kind in form.values()) else (form, batch.filed)


def _joined(parts: list[InputBatch]) -> InputBatch:
    if len(parts) == 1:
        return parts[0]
    batches = [part.batch for part in parts]
    firsts = offsets_of(np.array([len(batch) for batch in batches]))

    def raw(rows: Ints) -> pa.Array:
        owned = np.split(rows, np.searchsorted(rows, firsts[1:-1]))
        wanted = zip(batches, owned, firsts, strict=False)
        return pa.concat_arrays([b.raw(own - first) for b, own, first in wanted if len(own)])

    whole = Batch(
        np.concatenate([batch.numbers for batch in batches]),
        _columns(batches),
        raw,
        Faults.joined([batch.faults for batch in batches]),
        filed=batches[0].filed,
        typed=batches[0].typed,
        other_names=lambda: chain(batches[0].other_names(), batches[-1].other_names()),
    )
    keys = np.concatenate([part.keys for part in parts if part.keys is not None])
    return parts[0]._replace(batch=whole, keys=keys, parts=parts)


def _columns(batches: Sequence[Batch]) -> dict[str, pa.Array | Json]:
    parts = {name: [batch.columns[name] for batch in batches] for name in batches[0].columns}
    jsons = {name: values for name, values in parts.items() if isinstance(values[0], Json)}
    arrays = {name: pa.concat_arrays(parts[name]) for name in parts if name not in jsons}
    return arrays | (_json_columns(jsons) if jsons else {})


def _json_columns(columns: dict[str, list[Json]]) -> dict[str, Json]:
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

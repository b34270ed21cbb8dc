"""Several batches as one, because conforming has a price for each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import offsets_of
from shardmill.kernels.jit import Ints
from shardmill.sources.batch import Batch
from shardmill.sources.faults import Faults
from shardmill.sources.json_values import ABSENT, Json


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


def form_of(batch: Batch) -> object:
    """Batches of equal form can be joined."""
    form = {n: "JSON" if isinstance(c, Json) else str(c.type) for n, c in batch.columns.items()}
    # Two dictionaries together may outgrow the type of their indices.
    return object() if any("dictionary<" in kind for kind in form.values()) else (form, batch.filed)


def joined(batches: Sequence[Batch]) -> Batch:
    firsts = offsets_of(np.array([len(batch) for batch in batches]))

    def raw(rows: Ints) -> pa.Array:
        parts = np.split(rows, np.searchsorted(rows, firsts[1:-1]))
        wanted = zip(batches, parts, firsts, strict=False)
        return pa.concat_arrays([b.raw(own - first) for b, own, first in wanted if len(own)])

    return Batch(
        np.concatenate([batch.numbers for batch in batches]),
        _columns(batches),
        raw,
        Faults.joined([batch.faults for batch in batches]),
        filed=batches[0].filed,
        typed=batches[0].typed,
        other_names=lambda: chain(batches[0].other_names(), batches[-1].other_names()),
    )


def _columns(batches: Sequence[Batch]) -> dict[str, pa.Array | Json]:
    parts = {name: [batch.columns[name] for batch in batches] for name in batches[0].columns}
    jsons = {name: values for name, values in parts.items() if isinstance(values[0], Json)}
    arrays = {name: pa.concat_arrays(parts[name]) for name in parts if name not in jsons}
    return arrays | (_json_columns(jsons) if jsons else {})


def _json_columns(columns: dict[str, list[Json]]) -> dict[str, Json]:
    """All the JSON columns of one batch lie in one text."""
    texts = next(iter(columns.values()))
    data = np.concatenate([text.data for text in texts])
    places = offsets_of(np.array([len(text.data) for text in texts]))[:-1]
    shifts = places.repeat([len(text.starts) for text in texts])

    def shifted(bounds: Sequence[Ints]) -> Ints:
        together = np.concatenate(bounds)
        return np.where(together == ABSENT, ABSENT, together + shifts)

    return {
        name: Json(data, shifted([p.starts for p in parts]), shifted([p.ends for p in parts]))
        for name, parts in columns.items()
    }

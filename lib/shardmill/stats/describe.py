"""The statistics of one bucket's rows, on their way to the shards.

Counts, moments and distinct values come from every row. Quantiles and top values come from the
first values of the split, which the shuffle has made a uniform sample.
"""

import math
from collections import namedtuple
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardmill.kernels.arrays import Spans
from shardmill.kernels.jit import Ints
from shardmill.schema.feature import Feature, Slot
from shardmill.schema.schema import Schema
from shardmill.stats.figures import FeatureStatistics, Statistics
from shardmill.stats.sketches import Distinct, Distribution, Moments, TopValues
from shardmill.stats.tallies import (
    FLOATS,
    SIGNED,
    TALLY,
    TEXTS,
    UNSIGNED,
    VARINTS,
    Gathered,
    Tallies,
    tally_cells,
)

_WIDE_FEATURES = 200
_SHOWN_BYTES = 80
_FEW_UNIQUE = 10
_Tally: Any = namedtuple("_Tally", TALLY.names or ())  # type: ignore[misc]


class Detail(NamedTuple):
    """How much is kept of each feature."""

    sample: int
    hashes: int
    points: int
    top_values: int

    @classmethod
    def of(cls, schema: Schema) -> Detail:
        is_wide = len(schema.features) > _WIDE_FEATURES
        return cls(4096, 256, 128, 16) if is_wide else cls(32_768, 1024, 1024, 256)


def describe(schema: Schema, cells: Spans, buckets_before: int) -> Statistics:
    """`buckets_before` counts the buckets of the same split that come before this one."""
    detail = Detail.of(schema)
    tallies, indices, slots = _plan(schema)
    most_picks = detail.sample // (buckets_before + 1) + 1
    gathered = tally_cells(cells, tallies, slots, detail.hashes, most_picks)
    gathered.hashes.sort()
    bucket = _Bucket(
        cells, [_Tally(*t) for t in tallies.tolist()], gathered, detail, buckets_before
    )
    return {name: bucket.feature(f, *indices[name]) for name, f in schema.features.items()}


def _plan(schema: Schema) -> tuple[Tallies, dict[str, tuple[int, int]], int]:
    """The tallies; where each feature's values and lengths are in them; the number of slots."""
    slots = {name: schema.slots(name) for name in schema.features}
    count = sum(map(len, slots.values()))
    lists = sum(feature.shape[:1] == (None,) for feature in schema.features.values())
    tallies = np.zeros(count + lists, TALLY)
    tallies["form"], tallies["per_item"] = VARINTS, 1
    indices, first, free = {}, 0, count
    for name, feature in schema.features.items():
        own, form = tallies[first], _form(feature, slots[name][0])
        own["form"], own["width"], own["single"] = form, feature.dtype.itemsize, not feature.shape
        own["is_float"] = form == FLOATS or feature.type == "uint64"
        own["is_tensor"] = bool(feature.shape) and form >= FLOATS
        indices[name] = first, 0
        if feature.shape[:1] == (None,):
            tallies["stepped"][first : first + len(slots[name])] = slots[name][0].stepped
            slot, per_item = _outer_length(feature, slots[name])
            tallies[first + slot]["lengths"], tallies[first + slot]["per_item"] = free, per_item
            indices[name], free = (first, free), free + 1
        first += len(slots[name])
    return tallies, indices, count


def _form(feature: Feature, slot: Slot) -> int:
    forms = {"O": TEXTS, "f": FLOATS, "i": SIGNED, "u": UNSIGNED}
    return VARINTS if slot.kind == "int64" else forms[feature.dtype.kind]


def _outer_length(feature: Feature, slots: list[Slot]) -> tuple[int, int]:
    """The slot that gives a list's length, and how many values it has for each item."""
    if slots[0].stepped:
        return 0, 1
    slot = min(1, len(slots) - 1)
    return slot, math.prod(size or 1 for size in feature.shape[1 : slots[slot].lengths_of])


class _Sample(NamedTuple):
    values: Any
    """The distinct ones, rising."""
    counts: Ints
    indices: Ints
    """Where each was picked."""
    rows: float


@dataclass(frozen=True)
class _Bucket:
    cells: Spans
    tallies: list[Any]
    gathered: Gathered
    detail: Detail
    buckets_before: int

    def feature(self, feature: Feature, index: int, lengths: int) -> FeatureStatistics:
        tally, rows, sample = self.tallies[index], self.cells.size, self._sample(index)
        parts = {} if tally.form == TEXTS else self._numbers(index, sample)
        if tally.hashes:
            hashes = self.gathered.hashes[index, -tally.hashes :]
            parts["distinct"] = Distinct.of(hashes, tally.threshold, self.detail.hashes)
        if sample and not (tally.is_float or tally.is_tensor or feature.type == "timestamp"):
            parts["top"] = self._top(feature, index, sample)
        if lengths and (count := tally.present):
            numbers = self._numbers(lengths, self._sample(lengths))
            parts["lengths"] = FeatureStatistics(rows=count, missing=0, values=count, **numbers)
        missing = rows - tally.present
        return FeatureStatistics(rows=rows, missing=missing, values=tally.values, **parts)

    def _sample(self, index: int) -> _Sample | None:
        """What the earlier buckets, if they are like this one, left to sample."""
        tally = self.tallies[index]
        size = min(tally.picks, max(self.detail.sample - self.buckets_before * tally.values, 0))
        picks = self.gathered.picks[index, :size]
        picks = picks.view(np.float64) if tally.is_float else picks
        picks = picks[np.isfinite(picks)] if tally.nans or tally.infinities else picks
        if not len(picks):
            return None
        # Cheaper than np.unique, whose `return_index` needs a stable sort.
        order = picks.argsort()
        picks, is_edge = picks[order], np.ones(len(picks) + 1, bool)
        is_edge[1:-1] = picks[1:] != picks[:-1]
        edges = is_edge.nonzero()[0]
        rows = min(max(tally.picked_rows * size / tally.picks, 1), len(picks))
        return _Sample(picks[edges[:-1]], edges[1:] - edges[:-1], order[edges[:-1]], rows)

    def _numbers(self, index: int, sample: _Sample | None) -> dict[str, Any]:
        tally, points = self.tallies[index], self.detail.points
        return {
            "moments": _moments(tally) if tally.values else None,
            "distribution": sample
            and Distribution.of(sample.values, sample.counts, sample.rows, points),
        }

    def _top(self, feature: Feature, index: int, sample: _Sample) -> TopValues:
        order, size = (-sample.counts).argsort(kind="stable"), self.detail.top_values
        if len(order) > size:  # Of ids, which hardly repeat, a few examples are enough.
            size = min(max(int(np.count_nonzero(sample.counts > 1)), _FEW_UNIQUE), size)
        kept = order[:size]
        if feature.dtype.kind == "O":
            data, indices = self.cells.data.data, sample.indices[kept]
            spans = (grid[index, indices].tolist() for grid in self.gathered[1:])
            values = [_shown(data[a:b], h, feature.type) for h, a, b in zip(*spans, strict=True)]
        else:
            values = list(map(str, sample.values[kept].tolist()))
        return TopValues(
            counts=dict(zip(values, sample.counts[kept].tolist(), strict=True)),
            slack=float(sample.counts[order[size]]) if len(order) > size else 0,
            total=float(sample.counts.sum()),
            draws=sample.rows,
            is_exact=True,
        )


def _moments(tally: Any) -> Moments:
    finite = tally.examined - tally.nans - tally.infinities
    scale = tally.values / tally.examined
    counts = {"nans": int(tally.nans * scale), "infinities": int(tally.infinities * scale)}
    if not finite:
        return Moments(count=0, is_exact=scale == 1, **counts)
    shift = tally.total / finite
    return Moments(
        count=tally.values - sum(counts.values()),
        minimum=tally.low if tally.is_float else tally.least,
        maximum=tally.high if tally.is_float else tally.most,
        mean=tally.origin + shift,
        variance=max(tally.squares / finite - shift * shift, 0),
        is_exact=scale == 1,
        **counts,
    )


def _shown(value: memoryview, hashed: int, kind: str) -> str:
    """A long value is cut, and told apart from others by its hash."""
    start = value[:_SHOWN_BYTES]
    text = str(start, errors="ignore") if kind == "string" else repr(bytes(start))[2:-1]
    return text if len(value) <= _SHOWN_BYTES else f"{text}… #{hashed & 0xFFFFFFFF:08x}"

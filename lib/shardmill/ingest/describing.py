"""The statistics of one bucket's rows, on their way to the shards.

Counts, moments and distinct values come from every row. Quantiles and top values come from the
first values of the split, which the shuffle has made a uniform sample.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from shardmill.dataset.figures import FeatureStatistics
from shardmill.dataset.sketches import TOP_VALUES, Distinct, Distribution, Moments, TopValues
from shardmill.dataset.statistics import Statistics
from shardmill.records import tallies as forms
from shardmill.records.arrays import Spans
from shardmill.records.hashing import xxh64
from shardmill.records.jit import Ints
from shardmill.records.tallies import TALLY, Gathered, Tallies, tally_cells
from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema
from shardmill.schema.slots import Slot

_WIDE_FEATURES = 200
_SHOWN_BYTES = 80
_FEW_UNIQUE = 10


class Detail(NamedTuple):
    """For each feature: how many distinct values are kept whole, and how many are sampled."""

    distinct: int
    sample: int

    @classmethod
    def of(cls, schema: Schema) -> "Detail":
        return cls(1024, 32_768) if len(schema.features) <= _WIDE_FEATURES else cls(256, 4096)


def describe(schema: Schema, cells: Spans, buckets_before: int) -> Statistics:
    """`buckets_before` counts the buckets of the same split that come before this one."""
    detail = Detail.of(schema)
    tallies, places, slots = _plan(schema)
    gathered = tally_cells(cells, tallies, slots, detail.distinct, detail.sample)
    rows = [
        SimpleNamespace(**dict(zip(TALLY.names or (), t, strict=True))) for t in tallies.tolist()
    ]
    bucket = _Bucket(cells, rows, gathered, detail, buckets_before)
    return {
        name: bucket.feature(feature, *places[name]) for name, feature in schema.features.items()
    }


def _plan(schema: Schema) -> tuple[Tallies, dict[str, tuple[int, int]], int]:
    """The tallies; where each feature's values and lengths are in them; the number of slots."""
    slots = {name: schema.slots(name) for name in schema.features}
    count = sum(map(len, slots.values()))
    lists = sum(feature.shape[:1] == (None,) for feature in schema.features.values())
    tallies = np.zeros(count + lists, TALLY)
    tallies["form"], tallies["per_item"] = forms.VARINTS, 1
    places, first, free = {}, 0, count
    for name, feature in schema.features.items():
        own = tallies[first : first + len(slots[name])]
        own["stepped"] = slots[name][0].stepped
        own["form"][0], own["width"][0] = _form(feature, slots[name][0]), feature.dtype.itemsize
        own["is_tensor"][0] = bool(feature.shape) and own["form"][0] >= forms.FLOATS
        places[name] = first, 0
        if feature.shape[:1] == (None,):
            slot, per_item = _outer_length(feature, slots[name])
            own["lengths"][slot], own["per_item"][slot] = free, per_item
            places[name], free = (first, free), free + 1
        first += len(own)
    return tallies, places, count


def _form(feature: Feature, slot: Slot) -> int:
    if feature.dtype.kind == "O":
        return forms.ONE_TEXT if slot.single else forms.TEXTS
    if slot.kind == "int64":
        return forms.VARINTS
    return {"f": forms.FLOATS, "i": forms.SIGNED, "u": forms.UNSIGNED}[feature.dtype.kind]


def _outer_length(feature: Feature, slots: list[Slot]) -> tuple[int, int]:
    """The slot that gives a list's length, and how many values it has for each item."""
    if slots[0].stepped:
        return 0, 1
    slot = min(1, len(slots) - 1)
    return slot, math.prod(size or 1 for size in feature.shape[1 : slots[slot].lengths_of])


@dataclass(frozen=True)
class _Bucket:
    cells: Spans
    tallies: list[SimpleNamespace]
    gathered: Gathered
    detail: Detail
    buckets_before: int

    def feature(self, feature: Feature, index: int, lengths: int) -> FeatureStatistics:
        tally, parts = self.tallies[index], dict[str, Any]()
        if tally.values and not tally.is_tensor:
            hashes = self.gathered.hashes[index]
            hashes = np.sort(hashes)[len(hashes) - tally.hashes :]
            parts["distinct"] = Distinct.of(hashes, tally.threshold, self.detail.distinct)
        if feature.dtype.kind == "O":
            parts["top"] = self._top_texts(index, feature)
        elif tally.values:
            is_float = feature.dtype.kind == "f" or feature.type == "uint64"
            has_top = not (is_float or tally.is_tensor or feature.type == "timestamp")
            parts |= self._numbers(index, is_float=is_float, has_top=has_top)
        if lengths and (count := tally.present):
            numbers = self._numbers(lengths, is_float=False, has_top=False)
            parts["lengths"] = FeatureStatistics(rows=count, missing=0, values=count, **numbers)
        rows = self.cells.size
        return FeatureStatistics(
            rows=rows, missing=rows - tally.present, values=tally.values, **parts
        )

    def _sample(self, index: int) -> tuple[Ints, float]:
        """What the earlier buckets, if they are like this one, left to sample; and its rows."""
        tally = self.tallies[index]
        size = min(tally.picks, max(self.detail.sample - self.buckets_before * tally.values, 0))
        return self.gathered.picks[index, :size], tally.picked_rows * size / max(tally.picks, 1)

    def _numbers(self, index: int, *, is_float: bool, has_top: bool) -> dict[str, Any]:
        parts: dict[str, Any] = {"moments": _moments(self.tallies[index], is_float=is_float)}
        picks, draws = self._sample(index)
        sample = picks.view(np.float64) if is_float else picks
        sample = sample[np.isfinite(sample)]
        if len(sample):
            values, counts = np.unique(sample, return_counts=True)
            draws = min(draws, len(sample))
            parts["distribution"] = Distribution.of(values, counts, draws, self.detail.distinct)
            if has_top:
                kept, slack = _commonest(counts)
                parts["top"] = _top(
                    list(map(str, values[kept].tolist())), counts, kept, slack, draws
                )
        return parts

    def _top_texts(self, index: int, feature: Feature) -> TopValues | None:
        starts, draws = self._sample(index)
        if not len(starts):
            return None
        texts = Spans(self.cells.data, starts, self.gathered.pick_ends[index, : len(starts)])
        hashes = xxh64(texts, 0)
        order = hashes.argsort()
        firsts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[0]]))
        counts = np.diff(firsts, append=len(order))
        kept, slack = _commonest(counts)
        chosen, data = order[firsts[kept]], texts.data.data
        spans = (part[chosen].tolist() for part in (texts.starts, texts.ends, hashes))
        shown = [
            _shown(data[start:end], hashed, feature.type)
            for start, end, hashed in zip(*spans, strict=True)
        ]
        return _top(shown, counts, kept, slack, min(draws, len(starts)))


def _moments(tally: SimpleNamespace, *, is_float: bool) -> Moments:
    finite = tally.examined - tally.nans - tally.infinities
    scale = tally.values / tally.examined
    counts = {"nans": int(tally.nans * scale), "infinities": int(tally.infinities * scale)}
    if not finite:
        return Moments(count=0, is_exact=scale == 1, **counts)
    shift = tally.total / finite
    return Moments(
        count=tally.values - sum(counts.values()),
        minimum=tally.low if is_float else tally.least,
        maximum=tally.high if is_float else tally.most,
        mean=tally.origin + shift,
        variance=max(tally.squares / finite - shift * shift, 0),
        is_exact=scale == 1,
        **counts,
    )


def _commonest(counts: Ints) -> tuple[Ints, int]:
    """The places of the counts worth keeping, falling; and the largest of the others."""
    order = np.argsort(-counts, kind="stable")
    if len(order) <= TOP_VALUES:
        return order, 0
    # Of ids, which hardly repeat, a few examples are enough.
    size = min(max(int((counts > 1).sum()), _FEW_UNIQUE), TOP_VALUES)
    return order[:size], int(counts[order[size]])


def _top(values: list[str], counts: Ints, kept: Ints, slack: int, draws: float) -> TopValues:
    listed = dict(zip(values, counts[kept].tolist(), strict=True))
    return TopValues(counts=listed, slack=slack, total=counts.sum(), draws=draws, is_exact=True)


def _shown(value: memoryview, hashed: int, kind: str) -> str:
    """A long value is cut, and told apart from others by its hash."""
    start = bytes(value[:_SHOWN_BYTES])
    text = start.decode(errors="ignore") if kind == "string" else repr(start)[2:-1]
    return text if len(value) <= _SHOWN_BYTES else f"{text}… #{hashed & 0xFFFFFFFF:08x}"

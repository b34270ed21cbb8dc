"""How the key range of each split is cut into shards, buckets and tasks.

A shard is what the user gets. A bucket is what a task sorts in memory. A large shard is several
buckets, which one task streams in turn; a bucket may also hold several small shards.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill.kernels.jit import Ints
from shardmill.schema.pipeline import MAX_SHARDS, Pipeline

SHARD_BYTES = 128 << 20
BUCKET_BYTES = 160 << 20
_FEW_SHARDS, _LEAST_SHARD_BYTES = 8, 16 << 20
_TASKS_WANTED = 32
_BYTES_PER_HISTORY_VALUE = 4


class Size(NamedTuple):
    """An estimate for one split."""

    rows: float
    cell_bytes: float
    most_cell_bytes: float
    """What memory is planned for, in case the estimate is low."""


def sizes_of(pipeline: Pipeline, totals: Iterable[tuple[int, bool, int, int]]) -> list[Size]:
    """`totals` holds: the split, whether these are negatives, their count, and their cells' bytes.

    Sums of whole numbers do not depend on their order, so neither does the number of shards.
    """
    added = _BYTES_PER_HISTORY_VALUE * sum(history.last for history in pipeline.history.values())
    sizes = [Size(0, 0, 0)] * len(pipeline.split_names)
    for split, is_negative, count, cell_bytes in sorted(totals):
        share = pipeline.sample.negatives if pipeline.sample and is_negative else 1
        total = sizes[split].cell_bytes + share * (cell_bytes + count * added)
        sizes[split] = Size(sizes[split].rows + share * count, total, total)
    return sizes


@dataclass(frozen=True)
class Layout:
    """The arrays have an item for each split, and a last one for the ledger."""

    shards: Ints
    buckets_per_shard: Ints
    shards_per_bucket: Ints

    @classmethod
    def plan(cls, pipeline: Pipeline, sizes: Sequence[Size], *, shard_per_task: bool) -> Layout:
        framing = 16 + sum(len(slot.key) + 9 for slot in pipeline.schema.slots())
        plans = []
        for split, size in zip(pipeline.split_names, sizes, strict=True):
            shards = pipeline.output.shards_of(split) or _auto(
                size.cell_bytes + size.rows * framing
            )
            buckets = max(1, math.ceil(size.most_cell_bytes / BUCKET_BYTES))
            together = 1 if shard_per_task else max(1, shards // max(buckets, _TASKS_WANTED))
            plans.append((shards, math.ceil(buckets / shards), together))
        return cls(*np.array([*plans, (1, 1, 1)]).T)

    @property
    def first_buckets(self) -> Ints:
        buckets = -(-self.shards * self.buckets_per_shard // self.shards_per_bucket)
        return np.concatenate([[0], buckets.cumsum()])

    @property
    def tasks_of_buckets(self) -> Ints:
        counts = np.diff(self.first_buckets)
        ranks = np.arange(counts.sum()) - self.first_buckets[:-1].repeat(counts)
        return np.asarray((ranks % self.buckets_per_shard.repeat(counts) == 0).cumsum() - 1)

    @property
    def tasks(self) -> int:
        return int(self.tasks_of_buckets[-1]) + 1

    @property
    def has_streamed_shards(self) -> bool:
        return bool((self.buckets_per_shard > 1).any())

    def buckets_of(self, keys: Ints, splits: Ints) -> Ints:
        slices = _place_among(keys, (self.shards * self.buckets_per_shard)[splits])
        return np.asarray(
            self.first_buckets[:-1][splits] + slices // self.shards_per_bucket[splits]
        )

    def split_of(self, bucket: int) -> int:
        split = int(np.searchsorted(self.first_buckets, bucket, side="right")) - 1
        return split if split < len(self.shards) - 1 else -1

    def shards_of(self, keys: Ints, split: int) -> Ints:
        return _place_among(keys, self.shards[split])


def _auto(record_bytes: float) -> int:
    few = min(_FEW_SHARDS, math.ceil(record_bytes / _LEAST_SHARD_BYTES))
    return min(max(1, few, math.ceil(record_bytes / SHARD_BYTES)), MAX_SHARDS)


def _place_among(keys: Ints, ranges: Ints) -> Ints:
    """Which of `ranges` equal parts of the unsigned range each key lies in."""
    return np.asarray(((keys >> 32) & 0xFFFFFFFF) * ranges >> 32)

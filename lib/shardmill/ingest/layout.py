"""How each split's range of ids is cut into shards, buckets and tasks.

A shard is what the user gets. A bucket is what a task sorts in memory. A large shard is several
buckets, which one task streams in turn; a bucket may also hold several small shards.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill.ingest.job import Job
from shardmill.kernels.jit import Ints
from shardmill.schema.pipeline import MAX_SHARDS, Pipeline

SHARD_BYTES = 128 << 20
BUCKET_BYTES = 160 << 20
_FEW_SHARDS, _LEAST_SHARD_BYTES = 8, 16 << 20
_TASKS_WANTED = 32


class Size(NamedTuple):
    """An estimate for one split."""

    rows: float
    cell_bytes: float
    most_cell_bytes: float
    """What memory is planned for, in case the estimate is low."""


def counted_sizes(job: Job, counts: Mapping[int, list[int]]) -> list[Size]:
    """From `Counters.sizes`, whose sums are the same in any order, being of whole numbers."""
    sample, added = job.pipeline.sample, sum(step.added_bytes for step in job.steps)
    dropped, sizes = 1 - sample.negatives if sample else 0, []
    for split in range(len(job.pipeline.split_names)):
        rows, cell_bytes, negatives, their_bytes = counts.get(split, [0] * 4)
        kept = rows - dropped * negatives
        total = cell_bytes - dropped * their_bytes + kept * added
        sizes.append(Size(kept, total, total))
    return sizes


@dataclass(frozen=True)
class Layout:
    """The arrays have an item for each split."""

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
        return cls(*np.array(plans).T)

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

    def buckets_of(self, ids: Ints, splits: Ints) -> Ints:
        slices = _range_of(ids, (self.shards * self.buckets_per_shard)[splits])
        return np.asarray(self.first_buckets[splits] + slices // self.shards_per_bucket[splits])

    def locate(self, bucket: int) -> tuple[int, int]:
        """The bucket's split, and how many of that split's buckets come before it."""
        split = int(np.searchsorted(self.first_buckets, bucket, side="right")) - 1
        return split, bucket - int(self.first_buckets[split])

    def shards_of(self, ids: Ints, split: int) -> Ints:
        return _range_of(ids, self.shards[split])


def _auto(record_bytes: float) -> int:
    few = min(_FEW_SHARDS, math.ceil(record_bytes / _LEAST_SHARD_BYTES))
    return min(max(1, few, math.ceil(record_bytes / SHARD_BYTES)), MAX_SHARDS)


def _range_of(ids: Ints, ranges: Ints) -> Ints:
    """Which of `ranges` equal parts of the unsigned range each id lies in."""
    return np.asarray(((ids >> 32) & 0xFFFFFFFF) * ranges >> 32)

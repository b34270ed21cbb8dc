"""Which rows belong to which worker. It never depends on a seed or an epoch."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from shardmill.dataset.selection import Shard


class Part(NamedTuple):
    """The rows of a shard from `start` up to `end`."""

    shard: Shard
    start: int
    end: int


type Share = list[list[Part]]
"""Some rows: a list of parts for each day and split, in stored order."""


def everything(shards: Iterable[Shard]) -> Share:
    strata = groupby(shards, lambda shard: (shard.day, shard.split))
    return [[Part(shard, 0, shard.rows) for shard in stratum] for _, stratum in strata]


def count_rows(parts: Iterable[Part]) -> int:
    return sum(part.end - part.start for part in parts)


def divide(share: Share, quotas: Sequence[int], index: int) -> Share:
    """Exactly `quotas[index]` rows, taken from every day in proportion to its size.

    The quotas add up to the share's rows, and then the results are disjoint and complete.
    """
    sizes = [count_rows(stratum) for stratum in share]
    starts = ends = [0] * len(share)
    for quota in quotas[: index + 1]:
        left = [0, *accumulate(size - end for size, end in zip(sizes, ends, strict=True))]
        taken = pairwise(rows * quota // max(left[-1], 1) for rows in left)
        starts, ends = ends, [end + b - a for end, (a, b) in zip(ends, taken, strict=True)]
    return [parts for parts in map(_between, share, starts, ends, strict=True) if parts]


def _between(parts: list[Part], start: int, end: int) -> list[Part]:
    kept, passed = [], 0
    for shard, first, last in parts:
        low, high = max(first, first + start - passed), min(last, first + end - passed)
        if low < high:
            kept.append(Part(shard, low, high))
        passed += last - first
    return kept

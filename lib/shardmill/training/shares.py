"""Each worker's rows, and how many batches they make. Neither depends on a seed or an epoch."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from shardmill.dataset.selection import Shard
from shardmill.errors import PipelineError
from shardmill.training.options import Options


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


class Steps(NamedTuple):
    """`full` batches of `size` rows, then the short ones of `tail`."""

    size: int
    full: int
    tail: tuple[int, ...]

    @classmethod
    def of(cls, rows: int, size: int) -> Steps:
        return cls(size, rows // size, (rows % size,) if rows % size else ())

    @property
    def total(self) -> int:
        return self.full + len(self.tail)

    def rows_before(self, step: int) -> int:
        return min(step, self.full) * self.size + sum(self.tail[: max(step - self.full, 0)])

    def dealt(self, turn: int, processes: int) -> Steps:
        """The batches of one of `processes` that take turns, from number `turn`."""
        tail = self.tail[(turn - self.full) % processes :: processes]
        return Steps(self.size, len(range(turn, self.full, processes)), tail)


def worker_quotas(rows: int, workers: int) -> list[int]:
    return [len(range(index, rows, workers)) for index in range(workers)]


def plan_steps(rows: int, options: Options) -> Steps:
    """The batches of this worker, when all workers together have `rows`."""
    (index, workers), size = options.worker, options.batch_size
    quotas = worker_quotas(rows, workers)
    if options.drop_remainder:
        return Steps(size, quotas[-1 if options.equal_steps else index] // size, ())
    most, fewest, own = (Steps.of(quotas[worker], size) for worker in (0, -1, index))
    if not options.equal_steps:
        return own
    if most.total > fewest.total and (size == 1 or not fewest.total):
        raise PipelineError(
            f"{workers} workers cannot take equal steps over {rows:,} rows in batches of {size}: "
            "use fewer workers or larger batches, or leave rows out with drop_remainder=True"
        )
    if own.total == most.total:
        return own
    # Another worker has one row more, and a step for it. Halving a batch here loses no row.
    return Steps(size, own.full - 1, (size - size // 2, size // 2))

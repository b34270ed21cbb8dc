"""How a worker's rows are cut into the batches of one epoch."""

from typing import NamedTuple

from shardmill.errors import PipelineError
from shardmill.training.options import Options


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

    def dealt(self, hand: int, hands: int) -> Steps:
        """Every `hands`th batch, from number `hand`."""
        tail = self.tail[(hand - self.full) % hands :: hands]
        return Steps(self.size, len(range(hand, self.full, hands)), tail)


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

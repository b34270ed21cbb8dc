"""The Engine interface, and the blocks that its tasks exchange."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Strings, number_array, numbers_of
from shardmill.kernels.jit import Ints

BLOCKS = pa.schema({"partition": pa.int32(), "rank": pa.int32(), "block": pa.binary()})
type Blocks = Iterator[pa.RecordBatch]
"""Batches of `BLOCKS`. A block is any bytes, addressed to a partition and to a rank within it."""
type Task[T] = Callable[[T], Blocks]


class Engine[Stage](ABC):
    """Runs tasks, and takes the blocks that they give to the tasks of the next stage.

    Each block of one attempt of each task arrives exactly once, whatever is retried, and in no
    fixed order. Tasks run side by side, maybe on other machines, so they share no state.
    """

    @abstractmethod
    def map[T](self, task: Task[T], inputs: Sequence[T]) -> Stage:
        """A task for each input."""

    @abstractmethod
    def shuffle(
        self, stages: Sequence[Stage], count: int, task: Task[Blocks], *, by_rank: bool = False
    ) -> Stage:
        """`count` tasks. Each gets the blocks whose partition, modulo `count`, is its number.

        `stages` are all those made since the last shuffle. With `by_rank` the blocks come by rising
        rank. A task that would get none may not run.
        """

    @abstractmethod
    def run(self, stage: Stage) -> None:
        """Wait for the stage's tasks, which until now may not have started."""

    @abstractmethod
    def collect(self, stage: Stage) -> Blocks:
        """Run the stage, and bring its blocks to this process."""

    def gather(self, stages: Sequence[Stage]) -> Blocks:
        """As `collect`, for stages that give little."""
        return (blocks for stage in stages for blocks in self.collect(stage))

    @abstractmethod
    def count_tasks(self) -> tuple[int, int]:
        """How many have finished, and how many are known so far."""


def addressed(blocks: Strings, partitions: Ints | int, ranks: Ints | int = 0) -> pa.RecordBatch:
    count = len(blocks.offsets) - 1
    address = (number_array(np.full(count, part, np.int32)) for part in (partitions, ranks))
    return pa.record_batch([*address, blocks.to_arrow().cast(pa.binary())], BLOCKS)


def each_block(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Buffer]:
    return (block.as_buffer() for batch in batches for block in batch["block"])


def by_address(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, int, Blocks]]:
    """The partition, the rank and the blocks of each run of blocks with one address."""

    def runs() -> Iterator[tuple[tuple[int, int], pa.RecordBatch]]:
        for batch in filter(len, batches):
            partitions, ranks = numbers_of(batch["partition"]), numbers_of(batch["rank"])
            firsts = [0, *(np.flatnonzero(np.diff(partitions) | np.diff(ranks)) + 1).tolist()]
            for first, end in zip(firsts, [*firsts[1:], len(batch)], strict=True):
                yield (int(partitions[first]), int(ranks[first])), batch[first:end]

    for (partition, rank), run in groupby(runs(), key=lambda pair: pair[0]):
        yield partition, rank, (batch for _, batch in run)

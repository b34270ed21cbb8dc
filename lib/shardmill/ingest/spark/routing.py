"""Sending each bucket to a partition of our choosing, on any Spark."""

import numpy as np
import numpy.typing as npt

_SPARK_SEED = 42


def routes_to(partitions: int) -> npt.NDArray[np.int32]:
    """For each partition, an int that `repartition(partitions, column)` sends there."""
    count = 16 * partitions
    while True:
        reached, routes = np.unique(_murmur3(np.arange(count)) % partitions, return_index=True)
        if len(reached) == partitions:
            return routes.astype(np.int32)
        count *= 2


def _murmur3(numbers: npt.NDArray[np.int64]) -> npt.NDArray[np.int32]:
    """Spark's `hash` of an int column, which bucketed tables keep from ever changing."""
    u32 = np.uint32
    word = numbers.astype(u32) * u32(0xCC9E2D51)
    state = ((word << 15 | word >> 17) * u32(0x1B873593)) ^ u32(_SPARK_SEED)
    state = ((state << 13 | state >> 19) * u32(5) + u32(0xE6546B64)) ^ u32(4)
    state = (state ^ state >> 16) * u32(0x85EBCA6B)
    state = (state ^ state >> 13) * u32(0xC2B2AE35)
    return np.asarray(state ^ state >> 16).view(np.int32)

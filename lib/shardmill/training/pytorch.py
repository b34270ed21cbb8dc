"""Batches for PyTorch's DataLoader."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from shardmill.training.plan import Plan


class TorchBatches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Each of a loader's processes reads and decodes only the rows of its own batches."""

    def __init__(
        self, plan: Plan, read: Callable[[int, int], Iterator[Any]], length: Callable[[], int]
    ) -> None:
        # The processes work on copies of the plan, which must all count the same passes.
        plan.passes = torch.as_tensor(plan.passes).share_memory_()
        self._read, self._length = read, length

    def __iter__(self) -> Iterator[Any]:
        process = torch.utils.data.get_worker_info()
        return self._read(process.id, process.num_workers) if process else self._read(0, 1)

    def __len__(self) -> int:
        return self._length()

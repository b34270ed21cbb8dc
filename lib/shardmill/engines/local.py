"""The engine for one machine: a pool of threads, with the blocks in temporary files.

Threads start at once and share the loaded kernels, and both those and Arrow release the GIL.
"""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from shardmill.engines.block_files import load, store
from shardmill.engines.engine import BLOCKS, Blocks, Engine, Task
from shardmill.kernels.arrays import numbers_of

_BYTES_PER_THREAD = 1 << 30
_CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")
type Stage = list[pa.RecordBatch]
"""The references to its blocks."""


class LocalEngine(Engine[Stage]):
    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool, self._stopped = pool, threading.Event()
        self._files: dict[tuple[int, int], IO[bytes]] = {}
        """One for each thread and each shuffle. They have no names, so a killed job leaves none."""
        self._shuffles = self._done = self._total = 0

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[LocalEngine]:
        engine = cls(ThreadPoolExecutor(count_threads(), "shardmill-task"))
        try:
            yield engine
        finally:
            engine._stopped.set()
            engine._pool.shutdown(cancel_futures=True)
            engine._close_files(engine._shuffles + 1)

    def map[T](self, task: Task[T], inputs: Sequence[T]) -> Stage:
        stage: Stage = []
        self._total += len(inputs)

        def run(input_: T) -> None:
            if (key := (self._shuffles, threading.get_ident())) not in self._files:
                self._files[key] = tempfile.TemporaryFile()  # noqa: SIM115 - see `_close_files`.
            for blocks in self._until_stopped(task(input_)):
                stage.append(store(blocks, self._files[key], self._files[key].fileno()))

        for future in as_completed([self._pool.submit(run, input_) for input_ in inputs]):
            future.result()
            self._done += 1
        return stage

    def shuffle(
        self, stages: Sequence[Stage], count: int, task: Task[Blocks], *, by_rank: bool = False
    ) -> Stage:
        batches = [batch for stage in stages for batch in stage]
        references = pa.concat_batches([pa.RecordBatch.from_pylist([], BLOCKS), *batches])
        numbers = numbers_of(references["partition"]) % count
        order = np.lexsort([numbers_of(references["rank"]), numbers])
        partitions = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        self._shuffles += 1
        result = self.map(
            lambda rows: task(self._until_stopped(load([references.take(rows)], int))), partitions
        )
        self._close_files(self._shuffles)
        return result

    def run(self, stage: Stage) -> None:
        """Each stage has run by the time it is made."""

    def collect(self, stage: Stage) -> Blocks:
        return load(stage, int)

    def count_tasks(self) -> tuple[int, int]:
        return self._done, self._total

    def _close_files(self, before: int) -> None:
        for key in [key for key in self._files if key[0] < before]:
            with suppress(OSError):  # On a full disk, closing tries the failed write again.
                self._files.pop(key).close()

    def _until_stopped(self, blocks: Blocks) -> Blocks:
        """After a failure or an interrupt, the other tasks end at their next batch."""
        for batch in blocks:
            if self._stopped.is_set():
                raise CancelledError
            yield batch


def count_threads() -> int:
    """One for each core, as far as the memory of the machine, or of its container, allows."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # Without a limit, the file is absent or says "max".
        memory = min(memory, int(_CONTAINER_MEMORY.read_text()))
    return min(os.process_cpu_count() or 1, max(memory // _BYTES_PER_THREAD, 1))

"""The engine for one machine: a pool of threads, with the blocks in temporary files.

Threads start at once and share the loaded kernels, and both those and Arrow release the GIL.
"""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.engines.block_files import load, store
from shardmill.engines.engine import BLOCKS, Blocks, Engine, Task
from shardmill.kernels.arrays import numbers_of

_BYTES_PER_THREAD = 1 << 30


class Stage(NamedTuple):
    references: list[pa.RecordBatch]
    files: dict[int, IO[bytes]]
    """By the thread that wrote each. They have no names, so even a killed job leaves none."""

    def close(self) -> None:
        for file in self.files.values():
            with suppress(OSError):  # On a full disk, closing tries the failed write again.
                file.close()


class LocalEngine(Engine[Stage]):
    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool, self._stopped = pool, threading.Event()
        self._stages: list[Stage] = []
        self._done = self._total = 0

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[LocalEngine]:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        threads = min(os.process_cpu_count() or 1, max(memory // _BYTES_PER_THREAD, 1))
        engine = cls(ThreadPoolExecutor(threads, "shardmill-task"))
        try:
            yield engine
        finally:
            engine._stopped.set()
            engine._pool.shutdown(cancel_futures=True)
            for stage in engine._stages:
                stage.close()

    def map[T](self, task: Task[T], inputs: Sequence[T]) -> Stage:
        self._stages.append(stage := Stage([], {}))
        self._total += len(inputs)

        def run(input_: T) -> None:
            if (thread := threading.get_ident()) not in stage.files:
                stage.files[thread] = tempfile.TemporaryFile()  # noqa: SIM115 - the stage closes it.
            file = stage.files[thread]
            for blocks in self._until_stopped(task(input_)):
                stage.references.append(store(blocks, file, file.fileno()))

        for future in as_completed([self._pool.submit(run, input_) for input_ in inputs]):
            future.result()
            self._done += 1
        return stage

    def shuffle(
        self, stages: Sequence[Stage], count: int, task: Task[Blocks], *, by_rank: bool = False
    ) -> Stage:
        batches = [batch for stage in stages for batch in stage.references]
        references = pa.concat_batches([pa.RecordBatch.from_pylist([], BLOCKS), *batches])
        numbers = numbers_of(references["partition"]) % count
        order = np.lexsort([numbers_of(references["rank"]), numbers])
        partitions = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        result = self.map(
            lambda rows: task(self._until_stopped(load([references.take(rows)], int))), partitions
        )
        for stage in stages:
            stage.close()
        return result

    def run(self, stage: Stage) -> None:
        """Each stage has run by the time it is made."""

    def collect(self, stage: Stage) -> Blocks:
        return load(stage.references, int)

    def count_tasks(self) -> tuple[int, int]:
        return self._done, self._total

    def _until_stopped(self, blocks: Blocks) -> Blocks:
        """After a failure or an interrupt, the other tasks end at their next batch."""
        for batch in blocks:
            if self._stopped.is_set():
                raise CancelledError
            yield batch

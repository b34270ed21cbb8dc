"""What every task does in Spark's Python workers."""

import gc
from collections.abc import Iterator

from shardmill.ingest.job import Job


def as_task[T](job: Job, output: Iterator[T]) -> Iterator[T]:
    yield from job.guarded(output)
    # Spark collects garbage after every task. Walking through all of Numba and pandas each time
    # would take longer than a small task does.
    if gc.get_freeze_count() < len(gc.get_objects(generation=2)):
        gc.collect()
        gc.freeze()

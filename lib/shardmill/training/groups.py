"""Groups of batches, which a few threads decode ahead of the one that takes them."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa

from shardmill.dataset.storage import Location
from shardmill.errors import DatasetError
from shardmill.records.decode import Decoder
from shardmill.records.examples import DecodeError
from shardmill.schema.schema import Schema
from shardmill.training.ids import IdMaker
from shardmill.training.streams import Records

# More would only wait for Python's lock, or take the cores that the training needs.
THREADS = min(max((os.process_cpu_count() or 1) // 2, 1), 4)


class Group(NamedTuple):
    """Whole batches that are parsed in one call, because each call has a price."""

    records: Records
    bounds: list[int]
    """The row at which each batch starts, and the number of rows."""


class GroupDecoder:
    def __init__(self, schema: Schema, root: Location, ids: IdMaker) -> None:
        self._decoder, self._root, self._ids = Decoder(schema), root, ids

    def __call__[T](
        self, groups: Iterator[Group], finish: Callable[[pa.RecordBatch, list[int]], T]
    ) -> Generator[T]:
        """What `finish` makes of each group's rows and bounds, in order."""
        ahead: deque[Future[T]] = deque()
        pool = ThreadPoolExecutor(THREADS, "shardmill-decode")
        try:
            for group in groups:
                ahead.append(pool.submit(lambda g: finish(self._rows(g), g.bounds), group))
                if len(ahead) > THREADS:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _rows(self, group: Group) -> pa.RecordBatch:
        try:
            rows = self._ids(self._decoder(group.records.spans))
        except DecodeError as error:
            raise DatasetError(
                f"cannot read {self._root}: {error}. `shardmill verify` names the shard."
            ) from None
        if len(rows) == group.bounds[-1]:
            return rows
        wanted = group.records.row_numbers()
        is_one_run = wanted[-1] - wanted[0] + 1 == len(wanted)
        return rows.slice(wanted[0], len(wanted)) if is_one_run else rows.take(wanted)

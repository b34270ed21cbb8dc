"""When all tasks run on one machine, blocks wait in files and Spark moves only their tickets."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, starmap
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from shardmill.kernels.arrays import Strings, empty, offsets_of
from shardmill.kernels.jit import Grid, Ints

SWITCH = "spark.shardmill.localShuffle"
HOLDING = -1
"""The shelf for blocks that have yet to be shuffled. Each writing task has one of its own."""
_FETCH_BYTES = 8 << 20
_SHELF, _PROCESS, _START, _END = _TICKET = range(4)


@dataclass(frozen=True)
class Depot:
    """Swaps a column of blocks for tickets, and back. Without a folder, it leaves it as it is.

    A shelf has a file for each process, which only grows. Spark passes on the tickets of one
    attempt of each task, so what other attempts left is never read.
    """

    folder: str | None = None
    retries_tasks: bool = True
    column: str = "block"

    def stow(self, batch: pa.RecordBatch, shelves: Ints) -> pa.RecordBatch:
        if self.folder is None:
            return batch
        data, offsets = Strings.of(batch[self.column])
        process = np.full(len(batch), os.getpid())
        tickets = np.column_stack([shelves, process, offsets[:-1], offsets[1:]])
        for run in _runs(np.diff(shelves)):
            start, end = offsets[run.start], offsets[run.stop]
            (path := self._file(tickets[run.start])).parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                tickets[run, _START:] += file.tell() - start
                file.write(data[start:end].data)
        bounds = np.arange(len(batch) + 1) * tickets[0].nbytes
        return self._with_blocks(batch, Strings(tickets.ravel().view(np.uint8), bounds))

    def fetch(self, batches: Iterable[pa.RecordBatch], *, clear: bool) -> Iterator[pa.RecordBatch]:
        """`clear` says that no task needs these shelves or HOLDING now, which frees their room."""
        if self.folder is None:
            yield from batches
            return
        shelves = {HOLDING}
        for batch in filter(len, batches):
            data, offsets = Strings.of(batch[self.column])
            tickets = data[offsets[0] : offsets[-1]].view(np.int64).reshape(-1, len(_TICKET))
            shelves.update(tickets[:, _SHELF].tolist())
            places = offsets_of(tickets[:, _END] - tickets[:, _START])[:-1]
            for run in _runs(np.diff(places // _FETCH_BYTES)):
                yield self._with_blocks(batch[run], self._read(tickets[run]))
        for shelf in shelves if clear and not self.retries_tasks else ():
            shutil.rmtree(f"{self.folder}/{shelf}", ignore_errors=True)

    def _read(self, tickets: Grid) -> Strings:
        offsets = offsets_of(tickets[:, _END] - tickets[:, _START])
        data = empty(offsets[-1], np.uint8)
        for in_file in _runs(np.count_nonzero(np.diff(tickets[:, :_START], axis=0), axis=1)):
            path = self._file(tickets[in_file.start])
            with path.open("rb") as file:
                for block in range(in_file.start, in_file.stop):
                    room = data[offsets[block] : offsets[block + 1]].data
                    if os.preadv(file.fileno(), [room], tickets[block, _START]) != len(room):
                        raise OSError(f"the temporary file {path} has been cut short")
        return Strings(data, offsets)

    def _with_blocks(self, batch: pa.RecordBatch, blocks: Strings) -> pa.RecordBatch:
        place = batch.schema.get_field_index(self.column)
        return batch.set_column(place, self.column, blocks.to_arrow().cast(pa.binary()))

    def _file(self, ticket: Ints) -> Path:
        return Path(f"{self.folder}/{ticket[_SHELF]}/{ticket[_PROCESS]}")


@contextmanager
def depot_for(spark: SparkSession) -> Iterator[Depot]:
    """It lies among Spark's own temporary files, and so on the disk that was chosen for them."""
    context = vars(spark).get("_sc")
    if (
        not (context and context.master.startswith("local"))
        or str(spark.conf.get(SWITCH, "true")).lower() == "false"
        or context.getConf().get("spark.io.encryption.enabled", "false").lower() == "true"
    ):
        yield Depot()
        return
    with tempfile.TemporaryDirectory(dir=context._temp_dir, ignore_cleanup_errors=True) as folder:
        yield Depot(folder, retries_tasks="," in context.master)  # As in local[8,3].


def _runs(breaks: Ints) -> Iterator[slice]:
    """A nonzero `breaks[i]` ends a run after item i."""
    return starmap(slice, pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1]))

"""In a map task: giving a batch the columns of its rows' matches, before it is conformed."""

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from shardmill.conform.conformer import Conformer
from shardmill.dataset.storage import Location
from shardmill.errors import InputError
from shardmill.ingest.sort import concatenated, read_rows
from shardmill.kernels.arrays import is_present, numbers_of
from shardmill.kernels.hashing import hash_rows, hash_text
from shardmill.kernels.jit import Flags
from shardmill.kernels.sorting import sort_order
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.batch import Batch
from shardmill.sources.faults import Faults, Report
from shardmill.steps.join import KEY, TIES, TIME, SideIndex, as_joined, has_key, search_keys
from shardmill.steps.step import Columns, where

_LOADED: dict[Location, SideIndex] = {}
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Side:
    """Where the tasks find a side input's rows."""

    rows: Location
    """All of them, sorted. None of a side that no task can hold: just the columns."""
    columns: tuple[str, ...]
    """Those that the pipeline reads, as it names them."""
    row_bytes: int
    since: int | None = None
    """A row from before this time may have its match under a date that was not read."""
    matches: Location | None = None
    """For a side that no task can hold: the folder with a file of rows for each batch."""


type Sides = Mapping[str, Side]
NO_SIDES: Sides = {}


class Joiner:
    def __init__(self, pipeline: Pipeline, sides: Sides, asking: Collection[str] = ()) -> None:
        """It joins `sides`, and can give the keys of the joins in `asking` too."""
        self._pipeline, self._sides = pipeline, sides
        self._conformers = {
            name: Conformer(pipeline, {column: pipeline.column(column) for column in join.columns})
            for name, join in pipeline.join.items()
            if name in sides or name in asking
        }
        self._indexes = load_indexes([side.rows for side in sides.values()])

    def __call__(self, batch: Batch) -> tuple[Columns, dict[str, Flags]]:
        """Returns the keys that it has conformed without a fault, and which rows have matches."""
        known: Columns = {}
        matched = {}
        for name, side in self._sides.items():
            keys, join = self.keys(name, batch, known), self._pipeline.join[name]
            index = self._indexes[side.rows]
            if side.matches and has_key(keys).any():
                index = _index_of_batch(side.matches / str(batch_hash(name, keys)), index)
            found = index.find(join, keys)
            for path in side.columns:
                values = index.rows[path].take(found)
                batch.columns[path] = as_joined(values, self._pipeline.column(path))
            batch.typed |= set(side.columns)
            matched[name] = is_present(found)
        return known, matched

    def keys(self, name: str, batch: Batch, known: Columns) -> pa.RecordBatch:
        """A key's faults are left for the conform step, as `where` may yet take the row out."""
        trial = replace(batch, faults=Faults(len(batch)))
        columns = self._conformers[name](trial, known)
        if trial.faults.kept.all():
            known |= columns
        return search_keys(self._pipeline.join[name], columns, of_side=False)

    def check_times(self, columns: Columns, matched: Mapping[str, Flags], faults: Faults) -> None:
        """Reject the rows that are filed so late that no match would be a guess."""
        for name, side in self._sides.items():
            if side.since is not None and (order := self._pipeline.join[name].order):
                times = columns[order]
                is_early = is_present(times) & (numbers_of(times) < side.since) & ~matched[name]
                reason = (
                    f"lies before the dates of '{name}' that were read: set `source.day` and "
                    f"`source.lateness`, or raise `source.also.{name}.days_before`"
                )
                Report(faults, order)(is_early, reason, times.cast(pa.timestamp("ms", "UTC")))

    @property
    def conformers(self) -> list[Conformer]:
        return list(self._conformers.values())


def batch_hash(name: str, keys: pa.RecordBatch) -> int:
    """The same for the same keys, so a batch finds its matches by what it holds."""
    return int(hash_rows(keys.columns, len(keys)).sum()) ^ hash_text(name, 0)


def in_order(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.take(sort_order(rows, [*KEY, TIME, *TIES])) if len(rows) else rows


def load_indexes(locations: Sequence[Location]) -> dict[Location, SideIndex]:
    """A process holds those that were last asked for, since its next task needs them too."""
    with _LOCK:
        for location in _LOADED.keys() - locations:
            del _LOADED[location]
        for location in set(locations) - _LOADED.keys():
            _LOADED[location] = SideIndex(read_rows(location.read()))
        return dict(_LOADED)


def _index_of_batch(location: Location, columns: SideIndex) -> SideIndex:
    try:
        rows = concatenated([columns.rows, read_rows(location.read())])
    except FileNotFoundError:
        raise InputError(
            "a join with a large side input reads the rows twice, and they differed, so nothing "
            "was published: run the job again once the input has stopped changing"
        ) from None
    return SideIndex(in_order(where(rows, has_key(rows))))

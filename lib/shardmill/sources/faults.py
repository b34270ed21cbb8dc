"""Why rows of a batch are rejected, or a whole file is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.jit import Flags, Ints

_SHOWN_BYTES = 200
_FOUND = pa.schema(
    {"row": pa.int64(), "feature": pa.string(), "reason": pa.string(), "value": pa.large_binary()}
)


class BadFile(ValueError):
    """What is wrong with a file, in words that follow its name, which the caller knows."""


class Faults:
    """Keeps the first fault of each row."""

    def __init__(self, rows: int) -> None:
        self.rejected = np.zeros(rows, bool)
        self.ignored = np.zeros(rows, bool)
        """Rows that were filtered out, whose faults no longer matter."""
        self.forgotten = np.zeros(rows, bool)
        """Rows of keys that the dataset has forgotten. They are `ignored` too."""
        self.would_be_kept = np.zeros(rows, bool)
        """Those of them that had no fault."""
        self._found: list[pa.Table] = []

    @classmethod
    def joined(cls, parts: Sequence[Faults]) -> Faults:
        """For batches that are put end to end before any row is filtered out."""
        whole, first = cls(sum(len(part.rejected) for part in parts)), 0
        whole.rejected = np.concatenate([part.rejected for part in parts])
        for part in parts:
            whole._found += [t.set_column(0, "row", pc.add(t["row"], first)) for t in part._found]
            first += len(part.rejected)
        return whole

    @property
    def kept(self) -> Flags:
        return ~(self.rejected | self.ignored)

    def add(self, rows: Ints, feature: str | None, reason: str, values: pa.Array | None) -> None:
        rows, firsts = np.unique(rows, return_index=True)
        fresh = ~(self.rejected[rows] | self.ignored[rows])
        if count := int(fresh.sum()):
            self.rejected[rows[fresh]] = True
            shown = pa.nulls(count) if values is None else _as_text(values.take(firsts[fresh]))
            columns = [rows[fresh], pa.repeat(feature, count), pa.repeat(reason, count), shown]
            self._found.append(pa.table(columns, names=_FOUND.names).cast(_FOUND))

    def forget(self, rows: Flags) -> None:
        """Leave rows out with no trace among the rejects."""
        rows = rows & ~self.ignored
        self.would_be_kept |= rows & ~self.rejected
        self.forgotten |= rows
        self.ignored |= rows
        self.rejected &= ~rows

    def table(self) -> pa.Table:
        found = pa.concat_tables([_FOUND.empty_table(), *self._found]).sort_by("row")
        return found.filter(self.rejected[found["row"].to_numpy()])


@dataclass(frozen=True)
class Report:
    """Files faults under one feature, for values that may lie some lists deep in their rows."""

    faults: Faults
    feature: str | None = None
    levels: tuple[Ints, ...] = ()
    repeats: Ints | None = None
    """Offsets, if each value that it is told of stands for a run of rows."""

    @classmethod
    def unheeded(cls, rows: int) -> Report:
        """For a caller that goes by the nulls that faults leave."""
        return cls(Faults(rows))

    def __call__(self, wrong: Flags, reason: str, values: pa.Array | None = None) -> None:
        if not wrong.any():
            return
        rows = np.flatnonzero(wrong)
        shown = None if values is None or pa.types.is_nested(values.type) else values.take(rows)
        for offsets in reversed(self.levels):
            rows = np.searchsorted(offsets, rows, side="right") - 1
        if self.repeats is not None:
            is_first = np.diff(rows, prepend=-1) > 0
            runs = np.zeros(len(self.repeats) - 1, bool)
            runs[rows] = True
            sizes = np.diff(self.repeats)
            rows, chosen = np.flatnonzero(runs.repeat(sizes)), np.flatnonzero(is_first)
            shown = None if shown is None else _as_text(shown).take(chosen.repeat(sizes[runs]))
        self.faults.add(rows, self.feature, reason, shown)

    def within(self, offsets: Ints) -> Report:
        """The report for the items of the lists that `offsets` delimit."""
        return replace(self, levels=(*self.levels, offsets))


def _as_text(values: pa.Array) -> pa.Array:
    if values.type not in (pa.large_binary(), pa.binary()):
        values = values.cast(pa.large_string())
    return pc.binary_slice(values.cast(pa.large_binary()), 0, _SHOWN_BYTES)

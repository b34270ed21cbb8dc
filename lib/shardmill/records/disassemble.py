"""The reverse of `assemble`: our own records back to rows of cells, with no value decoded."""

from collections.abc import Sequence

import numpy as np

from shardmill.kernels.arrays import Spans, Strings, empty
from shardmill.kernels.jit import Bytes, Grid, OutBytes, OutInts, kernel
from shardmill.kernels.memory import SPILL, append
from shardmill.records.examples import Examples
from shardmill.records.wire import put_varint, read_field
from shardmill.schema.feature import Slot


class Disassembler:
    """Unlike decoded rows, cells still say which values are missing."""

    def __init__(self, slots: Sequence[Slot], records: Spans) -> None:
        self._records, self._examples = records, Examples(records, (slot.key for slot in slots))
        self._examples.check()

    def cells(self, slots: Sequence[Slot]) -> Spans:
        """A row for each record, with a cell for each of these slots."""
        records, examples = self._records, self._examples
        plan = [(examples.row_of(slot.key, slot.stepped), _depth(slot)) for slot in slots]
        size = (records.ends - records.starts).sum() + records.size * len(slots) + SPILL
        out, offsets = empty(size, np.uint8), empty(records.size + 1)
        grid = np.array(plan, np.int64).reshape(-1, 2)
        _disassemble(records.data, *examples.bounds, grid, out, offsets)
        return Strings(out, offsets).spans()


def _depth(slot: Slot) -> int:
    """How many fields lie around the slot's cell."""
    return 0 if slot.stepped else 1 if slot.kind == "bytes" and not slot.single else 2


@kernel
def _disassemble(
    data: Bytes, starts: Grid, ends: Grid, plan: Grid, out: OutBytes, offsets: OutInts
) -> None:
    at = offsets[0] = 0
    for record in range(len(offsets) - 1):
        for slot in range(len(plan)):
            start, end = starts[plan[slot, 0], record], ends[plan[slot, 0], record]
            if start < 0:
                at = put_varint(out, at, 0)
                continue
            for _ in range(plan[slot, 1]):
                if start < end:
                    _, start, end = read_field(data, start, end)
            at = append(
                out, put_varint(out, at, end - start + 1), len(out), data, start, end - start
            )
        offsets[record + 1] = at

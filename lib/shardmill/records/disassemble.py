"""The reverse of `assemble`: our own records back to rows of cells, with no value decoded."""

from collections.abc import Iterator

import numpy as np

from shardmill.kernels.arrays import Spans, Strings, empty
from shardmill.kernels.jit import Bytes, Grid, OutBytes, OutInts, kernel
from shardmill.kernels.memory import SPILL, append
from shardmill.records.examples import MOST_CELLS, Examples
from shardmill.records.wire import put_varint, read_field
from shardmill.schema.feature import Slot
from shardmill.schema.schema import Schema


def disassemble(schema: Schema, records: Spans) -> Strings:
    """One row for each record. Unlike a decoded row, it still says which values are missing."""
    slots = schema.slots()
    examples = Examples(records, (slot.key for slot in slots))
    examples.check()
    starts, ends = examples.bounds
    plan = [(n + slot.stepped * len(starts) // 2, _depth(slot)) for n, slot in enumerate(slots)]
    size = (records.ends - records.starts).sum() + records.size * len(slots) + SPILL
    out, offsets = empty(size, np.uint8), empty(records.size + 1)
    _disassemble(records.data, starts, ends, np.array(plan, np.int64), out, offsets)
    return Strings(out, offsets)


def in_parts(schema: Schema, records: Spans) -> Iterator[Spans]:
    """As many as can be taken apart at once. A short record may lack very many features."""
    return records.slices(max(MOST_CELLS // len(schema.slots()), 1))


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

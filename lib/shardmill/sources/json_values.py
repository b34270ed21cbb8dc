"""A column of JSON values that are still text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Spans, Strings, empty, is_present
from shardmill.kernels.jit import Bytes, Flags, Ints
from shardmill.records.names import name_table
from shardmill.sources import json_scan as scan
from shardmill.sources.faults import Report

ABSENT = -1
TOO_DEEP = f"is nested more than {scan.MAX_DEPTH} levels deep"


class Json(NamedTuple):
    """Spans of checked JSON. A span that starts at ABSENT has no value."""

    data: Bytes
    starts: Ints
    ends: Ints

    @classmethod
    def parse(cls, texts: pa.Array, report: Report, malformed: str) -> Json:
        data, starts, ends = Strings.of(texts).spans()
        given = is_present(texts) & (ends > starts)
        starts, ends, verdicts = starts.copy(), ends.copy(), empty(len(texts))
        scan.trim_values(data, starts, ends, verdicts)
        report(given & (verdicts == scan.TOO_DEEP), TOO_DEEP)
        report(given & (verdicts == scan.MALFORMED), malformed, texts)
        lost = ~given | (verdicts != scan.VALID)
        starts[lost] = ends[lost] = ABSENT
        return cls(data, starts, ends)

    @property
    def is_given(self) -> Flags:
        """Where there is a value, if only a null."""
        return self.starts >= 0

    @property
    def has_value(self) -> Flags:
        return self.is_given & ~self.starts_with(scan.N)

    def where(self, chosen: Flags, others: Json) -> Json:
        """These values where `chosen`, and elsewhere others of the same text."""
        bounds = (np.where(chosen, *pair) for pair in zip(self[1:], others[1:], strict=True))
        return Json(self.data, *bounds)

    def starts_with(self, byte: int) -> Flags:
        if not len(self.data):
            return self.is_given
        return np.asarray(self.is_given & (self.data[self.starts] == byte))

    def take(self, selection: Ints | Flags | slice) -> Json:
        return Json(self.data, self.starts[selection], self.ends[selection])

    def items(self, opening: int = scan.OPEN_ARRAY, *, keys: bool = False) -> tuple[Ints, Json]:
        """The elements of arrays, or the members of objects, and the offsets that group them."""
        room = int((self.ends - self.starts).sum()) // 2 + len(self.starts)
        offsets, starts, ends = empty(len(self.starts) + 1), empty(room), empty(room)
        scan.list_items(*self, opening, keys, offsets, starts, ends)
        return offsets, Json(self.data, starts[: offsets[-1]], ends[: offsets[-1]])

    def texts(self, report: Report, *, containers: bool = False) -> pa.Array:
        """Each value's text. An object or array is a fault, unless `containers` are wanted."""
        out = empty(int(self.ends.sum() - self.starts.sum()) + 8, np.uint8)
        offsets, kinds = empty(len(self.starts) + 1), empty(len(self.starts), np.uint8)
        scan.scalar_texts(*self, out, offsets, kinds)
        strings = Strings(out, offsets)
        if kinds.max(initial=0) > scan.SCALAR:
            report(kinds == scan.BAD_ESCAPE, "has an invalid escape sequence")
            if containers:
                kinds[kinds == scan.CONTAINER] = scan.SCALAR
            reason = "is a list or an object, not a single value: check `shape` and `from`"
            report(kinds == scan.CONTAINER, reason, strings.to_arrow(text=True))
        return strings.to_arrow(kinds == scan.SCALAR, text=True)

    def member_names(self, most: int | None = 200) -> list[str]:
        """The keys of the first `most` objects."""
        objects = self.take(np.flatnonzero(self.starts_with(scan.OPEN_OBJECT))[:most])
        keys = objects.items(scan.OPEN_OBJECT, keys=True)[1]
        return list(keys.texts(Report.unheeded(len(keys.starts))).drop_null().unique().to_pylist())


def pick_members(objects: Spans | Json, names: Sequence[str]) -> tuple[dict[str, Json], Ints]:
    """The named members of each object, and a verdict from `json_scan` on each."""
    shape = (len(names), len(objects.starts))
    starts, ends = (empty(shape[0] * shape[1]).reshape(shape) for _ in range(2))
    starts[:] = ends[:] = ABSENT
    table, verdicts = name_table(names), empty(shape[1])
    scratch = np.empty(6 * len(table.text) + 8, np.uint8)
    scan.pick_members(
        objects.data, objects.starts, objects.ends, *table, scratch, starts, ends, verdicts
    )
    invalid = np.flatnonzero(verdicts)
    starts[:, invalid] = ends[:, invalid] = ABSENT
    return {name: Json(objects.data, starts[i], ends[i]) for i, name in enumerate(names)}, verdicts

"""Reading all flat features in one call: those whose values are one list of a known kind.

Most features are such. Read one by one, the calls would cost more than the reading.
"""

import math

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Strings, empty, list_array, not_utf8, number_array
from shardmill.kernels.jit import Bytes, Grid, Ints, OutBytes, OutGrid, OutInts, helper, kernel
from shardmill.kernels.memory import append, prefetch, store_word
from shardmill.records.assemble import encode
from shardmill.records.defaults import with_defaults
from shardmill.records.examples import DecodeError, Examples
from shardmill.records.scan import DAMAGED, ONE_FLOAT, ONE_INT
from shardmill.records.wire import FIRST, KIND_TAGS, SECOND, THIRD, read_field, read_varint
from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema, arrow_type

_WORD = 8


class FlatReader:
    def __init__(self, schema: Schema) -> None:
        stored = schema.as_stored
        self.features = {n: f for n, f in schema.features.items() if _is_flat(stored, n)}
        self._defaults, spans = _defaults_of(schema.unpacked.only(*self.features))
        self._plan = np.array(
            [
                (KIND_TAGS[schema.slots(name)[0].kind], _width(f), f.is_ragged, *spans[name])
                for name, f in self.features.items()
            ],
            np.int64,
        ).reshape(-1, 5)

    def __call__(self, examples: Examples, held: Ints) -> dict[str, pa.Array]:
        """`examples` has these features' keys first, and record i holds `held[i]` rows."""
        starts, ends = (grid[: len(self._plan)] for grid in examples.features)
        kinds, _, is_ragged, default_starts, default_ends = self._plan.T
        sizes = ends.sum(1) - starts.sum(1) + (default_ends - default_starts) * held.sum()
        # A byte can hold an integer, and two can hold a text.
        out = empty((sizes * np.where(kinds == THIRD, _WORD, 1) + _WORD).sum(), np.uint8)
        bounds = empty((sizes[kinds == FIRST] // 2 + 1).sum() + 1)
        lists = np.zeros((is_ragged.sum(), len(held) + 1), np.int64)
        places = np.empty((len(self._plan), 3), np.int64)
        records = examples.data, starts, ends, held
        unfit = _read(*records, self._plan, self._defaults, out, bounds, lists, places)
        if unfit >= 0:
            raise DecodeError.unfit(list(self.features)[unfit])
        columns, offsets = {}, iter(lists)
        for (name, feature), place in zip(self.features.items(), places.tolist(), strict=True):
            values = _values(name, feature, out, bounds, *place)
            for size in reversed(feature.shape):
                edges = np.arange(0, len(values) + 1, size) if size else next(offsets)
                values = list_array(edges, values)
            columns[name] = values
        return columns


def _is_flat(schema: Schema, name: str) -> bool:
    feature, slots = schema.features[name], schema.slots(name)
    return len(slots) == 1 and not (slots[0].stepped or feature.encoding)


def _width(feature: Feature) -> int:
    """How many values make a row, or an item of a list of any length."""
    return math.prod(size or 1 for size in feature.shape)


def _defaults_of(schema: Schema) -> tuple[Bytes, dict[str, tuple[int, int]]]:
    """A record of the defaults, and the bounds of each in it, which are equal if it has none."""
    columns = {
        name: with_defaults(pa.nulls(1, arrow_type(feature)), feature)
        for name, feature in schema.features.items()
        if feature.default_array is not None
    }
    record = encode(schema.only(*columns), columns) if columns else pa.array([b""])
    examples = Examples(Strings.of(record).spans(), schema.features)
    bounds = zip(*(grid[:, 0].tolist() for grid in examples.features), strict=True)
    return examples.data, dict(zip(schema.features, bounds, strict=False))


def _values(
    name: str, feature: Feature, out: Bytes, bounds: Ints, start: int, bound: int, count: int
) -> pa.Array:
    if (dtype := feature.dtype).kind != "O":
        return number_array(np.frombuffer(out, dtype, count, start))
    texts, is_text = Strings(out, bounds[bound : bound + count + 1]), feature.type == "string"
    if is_text and out[start : texts.offsets[-1]].max(initial=0) > 127 and not_utf8(texts).any():
        raise DecodeError.not_text(name)
    return texts.to_arrow(text=is_text)


@helper
def _add_feature(
    data: Bytes, at: int, end: int, kind: int, out: OutBytes, to: int, bounds: OutInts, bound: int
) -> tuple[int, int]:
    """Append a Feature's values at `to`. Returns their end and number, or DAMAGED for that."""
    count = 0
    while at < end:
        tag, item, at = read_field(data, at, end)
        while tag == kind and item < at:
            field, start, item = read_field(data, item, at)
            if kind == FIRST and field == FIRST:
                to = append(out, to, len(out), data, start, item - start)
                count += 1
                bounds[bound + count] = to
            elif kind == SECOND and field in (FIRST, ONE_FLOAT) and not (item - start) & 3:
                to = append(out, to, len(out), data, start, item - start)
                count += (item - start) >> 2
            elif kind == THIRD and field in (FIRST, ONE_INT):
                while 0 <= start < item:
                    value, start = read_varint(data, start, item)
                    store_word(out, to, value)
                    to, count = to + _WORD, count + 1
                tag = tag if start >= 0 else DAMAGED
            else:
                tag = DAMAGED
        if tag != kind:
            return to, DAMAGED
    return to, count


@kernel
def _read(
    data: Bytes,
    starts: Grid,
    ends: Grid,
    held: Ints,
    plan: Grid,
    defaults: Bytes,
    out: OutBytes,
    bounds: OutInts,
    lists: OutGrid,
    places: OutGrid,
) -> int:
    """Lay the features end to end in `out`. Returns the first that does not fit, or -1.

    `places` gets where each starts in `out` and in `bounds`, and its number of values.
    """
    to = bound = ragged = 0
    for slot in range(len(plan)):
        kind, width, is_ragged, default, default_end = plan[slot]
        to = places[slot, 0] = bounds[bound] = (to + _WORD - 1) & -_WORD
        total, firsts, lasts = 0, starts[slot], ends[slot]
        for record in range(len(held)):
            prefetch(data, firsts[min(record + 16, len(held) - 1)])
            at, end = firsts[record], lasts[record]
            to, count = _add_feature(data, at, end, kind, out, to, bounds, bound + total)
            for _ in range(0 if count else held[record]):
                at = bound + total + count
                to, more = _add_feature(defaults, default, default_end, kind, out, to, bounds, at)
                count += more
            total += count
            if count < 0 or (count % width if is_ragged else count - width * held[record]):
                return slot
            if is_ragged:
                lists[ragged, record + 1] = total // width
        places[slot, 1], places[slot, 2] = bound, total
        bound, ragged = bound + (total + 1) * (kind == FIRST), ragged + is_ragged
    return -1

"""Views of Arrow arrays as the NumPy buffers that kernels work on, and back."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from shardmill.kernels.jit import Bytes, Flags, Ints, OutBytes, kernel
from shardmill.kernels.memory import append, prefetch

_DTYPES = {
    pa.from_numpy_dtype(dtype): dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}


def empty(size: int, dtype: npt.DTypeLike = np.int64) -> npt.NDArray[Any]:
    """Like np.empty, but from Arrow's pool, which reuses pages instead of faulting in new ones."""
    return np.frombuffer(pa.allocate_buffer(int(size) * np.dtype(dtype).itemsize), dtype)


def filled_part(room: Bytes, size: int) -> Bytes:
    """The start of a buffer, copied if a view would keep a much larger one alive."""
    return room[:size] if 4 * size > len(room) else room[:size].copy()


def offsets_of(lengths: npt.NDArray[Any]) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def any_in(flags: Flags, groups: Ints) -> Flags:
    """For each run of flags that the offsets `groups` delimit, whether one is set."""
    return np.asarray(np.diff(offsets_of(flags)[groups]) > 0)


def is_present(array: pa.Array) -> Flags:
    if not array.null_count:
        return np.ones(len(array), bool)
    return as_flags(array.is_valid())


def as_flags(booleans: pa.Array) -> Flags:
    """An Arrow boolean array as NumPy's, with False for null."""
    filled = booleans.fill_null(False) if booleans.null_count else booleans
    bits = np.unpackbits(np.frombuffer(filled.buffers()[1] or b"", np.uint8), bitorder="little")
    return np.asarray(bits[filled.offset : filled.offset + len(filled)]).view(bool)


def validity(present: Flags | None) -> pa.Buffer | None:
    if present is None or present.all():
        return None
    return pa.py_buffer(np.packbits(present, bitorder="little"))


def numbers_of(array: pa.Array) -> npt.NDArray[Any]:
    """The values of a numeric array, whatever they are under its nulls."""
    dtype = _DTYPES[array.type]
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def number_array(values: npt.NDArray[Any], present: Flags | None = None) -> pa.Array:
    buffers = [validity(present), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def list_array(offsets: Ints, items: pa.Array, present: Flags | None = None) -> pa.Array:
    buffers = [validity(present), pa.py_buffer(offsets)]
    kind = pa.large_list(items.type)
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[items])


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType
    ) and not pa.types.is_map(kind)


def list_parts(lists: pa.Array) -> tuple[Ints, pa.Array]:
    """Offsets from zero, and the items that they index. A null list has no items."""
    if len(lists) and not lists.null_count and isinstance(lists, pa.LargeListArray):
        offsets = numbers_of(lists.offsets)
        return offsets - offsets[0], lists.flatten()
    lengths = numbers_of(lists.value_lengths().fill_null(0))
    return offsets_of(lengths), lists.flatten()


def unnested(lists: pa.Array, rank: int) -> tuple[list[Ints], pa.Array]:
    """The offsets of each of `rank` levels of lists, outermost first, and the values inside."""
    levels = []
    for _ in range(rank):
        offsets, lists = list_parts(lists)
        levels.append(offsets)
    return levels, lists


def nested(values: pa.Array, levels: Sequence[Ints | int]) -> pa.Array:
    """The reverse of `unnested`. A level whose lists have one length may be just that number."""
    for level in reversed(levels):
        offsets = np.arange(0, len(values) + 1, level) if isinstance(level, int) else level
        values = list_array(offsets, values)
    return values


def with_children(values: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Structs, maps or lists with their fields, keys and items changed, in that order."""
    if pa.types.is_struct(values.type):
        names, nulls = [field.name for field in values.type], values.is_null()
        return pa.StructArray.from_arrays(list(map(change, values.flatten())), names, mask=nulls)
    if pa.types.is_map(values.type):
        offsets, pairs = map_parts(values)
        children = map(change, pairs.flatten())
        return pa.MapArray.from_arrays(offsets.astype(np.int32), *children, mask=values.is_null())
    offsets, items = list_parts(values)
    return list_array(offsets, change(items), is_present(values))


def map_parts(maps: pa.Array) -> tuple[Ints, pa.Array]:
    """As `list_parts`; each item is a struct of a key and its value."""
    pair = pa.struct([maps.type.key_field, maps.type.item_field])
    return list_parts(maps.cast(pa.large_list(pair)))


def single_chunk(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


class Strings(NamedTuple):
    """Byte strings that lie end to end."""

    data: Bytes
    offsets: Ints

    @classmethod
    def of(cls, array: pa.Array) -> Strings:
        if not len(array):
            return cls(np.empty(0, np.uint8), np.zeros(1, np.int64))
        _, offsets, data = array.buffers()
        wide = array.type in (pa.large_binary(), pa.large_string())
        bounds = np.frombuffer(
            offsets, np.int64 if wide else np.int32, array.offset + len(array) + 1
        )
        return cls(
            np.frombuffer(data or b"", np.uint8), np.asarray(bounds[array.offset :], np.int64)
        )

    def joined(self, groups: Ints) -> Strings:
        """One string for each run of strings that the offsets `groups` delimit."""
        return Strings(self.data, self.offsets[groups])

    def spans(self) -> Spans:
        return Spans(self.data, self.offsets[:-1], self.offsets[1:])

    def to_arrow(self, present: Flags | None = None, *, text: bool = False) -> pa.Array:
        buffers = [validity(present), pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        kind = pa.large_string() if text else pa.large_binary()
        return pa.Array.from_buffers(kind, len(self.offsets) - 1, buffers)


class Spans(NamedTuple):
    """Byte strings that lie anywhere in one buffer."""

    data: Bytes
    starts: Ints
    ends: Ints

    @property
    def size(self) -> int:
        return len(self.starts)

    def take(self, selection: Ints | Flags | slice) -> Spans:
        return Spans(self.data, self.starts[selection], self.ends[selection])

    def slices(self, size: int) -> Iterator[Spans]:
        return (self.take(slice(first, first + size)) for first in range(0, self.size, size))

    def bytes_at(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]].tobytes()

    def gather(self) -> Strings:
        return gathered([self])


def gathered(parts: Sequence[Spans]) -> Strings:
    """The strings of all parts, end to end in a new buffer."""
    offsets = offsets_of(np.concatenate([part.ends - part.starts for part in parts]))
    data, first = empty(offsets[-1], np.uint8), 0
    for part in parts:
        _gather(part.data, part.starts, offsets[first:], data)
        first += part.size
    return Strings(data, offsets)


def not_utf8(strings: Strings) -> Flags:
    """Which strings are not UTF-8. Valid runs are passed over whole, by halving."""
    invalid = np.zeros(max(len(strings.offsets) - 1, 0), bool)
    runs = [(0, len(invalid))] if len(invalid) else []
    while runs:
        first, last = runs.pop()
        try:
            run = Strings(strings.data, strings.offsets[first : last + 1])
            run.to_arrow(text=True).validate(full=True)
        except pa.ArrowInvalid:
            middle = (first + last) // 2
            invalid[first] = last - first == 1
            runs += [] if invalid[first] else [(first, middle), (middle, last)]
    return invalid


@kernel
def _gather(data: Bytes, starts: Ints, offsets: Ints, out: OutBytes) -> None:
    for i in range(len(starts)):
        prefetch(data, starts[min(i + 16, len(starts) - 1)])
        append(out, offsets[i], len(out), data, starts[i], offsets[i + 1] - offsets[i])

"""Loads, stores and bit operations for kernels that NumPy's indexing cannot express or slows."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

from shardmill.kernels.jit import Bytes, OutBytes, helper

SPILL = 16
WINDOW = 64

operation = cast(Callable[[Callable[..., Any]], Callable[..., int]], intrinsic)
"""Declares a function that takes Numba's types and returns a signature and its LLVM code."""


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, size: Any) -> Any:
    """Of `size` bytes. NUMBA_BOUNDSCHECK=1 has them checked, as it has NumPy's indexing."""
    fields = context.make_array(array_type)(context, builder, array)
    if config.BOUNDSCHECK and size is not None:
        count = at.type(size) if isinstance(size, int) else size
        # Compared without their signs, negative numbers are too large.
        is_beyond = builder.icmp_unsigned(">", at, fields.nitems)
        is_too_long = builder.icmp_unsigned(">", count, builder.sub(fields.nitems, at))
        is_outside = builder.and_(
            builder.or_(is_beyond, is_too_long), cgutils.is_true(builder, count)
        )
        with builder.if_then(is_outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("bytes are out of bounds",))
    bits = 8 * size if isinstance(size, int) else 8
    return builder.bitcast(builder.gep(fields.data, [at]), ir.IntType(bits).as_pointer())


@operation
def copy_bytes(_: Any, target: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    """target[to : to + size] = source[start : start + size], unchecked."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        destination = _address(context, builder, target, values[0], values[1], values[4])
        origin = _address(context, builder, source, values[2], values[3], values[4])
        cgutils.raw_memcpy(builder, destination, origin, values[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), build


@operation
def move_bytes(_: Any, data: Any, to: Any, start: Any, size: Any) -> Any:
    """As `copy_bytes`, within one array, where the two ranges may overlap."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        ends = (_address(context, builder, data, values[0], at, values[3]) for at in values[1:3])
        cgutils.raw_memmove(builder, *ends, values[3], 1)

    return types.void(data, types.int64, types.int64, types.int64), build


@operation
def load_word(_: Any, data: Any, at: Any) -> Any:
    """The eight bytes at `at` as a little-endian int64, unchecked."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, data, values[0], values[1], 8), align=1)

    return types.int64(data, types.int64), build


@operation
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    """Write an int64 as eight little-endian bytes, unchecked."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, data, values[0], values[1], 8), align=1)

    return types.void(data, types.int64, types.int64), build


@operation
def shift_right(_: Any, word: Any, bits: Any) -> Any:
    """`word >> bits` that fills with zeros, so that kernels never mix signed and unsigned."""
    return types.int64(types.int64, types.int64), lambda _, builder, __, v: builder.lshr(*v)


@operation
def byte_at(_: Any, data: Any, at: Any) -> Any:
    """data[at] as an int64, without the test for a negative index."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        byte = builder.load(_address(context, builder, data, values[0], values[1], 1))
        return builder.zext(byte, ir.IntType(64))

    return types.int64(data, types.int64), build


@operation
def put_byte(_: Any, data: Any, at: Any, byte: Any) -> Any:
    """data[at] = byte, without the test for a negative index."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, data, values[0], values[1], 1)
        builder.store(builder.trunc(values[2], ir.IntType(8)), address)

    return types.void(data, types.int64, types.int64), build


@operation
def lowest_bit(_: Any, word: Any) -> Any:
    """The index of the lowest set bit of a nonzero word."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.Constant(ir.IntType(1), 1))

    return types.int64(types.int64), build


@operation
def _equal_in_window(_: Any, data: Any, at: Any, byte: Any, ignored: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), WINDOW)

        def repeated(value: Any) -> Any:
            zeros = ir.VectorType(ir.IntType(32), WINDOW)(None)
            low = builder.trunc(value, vector.element)
            first = builder.insert_element(vector(None), low, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, zeros)

        address = _address(context, builder, data, values[0], values[1], WINDOW)
        window = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        window = builder.or_(window, repeated(values[3]))
        equal = builder.icmp_unsigned("==", window, repeated(values[2]))
        return builder.bitcast(equal, ir.IntType(WINDOW))

    return types.int64(data, types.int64, types.int64, types.int64), build


@helper
def equal_bytes(data: Bytes, at: int, byte: int, ignored: int) -> int:
    """A bit for each of the next 64 bytes that equals `byte` once the `ignored` bits are set."""
    if at + WINDOW <= len(data):
        return _equal_in_window(data, at, byte, ignored)
    bits = 0
    for index in range(len(data) - at):
        bits |= (byte_at(data, at + index) | ignored == byte) << index
    return bits


@operation
def prefetch(_: Any, data: Any, at: Any) -> Any:
    """Start loading data[at] into the cache. Any position is safe."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address, word = _address(context, builder, data, values[0], values[1], None), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, word(0), word(3), word(1)])

    return types.void(data, types.int64), build


@helper
def append(out: OutBytes, at: int, limit: int, data: Bytes, start: int, size: int) -> int:
    """Copy, and give the end. To be quick, a short copy may overwrite more, up to `limit`."""
    if size <= SPILL and at + SPILL <= limit and start + SPILL <= len(data):
        store_word(out, at, load_word(data, start))
        store_word(out, at + 8, load_word(data, start + 8))
    else:
        copy_bytes(out, at, data, start, size)
    return at + size

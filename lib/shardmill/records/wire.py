"""The few parts of the protobuf wire format that Examples use."""

from shardmill.kernels.jit import Bytes, OutBytes, helper
from shardmill.kernels.memory import byte_at, put_byte, shift_right

# The tag bytes of length-delimited fields 1 to 3.
FIRST, SECOND, THIRD = 0x0A, 0x12, 0x1A
KIND_TAGS = {"bytes": FIRST, "float": SECOND, "int64": THIRD}
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


@helper
def varint_size(value: int) -> int:
    size = 1
    while value & ~0x7F:
        value = shift_right(value, 7)
        size += 1
    return size


@helper
def put_varint(out: OutBytes, at: int, value: int) -> int:
    while value & ~0x7F:
        put_byte(out, at, value | 0x80)
        value = shift_right(value, 7)
        at += 1
    put_byte(out, at, value)
    return at + 1


@helper
def field_size(size: int) -> int:
    """The size of a length-delimited field with `size` bytes of content."""
    return 1 + varint_size(size) + size


@helper
def put_field_head(out: OutBytes, at: int, tag: int, size: int) -> int:
    put_byte(out, at, tag)
    return put_varint(out, at + 1, size)


@helper
def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The value and the position after it, which is -1 if it does not end before `end`."""
    value = 0
    shift = 0
    while at < end and shift < 70:
        byte = byte_at(data, at)
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    return 0, -1


@helper
def read_size(data: Bytes, at: int) -> tuple[int, int]:
    """A varint that we wrote ourselves, and that mostly has one byte."""
    size = byte_at(data, at)
    return (size, at + 1) if size < 0x80 else read_varint(data, at, len(data))


@helper
def read_field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The next field's tag and the bounds of its content. The tag is -1 for a damaged field."""
    if at + 2 <= end:  # Most fields are delimited, with one byte for the tag and one for the size.
        tag, size = byte_at(data, at), byte_at(data, at + 1)
        if tag & 0x87 == DELIMITED and tag >= 8 and size < min(0x80, end - at - 1):
            return tag, at + 2, at + 2 + size
    tag, start = read_varint(data, at, end)
    if start < 0 or tag < 8:
        return -1, end, end
    wire_type = tag & 7
    if wire_type == DELIMITED:
        size, start = read_varint(data, start, end)
    elif wire_type == VARINT:
        size = read_varint(data, start, end)[1] - start
    else:
        size = 8 if wire_type == FIXED64 else 4 if wire_type == FIXED32 else -1
    if start < 0 or size < 0 or size > end - start:
        return -1, end, end
    return tag, start, start + size

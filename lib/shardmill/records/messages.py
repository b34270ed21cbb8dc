"""Small protobuf messages of varints and delimited fields, read and written in Python."""

from collections.abc import Iterable, Iterator
from typing import Any

from shardmill.records.wire import DELIMITED, VARINT


def fields_of(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, and its integer or bytes."""
    at = 0

    def read() -> int:
        nonlocal at
        value = 0
        for shift, byte in enumerate(message[at : at + 10]):
            value |= (byte & 0x7F) << 7 * shift
            if byte < 0x80:
                at += shift + 1
                return value
        raise OSError("its metadata is damaged")

    while at < len(message):
        tag, value = read(), read()
        if tag & 7 == VARINT:
            yield tag >> 3, value
        elif tag & 7 == DELIMITED and (at := at + value) <= len(message):
            yield tag >> 3, message[at - value : at]
        else:
            raise OSError("its metadata is damaged")


def message_of(fields: Iterable[tuple[int, int | bytes]]) -> bytes:
    return b"".join(
        varint(number << 3 | VARINT) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | DELIMITED) + varint(len(value)) + value
        for number, value in fields
    )


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)

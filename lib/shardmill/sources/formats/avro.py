"""Avro files."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from shardmill.sources.batch import Batch
from shardmill.sources.faults import BadFile
from shardmill.sources.formats import Format, Scan


class Avro(Format):
    is_compressed = True

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        raise BadFile("is in a format that cannot be read yet")

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        return {} if start.startswith(b"Obj\x01") else None

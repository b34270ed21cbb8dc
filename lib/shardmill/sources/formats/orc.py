"""Orc files."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from shardmill.sources.batch import Batch
from shardmill.sources.faults import BadFile
from shardmill.sources.formats import Format, Scan


class Orc(Format):
    is_compressed = True

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        raise BadFile("is in a format that cannot be read yet")

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        # A header such as ORCID starts with the same letters, but text has no control bytes.
        return {} if start.startswith(b"ORC") and min(start[:256]) < ord("\t") else None

"""The list of the files that a day was built from."""

from typing import NamedTuple

from shardmill.dataset.manifest import Document
from shardmill.dataset.run import Run


class StoredFile(NamedTuple):
    size: int
    version: str
    rows: int
    used: int
    """The rows that the day, or a step, took."""
    checksum: int
    """A sum over the used rows, so it stays the same when files are renamed, joined or cut."""


class StoredInputs(Document):
    parts: dict[str, dict[str, StoredFile]]
    """By the part's name in the fingerprint, and then by the file's relative path."""


def read_inputs(run: Run) -> StoredInputs | None:
    """None for a build that kept no list."""
    try:
        return StoredInputs.parse(run.inputs.read(), run.inputs)
    except FileNotFoundError:
        return None

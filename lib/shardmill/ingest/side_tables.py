"""Side inputs with no date. They hold today's values, which an old day should not get unasked."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from io import BufferedIOBase
from typing import cast

from shardmill.dataset.manifest import Manifest
from shardmill.dataset.storage import as_os_errors, overlapped
from shardmill.ingest.inputs import Inputs
from shardmill.schema.logic import digest_of
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.splits import InputFile

_MOST_BYTES = 256 << 20
"""Of a table whose content is compared. The driver reads it, once for all days."""


def side_tables(pipeline: Pipeline) -> list[str]:
    """Not one that is read for what follows a row: it gains the late clicks, and those are due."""
    return [
        name
        for name, side in pipeline.source.also.items()
        if not (side.is_dated or side.days_after)
        and not (name in pipeline.join and pipeline.join[name].after)
    ]


def is_part_of(name: str, part: str) -> bool:
    return f"{part}/".startswith(f"also.{name}/")


def table_checksums(pipeline: Pipeline, inputs: Inputs) -> dict[str, str]:
    """Take them before the rows are read, so that a table replaced meanwhile shows as changed."""
    checksums = {name: _checksum(pipeline, name, inputs) for name in side_tables(pipeline)}
    return {name: checksum for name, checksum in checksums.items() if checksum}


def changed_tables(pipeline: Pipeline, build: Manifest, inputs: Inputs) -> list[str]:
    """Files that were only touched, or written again with the same bytes, have not changed."""
    return [
        name
        for name in side_tables(pipeline)
        if _digests(name, inputs.fingerprint) != _digests(name, build.fingerprint)
        and not (name in build.tables and build.tables[name] == _checksum(pipeline, name, inputs))
    ]


def _digests(name: str, fingerprint: Mapping[str, str]) -> set[str]:
    return {digest for part, digest in fingerprint.items() if is_part_of(name, part)}


def _checksum(pipeline: Pipeline, name: str, inputs: Inputs) -> str | None:
    """It leaves out the files' names, which Spark makes up anew for each export."""
    files = inputs.also.get(name, [])
    is_plain = pipeline.source.also[name].reader == "native" and not any(f.delta for f in files)
    if not (files and is_plain and sum(file.size for file in files) <= _MOST_BYTES):
        return None
    return digest_of(sorted(overlapped(_content, files)))  # type: ignore[arg-type]


@lru_cache(4096)
def _content(file: InputFile) -> tuple[str, str]:
    with as_os_errors(), file.open() as stream:
        digest = hashlib.file_digest(cast(BufferedIOBase, stream), "sha256")
    return digest.hexdigest(), str(file.partitions)

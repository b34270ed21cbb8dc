"""Which files a source names for a day."""

import datetime as dt
import glob
import hashlib
import math
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from shardmill.dataset.storage import Place
from shardmill.dataset.store import Day
from shardmill.errors import InputError
from shardmill.records.compression import BY_EXTENSION
from shardmill.schema.source import Source, with_date, with_environment

_FORMATS = {
    **{".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv"},
    **{".parquet": "parquet", ".pq": "parquet", ".tfrecord": "tfrecord", ".tfrecords": "tfrecord"},
}
_TABLE_FOLDERS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime")


class NoInput(InputError):
    """The day's input is not there, or not yet."""


class InputFile(NamedTuple):
    place: Place
    relative: str
    """The path below the source's fixed folder, which seeds the shuffle of the file's rows."""
    size: int
    version: str
    format: str
    compression: str

    @property
    def partitions(self) -> dict[str, str | None]:
        """The Hive-style `key=value` folders above the file."""
        pairs = (
            folder.split("=", 1) for folder in self.place.path.split("/")[:-1] if "=" in folder
        )
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }


def list_inputs(source: Source, day: Day, output: Place | None = None) -> list[InputFile]:
    """The files that may hold the day's rows, by path. Those under `output` are never input."""
    found: dict[Place, dict[str, Any]] = {}
    bases = []
    for date in _filing_dates(source, day):
        for template in source.path:
            pattern = Place.of(with_date(with_environment(template), date))
            base, files = _match(pattern)
            files = {
                place: entry
                for place, entry in files.items()
                if not (output and place.uri.startswith(f"{output.uri}/runs/"))
            }
            if date == day:
                _check_ready(pattern, base, files, source)
            found |= files
            bases.append(f"/{base.path}")
    root = posixpath.commonpath(bases)
    inputs = [
        InputFile(
            place,
            posixpath.relpath(f"/{place.path}", root),
            entry["size"],
            str(next((entry[key] for key in _VERSION_KEYS if key in entry), "")),
            *_kind(place, source),
        )
        for place, entry in sorted(found.items(), key=lambda item: item[0].path)
    ]
    _refuse_tables({file.place.parent for file in inputs if file.format == "parquet"})
    return inputs


def fingerprint(files: Iterable[InputFile]) -> str:
    """Changes when a file comes, goes or is written again."""
    lines = "\n".join(f"{file.relative}\t{file.size}\t{file.version}" for file in files)
    return hashlib.sha256(lines.encode(errors="replace")).hexdigest()


def _filing_dates(source: Source, day: Day) -> list[Day]:
    if day is None or not (source.day and source.has_dated_location):
        return [day]
    # Folders may be dated in another zone than the events, which moves some to either side.
    shift = int(source.timezone != "UTC")
    later = math.ceil(source.lateness / dt.timedelta(days=1))
    return [day + dt.timedelta(days=n) for n in range(-shift, later + shift + 1)]


def _match(pattern: Place) -> tuple[Place, dict[Place, dict[str, Any]]]:
    """The folder above any wildcard, and the files that match and are neither hidden nor empty."""
    try:
        base, entries = _entries(pattern)
    except OSError as error:
        raise InputError(f"cannot list {pattern}: {error}") from None
    files = {pattern.found(entry["name"]): entry for entry in entries}
    return base, {
        place: entry
        for place, entry in files.items()
        if entry["size"] and (place == pattern or not _is_hidden(place.path[len(base.path) :]))
    }


def _entries(pattern: Place) -> tuple[Place, list[dict[str, Any]]]:
    fs = pattern.fs
    literal = Place(pattern.scheme, re.sub(r"\[([*?\[])\]", r"\1", pattern.path))
    if literal.exists():
        entry = fs.info(str(literal))
        base = literal if entry["type"] == "directory" else literal.parent
        return base, list(_files_in(fs, literal, entry))
    fixed = re.split(r"[*?\[]", re.sub(r"\[[*?\[]\]", "_", pattern.path))[0]
    base = Place(pattern.scheme, literal.path[: len(fixed)]).parent
    matches = fs.glob(str(pattern), detail=True) if glob.has_magic(pattern.path) else {}
    return base, [file for entry in matches.values() for file in _files_in(fs, pattern, entry)]


def _files_in(fs: Any, near: Place, entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    place = near.found(entry["name"])
    if entry.get("islink") and place.exists():
        entry = fs.info(os.path.realpath(place.path)) | {"name": entry["name"]}
    if entry["type"] != "directory":
        yield entry
        return
    for name, child in place.entries().items():
        if not _is_hidden(name) and near.found(child["name"].rstrip("/")) != place:
            yield from _files_in(fs, near, child)


def _is_hidden(relative: str) -> bool:
    return any(
        part.startswith(".") or (part.startswith("_") and "=" not in part)
        for part in relative.split("/")
    )


def _check_ready(pattern: Place, base: Place, files: dict[Place, Any], source: Source) -> None:
    if not files:
        raise NoInput(f"no input matches {pattern}: check `source.path` and the date")
    if source.marker and not (base / source.marker).exists():
        raise NoInput(f"{base / source.marker} is not there yet, and `source.marker` waits for it")


def _kind(place: Place, source: Source) -> tuple[str, str]:
    suffixes = PurePosixPath(place.name.lower()).suffixes
    compression = BY_EXTENSION.get(suffixes[-1] if suffixes else "", "none")
    # TensorFlow's writers put the shard's number after the extension.
    named = (_FORMATS.get(suffix.partition("-")[0]) for suffix in reversed(suffixes))
    by_name = next((name for name in named if name), None)
    format_ = source.format or ("regex" if source.pattern else by_name)
    if format_ is None:
        raise InputError(
            f"the name of {place} does not tell its format: set `source.format` to jsonl, csv, "
            "tsv, parquet, regex or tfrecord, or narrow `source.path` to leave the file out"
        )
    return format_, compression


def _refuse_tables(folders: set[Place]) -> None:
    """The Parquet files of these table formats still hold deleted and replaced rows."""
    checked: set[Place] = set()
    for folder in folders:
        while folder.path and folder not in checked:
            checked.add(folder)
            if table := _table_format(folder):
                raise InputError(
                    f"{folder} is a table in {table} format, whose Parquet files include deleted "
                    "rows: read it through `source.table` instead of `source.path`"
                )
            folder = folder.parent


def _table_format(folder: Place) -> str | None:
    with suppress(OSError):  # Credentials need not reach the folders above the logs.
        for name, table in _TABLE_FOLDERS.items():
            if (folder / name).exists():
                return table
        if any(name.endswith(".metadata.json") for name in (folder / "metadata").entries()):
            return "Iceberg"
    return None

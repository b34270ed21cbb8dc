"""Which files a source names for a day."""

import datetime as dt
import functools
import glob
import math
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from shardmill.dataset.storage import Place, as_os_errors
from shardmill.dataset.store import FOLDERS, Day
from shardmill.errors import InputError
from shardmill.records.compression import BY_EXTENSION
from shardmill.schema.source import Source, with_date, with_environment

_FORMATS = {
    **{".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv"},
    **{".parquet": "parquet", ".pq": "parquet", ".tfrecord": "tfrecord", ".tfrecords": "tfrecord"},
}
_TABLE_FOLDERS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime")

type Entries = dict[Place, dict[str, Any]]
"""Files, each with what fsspec says of it."""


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
    filed: Day = None
    """The date in its path, if the path has one."""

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


class Lister:
    """Looks for files with this process's own credentials."""

    def exists(self, place: Place) -> bool:
        return place.exists()

    def names(self, pattern: Place) -> list[Place]:
        """The files and folders that match."""
        return [pattern.found(name.rstrip("/")) for name in pattern.fs.glob(str(pattern))]

    def files(self, pattern: Place) -> Entries:
        """The files that match, or that lie in a folder that matches."""
        fs, literal = pattern.fs, _literal(pattern)
        if literal.exists():
            matches = [fs.info(str(literal))]
        else:
            is_pattern = glob.has_magic(pattern.path)
            matches = list(fs.glob(str(pattern), detail=True).values()) if is_pattern else []
        entries = (file for entry in matches for file in _files_in(fs, pattern, entry))
        return {pattern.found(entry["name"]): entry for entry in entries}


def list_inputs(
    source: Source, day: Day, output: Place | None = None, lister: Lister | None = None
) -> list[InputFile]:
    """The files that may hold the day's rows, by path. Those of `output` are never input."""
    lister = lister or Lister()
    ours = tuple(f"{output.uri}/{folder}/" for folder in FOLDERS) if output else ()
    found: dict[Place, tuple[dict[str, Any], Day]] = {}
    bases = []
    for date, template in product(filing_dates(source, day), source.path):
        pattern = Place.of(with_date(with_environment(template), date))
        marker = with_date(source.marker or "", date)
        with listing_errors(pattern):
            base, files = _match(pattern, lister)
            files = {
                place: entry
                for place, entry in files.items()
                if not place.uri.startswith(ours) and place.name != marker
            }
            awaited = marker and _awaited(marker, base, files, lister)
        if date == day and not files:
            raise NoInput(
                f"no input matches {pattern}, or only empty files: check `source.path` and the date"
            )
        if date == day and awaited:
            raise NoInput(f"{awaited} is not there yet, and `source.marker` waits for it")
        if not awaited:
            filed = date if with_date(template, date) != template else None
            found |= {place: (entry, filed) for place, entry in files.items()}
        bases.append(f"/{base.path}")
    root = posixpath.commonpath(bases)
    inputs = [
        InputFile(
            place,
            posixpath.relpath(f"/{place.path}", root),
            entry["size"],
            str(next((entry[key] for key in _VERSION_KEYS if key in entry), "")),
            *_kind(place, source),
            filed,
        )
        for place, (entry, filed) in sorted(found.items(), key=lambda item: item[0].path)
    ]
    _refuse_tables({file.place.parent for file in inputs if file.format == "parquet"}, lister)
    return inputs


def filing_dates(source: Source, day: Day) -> list[Day]:
    """The dates under which the day's events may be filed."""
    if day is None or not (source.day and source.has_dated_location):
        return [day]
    # Folders may be dated in another zone than the events, which moves some to either side.
    shift = int(source.timezone != "UTC")
    later = math.ceil(source.lateness / dt.timedelta(days=1))
    return [day + dt.timedelta(days=n) for n in range(-shift, later + shift + 1)]


@contextmanager
def listing_errors(pattern: Place) -> Iterator[None]:
    try:
        with as_os_errors():
            yield
    except OSError as error:
        way = "" if pattern.is_local else ". If only Spark has access, set `source.reader: spark`."
        raise InputError(f"cannot list {pattern}: {error.strerror or error}{way}") from None


def _match(pattern: Place, lister: Lister) -> tuple[Place, Entries]:
    """The folder above any wildcard, and the files that match and are neither hidden nor empty."""
    literal, files = _literal(pattern), lister.files(pattern)
    if files and all(place.path.startswith(f"{literal.path}/") for place in files):
        base = literal
    elif literal in files:
        base = literal.parent
    else:
        fixed = re.split(r"[*?\[]", re.sub(r"\[[*?\[]\]", "_", pattern.path))[0]
        base = Place(pattern.scheme, literal.path[: len(fixed)]).parent
    return base, {
        place: entry
        for place, entry in files.items()
        if entry["size"] and (place == literal or not _is_hidden(place.path[len(base.path) :]))
    }


def _literal(pattern: Place) -> Place:
    return Place(pattern.scheme, re.sub(r"\[([*?\[])\]", r"\1", pattern.path))


def _files_in(fs: Any, near: Place, entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    place = near.found(entry["name"])
    if entry.get("islink") and place.exists():
        entry = fs.info(os.path.realpath(place.path)) | {"name": entry["name"]}
    if entry["type"] != "directory":
        yield entry
        return
    for name, child in place.entries().items():
        if not _is_hidden(name):
            yield from _files_in(fs, near, child)


def _is_hidden(relative: str) -> bool:
    return any(
        part.startswith(".") or (part.startswith("_") and "=" not in part)
        for part in relative.split("/")
    )


def _awaited(marker: str, base: Place, files: Iterable[Place], lister: Lister) -> Place | None:
    """A marker that is missing. One in a folder speaks for all that lies below it."""
    is_marked = functools.cache(lambda folder: lister.exists(folder / marker))
    for folder in sorted({file.parent for file in files}, key=str):
        above = folder
        while not is_marked(above):
            if len(above.path) <= len(base.path):
                return folder / marker
            above = above.parent
    return None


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


def _refuse_tables(folders: set[Place], lister: Lister) -> None:
    """The Parquet files of these table formats still hold deleted and replaced rows."""
    checked: set[Place] = set()
    for folder in folders:
        while folder.path and folder not in checked:
            checked.add(folder)
            if table := _table_format(folder, lister):
                raise InputError(
                    f"{folder} is a table in {table} format, whose Parquet files include deleted "
                    "rows: read it through `source.table` instead of `source.path`"
                )
            folder = folder.parent


def _table_format(folder: Place, lister: Lister) -> str | None:
    with suppress(OSError), as_os_errors():  # Credentials need not reach above the logs.
        for name, table in _TABLE_FOLDERS.items():
            if lister.exists(folder / name):
                return table
        if lister.exists(metadata := folder / "metadata") and lister.names(
            Place(folder.scheme, f"{glob.escape(metadata.path)}/*.metadata.json")
        ):
            return "Iceberg"
    return None

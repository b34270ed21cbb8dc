"""Which files a source names for a day, and which days it has files for."""

import datetime as dt
import functools
import glob
import logging
import os
import posixpath
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.utils import glob_translate

from shardmill.dataset.storage import Location, as_os_errors
from shardmill.dataset.store import OWN_FILE, Day
from shardmill.errors import InputError, PipelineError
from shardmill.kernels.jit import Flags
from shardmill.records.compression import BY_EXTENSION
from shardmill.schema.formats import FORMATS
from shardmill.schema.source import DATE, Source, with_date, with_environment
from shardmill.sources.delta_log import LOG, DeltaTable
from shardmill.sources.delta_partitions import Tests, folder_names, matching, possible_roots
from shardmill.sources.reader import format_named
from shardmill.sources.splits import InputFile

_TABLE_FOLDERS = {LOG: "Delta", ".hoodie": "Hudi"}
_LONGEST_OUTAGE_DAYS = 7
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime")
_UNFINISHED = re.compile(
    r"\.(_copying_|te?mp|inprogress|part|partial|filepart|crdownload)(/|$)", re.IGNORECASE
)
_DIRECTIVE = re.compile(r"%-?([A-Za-z])")
_TEXTS = {"Y": r"\d{4}", "j": r"\d{3}", **dict.fromkeys("ymd", r"\d\d?")}
_NO_KEYS = Source()
_HOLE = "\ue000"  # A character of private use, which no pattern gives a meaning to.

type Entries = dict[Location, dict[str, Any]]
"""Files, each with what fsspec says of it."""
type FileFilter = Callable[[DeltaTable], Flags]
"""Which of a table's files may hold the rows that are wanted."""


class NoInput(InputError):
    """The day's input is not there, or not yet."""


class NoMarker(NoInput):
    """The files are there, but their writer has not said that they are complete."""


class Lister:
    """Looks for files with this process's own credentials."""

    def __init__(self) -> None:
        self._lock, self._latest = threading.Lock(), functools.cache(DeltaTable.latest)
        self._has_log = functools.cache(lambda folder: self.exists(folder / LOG))

    def delta_table(self, folder: Location) -> DeltaTable | None:
        """Always the same version, or a compaction between two listings would double rows."""
        has_log = False
        with suppress(OSError):  # Credentials need not reach above the logs.
            has_log = self._has_log(folder)
        with self._lock:
            return self._latest(folder) if has_log else None

    def exists(self, location: Location) -> bool:
        return location.exists()

    def names(self, pattern: Location) -> list[Location]:
        """The files and folders that match."""
        return [pattern.found(name.rstrip("/")) for name in pattern.fs.glob(str(pattern))]

    def files(self, pattern: Location) -> Entries:
        """The files that match, or that lie in a folder that matches."""
        fs, literal = pattern.fs, _literal(pattern)
        if literal.exists():
            matches = [fs.info(str(literal))]
        else:
            is_pattern = glob.has_magic(pattern.path)
            matches = list(fs.glob(str(pattern), detail=True).values()) if is_pattern else []
        entries = (file for entry in matches for file in _files_in(fs, pattern, entry, set()))
        return {pattern.found(entry["name"]): entry for entry in entries}


def list_inputs(
    source: Source,
    day: Day,
    output: Location | None = None,
    lister: Lister | None = None,
    may_hold: FileFilter | None = None,
) -> list[InputFile]:
    """The files that may hold the day's rows, by path. Those of `output` are never input."""
    lister = lister or Lister()

    def is_ours(location: Location) -> bool:
        inside = location.uri.removeprefix(f"{output.uri}/") if output else location.uri
        return inside != location.uri and bool(OWN_FILE.match(inside))

    found: dict[Location, tuple[dict[str, Any], Day]] = {}
    bases, absent = [], None
    for date, template in product(source.filing_dates(day), source.path):
        pattern = Location.of(with_date(with_environment(template), date))
        marker = with_date(source.marker or "", date)
        with _listing_errors(pattern):
            base, matched = _find(source, template, date, lister, may_hold)
            files = {
                location: entry
                for location, entry in matched.items()
                if not is_ours(location) and location.name != marker
            }
            awaited = marker and _awaited(marker, base, files, lister)
        if not files and any(map(is_ours, matched)):
            raise PipelineError(
                f"{pattern} holds only files of the dataset at {output}, which are never its "
                "input: give `output.path` a folder of its own"
            )
        if date == day and not files:
            absent = absent or pattern
        if date == day and awaited:
            raise NoMarker(f"{awaited} is not there yet, and `source.marker` waits for it")
        if not awaited:
            filed = date if any(map(DATE.search, [template, *source.partition.values()])) else None
            found |= {location: (entry, filed) for location, entry in files.items()}
        bases.append(f"/{base.path}")
    # After an outage, all of a day's events may be filed under later dates.
    dates = {filed for _, filed in found.values() if filed}
    is_filed_later = day and dates and day not in dates and max(dates) > day and not source.marker
    if absent and not (day and is_filed_later and _had_logs_before(source, day, lister)):
        if is_delta(source, day, lister):
            raise NoInput(f"{absent} holds no rows{f' for {day}' if day else ''}")
        raise NoInput(
            f"no input matches {absent}, or only empty files: check `source.path` and the date"
        )
    root = posixpath.commonpath(bases)
    locations = _each_once(found)
    plain = [location for location in locations if "delta" not in found[location][0]]
    if 0 < len(plain) < len(locations):
        raise PipelineError("`source.path` names a Delta table and other files: give one kind")
    _refuse_tables([location for location in plain if _may_be_table(location, source)], lister)
    return [_input_file(at, *found[at], root, source) for at in locations]


def is_delta(source: Source, day: Day, lister: Lister) -> bool:
    return any(_delta(source, with_date(path, day), day, lister) for path in source.path)


def filed_dates(source: Source, lister: Lister) -> set[dt.date]:
    """The dates that some path fits."""
    dates: set[dt.date] = set()
    for path in source.path:
        if delta := _delta(source, path, None, lister):
            dates.update(_partition_dates(*delta, source.timezone))
        else:
            dates.update(_dates(with_environment(path), lister.names))
    return dates


def _delta(source: Source, path: str, day: Day, lister: Lister) -> tuple[DeltaTable, Tests] | None:
    """The table that a path names all or some partitions of."""
    pattern = Location.of(with_environment(path))
    for folder, tests in possible_roots(pattern):
        is_fixed = not DATE.search(folder.path) and "*" not in folder.path.replace("[*]", "")
        with _listing_errors(pattern):
            if is_fixed and (table := lister.delta_table(_literal(folder))):
                return table, tests + [(k, with_date(v, day)) for k, v in source.partition.items()]
    return None


def _find(
    source: Source, template: str, day: Day, lister: Lister, may_hold: FileFilter | None = None
) -> tuple[Location, Entries]:
    """As `_match`, but a Delta table's files come from its log."""
    if delta := _delta(source, with_date(template, day), day, lister):
        table, tests = delta
        is_wanted = matching(table, tests, source.timezone)
        return table.root, table.entries(is_wanted & may_hold(table) if may_hold else is_wanted)
    base, files = _match(Location.of(with_date(with_environment(template), day)), lister)
    if files and source.partition:
        _refuse_tables(files, lister)
        raise PipelineError(
            "`partition` picks rows of a `table` or of a Delta folder; for files, put {date} in "
            "`path`"
        )
    return base, files


def _partition_dates(table: DeltaTable, tests: Tests, timezone: str) -> list[dt.date]:
    if not (dated := [(key, text) for key, text in tests if DATE.search(text)]):
        return []
    keys, texts = zip(*dated, strict=True)
    # A time at midnight matches its bare date.
    names = folder_names(table, list(keys), timezone)
    names += [name.replace(" 00:00:00", "") for name in names]
    return _dates("/".join(["", *texts]), lambda _: [Location("file", f"/{n}") for n in names])


def _dates(template: str, names: Callable[[Location], list[Location]]) -> list[dt.date]:
    directives: list[str] = []

    def with_holes(match: re.Match[str]) -> str:
        format_ = (match[1] or "%F").replace("%F", "%Y-%m-%d")
        directives.extend(_DIRECTIVE.findall(format_))
        return _DIRECTIVE.sub(_HOLE, format_)

    holed = DATE.sub(with_holes, template)
    if not directives:
        return []
    # What lies below the last dated folder tells nothing, and may be a great many files.
    shape = Location.of(re.sub(f"/[^{_HOLE}]*$", "", holed))
    groups = (f"({_TEXTS.get(directive, '[^/]+?')})" for directive in directives)
    regex = glob_translate(shape.path).removesuffix(r"\Z").removesuffix(r"\z")
    regex = re.sub(_HOLE, lambda _: next(groups), regex) + "(?:/|$)"
    pattern = Location(shape.scheme, re.sub(rf"[*{_HOLE}]*{_HOLE}\**", "*", shape.path))
    with _listing_errors(pattern):
        matches = [re.match(regex, location.path) for location in names(pattern)]
    dates = []
    for match in filter(None, matches):
        texts = dict(zip(directives, match.groups(), strict=True))
        with suppress(ValueError):
            format_ = " ".join(f"%{directive}" for directive in texts)
            dates.append(dt.datetime.strptime(" ".join(texts.values()), format_).date())
    return dates


def _had_logs_before(source: Source, day: dt.date, lister: Lister) -> bool:
    """Tells an outage from the time before the logs began, which no run should have to read for."""
    for back, template in product(range(1, _LONGEST_OUTAGE_DAYS + 1), source.path):
        date = day - dt.timedelta(back)
        with _listing_errors(Location.of(with_date(with_environment(template), date))):
            if _find(source, template, date, lister)[1]:
                return True
    return False


@contextmanager
def _listing_errors(pattern: Location) -> Iterator[None]:
    try:
        with as_os_errors():
            yield
    except OSError as error:
        way = "" if pattern.is_local else ". If only Spark has access, set `source.reader: spark`."
        raise InputError(f"cannot list {pattern}: {error.strerror or error}{way}") from None


def _match(pattern: Location, lister: Lister) -> tuple[Location, Entries]:
    """The folder above any wildcard, and the files that match and are neither hidden nor empty."""
    literal, files = _literal(pattern), lister.files(pattern)
    if files and all(location.path.startswith(f"{literal.path}/") for location in files):
        base = literal
    elif literal in files:
        base = literal.parent
    else:
        fixed = re.split(r"[*?\[]", re.sub(r"\[[*?\[]\]", "_", pattern.path))[0]
        base = Location(pattern.scheme, literal.path[: len(fixed)]).parent
    below = {
        location: "" if location == literal else location.path[len(base.path) :]
        for location, entry in files.items()
        if entry["size"]
    }
    visible = [location for location, path in below.items() if not _is_hidden(path)]
    is_wanted = _UNFINISHED.search(pattern.path[len(base.path) :])
    unfinished = {p for p in visible if not is_wanted and _is_unfinished(below[p])}
    if unfinished:
        _say_unfinished(min(map(str, unfinished)), len(unfinished))
    return base, {location: files[location] for location in visible if location not in unfinished}


def _is_unfinished(relative: str) -> bool:
    """A `key=value` folder's value may end in anything."""
    return bool(_UNFINISHED.search(re.sub(r"=[^/]*/", "=/", relative)))


@functools.cache
def _say_unfinished(first: str, count: int) -> None:
    others = f" and {count - 1:,} more" if count > 1 else ""
    logging.getLogger("shardmill").warning(
        "Passing over %s%s: the name says that it is still being written.", first, others
    )


def _each_once(locations: Iterable[Location]) -> list[Location]:
    """In order. Of the names that links give to one file, its own is preferred."""
    real_folder, chosen = functools.cache(os.path.realpath), {}
    for location in sorted(locations, key=lambda location: location.path):
        real = location.uri
        if location.is_local:
            real = f"{real_folder(location.parent.path)}/{location.name}"
            real = os.path.realpath(real) if Path(real).is_symlink() else real
        if real not in chosen or location.path == real:
            chosen[real] = location
    return sorted(chosen.values(), key=lambda location: location.path)


def _literal(pattern: Location) -> Location:
    return Location(pattern.scheme, re.sub(r"\[([*?\[])\]", r"\1", pattern.path))


def _files_in(
    fs: Any, near: Location, entry: dict[str, Any], above: set[str]
) -> Iterator[dict[str, Any]]:
    """`above` has the real paths of the folders on the way, which a link may lead back to."""
    location = near.found(entry["name"])
    if entry.get("islink") and location.exists():
        entry = fs.info(os.path.realpath(location.path)) | {"name": entry["name"]}
    if entry["type"] != "directory":
        yield entry
        return
    real = os.path.realpath(location.path) if location.is_local else location.path
    if any(f"{folder}/".startswith(f"{real.rstrip('/')}/") for folder in above):
        return
    for name, child in location.entries().items():
        if not _is_hidden(name):
            yield from _files_in(fs, near, child, above | {real})


def _is_hidden(relative: str) -> bool:
    return any(
        part.startswith(".") or (part.startswith("_") and "=" not in part)
        for part in relative.split("/")
    )


def _awaited(
    marker: str, base: Location, files: Iterable[Location], lister: Lister
) -> Location | None:
    """A marker that is missing. One in a folder speaks for all that lies below it."""
    is_marked = functools.cache(lambda folder: lister.exists(folder / marker))
    for folder in sorted({file.parent for file in files}, key=str):
        above = folder
        while not is_marked(above):
            if len(above.path) <= len(base.path):
                return folder / marker
            above = above.parent
    return None


def _input_file(
    location: Location, entry: dict[str, Any], filed: Day, root: str, source: Source
) -> InputFile:
    relative = posixpath.relpath(f"/{location.path}", root)
    version = str(next((entry[key] for key in _VERSION_KEYS if key in entry), ""))
    if "delta" in entry:
        file = InputFile(location, relative, entry["size"], version, "parquet", "none", filed)
        return file._replace(is_packed=True, given=entry["given"], delta=entry["delta"])
    if (format_ := source.format_name(location.name)) is None:
        *others, last = FORMATS
        raise InputError(
            f"the name of {location} does not tell its format: set `source.format` to "
            f"{', '.join(others)} or {last}, or narrow `source.path` to leave the file out"
        )
    extension = PurePosixPath(location.name.lower()).suffix
    # As in `x.parquet.snappy`, some writers name the codec that the format uses inside.
    is_inner = extension in (".snappy", ".lz4") and format_named(format_).is_compressed
    compression = source.compression or (
        "none" if is_inner else BY_EXTENSION.get(extension, "none")
    )
    is_transcoded = entry.get("contentEncoding") == "gzip"
    return InputFile(
        location,
        relative,
        entry["size"],
        version,
        format_,
        "none" if is_transcoded and compression == "gzip" else compression,
        filed,
        is_transcoded,
        is_packed=compression != "none" or is_transcoded or format_named(format_).is_compressed,
    )


def _may_be_table(file: Location, source: Source) -> bool:
    """A `format` may be a caller's guess, so the name counts too."""
    names = {source.format_name(file.name), _NO_KEYS.format_name(file.name)}
    return any(name and format_named(name).may_be_table for name in names)


def _refuse_tables(files: Collection[Location], lister: Lister) -> None:
    """The data files of these table formats still hold deleted and replaced rows."""
    checked: set[Location] = set()
    folders = {file.parent for file in files}
    folders |= {Location("file", os.path.realpath(f.path)).parent for f in files if f.is_local}
    for folder in folders:
        while folder.path and folder not in checked:
            checked.add(folder)
            if table := _table_format(folder, lister):
                way = "give just that folder as `source.path`, without `reader: spark`, or "
                raise InputError(
                    f"{folder} is a table in {table} format, whose data files include deleted "
                    f"rows: {way * (table == 'Delta')}read it through `source.table`"
                )
            folder = folder.parent


def _table_format(folder: Location, lister: Lister) -> str | None:
    with suppress(OSError), as_os_errors():  # Credentials need not reach above the logs.
        for name, table in _TABLE_FOLDERS.items():
            if lister.exists(folder / name):
                return table
        if lister.exists(metadata := folder / "metadata") and lister.names(
            Location(folder.scheme, f"{glob.escape(metadata.path)}/*.metadata.json")
        ):
            return "Iceberg"
    return None

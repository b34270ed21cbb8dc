"""Where a pipeline's rows come from."""

import codecs
import datetime as dt
import math
import os
import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

from shardmill.errors import PipelineError, suggest
from shardmill.schema.feature import Column, Text
from shardmill.schema.formats import FORMATS
from shardmill.schema.model import Model, Several

DATE = re.compile(r"\{date(?::([^}]*))?\}")
THOUSANDS = {",": ",", ".": r"\.", " ": "[ \u00a0\u202f]", "'": "['\u2019]"}
"""A pattern for each value of `thousands`, with the look-alikes that spreadsheets write."""
_SECONDS = {"m": 60, "h": 3600, "d": 86400}
_DAY = dt.timedelta(days=1)
_LONGEST_SEPARATOR = 64
MOST_DAYS = 366
"""How far a day may look back or ahead."""
_FORMATS_OF_KEYS = {
    "pattern": ("regex",),
    "records": ("json",),
    "escape": ("csv", "tsv"),
    "min_fields": ("csv", "tsv"),
}


def with_date(template: str, date: dt.date | None) -> str:
    """Fill in `{date}` and `{date:%Y%m%d}`."""
    if date is None:
        return template
    return DATE.sub(lambda match: date.strftime(match[1] or "%Y-%m-%d"), template)


def with_environment(path: str) -> str:
    """Fill in `${NAME}`."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise PipelineError(f"'{path}' uses the environment variable {match[1]}: set it")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, path)


def grouped(mark: str) -> str:
    """A pattern for the whole part of a number that has such marks, in India's places too."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:(?:{mark}\d{{3}})+|(?:{mark}\d\d)+{mark}\d{{3}})"


def check_scheme(path: str) -> str:
    """To Python, `hdfs:/logs` is a folder named `hdfs:` on the local disk."""
    if (match := re.match(r"([A-Za-z][\w+.-]+):/(?!/)(.*)", path)) and match[1] != "file":
        scheme, rest = match.groups()
        ways = {"dbfs": f"/dbfs/{rest}", "hdfs": f"hdfs:///{rest}"}
        raise PipelineError(
            f"'{path}' is neither a local path nor a URI: write "
            f"{ways.get(scheme, f'{scheme}://{rest}')}, and in Python as text, not as a Path"
        )
    return path


def _refuse_credentials(path: str) -> str:
    if re.match(r"\w+://[^/@]*:[^/@]*@", path):
        raise ValueError("a path must not hold credentials: give them through the environment")
    return path


def _duration(given: Any) -> Any:
    if not isinstance(given, str | int):
        return given
    match = re.fullmatch(r"(\d+) ?(m|h|d)(?:inutes?|ours?|ays?)?", str(given))
    if match is None:
        raise ValueError("give a duration with its unit, such as 30m, 6h or 2d")
    return dt.timedelta(seconds=int(match[1]) * _SECONDS[match[2]])


def _as_written(duration: dt.timedelta) -> str:
    """In the largest unit that fits, and in whole minutes."""
    seconds = math.ceil(duration.total_seconds() / 60) * 60
    unit = next(unit for unit in "dhm" if not seconds % _SECONDS[unit])
    return f"{seconds // _SECONDS[unit]}{unit}"


type PathText = Annotated[
    str,
    BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path),
    AfterValidator(_refuse_credentials),
    AfterValidator(check_scheme),
]
type Duration = Annotated[dt.timedelta, BeforeValidator(_duration), PlainSerializer(_as_written)]


class Explode(Model):
    """Makes a row of each element of a list. Several lists go side by side."""

    column: Several[Annotated[str, Field(min_length=1)]] = Field(min_length=1)
    position: str | None = Field(None, min_length=1)
    """The name of a new column that numbers a row's elements from 0."""
    separator: str | None = Field(None, min_length=1)
    """For a list that is written as one text."""

    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str | list) else given


class Source(Model):
    """Files, or a Spark table or query. With none, it describes a DataFrame given to `write`."""

    path: Several[PathText] = ()
    table: str | None = None
    partition: dict[str, Text] = {}
    query: str | None = Field(None, min_length=1)
    format: str | None = None
    compression: Literal["none", "gzip", "zlib", "zstd", "bz2", "xz", "lz4", "snappy"] | None = None
    """Of all the files. Without it, each file's name tells."""
    reader: Literal["native", "spark"] = "native"
    types: dict[str, Column] = {}
    also: dict[str, SideInput] = {}
    explode: Explode | None = None

    encoding: str = "utf-8"
    columns: tuple[Text, ...] = ()
    separator: str | None = None
    quoting: bool | None = None
    escape: str | None = None
    multiline: bool = True
    min_fields: int | None = Field(None, ge=1)
    """How many fields a row must have, if it may leave out the header's last."""
    decimal: Literal[".", ","] = "."
    thousands: Literal[",", ".", " ", "'"] | None = None
    pattern: str | None = None
    records: str | None = Field(None, min_length=1)

    timezone: str = "UTC"
    day: str | None = None
    lateness: Duration = dt.timedelta(0)
    marker: str | None = None

    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | list | os.PathLike) else given

    @property
    def is_in_catalog(self) -> bool:
        """Whether Spark finds the rows, by a table's name or with a query."""
        return bool(self.table or self.query)

    @property
    def has_dated_location(self) -> bool:
        texts = (*self.path, *self.partition.values(), self.query or "")
        return any(DATE.search(text) for text in texts)

    @property
    def is_dated(self) -> bool:
        return self.has_dated_location or self.day is not None

    @property
    def filing_range(self) -> tuple[int, int]:
        """How many days before and after its own an event may be filed."""
        # Folders may be dated in another zone than the events, which moves some to either side.
        shift = int(self.timezone != "UTC")
        return shift, shift + math.ceil(self.lateness / _DAY)

    def filing_dates(self, day: dt.date | None) -> list[dt.date | None]:
        """The dates under which the day's events may be filed."""
        if day is None or not (self.day and self.has_dated_location):
            return [day]
        before, after = self.filing_range
        return [day + n * _DAY for n in range(-before, after + 1)]

    def last_complete_day(self, moment: dt.datetime) -> dt.date:
        """The last day that has ended in this time zone, and whose late events are in."""
        return (moment - self.lateness).astimezone(ZoneInfo(self.timezone)).date() - _DAY

    def describe(self, date: dt.date | None) -> str:
        return "the query" if self.query else with_date(self.table or ", ".join(self.path), date)

    def format_name(self, path: str) -> str | None:
        """The format of one of the source's files, if the keys or its name tell it."""
        known = {suffix: name for name, (_, *suffixes) in FORMATS.items() for suffix in suffixes}
        suffixes = PurePosixPath(path.rpartition("/")[2].lower()).suffixes
        # TensorFlow's writers put the shard's number after the extension.
        names = [name for suffix in suffixes if (name := known.get(suffix.partition("-")[0]))]
        return self._declared_format or (names[-1] if names else None)

    @property
    def _declared_format(self) -> str | None:
        return self.format or ("regex" if self.pattern else "json" if self.records else None)

    @field_validator("format", mode="before")
    @classmethod
    def _check_format(cls, name: Any) -> Any:
        if name not in (None, *FORMATS):
            hint = suggest(str(name), FORMATS)
            raise ValueError(f"'{name}' is not one of {', '.join(FORMATS)}.{hint}")
        return name

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, separator: str | None) -> str | None:
        if separator is not None and not re.fullmatch(r'[^"\r\n]+', separator):
            raise ValueError('give some text with neither " nor a line break in it')
        if len(separator or "") > _LONGEST_SEPARATOR:
            raise ValueError(f"give at most {_LONGEST_SEPARATOR} characters")
        if re.fullmatch(r"\\(t|x[\da-fA-F]{2}|u[\da-fA-F]{4}|\d{3})", separator or ""):
            raise ValueError(
                f"{separator} is a backslash and plain text here: for the character, write it in "
                'double quotes, as "\\t" or "\\x01"'
            )
        return separator

    @field_validator("escape")
    @classmethod
    def _check_escape(cls, escape: str | None) -> str | None:
        if escape is not None and not re.fullmatch(r"[!-~]", escape):
            raise ValueError("give one ASCII character, such as '\\' for the files of Spark")
        return escape

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            return codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding; try utf-16 or cp1252") from None

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, zone: str) -> str:
        try:
            return ZoneInfo(zone).key
        except KeyError, ValueError, OSError:
            hint = suggest(zone, available_timezones())
            raise ValueError(f"'{zone}' is not a time zone name.{hint}") from None

    @model_validator(mode="after")
    def _check_combination(self) -> Source:
        if (
            len(given := [f"`{key}`" for key in ("path", "table", "query") if getattr(self, key)])
            > 1
        ):
            raise ValueError(f"give {given[0]} or {given[1]}, not both")
        if self.partition and not (self.table or self.path):
            raise ValueError("`partition` picks rows of a `table` or of a Delta folder")
        if self.format == "regex" and not self.pattern:
            raise ValueError("`format: regex` needs a `pattern` with named groups")
        for key, formats in _FORMATS_OF_KEYS.items():
            # A name may tell the wrong format, so only the keys are held against each other.
            is_other = self.is_in_catalog or self._declared_format not in (None, *formats)
            if getattr(self, key) and is_other:
                raise ValueError(f"`{key}` is for `format: {'` or `'.join(formats)}`")
        if self.escape and self.quoting is False:
            raise ValueError("`escape` works inside quoted fields: leave out `quoting: false`")
        if self.escape and self.escape in (self.separator or ",;|"):
            raise ValueError("`escape` must not be a part of the separator")
        if self.thousands == self.decimal:
            raise ValueError("`thousands` and `decimal` must differ: set both")
        if self.lateness and not (self.day or isinstance(self, SideInput)):
            raise ValueError("`lateness` needs `day`, the column that gives an event's time")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("`columns` names a column twice")
        return self


class SideInput(Source):
    """More rows for a `join` or a `transform`, from the day being built and those around it."""

    days_before: int = Field(0, ge=0, le=MOST_DAYS)
    days_after: int = Field(0, ge=0, le=MOST_DAYS)

    @property
    def joined_types(self) -> dict[str, Column]:
        """A list of structs is for a transform alone."""
        return {name: column for name, column in self.types.items() if "[]" not in name}

    @property
    def day_offsets(self) -> range:
        return range(-self.days_before, self.days_after + 1)

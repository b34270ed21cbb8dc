"""The JSON files that describe a dataset. docs/format.md specifies them."""

import datetime as dt
import json
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from shardmill.dataset.storage import Location
from shardmill.errors import DatasetError
from shardmill.schema.evolution import Definition
from shardmill.schema.pipeline import Compression, SplitName

FORMAT_VERSION = 2
"""The highest that can be read. A file has the lowest that describes it, for older readers."""
type FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


class Document(_Frozen):
    format_version: int = 1

    @classmethod
    def parse(cls, content: bytes, location: Location) -> Self:
        version = FORMAT_VERSION
        try:
            document = cls.model_validate_json(content)
            version = document.format_version
            if version <= FORMAT_VERSION:
                return document
        except ValidationError:
            version = _version_of(content)
        if version > FORMAT_VERSION:
            raise DatasetError(
                f"{location} has format version {version}: upgrade shardmill to read it"
            )
        raise DatasetError(
            f"{location} is damaged: restore it, or delete it and build its day again"
        )

    def to_json(self) -> bytes:
        return self.model_dump_json(by_alias=True).encode()


def _version_of(content: bytes) -> int:
    try:
        return int(json.loads(content)["format_version"])
    except ValueError, KeyError, TypeError:
        return 0


class StoredDefinition(Document):
    definition: Definition
    name: str | None = None
    """Of the pipeline. That of the last definition owns the dataset."""

    def to_json(self) -> bytes:
        keys = self.model_dump(exclude={"definition"}) | {"definition": self.definition.to_dict()}
        splits = self.definition.splits
        is_newer = self.definition.stored.nullable or (splits and splits.column)
        keys["format_version"] = 2 if is_newer else 1
        return json.dumps(keys, indent=1, default=str).encode()


class ShardEntry(_Frozen):
    name: FileName
    rows: NonNegativeInt
    bytes: NonNegativeInt
    checksum: int


class Matches(_Frozen):
    """Of the rows that were neither filtered nor rejected, how many a join found a match for."""

    rows: int = 0
    matched: int = 0

    @property
    def rate(self) -> float:
        return self.matched / max(self.rows, 1)

    def __add__(self, other: Matches) -> Matches:
        return Matches(rows=self.rows + other.rows, matched=self.matched + other.matched)


class Accounts(_Frozen):
    """Where the rows went: read = written + filtered + rejected + what each step removed."""

    read: int = 0
    written: int = 0
    filtered: int = 0
    rejected: int = 0
    removed: dict[str, int] = {}
    joins: dict[str, Matches] = {}

    @property
    def balances(self) -> bool:
        return self.read == self.written + self.filtered + self.rejected + sum(
            self.removed.values()
        )

    def __add__(self, other: Accounts) -> Accounts:
        steps, joins, none = self.removed | other.removed, self.joins | other.joins, Matches()
        return Accounts(
            read=self.read + other.read,
            written=self.written + other.written,
            filtered=self.filtered + other.filtered,
            rejected=self.rejected + other.rejected,
            removed={s: self.removed.get(s, 0) + other.removed.get(s, 0) for s in steps},
            joins={j: self.joins.get(j, none) + other.joins.get(j, none) for j in joins},
        )

    def __str__(self) -> str:
        counts = self.model_dump(exclude={"removed", "joins"})
        counts |= {f"removed by {step}": count for step, count in self.removed.items()}
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())


class Manifest(Document):
    """One build of one day. Writing it is what makes the day visible."""

    name: str
    day: dt.date | None
    run: FileName
    started: dt.datetime
    published: dt.datetime
    definition: int
    fingerprint: dict[str, str]
    """A digest of each part of the input. A DataFrame has no identity, and so no parts."""
    writer: str
    seed: int
    compression: Compression
    rows: Accounts
    splits: dict[SplitName, list[ShardEntry]]

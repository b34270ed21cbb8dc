"""The JSON files that describe a dataset. docs/format.md specifies them."""

import datetime as dt
import json
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from shardmill.dataset.storage import Location
from shardmill.errors import DatasetError
from shardmill.schema.evolution import Definition
from shardmill.schema.pipeline import Compression, SplitName

FORMAT_VERSION = 3
"""The highest that can be read. A file has the lowest that describes it, for older readers."""
type FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


class Document(_Frozen):
    REPAIR: ClassVar[str] = "restore it, or delete it and build its day again"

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
        raise DatasetError(f"{location} is damaged: {cls.REPAIR}")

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
        keys["format_version"] = _lowest_version(self.definition)
        return json.dumps(keys, indent=1, default=str).encode()


def _lowest_version(definition: Definition) -> int:
    features, splits = definition.stored.features.values(), definition.splits
    has_steps = definition.join or definition.aggregates or definition.explode
    if has_steps or any(feature.vocabulary for feature in features):
        return 3
    return 2 if definition.stored.nullable or (splits and splits.column) else 1


class Commit(Document):
    """One change to a dataset. Creating it is what makes the change visible."""

    REPAIR = "restore it from a backup, or delete it"

    id: str
    time: AwareDatetime
    """Later than that of the commit before, even if the writer's clock is behind."""
    vocabulary: NonNegativeInt
    files: dict[Annotated[str, Field(pattern=r"^(manifests|backfills)/\w[\w.-]*$")], str | None]
    """The text of each file to create, and None for one to remove. Emptied once that is done."""


@dataclass(frozen=True, slots=True)
class ShardEntry:
    """Not a model, since a dataset has so many that making models would double its opening."""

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
        for step, count in self.removed.items():
            is_added = step == "explode" and count < 0
            counts |= {f"added by {step}": -count} if is_added else {f"removed by {step}": count}
        rates = (f"{join} matched {matches.rate:.1%}" for join, matches in self.joins.items())
        return ", ".join([*(f"{count:,} {name}" for name, count in counts.items()), *rates])


class Times(Document):
    """When a manifest was published. It is much quicker to read than all of it."""

    published: AwareDatetime
    committed: AwareDatetime | None = None
    """The time of its commit. There is none while it waits, nor if an older release wrote it."""
    first_committed: AwareDatetime | None = None
    """That of the day's first manifest, which `vacuum` may have removed."""

    @property
    def time(self) -> dt.datetime:
        """From when on readers saw it."""
        return self.committed or self.published


class Manifest(Times):
    """One build of one day, or the note that the day was dropped."""

    name: str
    day: dt.date | None
    run: FileName
    started: dt.datetime
    definition: int
    fingerprint: dict[str, str]
    """A digest of each part of the input. A DataFrame has no identity, and so no parts."""
    writer: str
    seed: int
    compression: Compression
    rows: Accounts
    splits: dict[SplitName, list[ShardEntry]]
    logic: FileName | None = None
    """The name of the file in logic/ that says what built the day. Older builds have none."""
    tables: dict[str, str] = {}
    """A checksum of the files of each side input that has no date."""
    forgotten: NonNegativeInt = 0
    """The number of the last file in forgotten/ whose keys the build has left out."""
    dropped: bool = False
    backfill: FileName | None = None
    """Of a build that waits for the other days. Its `definition` is not yet numbered."""

    def to_json(self) -> bytes:
        version = 3 if self.dropped or self.backfill else 1
        return Document.to_json(self.model_copy(update={"format_version": version}))

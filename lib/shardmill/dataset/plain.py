"""A plain folder of TFRecord files: no manifests, only `_schema.json` and `_SUCCESS`."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from shardmill.dataset.manifest import Document
from shardmill.dataset.storage import Location, overlapped
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError
from shardmill.schema.pipeline import Compression
from shardmill.schema.schema import Schema

type Mode = Literal["create", "append", "overwrite", "overwrite_partitions"]

SCHEMA_FILE, SUCCESS, STAGING = "_schema.json", "_SUCCESS", "_temporary"
EXTENSIONS = {"none": ".tfrecord", "gzip": ".tfrecord.gz", "zlib": ".tfrecord.deflate"}
"""The connector's, so that a pattern for its files matches ours."""
_REPLACEABLE = re.compile(
    r"(\.tfrecords?(-\d+-of-\d+)?|^part-[mr]-\d+)(\.(gz|deflate|zlib|snappy|bz2|lz4|zst))?$"
    r"|^\..*\.crc$|^_(SUCCESS$|started_|committed_)"
)
_STARTED = "_started"


class Contents(Document):
    """What `_schema.json` says of a folder's files."""

    stored: Schema | None
    """None for records of plain bytes."""
    compression: Compression = "none"
    partitions: dict[str, str] = {}
    """The Arrow type of each level of `key=value` folders."""
    splits: list[str] = []
    """The folders of an export."""

    @classmethod
    def of(cls, folder: Location) -> Contents | None:
        try:
            return cls.parse((folder / SCHEMA_FILE).read(), folder / SCHEMA_FILE)
        except FileNotFoundError, NotADirectoryError:
            return None

    def to_json(self) -> bytes:
        stored = {"stored": self.stored and self.stored.to_dict()}
        return json.dumps(self.model_dump(exclude={"stored"}) | stored, indent=1).encode()

    @property
    def layout(self) -> dict[str, str]:
        """In words, all that the files of one folder must agree on."""
        stored, partitions = self.stored, ", ".join(map(" ".join, self.partitions.items()))
        return {
            "the record type": stored.record if stored else "ByteArray",
            "the partitioning": partitions or "none",
        } | {
            f"'{name}'": f"{feature.type}{list(feature.shape) or ''}".replace("None", "null")
            + (" in a feature list" if stored.slots(name)[0].stepped else "")
            + (", raw" if feature.encoding else "")
            + ("" if feature.default is None else f" with the default {feature.default!r}")
            for name, feature in (stored.features.items() if stored else ())
            if stored
        }

    def merged(self, other: Contents) -> Contents:
        """For the files of both, which have one layout. What either may lack is nullable."""
        if not (self.stored and other.stored):
            return self
        nullable = {name: other.stored.features[name] for name in other.stored.nullable}
        stored = self.stored.replace(features=self.stored.features | nullable)
        return self.model_copy(update={"stored": stored})


def check_finished(folder: Location) -> None:
    if not (folder / SUCCESS).exists():
        raise DatasetError(
            f"{folder} has no {SUCCESS}, so a write to it is unfinished: wait for it, or write "
            f"the folder again. If you know that it is whole, add an empty {SUCCESS}."
        )


@dataclass(frozen=True)
class FolderWrite:
    """One job's files. They wait in a hidden folder, and only `commit` touches any other file."""

    folder: Location
    contents: Contents
    mode: Mode = "create"
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    @property
    def staging(self) -> Location:
        return self.folder / STAGING / self.id

    def start(self) -> None:
        self.plan()
        (self.staging / _STARTED).write(b"")

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A staged file, which is kept only if it is written whole while the job still runs."""
        file = self.staging / name
        self._check_running()
        try:
            with file.create() as stream:
                yield stream
            self._check_running()
            file.sync()
        except BaseException:
            file.remove_file()
            (self.folder / STAGING).prune()
            raise

    def commit(self, files: Mapping[str, str]) -> None:
        """`files` has the staged name for each path in the folder.

        Old files go only once all new ones are in place, and `_SUCCESS` is absent in between.
        """
        contents, old = self.plan()
        if self.mode == "overwrite_partitions":
            folders = {path.rpartition("/")[0] for path in files}
            old = [path for path in old if path.rpartition("/")[0] in folders]
        marks = [self.folder / SCHEMA_FILE, self.folder / SUCCESS]
        before = {mark: mark.read() for mark in marks if mark.exists()}
        targets = {self.folder / path: self.staging / name for path, name in files.items()}
        try:
            (self.folder / SUCCESS).remove_file()
            if contents:
                (self.folder / SCHEMA_FILE).write(contents.to_json())
            for folder in (parents := {target.parent for target in targets}):
                folder.make_folder()
            overlapped(lambda target: targets[target].move_to(target), targets)
            overlapped(Location.sync, parents)
        except BaseException:
            overlapped(Location.remove_file, [*targets, *(m for m in marks if m not in before)])
            for mark, content in before.items():
                mark.write(content)
            raise
        if self.mode.startswith("overwrite"):
            overlapped(Location.remove_file, (self.folder / path for path in old))
        if self.mode == "overwrite":
            (self.folder / STAGING).remove()  # Also what jobs left whose driver was killed.
        self.clean_up()
        (self.folder / SUCCESS).write(b"")

    def clean_up(self) -> None:
        (self.staging / _STARTED).remove_file()  # First, so that a late task takes its file back.
        self.staging.remove()
        self.folder.prune()

    def _check_running(self) -> None:
        if not (self.staging / _STARTED).exists():
            raise DatasetError(
                f"this task cannot see {self.staging}: either the job is over, or the executors "
                "have other disks than the driver. Give a URI that all reach, such as hdfs:// "
                "or s3://."
            )

    def plan(self) -> tuple[Contents | None, list[str]]:
        """What `_schema.json` is to say, and what an overwrite removes. Raises if it may not be.

        Beside another tool's records it says nothing, since they may hold more.
        """
        _refuse_datasets(self.folder)
        paths = existing_files(self.folder)
        if paths and self.mode == "create":
            raise DatasetError(f"{self.folder} is there already, with {paths[0]} in it")
        old = [path for path in paths if path != SUCCESS and _is_replaceable(path)]
        others = (path for path in paths if not (_is_replaceable(path) or _is_hidden(path)))
        if foreign := next(others, None):
            raise DatasetError(
                f"{self.folder} holds {foreign}, which is not named as a TFRecord file: move it "
                "away, or write to a folder of its own"
            )
        if self.mode in ("create", "overwrite"):
            return self.contents, old
        if (there := Contents.of(self.folder)) is None:
            return (self.contents if all(map(_is_hidden, old)) else None), old
        check_finished(self.folder)
        self.check_same(*(c.layout | {"the codec": c.compression} for c in (there, self.contents)))
        return there.merged(self.contents), old

    def check_same(self, there: Mapping[str, str], here: Mapping[str, str]) -> None:
        if clashes := [
            f"{what} is {there.get(what, 'absent')} there and {here.get(what, 'absent')} here"
            for what in {**there, **here}
            if there.get(what) != here.get(what)
        ]:
            raise DatasetError(
                f"cannot add to {self.folder}: {'; '.join(clashes)}. Make them the same, write "
                "to another folder, or overwrite all of this one."
            )


def existing_files(folder: Location) -> list[str]:
    """By relative path. What unfinished jobs have staged does not count."""
    if folder.exists() and not folder.fs.isdir(str(folder)):
        raise DatasetError(f"{folder} is a file: give a folder")
    return sorted(_paths(folder))


def _paths(folder: Location) -> Iterable[str]:
    for name, entry in folder.entries().items():
        if entry["type"] != "directory":
            yield name
        elif name != STAGING:
            yield from (f"{name}/{path}" for path in _paths(folder / name))


def _is_hidden(path: str) -> bool:
    return path.rpartition("/")[2].startswith(("_", "."))


def _is_replaceable(path: str) -> bool:
    """Records and Hadoop's marks, in the folder itself or in `key=value` folders."""
    *folders, name = path.split("/")
    return all("=" in folder for folder in folders) and bool(_REPLACEABLE.search(name))


def _refuse_datasets(folder: Location) -> None:
    above = folder
    while above.path:
        try:
            is_dataset = bool(Store(above.uri).versions())
        except OSError:  # Credentials need not reach above the folder.
            return
        if is_dataset:
            raise DatasetError(
                f"{above} is a shardmill dataset, which only a build may change: "
                "give a folder outside it"
            )
        above = above.parent

"""A place in any file system that fsspec knows."""

import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem

from shardmill.errors import SetupError

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


@dataclass(frozen=True)
class Place:
    """A path and its URI scheme. It holds no connection or credentials, so tasks can carry it."""

    scheme: str
    path: str

    @classmethod
    def of(cls, location: str | os.PathLike[str]) -> "Place":
        text = os.fspath(location)
        scheme, _, rest = text.partition("://") if "://" in text else ("file", "", text)
        if scheme == "file":
            return cls(scheme, LocalFileSystem._strip_protocol(text))
        return cls(scheme, rest.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return self.scheme == "file"

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Place":
        return Place(self.scheme, self.path.rpartition("/")[0])

    @property
    def uri(self) -> str:
        return f"{self.scheme}://{self.path}"

    @property
    def fs(self) -> Any:
        try:
            options = fsspec.get_filesystem_class(self.scheme)._get_kwargs_from_urls(self.uri)
            # Other processes change these folders, so no listing may be remembered.
            return fsspec.filesystem(self.scheme, use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            extra = _EXTRAS.get(self.scheme)
            way = f"in a checkout of shardmill, run pip install '.[{extra}]'" if extra else error
            raise SetupError(f"cannot open {self}: {way}") from None

    def __truediv__(self, name: str) -> "Place":
        return Place(self.scheme, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.uri

    def found(self, listed: str) -> "Place":
        """The place of a name that this one's file system listed."""
        if self.is_local or not listed.startswith("/"):
            return Place(self.scheme, listed)
        return Place(self.scheme, self.path.partition("/")[0] + listed)  # HDFS omits the host.

    def exists(self) -> bool:
        return bool(self.fs.exists(str(self)))

    def open(self) -> BinaryIO:
        return cast(BinaryIO, self.fs.open(str(self), "rb"))

    def create(self) -> BinaryIO:
        self.parent.make_folder()
        return cast(BinaryIO, self.fs.open(str(self), "wb"))

    def read(self) -> bytes:
        return cast(bytes, self.fs.cat_file(str(self)))

    def make_folder(self) -> None:
        if not self._is_object_store:
            self.fs.makedirs(str(self), exist_ok=True)

    def entries(self) -> dict[str, dict[str, Any]]:
        """What the folder holds, by name; nothing if it is absent."""
        try:
            listed = self.fs.ls(str(self), detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry for entry in listed}

    def write(self, content: bytes, *, replace: bool = True) -> None:
        """Make the file appear whole or not at all. Without `replace`, raise FileExistsError."""
        if self._is_object_store:
            self.fs.pipe_file(str(self), content, mode="overwrite" if replace else "create")
            return
        draft = self.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            with draft.create() as stream:
                stream.write(content)
                if self.is_local:
                    stream.flush()
                    os.fsync(stream.fileno())
            if replace:
                draft.move_to(self)
            else:
                draft._link_to(self)
        finally:
            draft.remove()

    def move_to(self, target: "Place") -> None:
        self.fs.mv(str(self), str(target))

    def remove(self) -> None:
        """Delete a file, or a folder with all it holds, if it is there."""
        with suppress(FileNotFoundError):
            self.fs.rm(str(self), recursive=True)

    @property
    def _is_object_store(self) -> bool:
        return bool(self.fs.async_impl)

    def _link_to(self, target: "Place") -> None:
        if self.is_local:
            os.link(self.path, target.path)
        elif target.exists():
            raise FileExistsError(str(target))
        else:
            self.move_to(target)  # HDFS refuses to rename onto an existing file.

"""Files and folders, on any file system that fsspec knows."""

import datetime as dt
import errno
import functools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem

from shardmill.errors import SetupError
from shardmill.schema.source import check_scheme

DRAFT_NAME = r"\.[0-9a-f]{32}\.tmp"
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_CLIENTS = ("aiobotocore", "aiohttp", "botocore", "gcsfs", "google", "s3fs")
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
_NO_SYNC = (errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)  # Of some mounts' folders.
_REQUESTS_AT_ONCE = 32


def overlapped[T, R](request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in order. An object store is slow to answer, but answers many at once."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))


@contextmanager
def as_os_errors() -> Iterator[None]:
    """An object store's client has its own errors for a lost connection or missing keys."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _CLIENTS:
            raise
        raise OSError(errno.EIO, str(error) or type(error).__name__) from error


def _naming_itself[F: Callable[..., Any]](method: F) -> F:
    """Any failure is an OSError that names the file or folder."""

    @functools.wraps(method)
    def call(location: Location, *arguments: Any, **keys: Any) -> Any:
        try:
            with as_os_errors():
                return method(location, *arguments, **keys)
        except OSError as error:
            if error.filename:
                raise
            problem = error.strerror or str(error)
            raise type(error)(error.errno or errno.EIO, problem, str(location)) from error

    return cast(F, call)


@dataclass(frozen=True)
class Location:
    """A path and its URI scheme. It holds no connection or credentials, so tasks can share it."""

    scheme: str
    path: str

    @classmethod
    def of(cls, location: str | os.PathLike[str]) -> Location:
        text = check_scheme(os.fspath(location))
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
    def parent(self) -> Location:
        return Location(self.scheme, self.path.rpartition("/")[0])

    @property
    def uri(self) -> str:
        return f"{self.scheme}://{self.path}"

    @property
    def fs(self) -> Any:
        try:
            options = fsspec.get_filesystem_class(self.scheme)._get_kwargs_from_urls(self.uri)
            # Other processes change these folders, so no listing may be remembered.
            return fsspec.filesystem(self.scheme, use_listings_cache=False, **options)
        except (ImportError, TypeError, ValueError) as error:
            extra = _EXTRAS.get(self.scheme)
            way = f"in a checkout of shardmill, run pip install '.[{extra}]'" if extra else error
            raise SetupError(f"cannot open {self}: {way}") from None

    def __truediv__(self, name: str) -> Location:
        return Location(self.scheme, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.uri

    def found(self, listed: str) -> Location:
        """The file or folder that this one's file system listed under that name."""
        if self.is_local or not listed.startswith("/"):
            return Location(self.scheme, listed)
        return Location(self.scheme, self.path.partition("/")[0] + listed)  # HDFS omits the host.

    @_naming_itself
    def exists(self) -> bool:
        return bool(self.fs.exists(str(self)))

    @_naming_itself
    def modified(self) -> dt.datetime | None:
        """When the file was last written; None if it is absent."""
        with suppress(FileNotFoundError):
            return cast(dt.datetime | None, self.fs.modified(str(self)))
        return None

    @_naming_itself
    def open(self) -> BinaryIO:
        return cast(BinaryIO, self.fs.open(str(self), "rb"))

    def create(self) -> BinaryIO:
        self.parent.make_folder()
        return cast(BinaryIO, self.fs.open(str(self), "wb"))

    @_naming_itself
    def read(self) -> bytes:
        if self.is_local:  # Opening a dataset reads so many files that fsspec's overhead shows.
            return Path(self.path).read_bytes()
        return cast(bytes, self.fs.cat_file(str(self)))

    def make_folder(self) -> None:
        if not self._is_object_store:
            self.fs.makedirs(str(self), exist_ok=True)

    @_naming_itself
    def entries(self) -> dict[str, dict[str, Any]]:
        """What the folder holds, by name; nothing if it is absent."""
        try:
            listed = self.fs.ls(str(self), detail=True)
        except FileNotFoundError, NotADirectoryError:
            return {}
        found = ((self.found(entry["name"].rstrip("/")), entry) for entry in listed)
        return {child.name: entry for child, entry in found if child != self}

    @_naming_itself
    def names(self) -> list[str]:
        """Those of `entries`, sorted. On a disk this is much quicker."""
        try:
            return sorted(os.listdir(self.path) if self.is_local else self.entries())  # noqa: PTH208
        except FileNotFoundError, NotADirectoryError:
            return []

    def files(self) -> dict[str, int]:
        """The size of each file below the folder, by relative path. No link is followed."""
        sizes: dict[str, int] = {}
        for name, entry in self.entries().items():
            if entry["type"] == "directory":
                sizes |= {f"{name}/{path}": size for path, size in (self / name).files().items()}
            elif not entry.get("islink"):
                sizes[name] = entry["size"]
        return sizes

    @_naming_itself
    def write(self, content: bytes, *, replace: bool = True, sync: bool = True) -> None:
        """Make the file appear whole or not at all. Without `replace`, raise FileExistsError.

        A file that need not outlast its run can do without `sync`, which waits for other files too.
        """
        if self._is_object_store:
            self._put(content, replace)
            return
        draft = self.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            with draft.create() as stream:
                stream.write(content)
                if self.is_local and sync:
                    stream.flush()
                    os.fsync(stream.fileno())
            if replace:
                draft.move_to(self)
            else:
                draft._link_to(self)
                self.parent.sync()
                self.parent.parent.sync()
        finally:
            draft.remove_file()

    @_naming_itself
    def sync(self) -> None:
        """Have a local file, or a folder's list of names, outlast a loss of power."""
        if self.is_local:
            try:
                descriptor = os.open(self.path or "/", os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
            except OSError as error:
                if error.errno not in _NO_SYNC:
                    raise

    # An object store's `mv` and `rm` would take * and [ in a path for a pattern.
    @_naming_itself
    def move_to(self, target: Location) -> None:
        if self._is_object_store:
            self.fs.cp_file(str(self), str(target))
            self.remove_file()
        else:
            self.fs.mv(str(self), str(target))

    @_naming_itself
    def copy_to(self, target: Location) -> None:
        """For a file that never changes: a hard link if possible, or a copy within the store."""
        target.parent.make_folder()
        if not self._has_linked(target):
            self.fs.cp_file(str(self), str(target))

    @_naming_itself
    def remove_file(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(str(self))

    @_naming_itself
    def remove(self) -> None:
        """Delete a file, or a folder with all it holds, if it is there."""
        with suppress(FileNotFoundError):
            if self._is_object_store:
                overlapped(Location.remove_file, map(self.found, self.fs.find(str(self))))
            else:
                self.fs.rm(str(self), recursive=True)

    def prune(self) -> None:
        """Delete the folder and the folders in it, as far as they hold no file."""
        if self._is_object_store:
            return
        for name, entry in self.entries().items():
            if entry["type"] == "directory":
                (self / name).prune()
        with suppress(OSError):
            if not self.entries():  # On HDFS, `rmdir` does not mind what the folder holds.
                self.fs.rmdir(str(self))

    @property
    def _is_object_store(self) -> bool:
        return bool(self.fs.async_impl)

    def _put(self, content: bytes, replace: bool) -> None:
        try:
            self.fs.pipe_file(str(self), content, mode="overwrite" if replace else "create")
        except OSError as error:
            # Stores word the refusal of a conditional put in several ways.
            if not replace and self.exists():
                raise FileExistsError(errno.EEXIST, "it is there already") from error
            raise

    def _link_to(self, target: Location) -> None:
        if not self._has_linked(target):
            # HDFS, as Arrow offers it, and FUSE mounts cannot check and rename in one step.
            if target.exists():
                raise FileExistsError(str(target))
            self.move_to(target)

    def _has_linked(self, target: Location) -> bool:
        if self.is_local:
            try:
                os.link(self.path, target.path)
                return True
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
        return False

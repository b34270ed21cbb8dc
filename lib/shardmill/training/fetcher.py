"""A shard's records, from any storage, by a stream that holds no descriptor or connection."""

import io
import shutil
import uuid
from collections import deque
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from shardmill.dataset.selection import Shard
from shardmill.dataset.shard_reader import read_shard
from shardmill.dataset.storage import Location
from shardmill.errors import DatasetError
from shardmill.kernels.arrays import Spans


class Fetcher:
    """Reads shards. With `cache`, it fetches each once: into memory (True), or into a folder."""

    def __init__(self, cache: bool | str) -> None:
        self._in_memory: dict[Shard, bytes] | None = {} if cache is True else None
        self._folder = Location.of(cache) if isinstance(cache, str) else None

    def read(self, shard: Shard, read_bytes: int) -> Iterator[Spans]:
        try:
            yield from read_shard(shard, read_bytes, lambda shard: self._open(shard, read_bytes))
        except DatasetError:
            if not (self._folder and (copy := _copy_of(shard, self._folder)).exists()):
                raise
            copy.remove_file()
            deque(read_shard(shard), maxlen=0)  # Raises if the shard itself is at fault.
            raise DatasetError(
                f"the cached copy {copy} was damaged, and has been removed. The shard itself is "
                "whole, so start again."
            ) from None

    def _open(self, shard: Shard, read_bytes: int) -> BinaryIO:
        if self._in_memory is not None:
            if shard not in self._in_memory:
                self._in_memory[shard] = shard.location.read()
            return io.BytesIO(self._in_memory[shard])
        location = _copied(shard, self._folder) if self._folder else shard.location
        if shard.compression != "none":  # Decompressors read a little at a time.
            return io.BufferedReader(_Ranges(location), read_bytes)
        return cast(BinaryIO, _Ranges(location))


def _copy_of(shard: Shard, folder: Location) -> Location:
    """The copy's name holds the run's, so a day that is built again never meets a stale one."""
    return folder / f"{shard.folder.parent.name}-{shard.split}-{shard.checksum}-{shard.name}"


def _copied(shard: Shard, folder: Location) -> Location:
    copy = _copy_of(shard, folder)
    if copy.exists():
        return copy
    draft = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        with shard.location.open() as source, draft.create() as target:
            shutil.copyfileobj(source, target)
            if target.tell() != shard.bytes:
                return shard.location  # Reading it will tell what is wrong.
        draft.move_to(copy)
    finally:
        draft.remove_file()
    return copy


class _Ranges(io.RawIOBase):
    """Makes a request for each read, so any number of these can be open at once."""

    def __init__(self, location: Location) -> None:
        self._location, self._fs = location, location.fs
        self._at, self._size = 0, self._fs.size(str(location))

    def readable(self) -> bool:
        return True

    def readinto(self, room: Any) -> int:
        start, end = self._at, min(self._at + len(room), self._size)
        if self._location.is_local:  # A copy less, and no new memory to fault in.
            with self._fs.open(self._location.path, "rb") as file:
                file.seek(start)
                self._at += file.readinto(room)
        elif start < end:
            fetched = self._fs.cat_file(str(self._location), start=start, end=end)
            room[: len(fetched)] = fetched
            self._at += len(fetched)
        return self._at - start

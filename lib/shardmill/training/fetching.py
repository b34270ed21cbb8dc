"""A shard's bytes, from any storage, by a stream that holds no descriptor or connection."""

import io
import shutil
import uuid
from typing import Any, BinaryIO, cast

from shardmill.dataset.selection import Shard
from shardmill.dataset.storage import Place


class Fetcher:
    """Opens shards. With `cache`, it fetches each once: into memory (True), or into a folder."""

    def __init__(self, cache: bool | str) -> None:
        self._in_memory: dict[Shard, bytes] | None = {} if cache is True else None
        self._folder = Place.of(cache) if isinstance(cache, str) else None

    def open(self, shard: Shard, read_bytes: int) -> BinaryIO:
        if self._in_memory is not None:
            if shard not in self._in_memory:
                self._in_memory[shard] = shard.place.read()
            return io.BytesIO(self._in_memory[shard])
        place = _copied(shard, self._folder) if self._folder else shard.place
        return cast(BinaryIO, io.BufferedReader(_Ranges(place), read_bytes))


def _copied(shard: Shard, folder: Place) -> Place:
    """The copy's name holds the run's, so a day that is built again never meets a stale one."""
    copy = folder / f"{shard.folder.parent.name}-{shard.split}-{shard.checksum}-{shard.name}"
    if copy.exists():
        return copy
    draft = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        with shard.place.open() as source, draft.create() as target:
            shutil.copyfileobj(source, target)
            if target.tell() != shard.bytes:
                return shard.place  # Reading it will tell what is wrong.
        draft.move_to(copy)
    finally:
        draft.remove()
    return copy


class _Ranges(io.RawIOBase):
    """Each read is a request of its own, so any number of these can be open at once."""

    def __init__(self, place: Place) -> None:
        self._fs, self._path = place.fs, str(place)
        self._position, self._size = 0, self._fs.size(self._path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end == self._position:
            return 0
        content = self._fs.cat_file(self._path, start=self._position, end=end)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

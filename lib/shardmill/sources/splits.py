"""Input files, and how they are cut into splits and packed into tasks."""

import math
import tempfile
from collections.abc import Callable, Mapping
from typing import BinaryIO, NamedTuple, cast
from urllib.parse import unquote

import pyarrow as pa

from shardmill.dataset.storage import Location, as_os_errors
from shardmill.dataset.store import Day
from shardmill.sources.delta_file import DeltaFile

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_LEAST_TASK_BYTES, _MOST_TASK_BYTES = 16 << 20, 128 << 20
_TASKS_WANTED = 16
_OPENING_COST = 256 << 10
_EXPANSION = 4


class InputFile(NamedTuple):
    location: Location
    relative: str
    """The path below the source's fixed folder, which seeds the shuffle of the file's rows."""
    size: int
    version: str
    format: str
    compression: str
    filed: Day = None
    """The date in its path, if the path has one."""
    is_transcoded: bool = False
    """Whether the store decompresses it when it is read, so that `size` is not what comes."""
    is_packed: bool = False
    """Whether it is compressed, as a whole or by its format."""
    given: Mapping[str, pa.Scalar] | None = None
    """The values of its table's partition columns. They replace those of `key=value` folders."""
    delta: DeltaFile | None = None

    def open(self) -> BinaryIO:
        if not self.is_transcoded:
            return self.location.open()
        # The store ignores ranges for such an object, so it is fetched whole.
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 - the caller closes it.
        with as_os_errors():
            self.location.fs.get_file(str(self.location), copy.name)
        return cast(BinaryIO, copy)

    @property
    def partitions(self) -> dict[str, str | None]:
        """The Hive-style `key=value` folders above the file."""
        if self.given is not None:
            return dict.fromkeys(self.given)
        pairs = (
            folder.split("=", 1) for folder in self.location.path.split("/")[:-1] if "=" in folder
        )
        return {
            unquote(key): None if value == NULL_PARTITION else unquote(value)
            for key, value in pairs
        }


class FileSplit(NamedTuple):
    """The lines, or row groups, that begin in a range of a file's bytes."""

    file: InputFile
    start: int
    end: int
    number: int

    @property
    def is_whole(self) -> bool:
        return self.end - self.start == self.file.size


def work_of(file: InputFile) -> int:
    """Roughly how many bytes of text the file amounts to."""
    return file.size * (_EXPANSION if file.is_packed else 1) + _OPENING_COST


def plan_tasks(
    files: list[InputFile], can_be_cut: Callable[[InputFile], bool], number: int = 0
) -> list[list[FileSplit]]:
    """The plan ignores the number of cores. The splits are numbered from `number`."""
    even = sum(map(work_of, files)) // _TASKS_WANTED
    target = min(max(even, _LEAST_TASK_BYTES), _MOST_TASK_BYTES)
    tasks: list[list[FileSplit]] = []
    load = target
    for file in files:
        count = math.ceil(work_of(file) / target - 0.25)
        count = count if count > 1 and can_be_cut(file) else 1
        for part in range(count):
            if load + work_of(file) // count > target:
                tasks.append([])
                load = 0
            start, end = (file.size * edge // count for edge in (part, part + 1))
            tasks[-1].append(FileSplit(file, start, end, number))
            load, number = load + work_of(file) // count, number + 1
    return tasks


def cut_from(tasks: list[list[FileSplit]]) -> dict[int, int]:
    """For each split that does not start its file, the number of the split that does."""
    splits = [split for task in tasks for split in task]
    firsts = {split.file.location: split.number for split in splits if not split.start}
    return {split.number: firsts[split.file.location] for split in splits if split.start}

"""How files are cut and packed into tasks. The plan ignores the number of cores."""

import math
from collections.abc import Callable
from typing import NamedTuple

from shardmill.sources.listing import InputFile

_LEAST_TASK_BYTES, _MOST_TASK_BYTES = 16 << 20, 128 << 20
_TASKS_WANTED = 16
_OPENING_COST = 256 << 10
_EXPANSION = 4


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
    return file.size * _expansion(file) + _OPENING_COST


def plan_tasks(
    files: list[InputFile], can_be_cut: Callable[[InputFile], bool], number: int = 0
) -> list[list[FileSplit]]:
    """The splits are numbered from `number`."""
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


def _expansion(file: InputFile) -> int:
    is_packed = file.compression != "none" or file.is_transcoded or file.format == "parquet"
    return _EXPANSION if is_packed else 1

"""How far a pass over a dataset has come, as a short text to keep beside a checkpoint."""

import hashlib
import re
from typing import NamedTuple

from shardmill.dataset.selection import Selection
from shardmill.errors import PipelineError
from shardmill.training.options import Options

_ORDER_KEYS = {"batch_size", "mix_days", "seed", "equal_steps", "drop_remainder"}
_TEXT = re.compile(r"([0-9a-f]{16})-(\d+)-(\d+)-(\d+)")


class Position(NamedTuple):
    plan: str
    """A digest of all that decides the order, but for the worker's index."""
    first_epoch: int = 0
    step: int = 0
    processes: int = 0
    """How many processes took turns to make the batches."""

    @classmethod
    def start(cls, selection: Selection, options: Options) -> Position:
        facts = (
            [(str(s.day), s.split, s.rows, s.bytes, s.checksum) for s in selection.shards],
            options.model_dump(include=_ORDER_KEYS),
            options.is_shuffled,
            options.worker[1],
        )
        plan = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        if options.resume is None:
            return cls(plan)
        if not (match := _TEXT.fullmatch(options.resume.strip())):
            raise PipelineError(f"resume: '{options.resume}' is not a text that `position` gave")
        if match[1] != plan:
            raise PipelineError(
                "resume: this position is from other data, or from another batch size, seed, order "
                "or worker count, so rows would be repeated or lost. Select the same days with the "
                "same options, or leave `resume` out to start a new pass."
            )
        return cls(plan, *map(int, match.groups()[1:]))

    def check_processes(self, processes: int) -> None:
        if self.step and self.processes not in (0, processes):
            raise PipelineError(
                f"resume: this position is from a DataLoader with {self.processes} processes, not "
                f"{processes}, so rows would be repeated or lost. Use the same `num_workers`."
            )

    def __str__(self) -> str:
        return "-".join(map(str, self))

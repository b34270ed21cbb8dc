"""A proposed pipeline, and its text."""

from dataclasses import dataclass, field
from typing import Any

from shardmill.schema.pipeline_file import inline

_ADVICE = """\
# Mark what the model predicts with `role: label`, in place of any `nullable`. You may also want:
# where: event <> 'heartbeat'
# splits: {by: user_id, shares: {train: 0.9, eval: 0.1}}"""


@dataclass
class Guess:
    """A feature's keys, and what to tell the user about them."""

    keys: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    doubt: str = ""
    """A sign that the logs are not what they were meant to be."""


@dataclass
class Proposal:
    name: str
    basis: str
    source: dict[str, Any] = field(default_factory=dict)
    features: dict[str, Guess] = field(default_factory=dict)
    record: str = "example"
    unreadable: float = 0
    """The share of the sampled rows that no pipeline could read."""
    notes: list[str] = field(default_factory=list)

    unreadable_because: str = ""

    @property
    def doubts(self) -> list[str]:
        doubts = [
            f"'{name}': {guess.doubt}" for name, guess in self.features.items() if guess.doubt
        ]
        broken = f"{self.unreadable:.2%} of the rows will be rejected: {self.unreadable_because}"
        return [*doubts, broken] if self.unreadable else doubts

    def __str__(self) -> str:
        lines = [f"# Inferred from {self.basis}. A value that does not fit is rejected and kept."]
        lines += [f"name: {inline(self.name)}", *(f"# {note}" for note in self.notes)]
        lines += ["source:"] * bool(self.source)
        lines += [f"  {key}: {inline(value)}" for key, value in self.source.items()]
        lines += ["sql: spark  # the dialect of `where` and `expr`", "features:"]
        for name, guess in self.features.items():
            keys = guess.keys if len(guess.keys) > 1 else guess.keys["type"]
            notes = "; ".join(filter(None, [guess.doubt, *guess.notes]))
            comment = f"  # {notes}" if notes else ""
            lines.append(f"  {inline(name)}: {inline(keys)}{comment}")
        lines.append(_ADVICE)
        if self.unreadable > 0.0005:
            share, limit = f"{self.unreadable:.2%}", f"{min(2 * self.unreadable, 1):.4f}"
            lines.append(f"max_rejected: {limit}  # {share} of the sampled rows are broken")
        lines += ["output:", f"  path: {inline(f'out/{self.name}')}  # relative to this file"]
        lines += [f"  record: {self.record}"] * (self.record != "example")
        return "\n".join(lines)

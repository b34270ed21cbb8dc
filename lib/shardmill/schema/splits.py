"""Which split a row belongs to."""

import datetime as dt
import math
from typing import Annotated

from pydantic import Field, PositiveFloat, model_validator

from shardmill.schema.model import Model

type SplitName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
type Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Splits(Model):
    """By the hash of a key (`shares`), or by time (`until`, each split's last day)."""

    by: str
    shares: dict[SplitName, PositiveFloat] = {}
    until: dict[SplitName, dt.date | None] = {}
    seed: Seed = 0

    @property
    def names(self) -> list[str]:
        return list(self.shares or self.until)

    @model_validator(mode="after")
    def _check_rule(self) -> Splits:
        if bool(self.shares) == bool(self.until):
            raise ValueError("give either `shares` or `until`")
        if self.shares and not math.isclose(total := sum(self.shares.values()), 1):
            raise ValueError(f"`shares` must add up to 1, not {total:g}")
        ends = [end or dt.date.max for end in self.until.values()]
        if ends and (ends != sorted(set(ends)) or ends[-1] != dt.date.max):
            raise ValueError("`until` needs rising dates, and null for the last split")
        return self

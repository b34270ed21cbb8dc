"""The steps that work across rows."""

import datetime as dt
import math
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt, model_validator

from shardmill.schema.feature import Column, Feature
from shardmill.schema.model import Model, Several
from shardmill.schema.source import MOST_DAYS, Duration

_DAY = dt.timedelta(days=1)


def _check_window(window: dt.timedelta) -> dt.timedelta:
    if not dt.timedelta(0) < window <= MOST_DAYS * _DAY:
        raise ValueError(f"give a duration from 1m to {MOST_DAYS}d")
    return window


type Window = Annotated[Duration, AfterValidator(_check_window)]


def whole_days(window: dt.timedelta) -> int:
    return math.ceil(window / _DAY)


class Keyed(Model):
    """Of a step that works on the rows that agree in `by`, as they follow in `order`."""

    by: Several[str] = Field(min_length=1)
    order: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.by, self.order] if self.order else list(self.by)


class Join(Keyed):
    """Gives each row at most one row of the side input that has the join's name."""

    after: Window | None = None
    """The first match from the row's time to this much later, both included."""
    before: Window | None = None
    """The latest match from this much before the row's time, and strictly before it."""

    @model_validator(mode="after")
    def _check_kind(self) -> Join:
        if self.after and self.before:
            raise ValueError("give `after` or `before`, not both")
        if bool(self.order) != bool(self.after or self.before):
            raise ValueError("give `order` with `after` or `before`; a lookup has none of them")
        return self


class Dedupe(Keyed):
    """Keeps the earliest row of each key."""


class Group(Keyed):
    """Makes one record of each key's rows; the other features become lists."""

    order: str
    context: Several[str] = ()
    """Features that describe the whole group: they keep the first event's value."""
    last: PositiveInt | None = None


class Sample(Model):
    """Keeps a share of the train split's negatives, and weights them to make up for the rest."""

    label: str
    negatives: float = Field(gt=0, le=1)
    weight: str = "sample_weight"
    """The name of the weight, unless a feature already has that role."""


class History(Keyed):
    """A list feature: the latest values of `of` before the row's own time, oldest first."""

    of: str
    order: str
    last: PositiveInt = Field(le=10_000)
    days: int = Field(0, ge=0, le=MOST_DAYS)
    """How many days before the row's own day to look back over."""
    where: str | None = None
    known_at: str | None = None
    """A time column. An event counts only for rows strictly after it."""


class Aggregate(Keyed):
    """A number made of the key's events from `window` before the row's time, up to that time."""

    op: Literal["count", "sum", "mean", "min", "max", "since_last"]
    of: str | None = None
    order: str
    window: Window
    where: str | None = None
    known_at: str | None = None
    fill: int | float | None = None
    """What stands for a missing result in a tensor, and in the lists of `group`."""

    @property
    def is_nullable(self) -> bool:
        """Whether it has no result over no events."""
        return self.op not in ("count", "sum")

    @property
    def needs_values(self) -> bool:
        """Otherwise `of` says only which rows are events."""
        return self.op not in ("count", "since_last")

    def feature(self, of: Column | None) -> Feature:
        """How the result is stored. Raises a ValueError for an `of` that has no such result."""
        kind = "int64" if self.op == "count" else "float32"
        if of and self.needs_values:
            is_extreme = self.op in ("min", "max")
            if of.dtype.kind == "O" or (of.type == "timestamp" and not is_extreme):
                raise ValueError(f"a {self.op} needs numbers, and '{self.of}' is a {of.type}")
            if is_extreme and of.type in ("bool", "timestamp"):
                kind = of.type
            elif self.op != "mean" and np.can_cast(of.dtype, np.int64):
                kind = "int64"
        return Feature(type=kind, nullable=self.is_nullable, fill=self.fill)

    @model_validator(mode="after")
    def _check_op(self) -> Aggregate:
        if self.needs_values and not self.of:
            raise ValueError(f"`op: {self.op}` needs `of`, the column to take it of")
        if self.fill is not None and not self.is_nullable:
            raise ValueError(f"a {self.op} is never missing: leave out `fill`")
        return self


type LookBack = History | Aggregate
"""A feature that is made of the key's earlier events."""

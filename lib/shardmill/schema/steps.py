"""The steps that work across rows."""

from pydantic import Field, PositiveInt

from shardmill.schema.model import Model, Several


class Keyed(Model):
    """Of a step that works on the rows that agree in `by`, as they follow in `order`."""

    by: Several[str] = Field(min_length=1)
    order: str | None = None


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
    days: int = Field(0, ge=0, le=366)
    """How many days before the row's own day to look back over."""
    where: str | None = None
    known_at: str | None = None
    """A time column. An event counts only for rows strictly after it."""

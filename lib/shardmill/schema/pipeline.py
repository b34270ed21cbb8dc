"""The pipeline: everything that a pipeline file says, checked as a whole."""

import datetime as dt
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from shardmill.errors import PipelineError, suggest
from shardmill.schema.feature import Column, Feature, Text
from shardmill.schema.from_spark import Adjustment, feature_keys
from shardmill.schema.model import Model, Several, explained
from shardmill.schema.paths import steps_of
from shardmill.schema.pipeline_file import anchor, anchored_source, as_yaml, read_keys
from shardmill.schema.references import check_references
from shardmill.schema.schema import RecordType, RowsPerRecord, Schema
from shardmill.schema.source import Duration, PathText, Source, with_environment
from shardmill.schema.sql_text import and_parts, bare_names
from shardmill.schema.steps import (
    Aggregate,
    Dedupe,
    Group,
    History,
    Join,
    Keyed,
    LookBack,
    Sample,
    whole_days,
)

_SPLIT_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]*$"
type Compression = Literal["none", "gzip", "zlib"]
type Dialect = Literal["spark", "duckdb"]
type SplitName = Annotated[str, Field(pattern=_SPLIT_NAME)]
type Seed = Annotated[int, Field(ge=0, lt=2**63)]
type Transform = str | Callable[..., Any]
MAX_SHARDS = 99_999
_USUAL_SPLITS = ("train", "eval", "validation", "valid", "val", "dev", "test")
_TRANSFORM = re.compile(r"([\w.]+|.+\.py):\w+")


class Output(Model):
    """Where the dataset lies, and how its shards are written."""

    path: PathText | None = None
    record: RecordType = "example"
    rows_per_record: RowsPerRecord = 1
    compression: Compression = "none"
    shards: Literal["auto"] | int | dict[str, int] = "auto"
    seed: Seed = 0
    writer: Literal["auto", "connector", "native"] = "auto"
    keep: Duration | None = None
    """Older days are dropped."""

    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | os.PathLike) else given

    @field_validator("shards", mode="before")
    @classmethod
    def _check_shards(cls, shards: Any) -> Any:
        counts = shards.values() if isinstance(shards, dict) else [shards]
        if shards != "auto" and not all(type(n) is int and 1 <= n <= MAX_SHARDS for n in counts):
            raise ValueError(f"give auto, a number from 1 to {MAX_SHARDS}, or one for each split")
        return shards

    def shards_of(self, split: str) -> int | None:
        """The number of shards asked for; None leaves it to the data's size."""
        if isinstance(self.shards, dict):
            return self.shards.get(split)
        return None if self.shards == "auto" else self.shards


class Splits(Model):
    """By the hash of a key (`shares`), by time (`until`), or as a `column` names them."""

    by: str | None = None
    shares: dict[SplitName, PositiveFloat] = {}
    until: dict[SplitName, dt.date | None] = {}
    """Each split's last day."""
    seed: Seed = 0
    column: str | None = None
    values: Several[Annotated[Text, Field(pattern=_SPLIT_NAME)]] = ()
    """What `column` may hold, if not the usual names."""

    @property
    def key(self) -> str:
        """The column that decides."""
        return self.column or self.by or ""

    @property
    def names(self) -> list[str]:
        return list(self.shares or self.until or self.values or _USUAL_SPLITS)

    @model_validator(mode="after")
    def _check_rule(self) -> Splits:
        if self.column:
            if self.by or self.shares or self.until:
                raise ValueError("give `column` or `by`, not both")
            if len({value.lower() for value in self.values}) < len(self.values):
                raise ValueError("`values` names a split twice")
        elif not self.by or self.values:
            raise ValueError("give `by` with `shares` or `until`, or else `column`")
        elif bool(self.shares) == bool(self.until):
            raise ValueError("give either `shares` or `until`")
        if self.shares and not math.isclose(total := sum(self.shares.values()), 1):
            raise ValueError(f"`shares` must add up to 1, not {total:g}")
        ends = [end or dt.date.max for end in self.until.values()]
        if ends and (ends != sorted(set(ends)) or ends[-1] != dt.date.max):
            raise ValueError("`until` needs rising dates, and null for the last split")
        return self


class Drift(Model):
    """How far a day may stray from the days before it. A day past a limit is not published."""

    days: int = Field(7, ge=1, le=366)
    max_rows_change: NonNegativeFloat | None = None
    max_missing_change: NonNegativeFloat | None = None
    max_distance: NonNegativeFloat | None = None
    max_match_change: NonNegativeFloat | None = None
    ignore: tuple[str, ...] = ()


class Pipeline(Model):
    """A checked, immutable pipeline. Read one with `Pipeline.from_file`, or build it in Python."""

    name: str = "dataset"
    source: Source = Field(default_factory=Source)
    sql: Dialect | None = None
    where: str | None = None
    features: dict[str, Feature] = Field(min_length=1)
    splits: Splits | None = None
    max_rejected: float = Field(0.001, ge=0, le=1)
    output: Output = Field(default_factory=Output)

    transform: Transform | None = None
    join: dict[str, Join] = {}
    dedupe: Dedupe | None = None
    history: dict[str, History] = {}
    aggregates: dict[str, Aggregate] = {}
    group: Group | None = None
    sample: Sample | None = None
    drift: Drift = Field(default_factory=Drift)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Pipeline:
        """Read a pipeline file. Relative paths in it start at the file's folder."""
        with explained(f"mistakes in {path}"):
            pipeline = cls.model_validate(read_keys(Path(path)))
        folder, transform = str(Path(path).absolute().parent), pipeline.transform
        output, is_file = pipeline.output, ".py:" in str(transform)
        return pipeline.replace(
            source=anchored_source(pipeline.source, folder),
            output=output.replace(path=output.path and anchor(output.path, folder)),
            transform=anchor(str(transform), folder) if is_file else transform,
        )

    @classmethod
    def from_spark(
        cls, schema: Any, *, features: Mapping[str, Adjustment] = {}, **keys: Any
    ) -> Pipeline:
        """A pipeline that stores every column of a StructType, with SQL in Spark's dialect.

        `features` adjusts a column's feature, adds one, or with None leaves a column out.
        """
        stored = feature_keys(schema, features, keys.get("source"))
        return cls(**{"sql": "spark", "features": stored} | keys)

    def to_yaml(self) -> str:
        """The text of a pipeline file. A relative path in it starts where the file is saved."""
        # A file with no `name` would go by its own.
        keys: dict[str, Any] = {"name": self.name} | self.to_dict()
        keys["features"] = {
            name: feature if len(feature) > 1 else feature["type"]
            for name, feature in keys["features"].items()
        }
        if callable(self.transform):
            keys["transform"] = _importable_name(self.transform)
        return as_yaml(keys)

    @field_validator("transform", mode="before")
    @classmethod
    def _check_transform(cls, given: Any) -> Any:
        if not (given is None or callable(given) or _TRANSFORM.fullmatch(str(given))):
            raise ValueError("give package.module:function or file.py:function")
        return given

    @property
    def split_names(self) -> list[str]:
        return self.splits.names if self.splits else ["train"]

    @property
    def expressions(self) -> dict[str, str]:
        """All the SQL, by its key in the pipeline."""
        by_key = {
            "where": self.where,
            **{f"features.{name}.expr": feature.expr for name, feature in self.features.items()},
            **{f"{self.key_of(name)}.where": each.where for name, each in self.look_backs.items()},
        }
        return {key: sql for key, sql in by_key.items() if sql}

    @property
    def look_backs(self) -> dict[str, LookBack]:
        """The histories and the aggregates."""
        return {**self.history, **self.aggregates}

    def key_of(self, look_back: str) -> str:
        return f"{'history' if look_back in self.history else 'aggregates'}.{look_back}"

    def days_of(self, look_back: LookBack) -> int:
        """How many earlier days hold its events."""
        if isinstance(look_back, History):
            return look_back.days
        # Rows are often filed just past midnight, and a day that changes the clocks may be short.
        return whole_days(look_back.window) + (not self.source.day or self.source.timezone != "UTC")

    @property
    def days_looked_back(self) -> int:
        return max(map(self.days_of, self.look_backs.values()), default=0)

    def look_backs_in(self, sql: str | None) -> list[str]:
        """Those that some SQL names. A declared source column of the same name comes first."""
        names = [name for name in self.look_backs if sql and name.lower() in sql.lower()]
        if not (sql and names):
            return []
        paths = [*self.source.types, *(f.from_ for f in self.features.values() if f.from_)]
        roots = {steps_of(path)[0].lower() for path in paths} - set(map(str.lower, self.join))
        used = bare_names(sql, self.sql) - roots
        return [name for name in names if name.lower() in used]

    @property
    def derived_features(self) -> dict[str, Feature]:
        """The features whose `expr` names a history or an aggregate, and so comes after them."""
        return {n: f for n, f in self.features.items() if f.expr and self.look_backs_in(f.expr)}

    @property
    def derived_expressions(self) -> dict[str, str]:
        """The SQL that comes after the histories and aggregates, by its key in the pipeline."""
        by_key = {f"features.{name}.expr": f.expr for name, f in self.derived_features.items()}
        return {key: sql for key, sql in ({"where": self._where(True)} | by_key).items() if sql}

    @property
    def early_where(self) -> str | None:
        """The AND parts of `where` that name no history or aggregate. They choose the events."""
        return self._where(False)

    def _where(self, is_derived: bool) -> str | None:
        if not (self.where and self.look_backs_in(self.where)):
            return None if is_derived else self.where
        parts = and_parts(self.where, self.sql)
        # A part may end in a comment.
        return "\nAND ".join(p for p in parts if bool(self.look_backs_in(p)) == is_derived) or None

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        """The features as stored, with what the steps add and reshape."""
        features = {
            name: _listed(feature)
            if self.group and name not in self.whole_group_features
            else feature
            for name, feature in self.event_features.items()
        }
        layout = self.output.model_dump(include={"record", "rows_per_record"})
        return Schema.model_validate({"features": features} | layout)

    @property
    def weight_name(self) -> str:
        """The feature that `sample` puts its weight in."""
        declared = (name for name, feature in self.features.items() if feature.role == "weight")
        return next(declared, self.sample.weight if self.sample else "")

    @property
    def own_features(self) -> dict[str, Feature]:
        """The features that a row has by itself."""
        derived = self.derived_features
        own = {name: feature for name, feature in self.features.items() if name not in derived}
        if self.sample and self.weight_name not in self.features:
            own[self.weight_name] = Feature(type="float32", default=1, role="weight")
        return own

    @property
    def own_schema(self) -> Schema:
        """That of a row's cells until the steps are done."""
        return Schema.model_construct(features=self.own_features, record=self.output.record)

    @property
    def look_back_features(self) -> dict[str, Feature]:
        histories = {
            name: _listed(self.column(history.of)).model_copy(update={"role": "input"})
            for name, history in self.history.items()
        }
        return histories | {
            name: aggregate.feature(self.column(aggregate.of) if aggregate.of else None)
            for name, aggregate in self.aggregates.items()
        }

    @property
    def event_features(self) -> dict[str, Feature]:
        """The features of one event, before any grouping."""
        return self.own_features | self.look_back_features | self.derived_features

    @property
    def whole_group_features(self) -> set[str]:
        """The features that `group` does not turn into lists."""
        return {*self.group.by, *self.group.context, self.weight_name} if self.group else set()

    def column(self, name: str) -> Column:
        """What a step, the split or `source.day` means by a name."""
        if name in self.features:
            return self.features[name]
        if name in self.source.types:
            return self.source.types[name]
        side, _, field = name.partition(".")
        types = (
            self.source.also[side].joined_types
            if side in self.join.keys() & self.source.also
            else {}
        )
        if field in types:  # The join has conformed it, and gives null where nothing matches.
            keys = types[field].model_dump(include={"type", "shape"})
            return Column(**keys, from_=name, optional=True)
        for reader in self.features.values():
            if reader.from_ == name:
                return reader
        if self.splits and name == self.splits.column:
            return Column(type="string")
        if types:
            hint = suggest(field, types)
            raise ValueError(f"'{field}' is not in `source.also.{side}.types`: add it.{hint}")
        hint = suggest(name, [*self.features, *self.source.types])
        raise ValueError(
            f"'{name}' is not a feature: add it to `source.types`, as `{name}: string` "
            f"or with its own type.{hint}"
        )

    @property
    def step_columns(self) -> dict[str, str]:
        """The columns that steps use as keys or for order, each with the key that names it."""
        steps = dict(self) | {self.key_of(name): each for name, each in self.look_backs.items()}
        return {
            name: key
            for key, step in steps.items()
            if isinstance(step, Keyed)
            for name in (*step.columns, getattr(step, "known_at", None))
            if name
        }

    @model_validator(mode="after")
    def _check_references(self) -> Pipeline:
        check_references(self)
        return self

    @property
    def output_path(self) -> str:
        if self.output.path is None:
            raise PipelineError("there is nowhere to write: set `output.path` or pass --output")
        return with_environment(self.output.path)


def _importable_name(function: Callable[..., Any]) -> str:
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    if not _TRANSFORM.fullmatch(name) or name.startswith("__main__:"):
        raise PipelineError(
            "a file can only name a transform: put the function at the top level of a module, "
            "and import it from there"
        )
    return name


def _listed(column: Column) -> Feature:
    """The feature that holds a list of this column's values."""
    keys = column.model_dump(
        include={"type", "role", "encoding", "from_", "expr", "format", "vocabulary"}
    )
    return Feature.model_validate(keys | {"shape": column.shape_in_a_list})

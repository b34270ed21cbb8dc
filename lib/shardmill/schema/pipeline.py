"""The pipeline: everything that a pipeline file says."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, field_validator, model_validator

from shardmill.errors import PipelineError, suggest
from shardmill.schema.feature import Column, Feature
from shardmill.schema.model import Model, explained
from shardmill.schema.pipeline_file import anchored, read_keys
from shardmill.schema.references import check_references
from shardmill.schema.schema import RecordType, RowsPerRecord, Schema
from shardmill.schema.source import PathText, Source, with_environment
from shardmill.schema.splits import Seed, Splits
from shardmill.schema.steps import Dedupe, Group, History, Sample

type Compression = Literal["none", "gzip", "zlib"]
type Dialect = Literal["spark", "duckdb"]
MAX_SHARDS = 99_999


class Output(Model):
    """Where the dataset lies, and how its shards are written."""

    path: PathText | None = None
    record: RecordType = "example"
    rows_per_record: RowsPerRecord = 1
    compression: Compression = "none"
    shards: Literal["auto"] | int | dict[str, int] = "auto"
    seed: Seed = 0
    writer: Literal["auto", "connector", "native"] = "auto"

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


class Drift(Model):
    """How far a day may stray from the days before it. A day past a limit is not published."""

    days: int = Field(7, ge=1, le=366)
    max_rows_change: NonNegativeFloat | None = None
    max_missing_change: NonNegativeFloat | None = None
    max_distance: NonNegativeFloat | None = None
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

    transform: str | None = Field(None, pattern=r"^([\w.]+|.+\.py):\w+$")
    dedupe: Dedupe | None = None
    history: dict[str, History] = {}
    group: Group | None = None
    sample: Sample | None = None
    drift: Drift = Field(default_factory=Drift)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Pipeline:
        """Read a pipeline file. Relative paths in it start at the file's folder."""
        with explained(f"mistakes in {path}"):
            pipeline = cls.model_validate(read_keys(Path(path)))
        return anchored(pipeline, str(Path(path).absolute().parent))

    @property
    def split_names(self) -> list[str]:
        return self.splits.names if self.splits else ["train"]

    @property
    def expressions(self) -> dict[str, str]:
        """All the SQL, by its place in the pipeline."""
        places = {
            "where": self.where,
            **{f"features.{name}.expr": feature.expr for name, feature in self.features.items()},
            **{f"history.{name}.where": history.where for name, history in self.history.items()},
        }
        return {place: sql for place, sql in places.items() if sql}

    @property
    def days_looked_back(self) -> int:
        return max((history.days for history in self.history.values()), default=0)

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
        if self.sample and self.weight_name not in self.features:
            return self.features | {
                self.weight_name: Feature(type="float32", default=1, role="weight")
            }
        return self.features

    @property
    def own_schema(self) -> Schema:
        """That of a row's cells until the steps are done."""
        return Schema.model_construct(features=self.own_features, record=self.output.record)

    @property
    def event_features(self) -> dict[str, Feature]:
        """The features of one event, before any grouping."""
        return self.own_features | {
            name: _listed(self.column(history.of)).model_copy(update={"role": "input"})
            for name, history in self.history.items()
        }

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
        for reader in self.features.values():
            if reader.from_ == name:
                return reader
        hint = suggest(name, [*self.features, *self.source.types])
        raise ValueError(
            f"'{name}' is not a feature: add it to `source.types`, as `{name}: string` "
            f"or with its own type.{hint}"
        )

    @property
    def step_columns(self) -> dict[str, str]:
        """The columns that steps use as keys or for order, each with the key that names it."""
        steps: dict[str, Dedupe | Group | History | None] = {
            **{"dedupe": self.dedupe, "group": self.group},
            **{f"history.{name}": history for name, history in self.history.items()},
        }
        return {
            name: place
            for place, step in steps.items()
            if step
            for name in (*step.by, step.order, getattr(step, "known_at", None))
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


def _listed(column: Column) -> Feature:
    """The feature that holds a list of this column's values."""
    keys = column.model_dump(include={"type", "role", "encoding", "from_", "expr", "format"})
    return Feature.model_validate(keys | {"shape": column.shape_in_a_list})

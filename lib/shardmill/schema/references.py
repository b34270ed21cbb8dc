"""Checks that the names which one part of a pipeline uses fit the rest of it."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from shardmill.errors import suggest
from shardmill.schema.feature import Column
from shardmill.schema.steps import Sample

if TYPE_CHECKING:
    from shardmill.schema.pipeline import Pipeline

_KEY_TYPES = ["string", "bytes", "int64", "timestamp"]


def check_references(pipeline: Pipeline) -> None:
    _check_years(pipeline)
    for name, place in pipeline.step_columns.items():
        _check_scalar(pipeline, place, name)
    if day := pipeline.source.day:
        _check_scalar(pipeline, "source.day", day, "timestamp")
    if splits := pipeline.splits:
        types = ["timestamp"] if splits.until else _KEY_TYPES
        _check_scalar(pipeline, "splits.by", splits.by, *types)
    for name, history in pipeline.history.items():
        _check_scalar(pipeline, f"history.{name}.order", history.order, "timestamp")
        if history.known_at:
            _check_scalar(pipeline, f"history.{name}.known_at", history.known_at, "timestamp")
        _column(pipeline, f"history.{name}.of", history.of)
        if name in pipeline.own_features:
            raise ValueError(f"history.{name}: a feature has this name already")
    if pipeline.sample:
        _check_sample(pipeline, pipeline.sample)
    stored = pipeline.schema.features
    _check_known("drift.ignore", pipeline.drift.ignore, stored, "a feature")
    if pipeline.group:
        _check_known("group.context", pipeline.group.context, stored, "a feature")
    if isinstance(pipeline.output.shards, dict):
        _check_known("output.shards", pipeline.output.shards, pipeline.split_names, "a split")


def _check_years(pipeline: Pipeline) -> None:
    """Not a rule of the column itself, because stored datasets may have such a format."""
    sides = {f"source.also.{name}.types": side.types for name, side in pipeline.source.also.items()}
    groups: dict[str, Mapping[str, Column]] = {
        "features": pipeline.features,
        "source.types": pipeline.source.types,
        **sides,
    }
    for place, columns in groups.items():
        for name, column in columns.items():
            codes = set(re.findall(r"%-?(.)", column.format or ""))
            if codes and not codes & set("YyGcxF"):
                raise ValueError(
                    f"{place}.{name}.format: '{column.format}' has no year, so each time would be "
                    "in 1900: add the year to the text in an `expr`, and %Y to the format"
                )


def _check_sample(pipeline: Pipeline, sample: Sample) -> None:
    labels = [name for name, feature in pipeline.features.items() if feature.role == "label"]
    _check_known("sample.label", [sample.label], labels, "a feature with `role: label`")
    _check_known("sample", ["train"], pipeline.split_names, "a split")
    label = pipeline.schema.features[sample.label]
    if label.shape or label.dtype.kind == "O":
        raise ValueError("sample.label: the label must be one number for each record")
    if pipeline.own_features[pipeline.weight_name].role != "weight":
        raise ValueError("sample.weight: a feature has this name already")


def _column(pipeline: Pipeline, place: str, name: str) -> Column:
    try:
        return pipeline.column(name)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _check_scalar(pipeline: Pipeline, place: str, name: str, *types: str) -> None:
    column = _column(pipeline, place, name)
    if column.shape or (types and column.type not in types):
        raise ValueError(f"{place}: '{name}' must be a single {' or '.join(types) or 'value'}")


def _check_known(place: str, names: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            choices = suggest(name, known) or f" There are: {', '.join(known) or 'none'}."
            raise ValueError(f"{place}: '{name}' is not {kind}.{choices}")

"""Whether the names that one part of a pipeline uses fit the rest of it."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from shardmill.errors import PipelineError, suggest
from shardmill.schema.feature import Column
from shardmill.schema.sql_text import bare_names
from shardmill.schema.steps import Aggregate, Sample

if TYPE_CHECKING:
    from shardmill.schema.pipeline import Pipeline

_KEY_TYPES = ["string", "bytes", "int64", "timestamp"]


def check_references(pipeline: Pipeline) -> None:
    _check_years(pipeline)
    for name in pipeline.join:
        _check_join(pipeline, name)
    for name, key in pipeline.step_columns.items():
        _check_scalar(pipeline, key, name)
    if day := pipeline.source.day:
        _check_scalar(pipeline, "source.day", day, "timestamp")
    if splits := pipeline.splits:
        types = ["timestamp"] if splits.until else _KEY_TYPES
        types = ["string", "int64"] if splits.column else types
        _check_scalar(pipeline, f"splits.{'column' if splits.column else 'by'}", splits.key, *types)
    for name in pipeline.look_backs:
        _check_look_back(pipeline, name)
    if not pipeline.own_features:
        raise ValueError("features: give one that needs no history or aggregate, such as a key")
    if pipeline.sample:
        _check_sample(pipeline, pipeline.sample)
    stored = pipeline.schema.features
    _check_known("drift.ignore", pipeline.drift.ignore, [*stored, *pipeline.join], "a feature")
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
    for key, columns in groups.items():
        for name, column in columns.items():
            codes = set(re.findall(r"%-?(.)", column.format or ""))
            if codes and not codes & set("YyGcxF"):
                raise ValueError(
                    f"{key}.{name}.format: '{column.format}' has no year, so each time would be "
                    "in 1900: add the year to the text in an `expr`, and %Y to the format"
                )


def _check_join(pipeline: Pipeline, name: str) -> None:
    join, key = pipeline.join[name], f"join.{name}"
    _check_known("join", [name], pipeline.source.also, "a side input in `source.also`")
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise ValueError(f"{key}: SQL names a join, so use only letters, digits and _")
    side = pipeline.source.also[name]
    if not (side.path or side.is_in_catalog):
        raise ValueError(f"source.also.{name}: give it a `path`, a `table` or a `query`")
    if join.order:
        _check_scalar(pipeline, f"{key}.order", join.order, "timestamp")
    own = pipeline.source.types | pipeline.features
    for column in side.types if side.is_dated and not join.order else ():
        is_time = side.types[column].type == getattr(own.get(column), "type", None) == "timestamp"
        if is_time and column not in (side.day, *join.by):
            raise ValueError(
                f"{key}: the side has the time '{column}' too, so a lookup could give a row its "
                f"future: add `order: {column}` with `before` or `after`; or, for a snapshot, "
                "leave that column out of its `types`, or give it another name there"
            )
    if side.day and getattr(side.types.get(side.day), "type", None) != "timestamp":
        raise ValueError(f"source.also.{name}.day: add `{side.day}: timestamp` to its `types`")
    for column in join.columns:
        _check_scalar(pipeline, key, column)
        kind, theirs = pipeline.column(column).type, side.types.get(column)
        if theirs is None or theirs.shape or theirs.type != kind:
            raise ValueError(
                f"{key}: `source.also.{name}.types` needs `{column}: {kind}`, as the rows have it; "
                f"or `{column}: {{type: {kind}, from: NAME}}`, if its files call it otherwise"
            )


def _check_look_back(pipeline: Pipeline, name: str) -> None:
    look_back, key = pipeline.look_backs[name], pipeline.key_of(name)
    if name in pipeline.features | pipeline.own_features:
        raise ValueError(f"{key}: a feature has this name already")
    if name in pipeline.history and name in pipeline.aggregates:
        raise ValueError(f"{key}: an aggregate has this name already")
    _check_scalar(pipeline, f"{key}.order", look_back.order, "timestamp")
    if look_back.known_at:
        _check_scalar(pipeline, f"{key}.known_at", look_back.known_at, "timestamp")
    if look_back.where:
        derived = (n for n in pipeline.derived_features if n.lower() in look_back.where.lower())
        named = [n for n in derived if n.lower() in bare_names(look_back.where, pipeline.sql)]
        for other in (*pipeline.look_backs_in(look_back.where), *named):
            _column(pipeline, f"{key}.where", other)
    of = _column(pipeline, f"{key}.of", look_back.of) if look_back.of else None
    if isinstance(look_back, Aggregate):
        if of and look_back.of:
            _check_scalar(pipeline, f"{key}.of", look_back.of)
        try:
            feature = look_back.feature(of)
        except (ValueError, PipelineError) as error:
            raise ValueError(f"{key}: {str(error).splitlines()[-1].strip()}") from None
        if pipeline.group and not (name in pipeline.whole_group_features or feature.can_be_listed):
            raise ValueError(f"{key}: the lists of `group` hold no nulls: give it a `fill`")


def _check_sample(pipeline: Pipeline, sample: Sample) -> None:
    labels = [name for name, feature in pipeline.features.items() if feature.role == "label"]
    _check_known("sample.label", [sample.label], labels, "a feature with `role: label`")
    _check_known("sample", ["train"], pipeline.split_names, "a split")
    for name in pipeline.features.keys() & {sample.label, pipeline.weight_name}:
        _column(pipeline, "sample", name)
    label = pipeline.schema.features[sample.label]
    if label.shape or label.dtype.kind == "O":
        raise ValueError("sample.label: the label must be one number for each record")
    if pipeline.own_features[pipeline.weight_name].role != "weight":
        raise ValueError("sample.weight: a feature has this name already")


def _column(pipeline: Pipeline, key: str, name: str) -> Column:
    """A column that a row has by itself."""
    try:
        column = pipeline.column(name)
    except ValueError as error:
        if name not in pipeline.look_backs:
            raise ValueError(f"{key}: {error}") from None
        needed = [name]
    else:
        if not (needed := pipeline.look_backs_in(getattr(column, "expr", None))):
            return column
    owner = pipeline.key_of(needed[0])
    if key == owner or key.startswith(f"{owner}."):
        raise ValueError(f"{key}: '{name}' is made of this very feature, which is a cycle")
    raise ValueError(
        f"{key}: '{name}' comes from `{owner}`, which only `where` and a feature's `expr` can use, "
        "since it is worked out last: name a column that each row has by itself"
    )


def _check_scalar(pipeline: Pipeline, key: str, name: str, *types: str) -> None:
    column = _column(pipeline, key, name)
    if column.shape or (types and column.type not in types):
        raise ValueError(f"{key}: '{name}' must be a single {' or '.join(types) or 'value'}")


def _check_known(key: str, names: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            choices = suggest(name, known) or f" There are: {', '.join(known) or 'none'}."
            raise ValueError(f"{key}: '{name}' is not {kind}.{choices}")

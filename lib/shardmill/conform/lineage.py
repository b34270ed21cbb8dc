"""Which source columns, and so which joins, a feature or some SQL is made of."""

from collections.abc import Iterable

from shardmill.conform.sql import columns_used
from shardmill.errors import PipelineError, suggest
from shardmill.schema.pipeline import Pipeline


def paths_behind(
    pipeline: Pipeline, names: Iterable[str] = (), sql: Iterable[str | None] = ()
) -> list[str]:
    """What is read for these features or `source.types`, and for SQL over source columns."""
    types = {name.lower(): column for name, column in pipeline.source.types.items()}
    keys = {text: key for key, text in pipeline.expressions.items()}
    paths, texts = [], list(sql)
    for name in names:
        column = pipeline.column(name)
        texts.append(expr := getattr(column, "expr", None))
        paths += [] if expr else [column.from_ or name]
    for text in filter(None, texts):
        for used in columns_used(text, keys.get(text, "where"), pipeline.sql):
            declared = types.get(used.lower())
            paths.append((declared and declared.from_) or used)
    return paths


def join_of(pipeline: Pipeline, path: str) -> str | None:
    """The join whose side holds the column. SQL may spell it in another case."""
    return next((j for j in pipeline.join if path.lower().startswith(f"{j.lower()}.")), None)


def joins_behind(
    pipeline: Pipeline, names: Iterable[str] = (), sql: Iterable[str | None] = ()
) -> set[str]:
    """The joins that those read, and the joins that their keys read."""
    found = {join_of(pipeline, path) for path in paths_behind(pipeline, names, sql)}
    for name, join in reversed(pipeline.join.items()):  # A key reads only earlier joins.
        if name in found:
            found |= {join_of(pipeline, path) for path in paths_behind(pipeline, join.columns)}
    return {name for name in found if name}


def check_joins(pipeline: Pipeline) -> None:
    """Refuse a column that no side has, a key that is not there yet, and a future input."""
    names = [*pipeline.features, *pipeline.source.types]
    users = {f"features.{n}" if n in pipeline.features else f"source.types.{n}": n for n in names}
    paths = {key: paths_behind(pipeline, [name]) for key, name in users.items() if pipeline.join}
    for key, used in (paths | {"where": paths_behind(pipeline, (), [pipeline.where])}).items():
        for path in used:
            _check_declared(pipeline, key, path)
    earlier: set[str] = set()
    for name, join in pipeline.join.items():
        if later := joins_behind(pipeline, join.columns) - earlier:
            raise PipelineError(
                f"join.{name}: its `by` or `order` reads the join '{min(later)}', which does not "
                "come before it: change the order of the joins, or name the row's own column"
            )
        earlier.add(name)
    ahead = {name for name, join in pipeline.join.items() if join.after}
    for name, feature in pipeline.features.items() if ahead else ():
        if "role" not in feature.model_fields_set and (
            read := joins_behind(pipeline, [name]) & ahead
        ):
            raise PipelineError(
                f"features.{name}: it reads '{min(read)}', which comes after the row, so as an "
                "input it would show the model its future. Give it `role: label`; or, if no model "
                "is to be trained on it, `role: input`. A step can name the side's column itself."
            )


def _check_declared(pipeline: Pipeline, key: str, path: str) -> None:
    if join := join_of(pipeline, path):
        types, field = pipeline.source.also[join].joined_types, path[len(join) + 1 :]
        if not any(f"{field}.".lower().startswith(f"{name}.".lower()) for name in types):
            raise PipelineError(
                f"{key}: '{field}' is not in `source.also.{join}.types`: add it there, with its "
                f"type.{suggest(field, types)}"
            )

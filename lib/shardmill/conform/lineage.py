"""Which source columns, and so which joins, a feature or some SQL is made of."""

from collections.abc import Iterable

from shardmill.conform.sql import columns_used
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

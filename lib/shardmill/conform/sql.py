"""The SQL of `where` and `expr`: which columns it uses, and its value for each row."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa

from shardmill.conform import duckdb_sql
from shardmill.conform.ambiguity import (
    check_same,
    check_unambiguous,
    differs_for_some_values,
)
from shardmill.conform.spark_sql.values import Unsupported
from shardmill.errors import PipelineError
from shardmill.kernels.arrays import as_flags, is_present
from shardmill.kernels.jit import Flags
from shardmill.schema.feature import Column
from shardmill.schema.pipeline import Dialect, Pipeline
from shardmill.sources.database import select


def check_sql(pipeline: Pipeline) -> None:
    """Raise the errors that do not depend on the columns' types."""
    for key, expression in pipeline.expressions.items():
        columns_used(expression, key, pipeline.sql)


@lru_cache(maxsize=4096)
def columns_used(expression: str, key: str, dialect: Dialect | None) -> tuple[str, ...]:
    """The dotted names in an expression. Errors name its `key` in the pipeline."""
    if dialect == "spark":
        from shardmill.conform.spark_sql.parser import parse, references

        with _translating(key):
            return tuple(dict.fromkeys(references(parse(expression))))
    tree = duckdb_sql.parse(expression, key)
    if dialect is None:
        check_unambiguous(expression, key, None)
    return tuple(dict.fromkeys(duckdb_sql.references(tree)))


def as_sql_type(values: pa.Array, column: Column) -> pa.Array:
    """Conformed values with the SQL type that their declared one stands for."""
    instants = [pa.timestamp("ms", "UTC"), pa.timestamp("us", "UTC")]
    for kind in {"bool": [pa.bool_()], "timestamp": instants}.get(column.type, []):
        for _ in column.shape:
            kind = pa.list_(kind)
        values = values.cast(kind)
    return values


def as_verdicts(values: pa.Array, key: str) -> Flags:
    """The result of a condition, where NULL is false."""
    if values.type != pa.bool_() and values.null_count < len(values):
        raise PipelineError(f"{key}: it must give true or false, not {values.type}")
    return as_flags(values.cast(pa.bool_()))


def evaluate(
    expressions: Mapping[str, str],
    columns: Mapping[str, pa.Array],
    count: int,
    timezone: str,
    dialect: Dialect | None,
) -> list[tuple[pa.Array, Flags]]:
    """Each expression's values, and the rows in which it failed. Errors name its key."""
    import duckdb

    # The dotted names are also offered whole, for SQL that quotes them.
    rows = pa.table({"__row": pa.nulls(count, pa.int8()), **columns, **_nested(columns)})
    runnable = [_runnable(sql, key, dialect, rows.schema) for key, sql in expressions.items()]
    try:
        results = select(
            [f"TRY(struct_pack(value := ({sql}\n)))" for sql in runnable], rows, timezone
        )
    except duckdb.Error as error:
        if len(expressions) > 1:
            for key, sql in expressions.items():
                evaluate({key: sql}, columns, count, timezone, dialect)
        problem = str(error).partition("\n")[0]
        if "volatile" in problem:
            problem = "functions such as random() would make a rerun give other rows"
        raise PipelineError(f"{', '.join(expressions)}: {problem}") from None
    outcomes = [(result.flatten()[0], ~is_present(result)) for result in results]
    for (key, sql), (values, failed) in zip(expressions.items(), outcomes, strict=True):
        if dialect is None and _may_differ_in_spark(sql, key, rows.schema):
            try:
                [(others, also_failed)] = evaluate({key: sql}, columns, count, timezone, "spark")
            except PipelineError:
                continue  # DuckDB refuses the translation, so there is no second reading.
            both = ~(failed | also_failed)
            check_same(sql, key, others.filter(both), values.filter(both))
    return outcomes


@lru_cache(maxsize=4096)
def _runnable(expression: str, key: str, dialect: Dialect | None, columns: pa.Schema) -> str:
    if dialect == "spark":
        from shardmill.conform.spark_sql.translate import translate

        with _translating(key):
            return translate(expression, columns)
    if dialect is None:
        check_unambiguous(expression, key, columns)
    return expression


@lru_cache(maxsize=4096)
def _may_differ_in_spark(expression: str, key: str, columns: pa.Schema) -> bool:
    """A cache keeps no error, so without this one each batch would retry a failed translation."""
    if not differs_for_some_values(expression, key):
        return False
    try:
        return bool(_runnable(expression, key, "spark", columns))
    except PipelineError:
        return False


@contextmanager
def _translating(key: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as what:
        raise PipelineError(
            f"{key}: `sql: spark` does not cover {what}. docs/sql.md lists what it does; "
            "a `transform` runs on Spark itself, and takes the rest."
        ) from None
    except RecursionError:
        raise PipelineError(f"{key}: the expression is nested too deeply: split it up") from None


def _nested(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Dotted names as the fields of structs."""
    groups: dict[str, dict[str, pa.Array]] = {}
    for name, values in columns.items():
        root, _, rest = name.partition(".")
        if rest and root not in columns:
            groups.setdefault(root, {})[rest] = values
    structs = {root: fields | _nested(fields) for root, fields in groups.items()}
    return {
        root: pa.StructArray.from_arrays(list(fields.values()), list(fields))
        for root, fields in structs.items()
    }

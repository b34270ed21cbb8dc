"""The SQL of `where` and `expr`: which columns it uses, and its value for each row."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa

from shardmill.errors import PipelineError
from shardmill.ingest.conform.engine import connection, literal, select
from shardmill.records.arrays import as_flags, is_present
from shardmill.records.jit import Flags
from shardmill.schema.feature import Column

_CONSTANTS = {"current_date", "current_timestamp", "current_time", "localtimestamp", "localtime"}


@lru_cache(maxsize=4096)
def columns_used(expression: str, place: str) -> tuple[str, ...]:
    """The dotted names in an expression. `place` is its key in the pipeline, for errors."""
    query = f"SELECT json_serialize_sql({literal(f'SELECT {expression}')})"
    tree = json.loads(connection().sql(query).fetchall()[0][0])
    if tree.get("error_type") == "parser":
        raise PipelineError(f"{place}: {tree['error_message']}. SQL here is DuckDB's.")
    statements = tree.get("statements", [])
    query_node = statements[0]["node"] if len(statements) == 1 else {}
    items = query_node.get("select_list", [])
    if len(items) != 1 or items[0].get("alias") or query_node["from_table"]["type"] != "EMPTY":
        raise PipelineError(f"{place}: give one SQL expression, not a list or a query")
    return tuple(dict.fromkeys(_references(items[0], frozenset(_CONSTANTS))))


def _references(node: Any, local: frozenset[str]) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _references(child, local)
    elif isinstance(node, dict):
        if node.get("class") == "COLUMN_REF" and node["column_names"][0].lower() not in local:
            yield ".".join(node["column_names"])
        # DuckDB parses the JSON operator `a -> 'b'` as a lambda too; its right side is a constant.
        if node.get("class") == "LAMBDA" and node["expr"]["class"] != "CONSTANT":
            local |= {name.lower() for name in _references(node["lhs"], frozenset())}
        yield from _references(list(node.values()), local)


def as_sql_type(values: pa.Array, column: Column) -> pa.Array:
    """Conformed values with the SQL type that their declared one stands for."""
    instants = [pa.timestamp("ms", "UTC"), pa.timestamp("us", "UTC")]
    for kind in {"bool": [pa.bool_()], "timestamp": instants}.get(column.type, []):
        for _ in column.shape:
            kind = pa.list_(kind)
        values = values.cast(kind)
    return values


def as_verdicts(values: pa.Array, place: str) -> Flags:
    """The result of a condition, where NULL is false."""
    if values.type != pa.bool_() and values.null_count < len(values):
        raise PipelineError(f"{place}: it must give true or false, not {values.type}")
    return as_flags(values.cast(pa.bool_()))


def evaluate(
    expressions: Mapping[str, str], columns: Mapping[str, pa.Array], count: int, timezone: str
) -> list[tuple[pa.Array, Flags]]:
    """Each expression's values, and the rows in which it failed. The keys are their places."""
    import duckdb

    # The dotted names are also offered whole, for SQL that quotes them.
    rows = pa.table({"__row": pa.nulls(count, pa.int8()), **columns, **_nested(columns)})
    wrapped = [f"TRY(struct_pack(value := ({sql}\n)))" for sql in expressions.values()]
    try:
        results = select(wrapped, rows, timezone)
    except duckdb.Error as error:
        if len(expressions) > 1:
            for place, sql in expressions.items():
                evaluate({place: sql}, columns, count, timezone)
        problem = str(error).partition("\n")[0]
        if "volatile" in problem:
            problem = "functions such as random() would make a rerun give other rows"
        raise PipelineError(f"{', '.join(expressions)}: {problem}") from None
    return [(result.flatten()[0], ~is_present(result)) for result in results]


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

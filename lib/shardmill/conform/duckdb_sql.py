"""An expression in DuckDB's dialect, as the syntax tree that DuckDB gives."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from shardmill.errors import PipelineError
from shardmill.sources.database import connection, literal

type Node = dict[str, Any]

_CLOCK_WORDS = {"current_date", "current_timestamp", "current_time", "localtimestamp", "localtime"}
_CLOCK_FUNCTIONS = {
    *("now", "today", "ago", "transaction_timestamp", "txid_current", "current_localtime"),
    *("current_localtimestamp", "get_current_time", "get_current_timestamp", *_CLOCK_WORDS),
    *("pg_conf_load_time", "pg_postmaster_start_time"),
}


@lru_cache(maxsize=4096)
def parse(expression: str, key: str) -> Node:
    """Errors name the expression's `key` in the pipeline."""
    query = f"SELECT json_serialize_sql({literal(f'SELECT {expression}')})"
    tree = json.loads(connection().sql(query).fetchall()[0][0])
    if tree.get("error_type") == "parser":
        problem = tree["error_message"].partition("\n")[0]
        raise PipelineError(
            f"{key}: {problem}. This is DuckDB's SQL; for Spark's, set `sql: spark`."
        )
    statements = tree.get("statements", [])
    query_node = statements[0]["node"] if len(statements) == 1 else {}
    items = query_node.get("select_list", [])
    if len(items) != 1 or items[0].get("alias") or query_node["from_table"]["type"] != "EMPTY":
        raise PipelineError(f"{key}: give one SQL expression, not a list or a query")
    for node, _ in nodes(items[0]):
        if node["class"] == "STAR":
            raise PipelineError(f"{key}: * stands for many columns: name the one that you mean")
        if name := _clock_name(node):
            raise PipelineError(
                f"{key}: {name} reads the clock, so a rerun would give other rows: use a time "
                "column, or `context.date` in a `transform`"
            )
    return dict(items[0])


def nodes(tree: Any, local: frozenset[str] = frozenset()) -> Iterator[tuple[Node, frozenset[str]]]:
    """Each node, with the names of the lambdas' parameters that it can see."""
    if isinstance(tree, dict):
        # DuckDB parses the JSON operator `a -> 'b'` as a lambda too; its right side is a constant.
        if tree.get("class") == "LAMBDA" and tree["expr"]["class"] != "CONSTANT":
            local |= {name.lower() for name in references(tree["lhs"])}
        if "class" in tree:
            yield tree, local
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from nodes(child, local)


def references(tree: Node) -> Iterator[str]:
    for node, local in nodes(tree):
        if node["class"] == "COLUMN_REF" and node["column_names"][0].lower() not in local:
            yield ".".join(node["column_names"])


def arguments(node: Node) -> list[Node]:
    return [argument["expression"] for argument in node.get("arguments", [])]


def _clock_name(node: Node) -> str | None:
    word = ".".join(node.get("column_names", [])).lower()
    name = node.get("function_name", "").lower()
    if name in _CLOCK_FUNCTIONS or (name == "age" and len(arguments(node)) == 1):
        return f"{name}()"
    return word if word in _CLOCK_WORDS else None

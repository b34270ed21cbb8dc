"""The embedded DuckDB that evaluates a pipeline's SQL and knows time zones."""

import threading
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    import duckdb

_SETTINGS = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "arrow_large_buffer_size": True,
    "enable_external_access": False,
}
_thread = threading.local()


def connection(timezone: str = "UTC") -> duckdb.DuckDBPyConnection:
    """This thread's connection, which can reach no file and no network."""
    import duckdb

    connections: dict[str, duckdb.DuckDBPyConnection] = vars(_thread).setdefault("by_zone", {})
    if timezone not in connections:
        connections[timezone] = duckdb.connect(config=dict(_SETTINGS))
        connections[timezone].sql(f"SET TimeZone = {literal(timezone)}")
    return connections[timezone]


def select(expressions: list[str], rows: pa.Table, timezone: str) -> list[pa.Array]:
    """One column for each expression, in the order of `rows`."""
    database = connection(timezone)
    database.register("source", rows)
    try:
        named = ", ".join(f"{sql} AS __{index}" for index, sql in enumerate(expressions))
        result = database.sql(f"SELECT {named} FROM source").to_arrow_table()
    finally:
        database.unregister("source")
    return [column.combine_chunks() for column in result.columns]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"

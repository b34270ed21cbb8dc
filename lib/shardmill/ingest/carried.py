"""The columns that travel beside a row's cells, for the steps. None of them is stored."""

import pyarrow as pa

from shardmill.ingest.rows import PLAIN_ROWS
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import portable_type

POSITION = "_position"
"""Breaks ties in a step's `order`."""
NEGATIVE = "_negative"
IS_EARLIER = "_earlier"
"""Marks the rows of other days that only `history` needs."""
DAY = "_day"
"""The day of such a row, since `dedupe` works within each."""
REMOVED = {"dedupe": "_removed_by_dedupe", "group": "_removed_by_group"}
"""How many rows each remaining row stands for, besides itself."""


def step_column(pipeline: Pipeline, name: str) -> str:
    """Users' names need not be valid in Spark, so columns are numbered."""
    return f"_column_{list(pipeline.step_columns).index(name)}"


def history_columns(pipeline: Pipeline, name: str) -> tuple[str, str]:
    """The column of the events' values, null where `where` leaves one out; and of the result."""
    index = list(pipeline.history).index(name)
    return f"_events_{index}", f"_history_{index}"


def row_schema(pipeline: Pipeline) -> pa.Schema:
    columns = {field.name: field.type for field in PLAIN_ROWS}
    if pipeline.sample:
        columns[NEGATIVE] = pa.bool_()
    if pipeline.step_columns:
        columns[POSITION] = pa.int64()
    if pipeline.dedupe and pipeline.days_looked_back:
        columns[DAY] = pa.int64()
    for name in pipeline.step_columns:
        columns[step_column(pipeline, name)] = portable_type(pipeline.column(name))
    for name, history in pipeline.history.items():
        columns[history_columns(pipeline, name)[0]] = portable_type(pipeline.column(history.of))
    return pa.schema(columns)

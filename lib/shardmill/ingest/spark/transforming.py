"""Reading what a transform is given, and accounting for what it does."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from shardmill.conform.days import Days
from shardmill.dataset.manifest import Accounts
from shardmill.dataset.store import Day
from shardmill.errors import PipelineError
from shardmill.ingest.declared import DeclaredIntake, declared_columns, joined_again
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.ledger import Tally
from shardmill.ingest.rows import CELLS, LEDGER, PLAIN_ROWS, Rows
from shardmill.ingest.spark.books import Books
from shardmill.ingest.spark.depot import HOLDING
from shardmill.ingest.spark.feeds import Batches, Feeds, as_rows
from shardmill.ingest.spark.tables import read_table
from shardmill.ingest.steps.events import check_known_at
from shardmill.ingest.steps.transform import Context, transform
from shardmill.schema.feature import Column
from shardmill.schema.source import Source
from shardmill.sources.batch import Request
from shardmill.sources.listing import InputFile


def transformed(
    feeds: Feeds,
    books: Books,
    frame: DataFrame | None,
    day: Day,
    offsets: Sequence[int],
    inputs: Inputs,
) -> DataFrame:
    """The transform's result for `frame`, or else for the files of the days at `offsets`."""
    pipeline = feeds.job.pipeline
    if frame is None:
        columns = declared_columns(pipeline)
        days = Days(pipeline.source, day + dt.timedelta(offsets[0]), day) if day else None
        frame, tally = _read_declared(feeds, books, pipeline.source, columns, inputs.own, days)
        # The transform may be what makes the other columns.
        frame = frame.drop(*(name for name in columns if name not in tally.found))
        books.counted += Accounts(removed={"transform": tally.rows.read - tally.rows.rejected})
    else:
        count = frame.count()
        books.counted += Accounts(read=count, removed={"transform": count})
    also = {name: _read_side(feeds, books, name, day, inputs) for name in pipeline.source.also}
    check_known_at(pipeline, given=frame.columns)
    return transform(str(pipeline.transform), frame, Context(day, also))


def _read_side(feeds: Feeds, books: Books, name: str, day: Day, inputs: Inputs) -> DataFrame:
    side = feeds.job.pipeline.source.also[name]
    if side.table:
        return read_table(feeds.spark, side, day, side.day_offsets)
    if not side.types:
        raise PipelineError(f"source.also.{name}: list the columns to read in its `types`")
    frame, tally = _read_declared(feeds, books, side, side.types, inputs.also[name])
    for key, column in side.types.items():
        request = Request(column.from_ or key, column, f"`source.also.{name}`")
        if tally.rows.read and request.path not in tally.found and not request.is_optional:
            raise request.not_found(side.describe(day), tally.nearby | tally.found)
    # Of a side input's rows, only the rejected ones belong in the accounts.
    books.counted += Accounts(read=tally.rows.rejected - tally.rows.read)
    return frame


def _read_declared(
    feeds: Feeds,
    books: Books,
    source: Source,
    columns: Mapping[str, Column],
    files: list[InputFile],
    days: Days | None = None,
) -> tuple[DataFrame, Tally]:
    intake = DeclaredIntake(feeds.job.pipeline.model_copy(update={"source": source}), columns, days)
    depot, schema = replace(feeds.depot, column=CELLS), intake.schema

    def pack(rows: Rows) -> pa.RecordBatch:
        batch = rows.to_arrow(PLAIN_ROWS)
        is_entry = rows.splits[0] == LEDGER
        return batch if is_entry else depot.stow(batch, np.full(len(batch), HOLDING))

    def unpack(batches: Batches) -> Batches:
        return joined_again(as_rows(depot.fetch(batches, clear=False)), schema)

    inputs = feeds.of_files(source, files, intake.requests)
    slices = books.separate(
        feeds.taken(inputs, lambda: intake, pack, from_arrow_schema(PLAIN_ROWS))
    )
    tally = books.latest_tally()
    feeds.job.raise_refusal()
    rows = slices.mapInArrow(unpack, from_arrow_schema(schema))
    return rows.select(*(F.col(safe).alias(name) for name, safe in intake.names.items())), tally

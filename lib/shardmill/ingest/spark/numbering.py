"""Rows that come in no reliable order, such as a DataFrame's, get keys of their own.

A row is first keyed by its content. Equal rows then meet in one task, which numbers them; being
equal, it cannot matter which gets which number. The rows stay in blocks all the way.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from shardmill.ingest.blocks import ROW_HEAD, to_blocks, unpack
from shardmill.ingest.carried import NEGATIVE
from shardmill.ingest.copies import Copies
from shardmill.ingest.intake import Intake
from shardmill.ingest.layout import sizes_of
from shardmill.ingest.rows import LEDGER, Rows
from shardmill.ingest.spark.books import Books
from shardmill.ingest.spark.depot import HOLDING, Depot
from shardmill.ingest.spark.feeds import Batches, Feed, Feeds, as_rows
from shardmill.ingest.spark.shuffling import Supply
from shardmill.kernels.arrays import Strings, as_flags, numbers_of
from shardmill.kernels.hashing import scrambled

# From its high bits down, a bucket's number holds the split, NEGATIVE, and a byte of the key.
_SPLIT_BIT, _NEGATIVE_BIT = 9, 8
_TASK_BYTES = 64 << 20
_BLOCKS = "bucket int, rows long, block binary, bytes long"


def numbered(feeds: Feeds, inputs: list[Feed], books: Books) -> Supply:
    job, depot = feeds.job, feeds.depot
    pack = partial(_pack, depot)
    held = books.hold(feeds.taken(inputs, partial(Intake, job), pack, _BLOCKS))
    totals = _totals(held)
    job.raise_refusal()
    for entries in books.entries(feeds.spark):
        few = entries.repartition(1)  # Starting Python for each partition would take longer.
        held = held.union(few.mapInArrow(lambda part: map(pack, as_rows(part)), _BLOCKS))
    tasks = math.ceil(sum(total[-1] for total in totals) / _TASK_BYTES)
    return Supply(
        held.repartition(min(max(tasks, 1), 1 << _NEGATIVE_BIT), "bucket"),
        lambda batches: _number(depot.fetch(batches, clear=False)),
        sizes_of(job.pipeline, totals),
    )


def _pack(depot: Depot, rows: Rows) -> pa.RecordBatch:
    negative = as_flags(rows.carried[NEGATIVE]) if NEGATIVE in rows.carried else 0
    buckets = rows.splits << _SPLIT_BIT | negative << _NEGATIVE_BIT | rows.keys >> 56 & 0xFF
    blocks = to_blocks(rows, buckets)
    sizes = pc.binary_length(blocks["block"]).cast(pa.int64())
    return depot.stow(blocks, np.full(len(blocks), HOLDING)).append_column("bytes", sizes)


def _totals(held: DataFrame) -> list[tuple[int, bool, int, int]]:
    split, negative = F.shiftright("bucket", _SPLIT_BIT), F.getbit("bucket", F.lit(_NEGATIVE_BIT))
    groups = held.where(split != LEDGER).groupBy(split, negative == 1)
    totals = groups.agg(F.sum("rows"), F.sum("bytes") - ROW_HEAD * F.sum("rows"))
    return [tuple(total) for total in totals.collect()]


def _number(batches: Batches) -> Iterator[Rows]:
    copies = Copies()
    for batch in filter(len, batches):
        data, offsets = Strings.of(batch["block"])
        keys, cells = unpack(data[offsets[0] : offsets[-1]])
        buckets = numbers_of(batch["bucket"]).astype(np.int64).repeat(numbers_of(batch["rows"]))
        splits, negative = buckets >> _SPLIT_BIT, buckets >> _NEGATIVE_BIT & 1
        keys = np.where(splits == LEDGER, keys, scrambled(keys + copies.count(keys), 0))
        yield Rows(keys, splits, cells, {NEGATIVE: pa.array(negative == 1)})

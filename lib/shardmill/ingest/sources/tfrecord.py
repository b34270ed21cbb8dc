"""TFRecord files of Examples or SequenceExamples, whoever wrote them."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from shardmill.ingest.sources.batch import Batch, Request, numbered
from shardmill.ingest.sources.faults import Faults, Report
from shardmill.records.arrays import Spans
from shardmill.records.decode import read_column
from shardmill.records.examples import Examples
from shardmill.records.framing import read_records
from shardmill.records.jit import Flags
from shardmill.schema.feature import Column, Feature
from shardmill.schema.slots import lengths_key


def read_tfrecord(stream: BinaryIO, requests: list[Request]) -> Iterator[Batch]:
    count = consumed = 0
    for records in read_records(stream):
        batch = parse_examples(records, requests, count)
        count, consumed = count + records.size, consumed + int(records.ends[-1])
        batch.extent, batch.consumed, batch.unpacked = count, consumed, consumed
        yield batch


def parse_examples(records: Spans, requests: list[Request], first: int) -> Batch:
    # Records hold values flat, so each key is read in the shape of its first request.
    wanted = {request.path: request.column for request in reversed(requests) if request.column}
    lengths = (lengths_key(key, d) for key in wanted for d in range(1, len(wanted[key].shape)))
    examples = Examples(records, [*wanted, *lengths])
    read = {key: _read(examples, key, wanted[key]) for key in wanted if examples.has(key)}
    faults = Faults(records.size)
    Report(faults)(examples.damaged, "the record is not a valid Example")
    for key, (_, unfit) in read.items():
        reason = "is stored with another kind or number of values: check `type` and `shape`"
        Report(faults, key)(unfit, reason)
    return Batch(
        numbered(first, records.size),
        {key: values for key, (values, _) in read.items()},
        lambda rows: records.take(rows).gather().to_arrow(),
        faults,
        other_names=examples.other_keys,
    )


def _read(examples: Examples, key: str, column: Column) -> tuple[pa.Array, Flags]:
    if isinstance(column, Feature) and column.encoding:
        stored, _ = examples.read(key, (), "bytes")
        if stored.type.value_type == pa.large_binary():
            return read_column(examples, key, column, raw=True)
    return read_column(examples, key, column, raw=False)

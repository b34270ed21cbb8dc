"""TFRecord files of Examples or SequenceExamples, whoever wrote them."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Spans
from shardmill.kernels.jit import Flags, Ints
from shardmill.records.examples import Examples, read_column
from shardmill.records.framing import read_records, starts_a_record
from shardmill.schema.feature import Column, Feature, lengths_key
from shardmill.sources.batch import Batch, Request, numbered
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats import Format, Scan


class TfRecord(Format):
    raw_rows = "example"

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        count = consumed = 0
        for block in read_records(stream):
            for records in block.slices(scan.most_rows):
                numbers, count = numbered(count, records.size), count + records.size
                for batch in _parse(records, scan.requests, numbers):
                    batch.extent, batch.unpacked = count, consumed + int(records.ends[-1])
                    batch.ahead = consumed + int(block.ends[-1])
                    yield batch
            consumed += int(block.ends[-1])

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        return {} if starts_a_record(start) else None


def _parse(records: Spans, requests: list[Request], numbers: Ints) -> Iterator[Batch]:
    """Records that store a key in different forms are read apart, so each is judged alone."""
    # Records hold values flat, so each key is read in the shape of its first request.
    wanted = {request.path: request.column for request in reversed(requests) if request.column}
    lengths = (lengths_key(key, d) for key in wanted for d in range(1, len(wanted[key].shape)))
    examples = Examples(records, [*wanted, *lengths])
    read = {key: _read(examples, key, wanted[key]) for key in wanted if examples.has(key)}
    for key, (values, unfit) in read.items():
        is_widened = wanted[key].dtype.kind == "O" and "double" in str(values.type)
        if unfit.any() or is_widened:
            forms = examples.forms(key)
            if len(distinct := np.unique(forms[forms > 0])) > 1:
                for form in distinct:
                    alike = np.maximum(forms, distinct[0]) == form
                    yield from _parse(records.take(alike), requests, numbers[alike])
                return
    faults = Faults(records.size)
    Report(faults)(examples.damaged, "the record is not a valid Example")
    for key, (_, unfit) in read.items():
        reason = "is stored with another kind or number of values: check `type` and `shape`"
        Report(faults, key)(unfit, reason)
    yield Batch(
        numbers,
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

"""Reading a typed file as the tasks would, without conforming it."""

from itertools import pairwise

from shardmill.schema.source import Source
from shardmill.sources.batch import Request
from shardmill.sources.listing import list_inputs
from shardmill.sources.reader import read_split
from shardmill.sources.splits import FileSplit


def batches_in_splits(path, names, splits=1, most_rows=10_000):
    source, requests = Source(path=path), [Request(name, None, "the test") for name in names]
    for file in list_inputs(source, None):
        for start, end in pairwise(file.size * n // splits for n in range(splits + 1)):
            for batch in read_split(FileSplit(file, start, end, 0), source, requests, most_rows):
                assert len(batch) <= most_rows
                yield batch


def read_in_splits(path, names, splits=1, most_rows=10_000):
    return [
        dict(zip(batch.columns, values, strict=True))
        for batch in batches_in_splits(path, names, splits, most_rows)
        for values in zip(*(column.to_pylist() for column in batch.columns.values()), strict=True)
    ]

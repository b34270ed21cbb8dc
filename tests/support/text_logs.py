"""Ways to read a text log: as a new user does, and split by split."""

from itertools import pairwise

import numpy as np

from shardmill.schema.feature import Column
from shardmill.sources.batch import Request
from shardmill.sources.listing import list_inputs
from shardmill.sources.reader import read_split
from shardmill.sources.splits import FileSplit


def through_init(mill, cli, by):
    """The rows that the pipeline of `init` stores. None may be rejected."""
    printed = cli("init", mill.logs)
    assert printed.status == 0, printed.err
    (mill.folder / "p.yaml").write_text(printed.out)
    built = cli("ingest", mill.folder / "p.yaml", "--output", mill.out)
    assert built.status == 0, built.err
    assert mill.rejects() == []
    return mill.rows(by)


def read_in_splits(source, names, splits, block_bytes=1 << 20):
    """The texts in the rows of the source's one file, and its rejected lines."""
    [file] = list_inputs(source, None)
    requests = [Request(name, Column(type="string"), "") for name in names]
    rows, rejected = [], []
    for start, end in pairwise(sorted({file.size * edge // splits for edge in range(splits + 1)})):
        for batch in read_split(FileSplit(file, start, end, 0), source, requests, 5, block_bytes):
            columns = [
                batch.columns[name].to_pylist() if batch.has(name) else [None] * len(batch)
                for name in names
            ]
            pairs = zip(zip(*columns, strict=True), batch.faults.kept, strict=True)
            rows += [row for row, is_kept in pairs if is_kept]
            rejected += batch.raw(np.flatnonzero(batch.faults.rejected)).to_pylist()
    return rows, rejected

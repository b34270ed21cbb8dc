"""A look at the first rows of a few files, before any task runs: for mistakes, and for size."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from shardmill.ingest.counters import Counters
from shardmill.ingest.job import Job
from shardmill.ingest.joiner import NO_SIDES, Sides
from shardmill.ingest.layout import Size
from shardmill.ingest.map_task import RowEncoder
from shardmill.ingest.shuffle import applied
from shardmill.kernels.arrays import Strings, numbers_of
from shardmill.kernels.hashing import scrambled
from shardmill.sources.reader import read_split
from shardmill.sources.splits import FileSplit, InputFile
from shardmill.steps.step import CELLS, SPLIT

if TYPE_CHECKING:
    from shardmill.engines.spark.parquet_scan import ParquetScan

_FILES = 3
_LEAST_SHARE = 0.1  # A split that a column names may lie in files that the preview does not see.
_PLAIN_SAMPLE, _COMPRESSED_SAMPLE = 1 << 20, 8 << 20  # Decompressors read far ahead.


def estimate_sizes(
    job: Job, files: list[InputFile], scan: ParquetScan | None = None, sides: Sides = NO_SIDES
) -> list[Size]:
    """Raises the errors that these rows show, as the job itself would."""
    # The matches of a large side are there for whole batches alone, so here it has none.
    held = {name: replace(side, matches=None) for name, side in sides.items()}
    encoder, pipeline = RowEncoder(job, None, held), job.pipeline
    requests, steps = encoder.requests, [step for step in job.steps if not step.key]
    most_rows, added = encoder.most_rows, sum(step.added_bytes for step in job.steps)
    added += sum(side.row_bytes for side in sides.values() if side.matches)
    share = read = rows = cell_bytes = 0.0
    by_split = np.zeros(len(pipeline.split_names))
    requests = scan.of_files(requests) if scan else requests
    for index in np.unique(np.linspace(0, len(files) - 1, _FILES).astype(int)):
        split = FileSplit(files[index], 0, files[index].size, 0)
        size = _PLAIN_SAMPLE if split.file.compression == "none" else _COMPRESSED_SAMPLE
        with closing(read_split(split, pipeline.source, requests, most_rows, size)) as batches:
            for batch in islice(filter(len, batches), 1):
                share, batch.ids = share + batch.consumed, scrambled(batch.numbers, 0)
                for part in encoder.exploder(scan.renamed(batch) if scan else batch, most_rows):
                    read += len(part)
                    for kept in applied(steps, iter([encoder(part)]), Counters()):
                        rows += len(kept)
                        by_split += np.bincount(numbers_of(kept[SPLIT]), minlength=len(by_split))
                        cell_bytes += np.ptp(Strings.of(kept[CELLS]).offsets) + added * len(kept)
    stored = sum(file.size for file in files)
    scale = stored / max(share, 1)
    # Later rows may all pass the filters that these did not.
    most = cell_bytes * scale * read / rows if rows else 4.0 * stored + added * read * scale
    if not rows or job.pipeline.source.day:
        rows, cell_bytes = read, most / scale
    shares = pipeline.splits.shares if pipeline.splits else {}
    if pipeline.splits and pipeline.splits.column:
        seen = np.maximum(by_split / max(by_split.sum(), 1), _LEAST_SHARE)
        shares = dict(zip(pipeline.split_names, seen.tolist(), strict=True))
    return [
        Size(rows * scale * part, cell_bytes * scale * part, most * part)
        for part in (shares.get(name, 1.0) for name in pipeline.split_names)
    ]

"""A look at the first rows of a few files, before Spark starts: for mistakes, and for size."""

from contextlib import closing
from itertools import islice

import numpy as np

from shardmill.ingest.finishing import finished
from shardmill.ingest.intake import Intake
from shardmill.ingest.job import Job
from shardmill.ingest.layout import Size
from shardmill.ingest.rows import LEDGER
from shardmill.kernels.hashing import scrambled
from shardmill.sources.input_batch import InputBatch
from shardmill.sources.listing import InputFile
from shardmill.sources.reader import read_split
from shardmill.sources.splits import FileSplit

_FILES = 3
_PLAIN_SAMPLE, _COMPRESSED_SAMPLE = 1 << 20, 8 << 20  # Decompressors read far ahead.


def estimate_sizes(job: Job, files: list[InputFile]) -> list[Size]:
    """Raises the errors that these rows show, as the job itself would."""
    intake, pipeline = Intake(job), job.pipeline
    requests, most_rows = intake.requests, job.batch_rows(intake.requests)
    share = read = rows = cell_bytes = 0.0
    for index in np.unique(np.linspace(0, len(files) - 1, _FILES).astype(int)):
        piece = FileSplit(files[index], 0, files[index].size, 0)
        size = _PLAIN_SAMPLE if piece.file.compression == "none" else _COMPRESSED_SAMPLE
        with closing(read_split(piece, pipeline.source, requests, most_rows, size)) as batches:
            for batch in islice(filter(len, batches), 1):
                share, read = share + batch.consumed, read + len(batch)
                for taken in finished(
                    job, intake([InputBatch(batch, "", 0, scrambled(batch.numbers, 0))])
                ):
                    if taken.splits[0] != LEDGER:
                        rows += taken.cells.size
                        cell_bytes += (taken.cells.ends - taken.cells.starts).sum()
    stored = sum(file.size for file in files)
    scale = stored / max(share, 1)
    # Later rows may all pass the filters that these did not.
    most = cell_bytes * scale * read / rows if rows else 4.0 * stored
    if not rows or job.pipeline.source.day:
        rows, cell_bytes = read, most / scale
    shares = pipeline.splits.shares if pipeline.splits else {}
    return [
        Size(rows * scale * part, cell_bytes * scale * part, most * part)
        for part in (shares.get(name, 1.0) for name in pipeline.split_names)
    ]

"""A small job's tasks, run one after another in this process: sooner done than Spark is up."""

from collections import deque
from itertools import chain

import numpy as np
import pyarrow as pa

from shardmill.ingest.blocks import BLOCKS, to_blocks
from shardmill.ingest.finishing import finished
from shardmill.ingest.intake import Intake
from shardmill.ingest.outlet import Outlet
from shardmill.ingest.parcels import read_parcels
from shardmill.ingest.sources.pieces import Piece
from shardmill.records.arrays import numbers_of, single_chunk


def run_inline(tasks: list[list[Piece]], outlet: Outlet) -> None:
    job, intake = outlet.job, Intake(outlet.job)
    parcels = read_parcels(chain(*tasks), job.pipeline.source, intake.requests, job.day)
    rows = finished(job, intake(parcels))
    parts = (to_blocks(part, outlet.layout.buckets_of(part.keys, part.splits)) for part in rows)
    blocks = pa.Table.from_batches(parts, BLOCKS).sort_by("bucket")
    owners = outlet.layout.tasks_of_buckets[numbers_of(single_chunk(blocks["bucket"]))]
    _, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    for first, count in zip(firsts, counts, strict=True):
        deque(outlet(blocks.slice(first, count).to_batches()), maxlen=0)

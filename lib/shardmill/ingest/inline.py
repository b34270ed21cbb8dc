"""A small job's tasks, run one after another in this process: sooner done than Spark is up."""

from collections import deque
from itertools import chain, groupby

from shardmill.ingest.blocks import by_bucket, to_blocks
from shardmill.ingest.file_counts import counted
from shardmill.ingest.finishing import finished
from shardmill.ingest.intake import Intake
from shardmill.ingest.outlet import Outlet
from shardmill.ingest.sorting import Spill
from shardmill.sources.input_batch import read_splits
from shardmill.sources.splits import FileSplit

_MOST_HELD_BYTES = 128 << 20


def run_inline(tasks: list[list[FileSplit]], outlet: Outlet) -> None:
    job, intake, layout = outlet.job, Intake(outlet.job), outlet.layout
    parcels = read_splits(
        chain(*tasks),
        job.pipeline.source,
        intake.requests,
        job.batch_rows(intake.requests),
        job.day,
    )
    with Spill(_MOST_HELD_BYTES) as spill:
        for rows in finished(job, intake(counted(parcels, job, intake.requests))):
            for bucket, runs in by_bucket(
                [to_blocks(rows, layout.buckets_of(rows.keys, rows.splits))]
            ):
                spill.add(bucket, next(runs))
        for _, buckets in groupby(spill.numbers, layout.tasks_of_buckets.__getitem__):
            deque(outlet((bucket, spill.read(bucket)) for bucket in buckets), maxlen=0)

"""A job as the stages that an engine runs: map, a shuffle for each step with a key, and write."""

import math
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from shardmill.engines.local import LocalEngine
from shardmill.ingest.day_readers import read_days
from shardmill.ingest.earlier_days import EventsTask, earlier_events
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.job import Job
from shardmill.ingest.layout import Layout, Size, counted_sizes
from shardmill.ingest.parts import Parts
from shardmill.ingest.preview import estimate_sizes
from shardmill.ingest.readers import MOST_PARTITIONS, Readers
from shardmill.ingest.row_files import in_tasks
from shardmill.ingest.shuffle import Output, StepTask, ToShards, ToStep, passes
from shardmill.ingest.write_task import RECORDS, WriteTask
from shardmill.steps.copies import CopiesStep

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_PARTITION_BYTES = 64 << 20


def reads_own_files(job: Job, inputs: Inputs) -> bool:
    """Whether the tasks read the source themselves, so that Spark hands over no rows."""
    return bool(
        inputs.own and job.pipeline.source.reader == "native" and not job.pipeline.transform
    )


def run_stages(
    readers: Readers, parts: Parts, inputs: Inputs, frame: DataFrame | None, sizes: list[Size]
) -> str:
    """`sizes` are the estimates that could be made beforehand. Returns the writer's name."""
    job, engine = readers.job, readers.engine
    uses_connector = False
    if not isinstance(engine, LocalEngine):
        from shardmill.engines.spark import connector

        uses_connector = connector.is_used(readers.spark.session, job.pipeline.output.writer)
    own, sides = read_days(readers, parts, inputs, frame)
    readers.counters.add(own.counters)
    events = earlier_events(readers, parts, inputs, frame)
    if scan := readers.scan:
        sizes = estimate_sizes(job, scan.files, scan, sides)
    elif sides and reads_own_files(job, inputs):
        sizes = estimate_sizes(job, inputs.own, None, sides)
    shuffles, most, tasks = passes(job.steps), MOST_PARTITIONS, 1

    # Rows that Spark hands over have yet to be counted, and given distinct ids.
    if copies := None if sizes else CopiesStep(job.pipeline):
        most = readers.spark.shuffle_partitions()
        unnumbered, counted = readers.run_now(
            own.readers, own.mapper(partial(ToStep, copies, most))
        )
        sizes = counted_sizes(job, counted.sizes)
        cell_bytes = sum(size[1] for size in counted.sizes.values())
    else:
        cell_bytes = int(sum(size.most_cell_bytes for size in sizes))
        tasks = readers.partitions(own.readers)
    cell_bytes += sum(each.file.nbytes for _, each in events)
    count = min(max(math.ceil(cell_bytes / _PARTITION_BYTES), tasks), most)

    layout = Layout.plan(job.pipeline, sizes, shard_per_task=uses_connector)
    outputs: list[Output] = [partial(ToStep, steps[0], count) for steps in shuffles]
    outputs.append(partial(ToShards, job, layout))
    if copies:
        stages = [engine.shuffle([unnumbered], count, StepTask(job, [copies], outputs[0]))]
    else:
        stages = readers.map(own.readers, own.mapper(outputs[0]))
    for steps, (before, after) in zip(shuffles, pairwise(outputs), strict=True):
        needed = [(day, file) for day, file in events if steps[0].days >= -(day or -1)]
        if needed:
            stages.append(engine.map(EventsTask(job, steps[0], before), in_tasks(needed)))
        stages = [engine.shuffle(stages, count, StepTask(job, steps, after))]
    stages += readers.counter_stages()

    write = WriteTask(job, layout, readers.cut_from, uses_connector)
    count, by_rank = layout.tasks + 1, layout.has_streamed_shards  # The last takes the counters.
    if not uses_connector:
        engine.run(engine.shuffle(stages, count, write, by_rank=by_rank))
        return "native"
    spark, compression = readers.spark, job.pipeline.output.compression
    records = spark.to_frame(spark.exchange(stages, count, by_rank=by_rank), write, RECORDS)
    connector.save_records(records, job.connector_files, compression)
    return "connector"

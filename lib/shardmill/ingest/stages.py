"""A job as the stages that an engine runs: map, a shuffle for each step with a key, and write."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from shardmill.engines.engine import Engine
from shardmill.engines.local import LocalEngine
from shardmill.ingest.day_readers import read_day, read_earlier_days
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.job import Job
from shardmill.ingest.layout import Layout, Size, counted_sizes
from shardmill.ingest.map_task import MapTask
from shardmill.ingest.preview import estimate_sizes
from shardmill.ingest.readers import Readers
from shardmill.ingest.shuffle import Output, StepTask, ToShards, ToStep
from shardmill.ingest.write_task import RECORDS, WriteTask
from shardmill.steps.copies import CopiesStep

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_PARTITION_BYTES = 64 << 20
_MOST_PARTITIONS = 2048


def run_stages(
    job: Job, engine: Engine[Any], inputs: Inputs, frame: DataFrame | None, sizes: list[Size]
) -> str:
    """`sizes` are estimates, or none if Spark hands over the rows. Returns the writer's name."""
    readers = Readers(job, engine)
    uses_connector = False
    if not isinstance(engine, LocalEngine):
        from shardmill.engines.spark import connector

        uses_connector = connector.is_used(readers.spark.session, job.pipeline.output.writer)
    earlier, own = read_earlier_days(readers, inputs, frame), read_day(readers, inputs, frame)
    if scan := readers.scan:
        sizes = estimate_sizes(job, scan.files, scan)
    steps, most = [step for step in job.steps if step.key], _MOST_PARTITIONS

    # Rows that Spark hands over have yet to be counted, and given distinct ids.
    if copies := None if sizes else CopiesStep(job.pipeline):
        most = readers.spark.shuffle_partitions()
        unnumbered, counted = readers.run_now(own, MapTask(job, partial(ToStep, copies, most)))
        sizes = counted_sizes(job, counted.sizes)
        cell_bytes = sum(size[1] for size in counted.sizes.values())
    else:
        cell_bytes = int(sum(size.most_cell_bytes for size in sizes))
    count = min(max(math.ceil(cell_bytes / _PARTITION_BYTES), readers.tasks, 1), most)

    layout = Layout.plan(job.pipeline, sizes, shard_per_task=uses_connector)
    outputs: list[Output] = [partial(ToStep, step, count) for step in steps]
    outputs.append(partial(ToShards, job, layout))
    if copies:
        stages = [engine.shuffle([unnumbered], count, StepTask(job, copies, outputs[0]))]
    else:
        stages = readers.map(own, MapTask(job, outputs[0]))
    for days, some in earlier:
        stages += readers.map(some, MapTask(job, outputs[0], days))
    for number, step in enumerate(steps, 1):
        task = StepTask(job, step, outputs[number], number < len(job.steps_that_look_back))
        stages = [engine.shuffle(stages, count, task)]
    stages += readers.counter_stages() if copies else []

    write = WriteTask(job, layout, readers.cut_from, uses_connector)
    count, by_rank = layout.tasks + 1, layout.has_streamed_shards  # The last takes the counters.
    if not uses_connector:
        engine.run(engine.shuffle(stages, count, write, by_rank=by_rank))
        return "native"
    spark, compression = readers.spark, job.pipeline.output.compression
    records = spark.to_frame(spark.exchange(stages, count, by_rank=by_rank), write, RECORDS)
    connector.save_records(records, job.connector_files, compression)
    return "connector"

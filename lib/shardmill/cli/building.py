"""The commands that build datasets."""

from argparse import Namespace

from shardmill.cli.common import overridden_pipeline, say
from shardmill.cli.summary import summary
from shardmill.dataset.store import as_day
from shardmill.ingest.building import build_day
from shardmill.ingest.spark.session import LazySpark


def ingest(arguments: Namespace) -> None:
    pipeline, day = overridden_pipeline(arguments), as_day(arguments.date)
    with LazySpark(arguments.master, dict(arguments.conf)) as spark:
        manifest = build_day(pipeline, day, spark, allow_change=arguments.allow_change)
    say(summary(manifest, pipeline.output_path))

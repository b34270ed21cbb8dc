"""`shardmill init`."""

import re
from argparse import Namespace

from shardmill.cli.common import say
from shardmill.errors import PipelineError
from shardmill.infer.proposal import Guess, Proposal
from shardmill.infer.propose import propose
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import Source

_KEYS = ("format", "pattern", "encoding", "separator", "records")


def init(arguments: Namespace) -> None:
    keys = {key: value for key in _KEYS if (value := getattr(arguments, key))}
    if bool(arguments.table) == bool(arguments.logs) or (arguments.table and keys):
        raise PipelineError("give some logs, or else --table alone")
    proposal = _from_table(arguments) if arguments.table else propose(arguments.logs, **keys)
    print(proposal)
    for doubt in proposal.doubts:
        say(f"check: {doubt}")


def _from_table(arguments: Namespace) -> Proposal:
    from shardmill.engines.choice import LazySpark

    source = Source(table=arguments.table)
    with LazySpark(arguments.master, dict(arguments.conf)) as spark:
        session = spark.get()
        from shardmill.engines.spark.tables import read_table

        features = Pipeline.from_spark(read_table(session, source, None).schema).features
    return Proposal(
        re.findall(r"\w+", f"table {arguments.table}")[-1],
        "the table's schema",
        source.to_dict(),
        {name: Guess(feature.to_dict()) for name, feature in features.items()},
        notes=['For daily builds, add to the source `partition: {dt: "{date}"}` or `day: ts`.'],
    )

"""`shardmill init`."""

from argparse import Namespace

from shardmill.ingest.infer.propose import propose


def init(arguments: Namespace) -> None:
    given = {key: getattr(arguments, key) for key in ("format", "pattern", "encoding")}
    print(propose(arguments.logs, **{key: value for key, value in given.items() if value}))

"""`shardmill init`."""

from argparse import Namespace

from shardmill.cli.common import say
from shardmill.infer.propose import propose


def init(arguments: Namespace) -> None:
    given = {key: getattr(arguments, key) for key in ("format", "pattern", "encoding")}
    proposal = propose(arguments.logs, **{key: value for key, value in given.items() if value})
    print(proposal)
    for doubt in proposal.doubts:
        say(f"check: {doubt}")

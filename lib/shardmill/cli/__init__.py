"""The `shardmill` command. Each command imports what it needs only when it runs."""

import io
import os
import sys
from collections.abc import Sequence

from shardmill.cli.arguments import build_parser
from shardmill.errors import PipelineError, ShardmillError

DONE, FAILED, WRONG_CALL, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON, YAML and Python are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        status = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; Python's last flush must not complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except (ShardmillError, OSError) as error:
        print(f"shardmill: {error}", file=sys.stderr)
        return WRONG_CALL if isinstance(error, PipelineError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return int(status or DONE)

"""The `shardmill` command. Each command imports what it needs only when it runs."""

import io
import logging
import os
import sys
from collections.abc import Buffer, Sequence

from shardmill.cli.arguments import build_parser
from shardmill.errors import PipelineError, ShardmillError

DONE, FAILED, WRONG_CALL, INTERRUPTED = 0, 1, 2, 130


class _Messages(io.FileIO):
    """A build goes on when nobody reads its progress any more."""

    def write(self, text: Buffer, /) -> int:
        try:
            return super().write(text)
        except BrokenPipeError:
            return len(bytes(text))


def main(argv: Sequence[str] | None = None) -> int:
    if (stderr := sys.__stderr__) and sys.stderr is stderr:
        messages = _Messages(stderr.fileno(), "w", closefd=False)
        sys.stderr = io.TextIOWrapper(messages, stderr.encoding, stderr.errors, write_through=True)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON, YAML and Python are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    logger, handler = logging.getLogger("shardmill"), logging.StreamHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        arguments = build_parser().parse_args(argv)
        status = arguments.run(arguments)
        sys.stdout.flush()
        return int(status or DONE)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        return DONE
    except (ShardmillError, OSError) as error:
        print(f"shardmill: {error}", file=sys.stderr)
        return WRONG_CALL if isinstance(error, PipelineError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        try:
            sys.stdout.flush()
        except OSError:  # Python's last flush must not complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

"""The `shardmill` command. Each command imports what it needs only when it runs."""

import io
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
    if sys.stderr is sys.__stderr__:
        sys.stderr = io.TextIOWrapper(
            _Messages(sys.stderr.fileno(), "w", closefd=False),
            sys.stderr.encoding,
            sys.stderr.errors,
            write_through=True,
        )
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON, YAML and Python are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        arguments = build_parser().parse_args(argv)
        return int(arguments.run(arguments) or DONE)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        return DONE
    except (ShardmillError, OSError) as error:
        print(f"shardmill: {error}", file=sys.stderr)
        return WRONG_CALL if isinstance(error, PipelineError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        try:
            sys.stdout.flush()
        except BrokenPipeError:  # Python's last flush must not complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

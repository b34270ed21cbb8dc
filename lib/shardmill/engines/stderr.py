"""Hiding what native code writes straight to stderr, where no log level reaches it."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_STDERR = 2


@contextmanager
def hidden_on_stderr(pattern: bytes) -> Iterator[None]:
    """Drop the lines that start with a match. A process started meanwhile keeps the filter."""
    reading, writing = os.pipe()
    before = os.dup(_STDERR)
    arguments = (reading, os.dup(_STDERR), pattern)
    threading.Thread(target=_pass_on, args=arguments, name="shardmill-stderr", daemon=True).start()
    os.dup2(writing, _STDERR)
    os.close(writing)
    try:
        yield
    finally:
        os.dup2(before, _STDERR)
        os.close(before)


def _pass_on(source: int, target: int, pattern: bytes) -> None:
    with open(source, "rb") as lines, open(target, "wb", buffering=0) as stderr:
        for line in lines:
            if not re.match(pattern, line):
                with suppress(OSError):  # The writer would block if we stopped reading.
                    stderr.write(line)

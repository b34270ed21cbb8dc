"""Spark's failures as errors without stack traces."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from shardmill import errors
from shardmill.errors import SetupError, ShardmillError

_OURS = re.compile(r"^shardmill\.[\w.]*?(\w+Error): (.*)", re.MULTILINE)
_CAUSE = re.compile(r"^(?:Caused by: |: )?[\w.$]*(?:Error|Exception): .+", re.MULTILINE)
_FILE = re.compile(r"error while reading file (\S+)")
_ABSENT = re.compile(
    r"No module named '(shardmill|numpy|pandas|pyarrow)'|(PyArrow|Pandas) >= \S+"
    r'|Cannot run program "[^"]*python[^"]*"'
)


@contextmanager
def plain_errors(
    heading: str = "the Spark job failed, and nothing was published",
) -> Iterator[None]:
    """Report a failed Spark job by its first cause alone. The original stays as `__context__`."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("pyspark", "py4j")):
            raise
        text = str(error)
        if ours := _OURS.search(text):
            raise getattr(errors, ours[1], ShardmillError)(ours[2]) from None
        causes = _CAUSE.findall(text) or text.strip().splitlines()[:1] or [repr(error)]
        cause = causes[-1].removeprefix("Caused by").lstrip(": ")[:1000]
        if absent := _ABSENT.search(text):
            raise SetupError(
                f"the executors' Python lacks what shardmill needs ({absent[0]}): install it "
                "there, or pass the archive of `make dist`, as docs/production.md shows"
            ) from None
        if file := _FILE.search(text):
            cause += f", in {unquote(file[1]).rstrip('.')}"
        raise ShardmillError(f"{heading}: {cause}") from None

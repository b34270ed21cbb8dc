"""What surrounds a Spark job: its settings, a progress bar, and errors without stack traces."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from urllib.parse import unquote

from pyspark.sql import SparkSession
from tqdm import tqdm

from shardmill import errors
from shardmill.errors import SetupError, ShardmillError
from shardmill.ingest.background import repeating

_OURS = re.compile(r"^shardmill\.[\w.]*?(\w+Error): (.*)", re.MULTILINE)
_CAUSE = re.compile(r"^(?:Caused by: |: )?[\w.$]*(?:Error|Exception): .+", re.MULTILINE)
_FILE = re.compile(r"error while reading file (\S+)")
_ABSENT = re.compile(
    r"No module named '(shardmill|numpy|pandas|pyarrow)'|(PyArrow|Pandas) >= \S+"
    r'|Cannot run program "[^"]*python[^"]*"'
)
_QUIET_SECONDS = 3


@contextmanager
def settings(spark: SparkSession, wanted: Mapping[str, str]) -> Iterator[None]:
    """Change settings of what may be the caller's session, and put them back."""
    before = {key: spark.conf.get(key, None) for key in wanted}
    try:
        for key, value in wanted.items():
            with suppress(Exception):  # Managed platforms lock some; all of ours only tune.
                spark.conf.set(key, value)
        yield
    finally:
        for key, old in before.items():
            with suppress(Exception):
                spark.conf.unset(key) if old is None else spark.conf.set(key, old)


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


@contextmanager
def progress(spark: SparkSession, label: str) -> Iterator[None]:
    """A bar of finished tasks on stderr, for a job that takes more than a few seconds."""
    context = vars(spark).get("_sc")
    if context is None:  # Spark Connect draws its own.
        yield
        return
    tracker, seen = context.statusTracker(), dict[int, int]()
    # A log file gets a line now and then; a terminal gets a moving bar.
    interval = 0.5 if sys.stderr.isatty() else 10
    bar = tqdm(
        desc=label,
        unit="task",
        leave=not sys.stderr.isatty(),
        delay=max(_QUIET_SECONDS, interval),
        mininterval=interval,
    )

    def draw() -> None:
        active = [tracker.getStageInfo(stage) for stage in tracker.getActiveStageIds()]
        seen.update((stage.stageId, stage.numTasks) for stage in active if stage)
        waiting = sum(stage.numTasks - stage.numCompletedTasks for stage in active if stage)
        bar.total = sum(seen.values())
        bar.update(bar.total - waiting - bar.n)

    with bar, repeating(draw, 0.5):
        yield

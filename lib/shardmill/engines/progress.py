"""Signs of life from a driver that waits for its tasks."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_QUIET_SECONDS, _LOGGED_SECONDS = 3, 10


@contextmanager
def showing_progress(label: str, count_tasks: Callable[[], tuple[int, int]]) -> Iterator[None]:
    """A terminal gets a bar, and anything else a line in the log now and then."""
    if not sys.stderr.isatty():

        def log() -> None:
            if (counts := count_tasks())[1]:
                logging.getLogger("shardmill").info("%s: %d of %d tasks", label, *counts)

        with repeating(log, _LOGGED_SECONDS):
            yield
        return
    from tqdm import tqdm

    def draw() -> None:
        done, bar.total = count_tasks()
        bar.update(done - bar.n)

    bar = tqdm(desc=label, unit="task", leave=False, delay=_QUIET_SECONDS)
    with bar, repeating(draw, 0.5):
        yield


@contextmanager
def repeating(function: Callable[[], object], seconds: float) -> Iterator[None]:
    """Its failure is not the job's: the job's own work will report the cause."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            with suppress(Exception):
                function()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

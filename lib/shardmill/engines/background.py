"""A function that is called again and again while the driver waits for its tasks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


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

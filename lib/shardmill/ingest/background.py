"""Small chores that go on while the driver waits for its tasks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def repeating(chore: Callable[[], object], seconds: float) -> Iterator[None]:
    """A chore that fails is not the job's failure: the job's own work will report the cause."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            with suppress(Exception):
                chore()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

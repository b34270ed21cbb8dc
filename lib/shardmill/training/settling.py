"""Letting TensorFlow's prefetching come to rest before Python exits.

A thread that calls into Python while it shuts down never returns, and the iterator that owns the
thread would wait for it for ever. Once its buffers are full, the thread makes no more calls.
"""

import atexit
import inspect
import time
from collections.abc import Generator
from typing import Any
from weakref import WeakSet

_PAUSE_SECONDS, _MOST_PAUSES = 0.25, 120
_IDLE_SHARE = 0.01
_feeds: WeakSet[Generator[Any]] = WeakSet()


def watched[G: Generator[Any]](feed: G) -> G:
    _feeds.add(feed)
    return feed


@atexit.register
def _settle() -> None:
    for _ in range(_MOST_PAUSES if _feeds else 0):
        before = time.process_time()
        time.sleep(_PAUSE_SECONDS)
        is_idle = time.process_time() - before < _PAUSE_SECONDS * _IDLE_SHARE
        states = set(map(inspect.getgeneratorstate, _feeds))
        if not states or (is_idle and inspect.GEN_RUNNING not in states):
            return

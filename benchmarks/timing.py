"""Timing two or more ways to do one thing, in turn."""

import statistics
import time
from collections.abc import Callable, Mapping


def race(
    runners: Mapping[str, Callable[[], object]], rounds: int, after: Callable[[str], object] = str
) -> dict[str, float]:
    """Each runner's median seconds. They take turns, so that noise falls on all alike."""
    seconds = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
            after(name)
    return {name: statistics.median(times) for name, times in seconds.items()}


def show(case: str, seconds: Mapping[str, float], baseline: str | None = None) -> None:
    """The baseline is the first, unless it is named."""
    baseline = baseline or next(iter(seconds))
    for name, time_ in seconds.items():
        print(f"{case:24}{name:38}{time_:8.2f} s{seconds[baseline] / time_:7.1f}x", flush=True)

"""Timing two or more ways to do one thing, in turn."""

import statistics
import time
from collections.abc import Callable, Mapping


def race(runners: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each runner's median seconds. They take turns, so that noise falls on all alike."""
    seconds = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def show(case: str, seconds: Mapping[str, float], baseline: str) -> None:
    for name, time_ in seconds.items():
        print(f"{case:24}{name:26}{time_:8.2f} s{seconds[baseline] / time_:7.1f}x", flush=True)

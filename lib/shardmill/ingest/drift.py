"""A day's statistics, and the check of its drift, before it is published."""

from collections.abc import Mapping
from contextlib import suppress

from shardmill.dataset.run import Run
from shardmill.errors import DatasetError, InputError
from shardmill.ingest.job import Job
from shardmill.stats.describe import Detail
from shardmill.stats.drift import Change, DayDrift, measure_drift
from shardmill.stats.figures import Statistics
from shardmill.stats.stored import DayStatistics, days_before, read_day

_SHOWN_CHANGES = 10


def store_statistics(job: Job, gathered: Mapping[int, Statistics]) -> None:
    """Store what the tasks gathered for each split, and refuse a day that drifted too far."""
    pipeline, detail = job.pipeline, Detail.of(job.pipeline.schema).points
    splits = {
        pipeline.split_names[split]: {name: f.scaled(detail) for name, f in features.items()}
        for split, features in sorted(gathered.items())
    }
    drift = _drift(job, splits) if job.day else None
    if drift and (changes := drift.past(pipeline.drift)):
        message = _refusal(job, drift, changes)
        job.run.failure.write(message.encode())
        raise InputError(message)
    job.run.statistics.write(DayStatistics(splits=splits, drift=drift).to_json())


def _drift(job: Job, splits: Mapping[str, Statistics]) -> DayDrift:
    limits, store = job.pipeline.drift, job.run.store
    # Where no limit depends on it, another day's damaged file must not stop this one.
    is_checked = {limits.max_rows_change, limits.max_missing_change, limits.max_distance} != {None}
    before = []
    for manifest in days_before(store, job.day, limits.days):
        with suppress(*() if is_checked else (DatasetError,)):
            before.append(read_day(Run(store, manifest.day, manifest.run)).splits)
    features = {n: f for n, f in job.pipeline.schema.features.items() if n not in limits.ignore}
    return measure_drift(splits, before, features, limits.days)


def _refusal(job: Job, drift: DayDrift, changes: list[Change]) -> str:
    lines = [
        f"  {change} (`max_{change.measure}: {change.limit_in(job.pipeline.drift):g}`)"
        for change in changes[:_SHOWN_CHANGES]
    ]
    if more := len(changes) - len(lines):
        lines.append(f"  and {more:,} more")
    return "\n".join(
        [
            f"{job.day} differs from {drift.baseline} by more than `drift` allows, so nothing was "
            "published.",
            *lines,
            "If the change is right, raise the limit or list the feature in `drift.ignore`, and "
            "build the day again.",
        ]
    )

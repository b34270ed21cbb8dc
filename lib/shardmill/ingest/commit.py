"""The end of a run: check the accounts and the drift, move the shards, and publish."""

import re
from collections.abc import Mapping
from contextlib import suppress

from shardmill.conform.explode import Exploder
from shardmill.dataset.backfill import builds_before
from shardmill.dataset.logic import store_logic
from shardmill.dataset.manifest import Accounts, Manifest, ShardEntry
from shardmill.dataset.rejects import count_reasons
from shardmill.dataset.run import Run, Superseded
from shardmill.dataset.storage import Location, overlapped
from shardmill.errors import DatasetError, InputError
from shardmill.ingest.counters import Counters
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.job import Job
from shardmill.ingest.map_task import RowEncoder
from shardmill.ingest.shrinkage import check_shrinkage
from shardmill.ingest.write_task import TaskResult
from shardmill.records.compression import EXTENSIONS
from shardmill.schema.evolution import Definition
from shardmill.sources.batch import Request
from shardmill.sources.listing import NoInput
from shardmill.stats.describe import Detail
from shardmill.stats.drift import Change, DayDrift, measure_drift
from shardmill.stats.figures import Statistics
from shardmill.stats.stored import DayStatistics, merge, read_day, read_in_groups

_UNSHARED = "`output.path` must be storage that the driver and all executors share"
_SHOWN_CHANGES = 10


def commit(job: Job, inputs: Inputs, origin: str, writer: str) -> Manifest:
    """Returns the day's current manifest: this run's, unless a later run was quicker."""
    pipeline, (results, statistics) = job.pipeline, _read_results(job)
    counters = _check_accounts(job, results, origin)
    rows, listed = counters.rows, check_shrinkage(job, inputs, counters)
    if not rows.written and inputs.own and all(f.filed not in (None, job.day) for f in inputs.own):
        raise NoInput(
            f"no input matches {origin}, and the files of later dates hold none of its rows"
        )
    _store_statistics(job, statistics, rows)
    if listed:
        job.run.inputs.write(listed.to_json())
    try:
        return job.run.publish(
            Definition.of(pipeline),
            pipeline.name,
            fingerprint=inputs.fingerprint,
            logic=store_logic(job.run.store, job.logic),
            tables=dict(job.tables),
            writer=writer,
            seed=pipeline.output.seed,
            compression=pipeline.output.compression,
            rows=rows,
            splits=_move_shards(job, results),
        )
    except Superseded as later:
        return later.current


def _read_results(job: Job) -> tuple[list[TaskResult], dict[int, Statistics]]:
    """The results without their statistics, which are large, and the sum of those by split."""
    job.raise_refusal()
    folder = job.results
    locations = [folder / name for name in sorted(folder.entries()) if name.endswith(".json")]
    results: list[TaskResult] = []
    totals: dict[int, Statistics] = {}
    for read in read_in_groups(Location.read, locations):
        group = list(map(TaskResult.model_validate_json, read))
        for split in {split for result in group for split in result.statistics}:
            parts = [result.statistics.pop(split, {}) for result in group]
            totals[split] = merge([totals.get(split, {}), *parts])
        results += group
    return results, totals


def _check_accounts(job: Job, results: list[TaskResult], origin: str) -> Counters:
    """Keep the rejects, and refuse a run whose rows are unaccounted for or too often bad."""
    last = next((result for result in results if result.counters), None)
    if last is None or (counters := last.counters) is None:
        raise DatasetError(f"the tasks' results are not in {job.run.staging}: {_UNSHARED}")
    written = sum(shard.rows for result in results for shard in result.shards)
    explode = job.pipeline.source.explode
    steps = [job.pipeline.transform and "transform", explode and "explode"]
    steps += [step.name for step in job.steps]
    nothing_removed = dict.fromkeys(filter(None, steps), 0)
    rows = counters.rows = Accounts(written=written, removed=nothing_removed) + counters.rows
    if not rows.balances:
        raise DatasetError(f"the row accounts do not balance ({rows}), so nothing was published")
    if not rows.read:
        raise InputError(f"{origin} holds no rows, so nothing was published")
    if rows.rejected:
        (job.staged_files / str(last.rejects)).move_to(job.run.rejects)
    exploded, transformed = (rows.removed.get(step, 0) for step in ("explode", "transform"))
    if explode and 0 < exploded == rows.read - transformed:
        _check_columns(job, counters, origin, [])
        raise InputError(
            f"'{explode.column[0]}' is empty in every row of {origin}, so `source.explode` left "
            "no rows and nothing was published"
        )
    _check_columns(job, counters, origin, RowEncoder(job).conformer.requests)
    # After `explode`, each element is rejected on its own.
    checked = rows.read - exploded - min(transformed, 0) if explode else rows.read
    check_rejected(job, rows.rejected, checked)
    check_rejected(job, min(counters.unexploded, rows.rejected), rows.read - min(transformed, 0))
    return counters


def check_rejected(job: Job, rejected: int, checked: int, what: str = "rows") -> None:
    """For a run whose rejects have been written."""
    if rejected / checked > (allowed := job.pipeline.max_rejected):
        reasons = "\n".join(map(str, count_reasons([job.run.rejects], examples=1)[:5]))
        message = (
            f"{rejected:,} of {checked:,} {what} were rejected, more than `max_rejected: "
            f"{allowed:g}` allows, so nothing was published.\n{reasons}\n"
            f"See them with: shardmill rejects {job.run.store.root}"
        )
        job.run.failure.write(message.encode())
        raise InputError(message)


def _move_shards(job: Job, results: list[TaskResult]) -> dict[str, list[ShardEntry]]:
    """Move each winning attempt's file to its split's folder, which then holds nothing else."""
    staged = _staged(job)
    extension = EXTENSIONS[job.pipeline.output.compression]
    entries: dict[str, list[ShardEntry]] = {}
    moves: dict[Location, Location] = {}
    for index, split in enumerate(job.pipeline.split_names):
        shards = [(s.number, r.task or 0, s) for r in results for s in r.shards if s.split == index]
        entries[split] = []
        if shards:
            (job.run.folder / split).make_folder()
        for number, (_, task, shard) in enumerate(sorted(shards)):
            location, size = staged.get(shard.file or task, (None, 0))
            if location is None or size != (shard.bytes or size):
                raise DatasetError(f"a shard of task {task} is missing or cut short: {_UNSHARED}")
            name = f"part-{number:05}-of-{len(shards):05}.tfrecord{extension}"
            moves[location] = job.run.folder / split / name
            entry = ShardEntry(name=name, rows=shard.rows, bytes=size, checksum=shard.checksum)
            entries[split].append(entry)
    overlapped(lambda location: location.move_to(moves[location]), moves)
    if job.pipeline.splits and job.pipeline.splits.column:  # It need not hold every name.
        return {split: shards for split, shards in entries.items() if shards}
    return entries


def _staged(job: Job) -> dict[str | int, tuple[Location, int]]:
    """The location and size of our own files by name, and of the connector's by task."""
    native, connector = job.staged_files, job.connector_files
    files: dict[str | int, tuple[Location, int]] = {
        name: (native / name, entry["size"]) for name, entry in native.entries().items()
    }
    for name, entry in connector.entries().items():
        if match := re.match(r"part-(\d+)-", name):
            if int(match[1]) in files:
                raise DatasetError(f"the connector left two files for one task in {connector}")
            files[int(match[1])] = (connector / name, entry["size"])
    return files


def _check_columns(job: Job, counters: Counters, origin: str, requests: list[Request]) -> None:
    if not (counters.found or counters.nearby):
        return  # No row could be parsed, which the rejects explain better.
    # The lists come first: a mistake in one's name also hides all its elements' columns.
    lists, others = (Exploder(job.pipeline.source, asked).requests for asked in ([], requests))
    if not counters.rows.written and counters.found | counters.nearby <= {r.path for r in lists}:
        others = []  # No list could be taken apart, which the rejects explain better.
    for request in [*lists, *others]:
        if request.path not in counters.found and not request.is_optional:
            error = request.not_found(origin, sorted(counters.nearby | counters.found))
            job.run.failure.write(str(error).encode())
            raise error


def _store_statistics(job: Job, gathered: Mapping[int, Statistics], rows: Accounts) -> None:
    """Store what the tasks gathered for each split, and refuse a day that drifted too far."""
    pipeline, detail = job.pipeline, Detail.of(job.pipeline.schema).points
    splits = {
        pipeline.split_names[split]: {name: f.scaled(detail) for name, f in features.items()}
        for split, features in sorted(gathered.items())
    }
    drift = _drift(job, splits, rows) if job.day else None
    if drift and (changes := drift.past(pipeline.drift)):
        message = _drift_refusal(job, drift, changes)
        job.run.failure.write(message.encode())
        raise InputError(message)
    job.run.statistics.write(DayStatistics(splits=splits, drift=drift).to_json())


def _drift(job: Job, splits: Mapping[str, Statistics], rows: Accounts) -> DayDrift:
    limits, store, definition = job.pipeline.drift, job.run.store, Definition.of(job.pipeline)
    # Where no limit depends on it, another day's damaged file must not stop this one.
    is_checked = {limits.max_rows_change, limits.max_missing_change, limits.max_distance} != {None}
    before, manifests = [], builds_before(store, job.day, limits.days, definition)
    for manifest in manifests:
        with suppress(*() if is_checked else (DatasetError,)):
            before.append(read_day(Run(store, manifest.day, manifest.run)).splits)
    features = {n: f for n, f in job.pipeline.schema.features.items() if n not in limits.ignore}
    joins = {name: found for name, found in rows.joins.items() if name not in limits.ignore}
    rows, rows_before = rows.model_copy(update={"joins": joins}), [m.rows for m in manifests]
    drift = measure_drift(splits, before, features, limits.days, rows, rows_before)
    return job.forgotten.out_of(drift, definition)


def _drift_refusal(job: Job, drift: DayDrift, changes: list[Change]) -> str:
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
            "If the change is right, raise the limit or list the feature or join in "
            "`drift.ignore`, and build the day again.",
        ]
    )

"""The commands that build datasets."""

import json
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from itertools import groupby
from typing import Any, get_args

from shardmill.cli.common import say
from shardmill.dataset.manifest import Manifest
from shardmill.dataset.run import Allowed, Run
from shardmill.dataset.store import Store, as_day
from shardmill.engines.choice import LazySpark
from shardmill.errors import ShardmillError
from shardmill.ingest.build import build_day
from shardmill.ingest.daily import Daily, Outcome, Status
from shardmill.schema.pipeline import Pipeline
from shardmill.stats.report.wording import size_of
from shardmill.stats.stored import read_day

_SHOWN_CHANGES = 3


def ingest(arguments: Namespace) -> None:
    pipeline, day = _overridden_pipeline(arguments), as_day(arguments.date)
    allowed = _allowed(arguments)._replace(backfill=arguments.backfill)
    with LazySpark(arguments.master, dict(arguments.conf)) as spark:
        manifest = build_day(pipeline, day, spark, allowed)
    say(summary(manifest, pipeline.output_path))


def daily(arguments: Namespace) -> None:
    pipeline = _overridden_pipeline(arguments)
    start, end = as_day(arguments.start), as_day(arguments.end)
    with LazySpark(arguments.master, dict(arguments.conf)) as spark:
        allowed = _allowed(arguments)
        job = Daily(pipeline, spark, start, end, arguments.force, allowed, arguments.stale)
        plan, outcomes = job.plan(), []
        for outcome in plan if arguments.dry_run else job.build(plan):
            outcomes.append(outcome)
            if outcome.manifest:
                say(summary(outcome.manifest, pipeline.output_path))
            elif outcome.status == "failed":
                say(f"{outcome.day} failed: {outcome.reason}")
    outcomes.sort(key=lambda outcome: outcome.day)
    with suppress(BrokenPipeError):  # The exit status must still tell of a failure.
        print(json.dumps(_facts(outcomes), indent=2) if arguments.json else _table(outcomes))
    if stale := sum(outcome.status == "stale" and not outcome.is_kept for outcome in outcomes):
        say(f"To build the {stale:,} stale day{'s' * (stale != 1)} again, pass --stale.")
    if failed := sum(outcome.status == "failed" for outcome in outcomes):
        raise ShardmillError(f"{failed:,} of {len(outcomes):,} days failed")


def _allowed(arguments: Namespace) -> Allowed:
    return Allowed(arguments.allow_change, arguments.allow_shrink, arguments.replace)


def _facts(outcomes: list[Outcome]) -> dict[str, Any]:
    counts = Counter(outcome.status for outcome in outcomes)
    return {
        "counts": {status: counts[status] for status in get_args(Status.__value__)},
        "days": [
            {"day": str(outcome.day), "status": outcome.status, "reason": outcome.reason or None}
            | {"changes": list(map(str, outcome.changes))}
            | (outcome.manifest.model_dump(include={"run", "rows"}) if outcome.manifest else {})
            for outcome in outcomes
        ],
    }


def _table(outcomes: list[Outcome]) -> str:
    """A line for each day with news of its own, and one for each stretch of other days."""

    def stretch(outcome: Outcome) -> object:
        has_news = outcome.status in ("built", "due") and outcome.cause in (
            "missing",
            "input changed",
        )
        if not has_news and outcome.status not in ("waiting", "failed"):
            return outcome.status, outcome.reason
        return outcome.status if outcome.status == "waiting" else outcome.day

    lines = []
    for _, group in groupby(outcomes, stretch):
        first, *rest = group
        days = f"{first.day} to {rest[-1].day}" if rest else str(first.day)
        reason = first.reason.partition("\n")[0]
        lines.append(f"{days:26}{first.status.replace('_', ' '):12}{reason}".rstrip())
    return "\n".join(lines) or "No day of the input is complete yet."


def summary(manifest: Manifest, output: str) -> str:
    seconds = (manifest.published - manifest.started).total_seconds()
    done = f"Published {manifest.day or manifest.name} to {output}"
    if manifest.backfill:
        done = f"Built {manifest.day} for the backfill of {output}"
    lines = [
        f"{done} in {seconds:.1f} s ({manifest.writer} writer)",
        f"  rows: {manifest.rows}",
    ]
    lines += [
        f"  {split}: {sum(shard.rows for shard in shards):,} rows in {len(shards):,} "
        f"shard{'s' * (len(shards) != 1)}, {size_of(sum(shard.bytes for shard in shards))}"
        for split, shards in manifest.splits.items()
    ]
    if manifest.rows.rejected:
        lines.append(f"  see why rows were rejected: shardmill rejects {output}")
    if manifest.backfill:
        lines.append("  readers will see it once every stored day has been built again")
    return "\n".join([*lines, *_drift(manifest, output)])


def _drift(manifest: Manifest, output: str) -> list[str]:
    drift = manifest.day and read_day(Run(Store(output), manifest.day, manifest.run)).drift
    if not drift or not drift.days:
        return []
    changes = drift.real()
    lines = [f"    {change}" for change in changes[:_SHOWN_CHANGES]]
    if more := len(changes) - len(lines):
        lines.append(f"    and {more:,} smaller: shardmill report {output} -o report.html")
    return [f"  drift from {drift.baseline}:{'' if changes else ' none beyond noise'}", *lines]


def _overridden_pipeline(arguments: Namespace) -> Pipeline:
    pipeline = Pipeline.from_file(arguments.pipeline)
    if arguments.input:
        source = pipeline.source
        partition = {} if source.table else source.partition
        source = source.replace(path=arguments.input, table=None, query=None, partition=partition)
        pipeline = pipeline.replace(source=source)
    if arguments.output:
        pipeline = pipeline.replace(output=pipeline.output.replace(path=arguments.output))
    return pipeline

"""The commands that look after a dataset."""

import datetime as dt
import re
from argparse import Namespace
from collections.abc import Sequence

from tqdm import tqdm

from shardmill.api import load
from shardmill.cli.common import dataset_path, is_pipeline_file, say, selected
from shardmill.dataset import drop as dropping
from shardmill.dataset.commits import settle
from shardmill.dataset.run import now
from shardmill.dataset.snapshot import as_time
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Day, Store, as_day, days_in_words
from shardmill.dataset.vacuum import find_garbage, find_unused_entries
from shardmill.errors import DatasetError, PipelineError
from shardmill.schema.pipeline import Pipeline
from shardmill.stats.report.wording import size_of

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def verify(arguments: Namespace) -> None:
    from shardmill.dataset.shard_reader import problems_of

    dataset = selected(arguments)
    shards, damaged = len(dataset.shards), 0
    checked = tqdm(problems_of(dataset), total=shards, unit="shard", disable=None, leave=False)
    for problem in filter(None, checked):
        tqdm.write(problem)
        damaged += 1
    if damaged:
        raise DatasetError(f"{damaged:,} of {shards:,} shards failed the check")
    print(f"All is well: {len(dataset):,} rows in {shards:,} shard{'s' * (shards != 1)}.")


def export(arguments: Namespace) -> None:
    from shardmill.dataset.export import export

    dataset, folder = selected(arguments), Location.of(arguments.folder)
    spec, files = export(dataset, folder, arguments.compression), len(dataset.shards)
    say(f"Wrote {len(dataset):,} rows in {files:,} file{'s' * (files != 1)} to {folder}.")
    print(spec)


def drop(arguments: Namespace) -> None:
    store, start, end = _stored_days(arguments)
    target, dry_run = arguments.dataset, arguments.dry_run
    if None in store.versions():
        raise PipelineError(f"{store.root} is undated, so it has no days to drop")
    if start or end:
        days = dropping.drop(store, start, end, dry_run=dry_run)
    elif keep := is_pipeline_file(target) and Pipeline.from_file(target).output.keep:
        days = dropping.expire(store, keep, dry_run=dry_run)
    else:
        raise PipelineError(
            "say which days to drop: pass --from, --to or both, or a pipeline with `output.keep`"
        )
    _say_days("Would drop" if dry_run else "Dropped", days)
    if days and not dry_run:
        say(
            f"Until `vacuum` removes their builds, this brings them back: shardmill restore "
            f"{store.root} --from {days[0]} --to {days[-1]}"
        )


def restore(arguments: Namespace) -> None:
    from shardmill.ingest.forget_builds import holds_forgotten

    store, start, end = _stored_days(arguments)
    time, dry_run = as_time(arguments.as_of), arguments.dry_run
    days, gone = dropping.restore(store, start, end, time, holds_forgotten, dry_run=dry_run)
    _say_days("Would restore" if dry_run else "Restored", days)
    if gone:
        raise DatasetError(
            f"`vacuum` has removed the builds of {days_in_words(gone)}: "
            "`shardmill ingest --date` builds a dropped day again from its logs"
        )
    if not (days or time):
        say("None of these days is dropped. To go back to an earlier build, pass --as-of.")


def _stored_days(arguments: Namespace) -> tuple[Store, Day, Day]:
    store = Store(dataset_path(arguments.dataset))
    start, end = as_day(arguments.start), as_day(arguments.end)
    if start and end and start > end:
        raise PipelineError(f"--from {start} lies after --to {end}")
    if not (days := store.versions()):
        raise DatasetError(f"there is no dataset at {store.root}")
    if None in days and (start or end):
        raise PipelineError(f"{store.root} is undated, so it cannot be selected by date")
    return store, start, end


def _say_days(verb: str, days: Sequence[Day]) -> None:
    which = f": {days_in_words(days)}" if days else ""
    print(f"{verb} {len(days):,} day{'s' * (len(days) != 1)}{which}.")


def vacuum(arguments: Namespace) -> None:
    retain, store = _duration(arguments.retain), Store(dataset_path(arguments.dataset))
    runs, sizes = 0, []

    def count(reason: str, folder: Location, files: dict[str, int]) -> None:
        sizes.append(sum(files.values()))
        print(f"{reason:12}{size_of(sizes[-1]):>9}  {folder}")

    if not arguments.dry_run:
        settle(store)
    for garbage in find_garbage(store, retain, now()):
        if arguments.dry_run or garbage.remove():
            count(garbage.reason, garbage.run.folder, garbage.files)
            runs += 1
    for entry in find_unused_entries(store, retain, now()):
        count("lookback", entry.folder, entry.folder.files())
        if not arguments.dry_run:
            entry.remove()
    verb = "Would remove" if arguments.dry_run else "Removed"
    cached = f" and {len(sizes) - runs:,} of the folders in lookback/" if sizes[runs:] else ""
    say(f"{verb} {runs:,} run{'s' * (runs != 1)}{cached}, {size_of(sum(sizes))}.")


def _duration(text: str) -> dt.timedelta:
    match = re.fullmatch(r"(\d{1,6})([smhd])|0", text)
    if match is None:
        raise PipelineError(f"--retain {text}: give a duration with its unit, such as 12h or 30d")
    return dt.timedelta(**{_UNITS[match[2] or "s"]: int(match[1] or 0)})


def vocab(arguments: Namespace) -> None:
    from shardmill.engines.choice import LazySpark
    from shardmill.ingest.vocab import build_vocabularies

    dataset = load(dataset_path(arguments.dataset)).select(None, arguments.start, arguments.end)
    limits = {"min_count": arguments.min_count, "max_size": arguments.max_size}
    with LazySpark(arguments.master, dict(arguments.conf)) as spark:
        version, sizes = build_vocabularies(dataset, spark, arguments.features, **limits)
    print(f"vocabulary version {version}")
    width = max(map(len, sizes))
    for name, (before, after) in sizes.items():
        print(f"  {name:{width}}{after:>12,} values, {after - before:,} new")
    if full := [name for name, (_, size) in sizes.items() if size >= arguments.max_size]:
        say(f"At --max-size, with no room for new values: {', '.join(full)}")

"""The commands that look after a dataset."""

import datetime as dt
import re
from argparse import Namespace

from tqdm import tqdm

from shardmill.api import load
from shardmill.cli.common import dataset_path, say, selected
from shardmill.dataset.run import now
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.dataset.vacuum import find_garbage
from shardmill.errors import DatasetError, PipelineError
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


def vacuum(arguments: Namespace) -> None:
    retain, store = _duration(arguments.retain), Store(dataset_path(arguments.dataset))
    runs = size = 0
    for garbage in find_garbage(store, retain, now()):
        if not arguments.dry_run:
            garbage.remove()
        freed = sum(garbage.files.values())
        print(f"{garbage.reason:12}{size_of(freed):>9}  {garbage.run.folder}")
        runs, size = runs + 1, size + freed
    verb = "Would remove" if arguments.dry_run else "Removed"
    say(f"{verb} {runs:,} run{'s' * (runs != 1)}, {size_of(size)}.")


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

"""The commands that look across a dataset's days."""

from argparse import Namespace

from shardmill.api import load
from shardmill.cli.common import dataset_path, say, selected
from shardmill.dataset.storage import Location


def report(arguments: Namespace) -> None:
    from shardmill.stats.report.page import page

    content = page(selected(arguments))
    if arguments.output:
        Location.of(arguments.output).write(content.encode())
        say(f"Wrote {arguments.output}")
    else:
        print(content)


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

"""The command that erases keys."""

from argparse import Namespace

from shardmill.cli.common import dataset_path, say


def forget(arguments: Namespace) -> None:
    from shardmill.engines.choice import LazySpark
    from shardmill.ingest.forget import forget

    path, options = dataset_path(arguments.dataset), {"dry_run": arguments.dry_run}
    with LazySpark(arguments.master, dict(arguments.conf)) as spark:
        done = forget(path, arguments.by, arguments.keys, spark=spark, now=arguments.now, **options)
    print(f"Found {done.found:,} of {_some(done.keys, 'key')}.")
    print(
        f"{'Would remove' if arguments.dry_run else 'Removed'} {_some(done.rows, 'row')} from "
        f"{_some(done.shards, 'shard')} of {_some(len(done.days), 'day')}, and "
        f"{_some(done.rejects, 'reject')}."
    )
    if done.changed_rows:
        verb = "Would take" if arguments.dry_run else "Took"
        print(f"{verb} the keys out of {_some(done.changed_rows, 'other row')}.")
    if done.vocabulary_values:
        print(f"Removed {_some(done.vocabulary_values, 'value')} from the vocabularies.")
    if days := done.unsearched_days:
        say(
            f"'{arguments.by}' is not stored for {_some(len(days), 'day')}, from {days[0]} to "
            f"{days[-1]}, so their rows stay: build those days again, or drop them."
        )
    if done.other_files:
        say(f"Not shardmill's, and so not searched: {', '.join(done.other_files)}")
    if not (arguments.now or arguments.dry_run):
        say("Superseded builds hold the keys until `shardmill vacuum`; --now removes them at once.")


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"

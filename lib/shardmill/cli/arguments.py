"""The commands and their arguments."""

import importlib
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from shardmill.schema.formats import FORMATS

_DATASET = "a dataset's folder or URI, or its pipeline file"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="shardmill",
        description="Turn raw event logs into shuffled TFRecord shards, with one schema for "
        "Spark and tf.data.",
        epilog="Exit status: 0 done, 1 failed, 2 wrong call or pipeline file.",
    )
    parser.add_argument("--version", action="store_const", dest="run", const=_version)
    parser.set_defaults(run=lambda _: parser.error("name a command; --help lists them"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> ArgumentParser:
        def run(arguments: Namespace) -> Any:
            return getattr(importlib.import_module(f"shardmill.cli.{module}"), name)(arguments)

        added: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    demo = command("demo", "demo", "make a few days of logs, ingest them and read a batch back")
    demo.add_argument("folder", nargs="?", default="shardmill-demo", help="default: %(default)s")
    demo.add_argument("--rows", type=count, default=50_000, help="a day; default: %(default)s")
    _add_spark(demo)

    init = command("init", "init", "print a pipeline file that fits some logs")
    init.add_argument("logs", nargs="*", help="files, folders or patterns, or a schema.pbtxt")
    init.add_argument("--table", metavar="NAME", help="a Spark table or view, instead of logs")
    init.add_argument("--format", choices=list(FORMATS))
    init.add_argument("--pattern", help="for text logs: a preset such as combined, or a regex")
    init.add_argument("--separator", help="between the fields of a line")
    init.add_argument("--records", metavar="NAME", help="the array of events in each JSON document")
    init.add_argument("--encoding", help="default: utf-8")
    _add_spark(init)

    ingest = command("ingest", "build", "build and publish one day, or an undated dataset")
    ingest.add_argument("--date", help="the day to build, as 2026-01-31")
    ingest.add_argument(
        "--backfill", action="store_true", help="wait, unseen, until every stored day fits this one"
    )
    _add_pipeline(ingest)

    daily = command("daily", "build", "build each day that is missing or whose input changed")
    _add_days(daily)
    daily.add_argument("--dry-run", action="store_true", help="only say what would be built")
    daily.add_argument(
        "--stale", action="store_true", help="also build days that other logic built"
    )
    daily.add_argument("--force", action="store_true", help="also build days that are up to date")
    daily.add_argument("--json", action="store_true", help="print the summary as JSON")
    _add_pipeline(daily)

    spec = command("spec", "show", "print the feature spec")
    spec.add_argument("target", help="a pipeline file, a dataset, or any tool's TFRecord files")
    spec.add_argument("--all", action="store_true", help="infer from every record of such files")
    spec.add_argument("--format", choices=["python", "json", "pbtxt"], default="python")
    _add_time(spec)

    head = command("head", "show", "print records as JSON Lines, in stored order")
    _add_dataset(head, ", or any tool's TFRecord files")
    _add_amount(head, 10, "records")

    export = command("export", "upkeep", "copy the records to a plain folder, and print its spec")
    _add_dataset(export)
    export.add_argument("folder", help="a new or empty folder, for SPLIT/*.tfrecord")
    export.add_argument("--compression", choices=["none", "gzip", "zlib"], default="none")

    _add_dataset(command("files", "show", "print the path of each current shard"))

    info = command("info", "show", "show days, splits, sizes and where the rows went")
    _add_dataset(info)
    info.add_argument("--json", action="store_true")

    rejects = command("rejects", "show", "count rejected rows by reason, with examples")
    _add_dataset(rejects)
    _add_amount(rejects, 3, "examples of each reason", "print every row as JSON Lines instead")

    _add_dataset(command("verify", "upkeep", "check every shard's count and checksums"))

    drop = command("drop", "upkeep", "take days out of a dataset, for `daily` too")
    drop.add_argument("dataset", help=f"{_DATASET}, whose output.keep is the default range")
    _add_days(drop)
    drop.add_argument("--dry-run", action="store_true", help="only say what would be dropped")

    restore = command("restore", "upkeep", "bring back dropped days, or earlier builds")
    restore.add_argument("dataset", help=_DATASET)
    _add_days(restore)
    _add_time(restore, "put back the builds of that time")
    restore.add_argument("--dry-run", action="store_true", help="only say what would come back")

    forget = command("forget", "forget", "erase some keys' rows, and keep them out of later builds")
    forget.add_argument("dataset", help=_DATASET)
    forget.add_argument("--by", required=True, metavar="FEATURE", help="such as user_id")
    forget.add_argument(
        "--keys", required=True, metavar="FILE", help="one on each line, or a CSV with that column"
    )
    forget.add_argument(
        "--now", action="store_true", help="also remove superseded and dropped builds at once"
    )
    forget.add_argument("--dry-run", action="store_true", help="only say what would be erased")
    _add_spark(forget)

    vacuum = command("vacuum", "upkeep", "remove superseded, dropped and abandoned builds")
    vacuum.add_argument("dataset", help=_DATASET)
    vacuum.add_argument("--retain", default="7d", help="such as 12h or 30d; default: %(default)s")
    vacuum.add_argument("--dry-run", action="store_true", help="only say what would be removed")

    report = command("report", "show", "write an HTML page of statistics and drift")
    _add_dataset(report)
    report.add_argument("-o", "--output", metavar="FILE", help="default: standard output")

    vocab = command("vocab", "upkeep", "count the train split's values into vocabularies")
    vocab.add_argument("dataset", help=_DATASET)
    vocab.add_argument(
        "features",
        nargs="*",
        help="or vocabularies; default: every string input, and every feature with a `vocabulary`",
    )
    _add_days(vocab)
    vocab.add_argument("--min-count", type=count, default=1, help="default: %(default)s")
    vocab.add_argument("--max-size", type=count, default=1_000_000, help="default: %(default)s")
    _add_spark(vocab)
    return parser


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError("give it as KEY=VALUE")
    return key, value


def _version(_: Namespace) -> None:
    from importlib.metadata import version

    print(f"shardmill {version('shardmill')}")


def _add_spark(parser: ArgumentParser) -> None:
    parser.add_argument("--master", help="a Spark master or sc:// URL; default: this machine")
    parser.add_argument(
        "--conf", action="append", type=_setting, default=[], metavar="KEY=VALUE", help="for Spark"
    )


def _add_pipeline(parser: ArgumentParser) -> None:
    parser.add_argument("pipeline", help="a pipeline file")
    parser.add_argument("--input", action="append", help="read this instead of source.path")
    parser.add_argument("--output", help="write here instead of output.path")
    parser.add_argument(
        "--allow-change", action="store_true", help="accept a changed expr, from or format"
    )
    parser.add_argument(
        "--allow-shrink", action="store_true", help="rebuild a day from files that have lost rows"
    )
    parser.add_argument(
        "--replace", action="store_true", help="take over the dataset of another pipeline"
    )
    _add_spark(parser)


def _add_days(parser: ArgumentParser) -> None:
    parser.add_argument("--from", dest="start", metavar="DATE", help="the first day")
    parser.add_argument("--to", dest="end", metavar="DATE", help="the last day, included")


def _add_dataset(parser: ArgumentParser, others: str = "") -> None:
    parser.add_argument("dataset", help=_DATASET + others)
    parser.add_argument("--split", help="only this split")
    _add_days(parser)
    _add_time(parser)


def _add_time(parser: ArgumentParser, purpose: str = "read the dataset as it was then") -> None:
    parser.add_argument("--as-of", metavar="TIME", help=f"{purpose}, as 2026-01-31T12:00Z")


def _add_amount(parser: ArgumentParser, default: int, what: str, everything: str = "") -> None:
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("-n", type=count, default=default, help=f"{what}; default: {default}")
    amount.add_argument("--all", action="store_true", help=everything or f"all {what}")

"""The commands that show what a dataset holds. None needs Spark or TensorFlow."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from shardmill.api import Dataset, load
from shardmill.cli.common import dataset_path, is_ours, is_pipeline_file, say, selected
from shardmill.dataset.logic import Change, Logics, briefly
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Day, Store, as_day, day_name, days_in_words
from shardmill.errors import InputError, PipelineError
from shardmill.schema.pbtxt import pbtxt_source
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import Schema
from shardmill.schema.tf_parser import python_source
from shardmill.stats.report.wording import percent, size_of


def spec(arguments: Namespace) -> None:
    target = arguments.target
    if arguments.as_of or (is_ours(target) and not is_pipeline_file(target)):
        schema = load(dataset_path(target), as_of=arguments.as_of).schema
    elif is_pipeline_file(target):
        schema = Pipeline.from_file(target).schema
    else:
        schema = _schema_of_files(target, scan_all=arguments.all)
    formats = {"python": python_source, "pbtxt": pbtxt_source}
    if arguments.format == "json":
        print(json.dumps(_schema_facts(schema), indent=2))
    else:
        print(formats[arguments.format](schema))


def _schema_of_files(target: str, *, scan_all: bool) -> Schema:
    from shardmill.infer.record_files import RecordFiles

    found = RecordFiles([target], scan_all=scan_all)
    schema = found.schema()
    if found.is_sampled and not found.contents:
        say(f"This fits a sample of {found.survey.records:,} records; --all reads every one.")
    return schema


def head(arguments: Namespace) -> None:
    from shardmill.records.json_rows import json_rows

    left = math.inf if arguments.all else arguments.n
    for batch in (_rows_of_dataset if is_ours(arguments.dataset) else _rows_of_files)(arguments):
        rows = json_rows(batch.slice(0, min(left, len(batch))))
        sys.stdout.writelines(f"{row}\n" for row in rows)
        if not (left := left - len(rows)):
            break


def _rows_of_dataset(arguments: Namespace) -> Iterator[Any]:
    from shardmill.dataset.shard_reader import decode_shard

    dataset = selected(arguments)
    dataset.check_labels()
    return (batch for shard in dataset.shards for batch in decode_shard(shard, dataset.schema))


def _rows_of_files(arguments: Namespace) -> Iterator[Any]:
    import pyarrow as pa

    from shardmill.infer.record_files import RecordFiles, Unforeseen, read_rows

    found = RecordFiles([arguments.dataset], scan_all=arguments.all)
    if arguments.split or arguments.start or arguments.end or arguments.as_of:
        raise PipelineError(
            f"--split, --from, --to and --as-of select from a dataset, and {arguments.dataset} is "
            "none: name the folders or files instead"
        )
    columns, partitions = None if found.holds_bytes else found.columns(), found.partitions()
    try:
        for file in found.files:
            yield from map(pa.record_batch, read_rows(file, columns, partitions, are_all=True))
    except Unforeseen as problem:
        is_sampled = found.is_sampled and not found.contents
        way = "use --all, which reads every record first" if is_sampled else "name fewer files"
        raise InputError(f"{problem}: {way}") from None


def files(arguments: Namespace) -> None:
    sys.stdout.writelines(f"{path}\n" for path in selected(arguments).files())


def info(arguments: Namespace) -> None:
    dataset = selected(arguments)
    changes: dict[Day, list[Change]] = dict(
        Logics(dataset.store, dataset.definitions).over_time(dataset.manifests)
    )
    facts = _dataset_facts(dataset, changes)
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    kind = dataset.schema.record.replace("_", " ")
    print(f"{facts['name']}: {len(dataset):,} {kind}s, {len(dataset.schema.features)} features")
    print(f"rows: {dataset.accounts}\nas of: {facts['as_of']}")
    if facts["backfill"]:
        print(f"backfill: {days_in_words(map(as_day, facts['backfill']))} built, and not published")
    for day, found in changes.items():
        print(f"logic from {day}: {briefly(found)}")
    matched = "  matched" * bool(dataset.accounts.joins)
    print(f"\n{'day':12}{'split':12}{'rows':>14}{'shards':>8}{'size':>10}{matched}")
    for manifest, shown in zip(dataset.manifests, facts["days"], strict=True):
        rates = ", ".join(f"{name} {percent(m.rate)}" for name, m in manifest.rows.joins.items())
        for split, sizes in shown["splits"].items():
            counts = f"{sizes['rows']:>14,}{sizes['shards']:>8,}{size_of(sizes['bytes']):>10}"
            print(f"{day_name(manifest.day):12}{split:12}{counts}  {rates}".rstrip())
            rates = ""  # They are of the whole day.


def rejects(arguments: Namespace) -> None:
    from shardmill.dataset.rejects import count_reasons, latest_runs, read_rejects

    path = dataset_path(arguments.dataset)
    if arguments.as_of:
        dataset = selected(arguments)
        runs = list(map(dataset.run_of, dataset.manifests))
    else:
        runs = latest_runs(Store(path), as_day(arguments.start), as_day(arguments.end))
    if not runs:
        selected(arguments)  # Explains that there is no such dataset or day.
    if arguments.split and Store(path).versions():
        load(path).select(arguments.split)  # Rejects have no split, but a wrong name is said.
    for run in runs:
        if run.failure.exists():
            say(f"The latest run of {day_name(run.day)} was not published; these are its rejects.")
    locations = [run.rejects for run in runs]
    if arguments.all:
        for batch in read_rejects(locations):
            for row in batch.to_pylist():
                print(json.dumps(row, default=lambda raw: raw.decode(errors="backslashreplace")))
    else:
        print(
            "\n".join(map(str, count_reasons(locations, arguments.n))) or "No rows were rejected."
        )


def _schema_facts(schema: Schema) -> dict[str, Any]:
    stored = {"type", "shape", "default", "nullable", "role", "encoding"}
    features = {
        name: feature.model_dump(include=stored)
        | {"fill": _json_value(feature.filler) if feature.nullable else None}
        | {"keys": [slot.key for slot in schema.slots(name)]}
        | {"feature_list": schema.slots(name)[0].stepped}
        for name, feature in schema.features.items()
    }
    return {"record": schema.record, "features": features}


def _json_value(value: Any) -> Any:
    """JSON has no number for NaN or infinity, so those are given as text."""
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _dataset_facts(dataset: Dataset, changes: dict[Day, list[Change]]) -> dict[str, Any]:
    def sizes(split: str, manifests: Any) -> dict[str, int]:
        shards = [shard for manifest in manifests for shard in manifest.splits.get(split, ())]
        rows, size = sum(shard.rows for shard in shards), sum(shard.bytes for shard in shards)
        return {"rows": rows, "shards": len(shards), "bytes": size}

    shown = {"day", "run", "published", "writer", "compression", "seed", "rows", "logic"}
    return {
        "name": dataset.manifests[-1].name,
        "path": str(dataset.store.root),
        "as_of": dataset.as_of.isoformat(),
        "backfill": sorted({day_name(day) for _, day, _ in dataset.store.waiting_names()}),
        "rows": dataset.accounts.model_dump(),
        "splits": {split: sizes(split, dataset.manifests) for split in dataset.splits},
        "days": [
            manifest.model_dump(mode="json", include=shown)
            | {"changes": list(map(str, changes.get(manifest.day, ())))}
            | {"splits": {split: sizes(split, [manifest]) for split in dataset.splits}}
            for manifest in dataset.manifests
        ],
        "schema": _schema_facts(dataset.schema),
    }


def report(arguments: Namespace) -> None:
    from shardmill.stats.report.page import page

    content = page(selected(arguments))
    if arguments.output:
        Location.of(arguments.output).write(content.encode())
        say(f"Wrote {arguments.output}")
    else:
        print(content)

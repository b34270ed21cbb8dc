"""The end of a run: check the accounts, put the shards in place, and publish."""

import re

from shardmill.dataset.manifest import Accounts, Manifest, ShardEntry
from shardmill.dataset.rejects import count_reasons
from shardmill.dataset.run import Superseded
from shardmill.dataset.storage import Location, overlapped
from shardmill.errors import DatasetError, InputError
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.intake import Intake
from shardmill.ingest.job import Job
from shardmill.ingest.ledger import Tally
from shardmill.ingest.outlet import Receipt, receipts_of, staged_files
from shardmill.ingest.review import review
from shardmill.ingest.shrinkage import check_shrinkage
from shardmill.records.compression import EXTENSIONS
from shardmill.schema.evolution import Definition
from shardmill.sources.listing import NoInput
from shardmill.stats.figures import Statistics
from shardmill.stats.stored import merge, read_in_groups

_UNSHARED = "`output.path` must be storage that the driver and all executors share"


def connector_folder(job: Job) -> Location:
    return job.run.staging / "connector"


def close(job: Job, inputs: Inputs, origin: str, writer: str) -> Manifest:
    """Returns the day's current manifest: this run's, unless a later run was quicker."""
    pipeline, (receipts, statistics) = job.pipeline, _read_receipts(job)
    rows = _check_accounts(job, receipts, origin)
    listed = check_shrinkage(job, inputs, rows)
    if not rows.written and inputs.own and all(f.filed not in (None, job.day) for f in inputs.own):
        raise NoInput(
            f"no input matches {origin}, and the files of later dates hold none of its rows"
        )
    review(job, statistics)
    if listed:
        job.run.inputs.write(listed.to_json())
    try:
        return job.run.publish(
            Definition.of(pipeline),
            pipeline.name,
            fingerprint=inputs.fingerprint,
            writer=writer,
            seed=pipeline.output.seed,
            compression=pipeline.output.compression,
            rows=rows,
            splits=_place_shards(job, receipts),
        )
    except Superseded as later:
        return later.current


def _read_receipts(job: Job) -> tuple[list[Receipt], dict[int, Statistics]]:
    """The receipts without their statistics, which are large, and the sum of those by split."""
    job.raise_refusal()
    folder = receipts_of(job)
    places = [folder / name for name in sorted(folder.entries()) if name.endswith(".json")]
    receipts: list[Receipt] = []
    totals: dict[int, Statistics] = {}
    for read in read_in_groups(Location.read, places):
        group = list(map(Receipt.model_validate_json, read))
        for split in {split for receipt in group for split in receipt.statistics}:
            parts = [receipt.statistics.pop(split, {}) for receipt in group]
            totals[split] = merge([totals.get(split, {}), *parts])
        receipts += group
    return receipts, totals


def _check_accounts(job: Job, receipts: list[Receipt], origin: str) -> Accounts:
    """Keep the rejects, and refuse a run whose rows are unaccounted for or too often bad."""
    ledger = next((receipt for receipt in receipts if receipt.tally), None)
    if ledger is None or ledger.tally is None:
        raise DatasetError(f"the tasks' results are not in {job.run.staging}: {_UNSHARED}")
    written = sum(shard.rows for receipt in receipts for shard in receipt.shards)
    rows = ledger.tally.rows + Accounts(written=written)
    if not rows.balances:
        raise DatasetError(f"the row accounts do not balance ({rows}), so nothing was published")
    if not rows.read:
        raise InputError(f"{origin} holds no rows, so nothing was published")
    if rows.rejected:
        (staged_files(job) / str(ledger.rejects)).move_to(job.run.rejects)
    _check_columns(job, ledger.tally, origin)
    if rows.rejected / rows.read > (allowed := job.pipeline.max_rejected):
        reasons = "\n".join(map(str, count_reasons([job.run.rejects], examples=1)[:5]))
        message = (
            f"{rows.rejected:,} of {rows.read:,} rows were rejected, more than `max_rejected: "
            f"{allowed:g}` allows, so nothing was published.\n{reasons}\n"
            f"See them with: shardmill rejects {job.run.store.root}"
        )
        job.run.failure.write(message.encode())
        raise InputError(message)
    return rows


def _place_shards(job: Job, receipts: list[Receipt]) -> dict[str, list[ShardEntry]]:
    """Move each winning attempt's file to its split's folder, which then holds nothing else."""
    staged = _staged(job)
    extension = EXTENSIONS[job.pipeline.output.compression]
    entries: dict[str, list[ShardEntry]] = {}
    moves: dict[Location, Location] = {}
    for index, split in enumerate(job.pipeline.split_names):
        shards = [(s.number, r.task, s) for r in receipts for s in r.shards if s.split == index]
        entries[split] = []
        if shards:
            (job.run.folder / split).make_folder()
        for number, (_, task, shard) in enumerate(sorted(shards)):
            place, size = staged.get(shard.file or task, (None, 0))
            if place is None or size != (shard.bytes or size):
                raise DatasetError(f"a shard of task {task} is missing or cut short: {_UNSHARED}")
            name = f"part-{number:05}-of-{len(shards):05}.tfrecord{extension}"
            moves[place] = job.run.folder / split / name
            entry = ShardEntry(name=name, rows=shard.rows, bytes=size, checksum=shard.checksum)
            entries[split].append(entry)
    overlapped(lambda place: place.move_to(moves[place]), moves)
    return entries


def _staged(job: Job) -> dict[str | int, tuple[Location, int]]:
    """The place and size of our own files by name, and of the connector's by task."""
    native, connector = staged_files(job), connector_folder(job)
    files: dict[str | int, tuple[Location, int]] = {
        name: (native / name, entry["size"]) for name, entry in native.entries().items()
    }
    for name, entry in connector.entries().items():
        if match := re.match(r"part-(\d+)-", name):
            if int(match[1]) in files:
                raise DatasetError(f"the connector left two files for one task in {connector}")
            files[int(match[1])] = (connector / name, entry["size"])
    return files


def _check_columns(job: Job, tally: Tally, origin: str) -> None:
    if not (tally.found or tally.nearby):
        return  # No row could be parsed, which the rejects explain better.
    for request in Intake(job).requests:
        if request.path not in tally.found and not request.is_optional:
            error = request.not_found(origin, sorted(tally.nearby | tally.found))
            job.run.failure.write(str(error).encode())
            raise error

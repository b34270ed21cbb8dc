"""Keeping a stored day from being rebuilt out of files that have lost rows."""

from collections import Counter
from typing import NamedTuple

from shardmill.dataset.inputs import StoredFile, StoredInputs, read_inputs
from shardmill.dataset.manifest import Accounts, Manifest
from shardmill.dataset.run import Run
from shardmill.dataset.store import Store
from shardmill.errors import InputError
from shardmill.ingest.counters import Counters
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.job import Job
from shardmill.schema.logic import digest_of

type Files = dict[str, StoredFile]
_GONE = StoredFile(0, "", 0, 0, 0)


class Shrunk(InputError):
    """The stored day has rows that a rebuild would lose."""

    def __init__(self, message: str, *, has_new_rows: bool) -> None:
        super().__init__(message)
        self.has_new_rows = has_new_rows


class _Loss(NamedTuple):
    cause: str
    has_new_rows: bool


def has_only_lost_files(store: Store, published: Manifest, inputs: Inputs) -> bool:
    """Whether all that is there now was in the stored build too. No log is read."""
    changed = [part for part, _ in inputs.fingerprint.items() - published.fingerprint.items()]
    stored = read_inputs(Run(store, published.day, published.run))
    return stored is not None and all(
        part in inputs.files
        and all(
            stored.parts.get(part, {}).get(file.relative, _GONE)[:2] == (file.size, file.version)
            for file in inputs.files[part]
        )
        for part in changed
    )


def check_shrinkage(job: Job, inputs: Inputs, counters: Counters) -> StoredInputs | None:
    """Refuse a rebuild that has lost rows. Returns the list that the next one will need."""
    run = job.run
    if job.day is None or not (inputs.files and inputs.fingerprint):
        return None
    listed = _with_counts(inputs, counters.files)
    version = run.store.last_version(job.day)
    if version and not run.allowed.shrink:
        [published] = run.store.manifests([(job.day, version)])
        if loss := _loss(job, published, inputs, listed, counters.rows):
            run.rejects.remove_file()
            raise Shrunk(
                f"{loss.cause}, so the stored {job.day} is kept. Restore the files, or accept the "
                f"loss: shardmill ingest PIPELINE --date {job.day} --allow-shrink",
                has_new_rows=loss.has_new_rows,
            )
    return listed


def _with_counts(inputs: Inputs, counts: dict[str, list[int]]) -> StoredInputs:
    parts = {
        part: {
            file.relative: StoredFile(
                file.size, file.version, *counts.get(file.location.uri, [0] * 3)
            )
            for file in files
        }
        for part, files in inputs.files.items()
        if files
    }
    return StoredInputs(parts=parts)


def _loss(
    job: Job, published: Manifest, inputs: Inputs, listed: StoredInputs, rows: Accounts
) -> _Loss | None:
    if published.fingerprint in ({}, inputs.fingerprint):
        return None
    stored, source = read_inputs(Run(job.run.store, job.day, published.run)), job.pipeline.source
    if stored is None:
        return _loss_by_totals(published, inputs, rows, inputs.files.keys() - inputs.own_parts)
    # A part that the pipeline no longer asks for has not been lost.
    old, new = (
        {f"{p}/{name}": f for p in inputs.files for name, f in side.parts.get(p, {}).items()}
        for side in (stored, listed)
    )
    # Other logic takes other rows of the same file. In a dated folder its length tells instead.
    is_recounted = source.has_dated_location and published.logic not in (None, digest_of(job.logic))
    loss = _loss_by_files(old, new, may_hold_other_days=bool(source.day) and not is_recounted)
    is_rewritten = any(new[name][:2] != old[name][:2] for name in old.keys() & new.keys())
    if loss is None and is_rewritten and source.day and job.pipeline.transform:
        # Which rows are the day's may show only after the transform.
        return _loss_by_totals(published, inputs, rows, set())
    return loss


def _loss_by_files(old: Files, new: Files, *, may_hold_other_days: bool) -> _Loss | None:
    same = {name for name in old.keys() & new.keys() if old[name][:2] == new[name][:2]}
    old, new = ({n: f for n, f in files.items() if n not in same} for files in (old, new))
    left, came = _without_copies(old, new), _without_copies(new, old)
    if _total(left) == _total(came):  # The files have been joined, or cut up.
        return None
    lost = {
        name: file.used - came.get(name, _GONE).used
        for name, file in left.items()
        if file.used > came.get(name, _GONE).used
        and (may_hold_other_days or new.get(name, _GONE).rows < file.rows)
    }
    if not lost:
        return None
    gained = sum(max(file.used - left.get(name, _GONE).used, 0) for name, file in came.items())
    others = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
    cause = f"the input has lost {sum(lost.values()):,} of the rows that the day was built from"
    cause += f" (in {min(lost)}{others})" + f", and gained {gained:,}" * (gained > 0)
    return _Loss(cause, gained > 0)


def _without_copies(files: Files, others: Files) -> Files:
    """Leave out the files whose used rows are those of one of the others, as after a rotation."""
    copies, left = Counter((file.used, file.checksum) for file in others.values()), {}
    for name, file in files.items():
        copies[file.used, file.checksum] -= 1
        if copies[file.used, file.checksum] < 0:
            left[name] = file
    return left


def _total(files: Files) -> tuple[int, int]:
    return sum(f.used for f in files.values()), sum(f.checksum for f in files.values()) % 2**64


def _loss_by_totals(
    published: Manifest, inputs: Inputs, rows: Accounts, uncounted: set[str]
) -> _Loss | None:
    """`uncounted` names the parts whose rows the accounts say nothing about."""
    before, after = (
        side.written + sum(n for step, n in side.removed.items() if step != "transform")
        for side in (published.rows, rows)
    )
    if inputs.own_parts & inputs.files.keys() and after < before:  # A table's rows may be deleted.
        return _Loss(f"the files hold {after:,} of the day's rows, and held {before:,}", False)
    for part in sorted(inputs.files.keys() & published.fingerprint.keys()):
        if part not in inputs.fingerprint:
            return _Loss(f"the files of {part} are gone", after > before)
        if part in uncounted and inputs.fingerprint[part] != published.fingerprint[part]:
            return _Loss(f"the files of {part} have changed, and may hold less", after > before)
    return None

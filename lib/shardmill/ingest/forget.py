"""`forget`: erasing some keys from all that a dataset holds."""

import datetime as dt
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from shardmill.dataset.commits import commit
from shardmill.dataset.erase_texts import erase_rejects, erase_shown
from shardmill.dataset.forgotten import (
    KeyColumn,
    Keys,
    add_erasure,
    can_be_key,
    last_erasure,
    read_erasures,
    source_of,
)
from shardmill.dataset.lookback import Stored, stored_entries
from shardmill.dataset.run import Run, list_runs, now
from shardmill.dataset.storage import DRAFT_NAME, Location, as_os_errors, overlapped
from shardmill.dataset.store import FOLDERS, Day, Store
from shardmill.dataset.vacuum import find_garbage
from shardmill.engines.choice import LazySpark, open_engine
from shardmill.errors import DatasetError, PipelineError, suggest
from shardmill.ingest.forget_builds import Erased, erase_builds
from shardmill.ingest.forgotten import (
    all_definitions,
    erase_drift,
    erase_vocabularies,
    forgotten_by,
)
from shardmill.ingest.key_file import GivenKeys, read_keys
from shardmill.schema.evolution import Definition
from shardmill.stats.stored import DayStatistics, read_in_groups

_REPORT_START = re.compile(rb"(?s)<!DOCTYPE html><html lang=.en.><head>.* &#183; shardmill</title>")


@dataclass
class Outcome:
    """What `forget` did, or in a dry run would do."""

    keys: int
    found: int = 0
    """How many of the keys some shard held."""
    rows: int = 0
    changed_rows: int = 0
    """Rows of others that held a key, as in a history."""
    rejects: int = 0
    shards: int = 0
    days: list[Day] = field(default_factory=list)
    """Those that were published again."""
    unsearched_days: list[Day] = field(default_factory=list)
    """Those that do not store the feature, so that their rows cannot be told apart."""
    vocabulary_values: int = 0
    other_files: list[str] = field(default_factory=list)
    """What lies in the dataset's folder and is not shardmill's."""


def forget(
    path: str | os.PathLike[str],
    by: str,
    keys: GivenKeys,
    *,
    spark: LazySpark,
    now: bool = False,
    dry_run: bool = False,
) -> Outcome:
    """Erase the keys, and those of any earlier call that was stopped."""
    store = Store(path)
    try:
        with as_os_errors():
            return _forget(store, by, keys, spark, at_once=now, dry_run=dry_run)
    except OSError as error:
        raise DatasetError(f"cannot finish in {store.root}: {error}. Run it again.") from error


def _forget(
    store: Store, by: str, given: GivenKeys, spark: LazySpark, *, at_once: bool, dry_run: bool
) -> Outcome:
    if not (definitions := all_definitions(store)):
        raise DatasetError(
            f"there is no dataset at {store.root}: give the folder that `output.path` names"
        )
    column, format_ = _key_column(by, definitions)
    plain = read_keys(given, column, format_)
    erasure, total, values = add_erasure(store, column, plain, dry_run=dry_run), Erased(), 0
    with open_engine(spark, "forget", needs_spark=False) as engine:
        while True:
            last = last_erasure(store)
            keys = Keys.of([*read_erasures(store, last), erasure])
            if dry_run:
                erase_builds(store, keys, None, engine, total)
                break
            commit(store)  # After this, no build that is unaware of the keys can publish.
            erase_builds(store, keys, last, engine, total)
            _erase_messages(store, keys)
            values += erase_vocabularies(store)
            _remove_cache(store, last)
            # Beside a later `forget`, a file that was rewritten in place may have undone its work.
            if last_erasure(store) == last:
                break
    if at_once and not dry_run:
        _remove_old_files(store, last, erasure.time)
    own = np.frombuffer(erasure.hashes[column.type], np.int64)
    return Outcome(
        keys=len(plain),
        found=min(int(np.isin(own, list(total.found)).sum()), len(plain)),
        rows=total.rows,
        changed_rows=total.changed_rows,
        rejects=total.rejects,
        shards=total.shards,
        days=sorted(total.days, key=str),
        unsearched_days=[
            build.day
            for build in store.current()
            if not column.names_in(store.definition(build.definition).stored.features)
        ],
        vocabulary_values=values + total.vocabulary_values,
        other_files=[str(file) for file in _other_entries(store)],
    )


def _key_column(name: str, definitions: Sequence[Definition]) -> tuple[KeyColumn, str | None]:
    """And the `format` in which the logs have it."""
    for definition in definitions:
        if (feature := definition.stored.features.get(name)) is None:
            continue
        if name in definition.history:
            of = definition.history[name].of
            if of in definition.stored.features:
                raise PipelineError(f"'{name}' is a history: forget by '{of}', which covers it")
            return KeyColumn(of, feature.from_ or of, feature.type), feature.format  # type: ignore[arg-type]
        if not can_be_key(feature):
            kind = "raw " * bool(feature.encoding) + feature.type
            raise PipelineError(f"'{name}' is a {kind}: keys are string, bytes or int64")
        return KeyColumn(name, source_of(name, feature), feature.type), feature.format  # type: ignore[arg-type]
    names = list(definitions[0].stored.features)
    hint = suggest(name, names) or f" It has {', '.join(names[:30])}."
    raise PipelineError(f"the dataset has no feature '{name}' to tell whose a row is.{hint}")


def _erase_messages(store: Store, keys: Sequence[Keys]) -> None:
    """In place: each build's drift, and what the runs that were refused have kept."""
    definitions = all_definitions(store)

    def erase_statistics(run: Run) -> None:
        with suppress(FileNotFoundError):
            day = DayStatistics.parse(run.statistics.read(), run.statistics)
            if day.drift and (drift := erase_drift(day.drift, keys, definitions)) != day.drift:
                run.statistics.write(day.model_copy(update={"drift": drift}).to_json())

    def erase_failure(run: Run) -> None:
        with suppress(FileNotFoundError):
            message = run.failure.read().decode(errors="replace")
            if any(erase_rejects(run.rejects, keys)):
                # An example may be of such a row, and yet not show its key.
                erased = re.sub(r"(?m)^ {11}.*\n", "", message)
                run.failure.write(erase_shown(erased, keys).encode())
                erase_rejects(
                    run.rejects, keys, draft := run.folder / f".{os.urandom(16).hex()}.tmp"
                )
                draft.move_to(run.rejects)
            elif (erased := erase_shown(message, keys)) != message:
                run.failure.write(erased.encode())

    runs = list_runs(store)
    deque(read_in_groups(erase_statistics, runs), maxlen=0)
    overlapped(erase_failure, runs)


def _remove_cache(store: Store, last: int) -> None:
    """The cache, but for what builds have made without the keys. One may be reading that."""
    if entries := stored_entries(store):
        runs = list_runs(store)
        marks = zip(runs, overlapped(forgotten_by, runs), strict=True)
        clean = [run.name for run, number in marks if number >= last]
        clean += [build.run for build in store.builds() if build.forgotten >= last]
        overlapped(Stored.remove, (entry for entry in entries if entry.run not in clean))


def _remove_old_files(store: Store, last: int, since: dt.datetime) -> None:
    """All that may hold a key and is no part of a current build."""
    for run in list_runs(store):
        if run.staging.entries() and forgotten_by(run) < last:
            run.claim.remove_file()  # If it is alive, it starts again.
            run.staging.remove()
    commit(store)
    for garbage in find_garbage(store, dt.timedelta(0), now()):
        garbage.remove()
    for draft in _drafts(store.root / "vocabularies"):
        if (written := draft.modified()) and written < since:
            draft.remove_file()
    for entry in _other_entries(store):
        for file in [entry / path for path in entry.files()] or [entry]:
            if file.name.lower().endswith((".html", ".htm")) and _is_report(file):
                file.remove_file()


def _drafts(folder: Location) -> Iterator[Location]:
    return (folder / name for name in folder.entries() if re.fullmatch(DRAFT_NAME, name))


def _other_entries(store: Store) -> list[Location]:
    return [store.root / name for name in sorted(store.root.entries()) if name not in FOLDERS]


def _is_report(file: Location) -> bool:
    with file.open() as stream:
        return bool(_REPORT_START.match(stream.read(1024)))

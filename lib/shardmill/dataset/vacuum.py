"""Finding and removing what no reader needs any more."""

import datetime as dt
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress

from shardmill.dataset.commits import Change, commit
from shardmill.dataset.lookback import Stored, stored_entries, unused_entries
from shardmill.dataset.run import SILENCE, Run, list_runs, start_of
from shardmill.dataset.storage import DRAFT_NAME, Location, overlapped
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError

_OURS = re.compile(
    rf"_staging/.+|rejects\.parquet|(statistics|inputs)\.json|failure\.txt|{DRAFT_NAME}"
    r"|[\w-]+/part-\d{5}-of-\d{5}\.tfrecord(\.gz|\.zlib)?"
)
_BACKFILL_SILENCE = dt.timedelta(days=7)
"""A backfill is abandoned once it has built no day for this long, and for the retention time."""


@dataclass(frozen=True)
class Garbage:
    run: Run
    reason: str
    since: dt.datetime
    files: dict[str, int]
    """The size of each file that the run wrote, by its path in the run's folder."""

    def remove(self) -> bool:
        """First goes what could still make the run visible, so that a crash leaves no torn day.

        Returns False, having removed nothing, if the run has been restored or published meanwhile.
        """
        if self.reason != "leftover" and not commit(self.run.store, self._unlist):
            return False
        self.run.claim.remove_file()
        overlapped(Location.remove_file, [self.run.folder / path for path in self.files])
        self.run.folder.prune()
        return True

    def _unlist(self, change: Change) -> bool:
        run, numbers = self.run, change.versions.get(self.run.day, [])
        history = run.store.manifests((run.day, number) for number in numbers)
        change.discard(lambda _, day, name: (day, name) == (run.day, run.name))
        is_waiting = bool(change.files) and self.reason != "backfill"
        if is_waiting or (history and history[-1].run == run.name):
            change.files.clear()
            return False
        for number, manifest in zip(numbers, history, strict=True):
            if manifest.run == run.name:
                change.remove(run.store.manifest_location(run.day, number))
        return True


def find_garbage(store: Store, retain: dt.timedelta, moment: dt.datetime) -> Iterator[Garbage]:
    """The runs that were superseded, dropped, refused or abandoned over `retain` before `moment`.

    Remove each before asking for the next, so that it is judged on what is there now.
    """
    runs = list_runs(store)
    if not (runs or store.versions()):
        raise DatasetError(f"there is no dataset at {store.root}")
    waiting = sorted(store.waiting(), key=lambda manifest: manifest.published)
    last_built = {manifest.backfill: manifest.published for manifest in waiting}
    longest = max(retain, _BACKFILL_SILENCE)
    abandoned = {name: since for name, since in last_built.items() if moment - since >= longest}
    needed = [*store.current(), *(m for m in waiting if m.backfill not in abandoned)]
    current = {(manifest.day, manifest.run) for manifest in needed}
    staged = overlapped(Location.files, [run.staging for run in runs])
    for run, files in zip(runs, staged, strict=True):
        if files or (run.day, run.name) not in current:
            garbage = _judge(run, moment, abandoned)
            if garbage and (not retain or moment - garbage.since >= retain):
                yield garbage


def find_unused_entries(
    store: Store, retain: dt.timedelta, moment: dt.datetime
) -> Iterator[Stored]:
    """Those of the look-back cache. There are none while a build may be reading them."""
    if stored_entries(store):
        runs = list_runs(store)
        claimed = overlapped(Location.exists, [run.claim for run in runs])
        if all(moment - _last_sign(run) >= SILENCE for run in compress(runs, claimed)):
            yield from unused_entries(store, retain, moment)


def _last_sign(run: Run) -> dt.datetime:
    times = (file.modified() for file in (run.claim, run.heartbeat, run.failure))
    return max(time for time in (*times, start_of(run.name)) if time)


def _judge(
    run: Run, moment: dt.datetime, abandoned: Mapping[str | None, dt.datetime]
) -> Garbage | None:
    since = _last_sign(run)
    if moment - since < SILENCE and run.staging.files():
        return None
    # Read only now, and in this order: a run waits, is published and then tidies up.
    backfills = [b for b, *build in run.store.waiting_names() if build == [run.day, run.name]]
    numbers = run.store.versions().get(run.day, [])
    history = run.store.manifests((run.day, number) for number in numbers)
    files = {path: size for path, size in run.folder.files().items() if _OURS.fullmatch(path)}
    index = max((i for i, manifest in enumerate(history) if manifest.run == run.name), default=-1)
    if 0 <= index < len(history) - 1:
        after = history[index + 1]
        return Garbage(run, "dropped" if after.dropped else "superseded", after.published, files)
    if index < 0 and backfills and backfills[0] in abandoned:
        return Garbage(run, "backfill", abandoned[backfills[0]], files)
    if index < 0 and not backfills:
        reason = "refused" if "failure.txt" in files else "abandoned"
    else:
        reason = "leftover"
        files = {path: size for path, size in files.items() if path.startswith("_staging/")}
    return Garbage(run, reason, since, files) if files else None

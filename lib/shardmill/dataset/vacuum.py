"""Finding and removing what no reader needs any more."""

import datetime as dt
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardmill.dataset.run import SILENCE, Run, list_runs, start_of
from shardmill.dataset.storage import DRAFT_NAME, Location, overlapped
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError

_OURS = re.compile(
    rf"_staging/.+|rejects\.parquet|(statistics|inputs)\.json|failure\.txt|{DRAFT_NAME}"
    r"|[\w-]+/part-\d{5}-of-\d{5}\.tfrecord(\.gz|\.zlib)?"
)


@dataclass(frozen=True)
class Garbage:
    run: Run
    reason: str
    since: dt.datetime
    files: dict[str, int]
    """The size of each file that the run wrote, by its path in the run's folder."""
    manifest: Location | None = None

    def remove(self) -> None:
        """First goes what could still make the run visible, so that a crash leaves no torn day."""
        (self.manifest or self.run.claim).remove_file()
        overlapped(Location.remove_file, [self.run.folder / path for path in self.files])
        self.run.folder.prune()


def find_garbage(store: Store, retain: dt.timedelta, moment: dt.datetime) -> Iterator[Garbage]:
    """The runs that were superseded, refused or abandoned more than `retain` before `moment`.

    Remove each before asking for the next, so that it is judged on what is there now.
    """
    runs = list_runs(store)
    if not (runs or store.versions()):
        raise DatasetError(f"there is no dataset at {store.root}")
    current = {(manifest.day, manifest.run) for manifest in store.current()}
    staged = overlapped(Location.files, [run.staging for run in runs])
    for run, files in zip(runs, staged, strict=True):
        if files or (run.day, run.name) not in current:
            garbage = _judge(run, moment)
            if garbage and moment - garbage.since >= retain:
                yield garbage


def _judge(run: Run, moment: dt.datetime) -> Garbage | None:
    times = (file.modified() for file in (run.claim, run.heartbeat, run.failure))
    since = max(time for time in (*times, start_of(run.name)) if time)
    if moment - since < SILENCE and run.staging.files():
        return None
    # Read only now: a run publishes before it tidies up, so none can slip between the two looks.
    numbers = run.store.versions().get(run.day, [])
    history = run.store.manifests((run.day, number) for number in numbers)
    files = {path: size for path, size in run.folder.files().items() if _OURS.fullmatch(path)}
    index = max((i for i, manifest in enumerate(history) if manifest.run == run.name), default=-1)
    if index < 0:
        reason = "refused" if "failure.txt" in files else "abandoned"
    elif index < len(history) - 1:
        location = run.store.manifest_location(run.day, numbers[index])
        return Garbage(run, "superseded", history[index + 1].published, files, location)
    else:
        reason = "leftover"
        files = {path: size for path, size in files.items() if path.startswith("_staging/")}
    return Garbage(run, reason, since, files) if files else None

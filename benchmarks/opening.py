"""Opening a dataset of 730 days and 200 shards a day, and selecting from it."""

import datetime as dt
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import shardmill
from shardmill.dataset.commits import commit
from shardmill.dataset.drop import drop
from shardmill.dataset.manifest import ShardEntry
from shardmill.dataset.store import Store
from timing import race

DAYS, SHARDS = 730, 200
FIRST = dt.date(2024, 1, 1)
OPEN = "data = shardmill.load(path).select('train', start='2024-02-01')"
THEN = "data = shardmill.load(changed, as_of=as_of).select('train', start='2024-02-01')"
CASES = {
    "open, select, len": f"{OPEN}; len(data)",
    "and list the files": f"{OPEN}; data.files()",
    "and 365 dropped days": "len(shardmill.load(changed).select('train'))",
    "as_of, before a backfill": f"{THEN}; len(data)",
}


def make_dataset(folder: Path) -> str:
    """One real day, and manifests like its own for the rest. Opening reads no shard."""
    (folder / "log.jsonl").write_text('{"id": 1}\n')
    keys = {"source": folder / "log.jsonl", "output": folder / "out", "features": {"id": "int64"}}
    manifest, store = shardmill.build(shardmill.Pipeline(**keys), FIRST), Store(folder / "out")
    names = (f"part-{n:05}-of-{SHARDS:05}.tfrecord" for n in range(SHARDS))
    shards = [ShardEntry(name=n, rows=150_000, bytes=1 << 27, checksum=2**32 - 1) for n in names]
    for day in (FIRST + dt.timedelta(days=n) for n in range(DAYS)):
        copy = manifest.model_copy(update={"day": day, "splits": {"train": shards}})
        store.manifest_location(day, 1).write(copy.to_json())
    return str(store.root)


def change(path: str) -> tuple[str, str]:
    """A copy in which every day is built again, and 365 older ones are dropped; a time before."""
    store, as_of = Store(shutil.copytree(path, f"{path}-changed")), shardmill.load(path).as_of
    builds = store.current()
    older = [m.model_copy(update={"day": m.day - dt.timedelta(days=365)}) for m in builds[:365]]
    commit(store, lambda change: change.publish([*older, *builds]))
    drop(store, None, FIRST - dt.timedelta(days=1))
    return str(store.root), str(as_of)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = make_dataset(Path(folder))
        names = f"path = {path!r}; changed, as_of = {change(path)!r}"

        def in_new_process(code: str) -> object:
            command = [sys.executable, "-c", f"import shardmill; {names}; {code}"]
            return lambda: subprocess.run(command, check=True)

        runners = {"start Python and import": in_new_process("shardmill.load")}
        runners |= {name: in_new_process(code) for name, code in CASES.items()}
        for name, seconds in race(runners, rounds=5).items():
            print(f"{f'{DAYS} days x {SHARDS}':24}{name:26}{seconds:8.2f} s", flush=True)


if __name__ == "__main__":
    main()

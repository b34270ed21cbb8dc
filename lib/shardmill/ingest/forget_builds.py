"""Writing a dataset's builds again without some keys, and publishing each in its old place."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.dataset.erase_texts import ErasedRejects, erase_rejects
from shardmill.dataset.forgotten import FORGET, Keys, last_erasure, read_erasures
from shardmill.dataset.manifest import Accounts, Manifest, ShardEntry
from shardmill.dataset.run import Allowed, Run
from shardmill.dataset.selection import Shard
from shardmill.dataset.storage import Location, overlapped
from shardmill.dataset.store import Day, Store
from shardmill.engines.engine import Blocks, Engine, addressed, each_block
from shardmill.errors import DatasetError
from shardmill.ingest.build import alive
from shardmill.ingest.forget_task import ShardEraser, ShardJob, ShardResult
from shardmill.ingest.forgotten import mark_forgotten
from shardmill.kernels.arrays import Strings
from shardmill.kernels.jit import Flags
from shardmill.records.compression import EXTENSIONS
from shardmill.records.examples import DecodeError
from shardmill.sources.reader import bundled
from shardmill.stats.describe import Detail
from shardmill.stats.figures import Statistics
from shardmill.stats.stored import DayStatistics, merge
from shardmill.stats.vocabularies import remove_values

_TASK_BYTES, _LEAST_TASKS = 128 << 20, 4
_FEW_SHARDS = 64
_GROUP_DAYS, _GROUP_BYTES = 32, 256 << 30
"""How much is published together. After a kill, at most that much is done again."""


@dataclass
class Erased:
    found: set[int] = field(default_factory=set)
    """The hashes of the keys."""
    rows: int = 0
    changed_rows: int = 0
    rejects: int = 0
    shards: int = 0
    days: set[Day] = field(default_factory=set)
    vocabulary_values: int = 0


@dataclass
class _Build:
    """A stored build, and what becomes of it."""

    store: Store
    manifest: Manifest
    jobs: list[ShardJob]
    results: dict[Shard, ShardResult] = field(default_factory=dict)
    """Of the shards that hold a key."""
    rejects: ErasedRejects = ErasedRejects()  # noqa: RUF009 - it is immutable.
    statistics: dict[str, Statistics] = field(default_factory=dict)
    """Of the splits that have such shards."""

    @classmethod
    def of(cls, store: Store, manifest: Manifest) -> _Build:
        definition, folder = store.definition_of(manifest), store.run_location
        jobs = [
            ShardJob(shard, definition, rows_before=before)
            for split, entries in manifest.splits.items()
            for e, before in zip(entries, accumulate((e.rows for e in entries), initial=0))  # noqa: B905
            for shard in [
                Shard(
                    folder(manifest.day, manifest.run) / split,
                    *(e.name, manifest.day, split, manifest.compression),
                    *(e.rows, e.bytes, e.checksum, definition.stored.rows_per_record),
                )
            ]
        ]
        return cls(store, manifest, jobs)

    @property
    def run(self) -> Run:
        return Run(self.store, self.manifest.day, self.manifest.run)

    @property
    def holds_keys(self) -> bool:
        return bool(self.results) or any(self.rejects)

    def stored_statistics(self) -> DayStatistics | None:
        with suppress(FileNotFoundError):
            return DayStatistics.parse(self.run.statistics.read(), self.run.statistics)
        return None


def holds_forgotten(store: Store, manifest: Manifest) -> bool:
    """Whether a build that is not current has keys that were forgotten since."""
    if manifest.forgotten >= (last := last_erasure(store)):
        return False
    keys, build = Keys.of(read_erasures(store, last)), _Build.of(store, manifest)
    results = (ShardEraser(job, keys).find(stops_early=True) for job in build.jobs)
    return any(result.found for result in results) or any(erase_rejects(build.run.rejects, keys))


def erase_builds(
    store: Store, keys: Sequence[Keys], last: int | None, engine: Engine[Any], total: Erased
) -> None:
    """`last` is the number of the keys' last erasure. Without it, they are only counted."""
    done: set[str] = set()

    def due() -> list[Manifest]:
        builds = (build for build in store.builds() if build.run not in done)
        return [build for build in builds if last is None or build.forgotten < last]

    def share_of(manifest: Manifest) -> float:
        size = sum(entry.bytes for entries in manifest.splits.values() for entry in entries)
        return max(size / _GROUP_BYTES, 1 / _GROUP_DAYS)

    while manifests := due():
        for group in bundled(manifests, share_of):
            try:
                builds = overlapped(partial(_Build.of, store), group)
                _erase_group(builds, keys, last, engine, total)
            except Exception:
                # Another `forget --now` removes the builds that it replaces, and outdated runs.
                current = {manifest.run for manifest in store.builds()}
                is_outdated = last is not None and last_erasure(store) > last
                if is_outdated:
                    return
                if current.issuperset(manifest.run for manifest in group):
                    raise
                break
            done.update(manifest.run for manifest in group)


def _erase_group(
    builds: list[_Build], keys: Sequence[Keys], last: int | None, engine: Engine[Any], total: Erased
) -> None:
    find = partial(ShardEraser.find, stops_early=last is not None)
    for build, job, result in _run(engine, find, keys, [(b, j) for b in builds for j in b.jobs]):
        if result.found:
            build.results[job.shard] = result
    for build in builds:
        build.rejects = erase_rejects(build.run.rejects, keys)
    builds = [build for build in builds if build.holds_keys]
    if last is None:
        for build in builds:
            _count(build, total)
        return
    with ExitStack() as stack:
        runs = [Run.start(build.store, build.manifest.day, Allowed()) for build in builds]
        jobs = []
        for build, run in zip(builds, runs, strict=True):
            mark_forgotten(run, last)
            stack.enter_context(alive(run))
            jobs += [(build, job) for job in _rewrites(build, run)]
        for build, job, result in _run(engine, ShardEraser.rewrite, keys, jobs):
            split, statistics, result.statistics = job.shard.split, result.statistics, {}
            build.statistics[split] = merge([build.statistics.get(split, {}), statistics])
            if job.target:
                build.results[job.shard] = result
        total.vocabulary_values += _erase_values_built_from_keys(builds, keys)
        for build, run in zip(builds, runs, strict=True):
            if _publish(build, run, keys, last):
                _count(build, total)
            else:
                run.folder.remove()


def _rewrites(build: _Build, run: Run) -> Iterator[ShardJob]:
    """A split's statistics are made anew, since no sketch can give a value back."""
    splits = {shard.split for shard in build.results}
    jobs = [job for job in build.jobs if job.shard.split in splits]
    stored = build.stored_statistics() if jobs and jobs[0].shard.rows_per_record > 1 else None
    for job in jobs:
        features = stored.splits.get(job.shard.split, {}) if stored else {}
        yield replace(
            job,
            target=run.staging / "files" if job.shard in build.results else None,
            missing={name: found.missing_share for name, found in features.items()},
        )


def _erase_values_built_from_keys(builds: Sequence[_Build], keys: Sequence[Keys]) -> int:
    """Before publishing, because only the removed rows say which values those are."""
    hashes: dict[str, list[int]] = {}
    for result in (result for build in builds for result in build.results.values()):
        for feature, found in result.built_from_keys.items():
            hashes.setdefault(feature, []).extend(found)

    def is_removed(feature: str, values: pa.Array) -> Flags:
        return np.isin(keys[0].hashes_of(values), hashes.get(feature, []))

    return remove_values(builds[0].store, is_removed) if hashes else 0


def _publish(build: _Build, run: Run, keys: Sequence[Keys], last: int) -> Manifest | None:
    old, removed = build.manifest, sum(result.removed for result in build.results.values())
    splits = {split: _place_shards(build, run, split) for split in old.splits}
    rows = old.rows + Accounts(written=-removed, removed={FORGET: removed}) + build.rejects.accounts
    if rows.rejected:
        erase_rejects(build.run.rejects, keys, run.rejects)
    if build.run.inputs.exists():
        build.run.inputs.copy_to(run.inputs)
    if stored := build.stored_statistics():
        points = Detail.of(build.store.definition_of(old).stored).points
        made = {
            split: {name: feature.scaled(points) for name, feature in features.items()}
            for split, features in build.statistics.items()
        }
        kept = {split: features for split, features in (stored.splits | made).items() if features}
        run.statistics.write(stored.model_copy(update={"splits": kept}).to_json())
    return run.rewrite(old, rows=rows, splits=splits, forgotten=last)


def _place_shards(build: _Build, run: Run, split: str) -> list[ShardEntry]:
    """A shard that has lost all its rows is left out, and the others close up."""
    kept: list[tuple[Callable[[Location], None], ShardEntry]] = []
    shards = (job.shard for job in build.jobs if job.shard.split == split)
    for shard, entry in zip(shards, build.manifest.splits[split], strict=True):
        if shard not in build.results:
            kept.append((shard.location.copy_to, entry))
        elif (written := build.results[shard].written) and written.rows:
            staged = run.staging / "files" / written.name
            if not staged.exists():
                raise DatasetError(
                    f"a task's shard is not in {run.staging}: the dataset must be on storage that "
                    "the driver and all executors share"
                )
            kept.append((staged.move_to, written))
    if kept:
        (run.folder / split).make_folder()
    extension = EXTENSIONS[build.manifest.compression]
    names = [f"part-{n:05}-of-{len(kept):05}.tfrecord{extension}" for n in range(len(kept))]
    overlapped(lambda n: kept[n][0](run.folder / split / names[n]), range(len(kept)))
    return [
        ShardEntry(name=name, rows=e.rows, bytes=e.bytes, checksum=e.checksum)
        for (_, e), name in zip(kept, names, strict=True)
    ]


def _count(build: _Build, total: Erased) -> None:
    total.days.add(build.manifest.day)
    total.rejects += sum(build.rejects)
    for result in build.results.values():
        total.found |= result.found
        total.rows += result.removed
        total.changed_rows += result.changed
        total.shards += 1


type _Work = Callable[[ShardEraser], ShardResult]


def _run(
    engine: Engine[Any], work: _Work, keys: Sequence[Keys], jobs: Sequence[tuple[_Build, ShardJob]]
) -> Iterator[tuple[_Build, ShardJob, ShardResult]]:
    numbered = [(number, job) for number, (_, job) in enumerate(jobs)]
    size = sum(job.shard.bytes for _, job in jobs)
    if count := min(len(jobs), _LEAST_TASKS + size // _TASK_BYTES):
        stage = engine.map(partial(_task, work, keys), [numbered[n::count] for n in range(count)])
        for batch in engine.gather([stage]) if len(jobs) <= _FEW_SHARDS else engine.collect(stage):
            for number, block in zip(batch["rank"].to_pylist(), each_block([batch]), strict=True):
                build, job = jobs[number]
                yield build, job, ShardResult.model_validate_json(block.to_pybytes())


def _task(work: _Work, keys: Sequence[Keys], jobs: Iterable[tuple[int, ShardJob]]) -> Blocks:
    for number, job in jobs:
        try:
            result = work(ShardEraser(job, keys)).model_dump_json()
        except DecodeError as error:
            raise job.shard.damaged(str(error)) from None
        yield addressed(Strings.of(pa.array([result], pa.large_string())), 0, number)

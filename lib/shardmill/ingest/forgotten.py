"""Keeping forgotten keys out of builds, their drift and the vocabularies."""

import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardmill.dataset.erase import Holders, erase
from shardmill.dataset.erase_texts import erase_shown
from shardmill.dataset.forgotten import Erasure, KeyColumn, Keys, last_erasure, read_erasures
from shardmill.dataset.run import Run
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError, PipelineError
from shardmill.kernels.jit import Flags
from shardmill.schema.evolution import Definition
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.faults import Faults
from shardmill.stats.drift import DayDrift
from shardmill.stats.vocabularies import remove_values


class Outdated(DatasetError):
    """More keys were forgotten while a build ran, so it has to start again."""


@dataclass(frozen=True)
class Forgotten:
    """What a dataset had forgotten when a build started. Tasks read the hashes themselves."""

    store: Store
    last: int = 0
    digest: str = ""
    """Changes whenever keys are added; empty while there are none."""
    holders: Mapping[KeyColumn, Holders] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Store, pipeline: Pipeline) -> Forgotten:
        erasures = read_erasures(store, last := last_erasure(store))
        columns = dict.fromkeys(erasure.column for erasure in erasures)
        holders = {column: _holders(column, pipeline) for column in columns}
        digest = hashlib.sha256(b"".join(map(Erasure.to_json, erasures))).hexdigest()[:16]
        return cls(store, last, digest if last else "", holders)

    @property
    def columns(self) -> list[str]:
        """Those that say whose a row is, as `Pipeline.column` takes them."""
        return [name for holders in self.holders.values() for name in holders.owners]

    @property
    def keys(self) -> list[Keys]:
        return _keys(self.store.root.uri, self.last, self.digest) if self.last else []

    def take_out(self, columns: dict[str, pa.Array], faults: Faults) -> dict[str, pa.Array]:
        """Marks the keys' rows in `faults`, and returns the columns without the keys in others."""
        for keys in self.keys:
            columns, gone = erase(columns, keys, self.holders[keys.column])
            faults.forget(gone)
        return columns

    def out_of(self, drift: DayDrift, definition: Definition) -> DayDrift:
        """It names values of earlier days, which a `forget` may not have reached yet."""
        return erase_drift(drift, self.keys, [definition]) if self.last else drift

    @contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        """Around a whole run. If more keys are forgotten meanwhile, a failure is `Outdated`."""
        mark_forgotten(run, self.last)
        try:
            yield
        except Exception as error:
            with suppress(OSError):
                if last_erasure(self.store) > run.forgotten and not _is_published(run):
                    run.folder.remove()
                    raise Outdated("keys were forgotten meanwhile: run it again") from error
            raise


def erase_drift(
    drift: DayDrift, keys: Sequence[Keys], definitions: Sequence[Definition]
) -> DayDrift:
    holding = {name for own in keys for name in _holding(own, definitions)}
    details = (erase_shown(c.detail, keys, may_be_key=c.feature in holding) for c in drift.changes)
    changes = [
        change.model_copy(update={"detail": detail})
        for change, detail in zip(drift.changes, details, strict=True)
    ]
    return drift.model_copy(update={"changes": changes})


def erase_vocabularies(store: Store) -> int:
    """Take all forgotten keys out of every version. Returns how many values that were."""
    if not (keys := Keys.of(read_erasures(store, last_erasure(store)))):
        return 0
    definitions = all_definitions(store)
    holding = [(own, _holding(own, definitions)) for own in keys]

    def is_removed(feature: str, values: pa.Array) -> Flags:
        found = np.zeros(len(values), bool)
        for own in (own for own, names in holding if feature in names):
            found |= own.among(values)
        return found

    return remove_values(store, is_removed)


def all_definitions(store: Store) -> list[Definition]:
    """The newest first, and before them those of backfills."""
    waiting = {build.backfill: build for build in store.builds() if build.backfill}
    stored = (each.definition for each in reversed(store.stored_definitions().values()))
    return [*map(store.definition_of, waiting.values()), *stored]


def _holding(keys: Keys, definitions: Sequence[Definition]) -> set[str]:
    """The features that hold such keys in some definition."""
    holders = (Holders.of(keys.column, d.stored.features, d.history) for d in definitions)
    return {name for own in holders for name in own.names}


def mark_forgotten(run: Run, last: int) -> None:
    """Say which erasures a run at work leaves out, so that `forget --now` may leave it alone."""
    if last:
        _mark(run).write(str(last).encode())


def forgotten_by(run: Run) -> int:
    try:
        return int(_mark(run).read())
    except FileNotFoundError:
        return 0


def _mark(run: Run) -> Location:
    return run.staging / "forgotten"


@functools.lru_cache(maxsize=2)
def _keys(root: str, last: int, digest: str) -> list[Keys]:
    return Keys.of(read_erasures(Store(root), last))


def _is_published(run: Run) -> bool:
    numbers = run.store.versions().get(run.day, [])
    return any(m.run == run.name for m in run.store.manifests((run.day, n) for n in numbers))


def _holders(column: KeyColumn, pipeline: Pipeline) -> Holders:
    holders = Holders.of(column, pipeline.source.types | pipeline.features)
    if not holders.owners:
        raise PipelineError(
            f"the dataset has forgotten keys of '{column.feature}', and this pipeline does not "
            "read that column, so their rows would come back. Say under `source:` where it is "
            "now, with `optional: true` if the logs have it no more:\n"
            f"  types: {{{column.feature}: {{type: {column.type}, from: COLUMN}}}}"
        )
    return holders

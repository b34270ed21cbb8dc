"""Keeping forgotten keys out of a build."""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardmill.dataset.erase import Holders, erase
from shardmill.dataset.forgotten import Erasure, KeyColumn, Keys, last_erasure, read_erasures
from shardmill.dataset.run import Run
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError, PipelineError
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.faults import Faults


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
            faults.forget(np.asarray(gone))
        return columns

    @contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        """Around a whole run. If `forget` has run meanwhile, any failure becomes `Outdated`."""
        try:
            yield
        except Exception as error:
            with suppress(OSError):
                if last_erasure(self.store) > self.last and not _is_published(run):
                    run.folder.remove()
                    raise Outdated(_OUTDATED) from error
            raise

    def check(self, run: Run) -> None:
        """Before a run commits. From here on, `forget` waits for it, and then rewrites its day."""
        run.committing.write(b"")
        if last_erasure(self.store) > self.last:
            raise Outdated(_OUTDATED)


_OUTDATED = "keys were forgotten while the day was built, so nothing was published: run it again"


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

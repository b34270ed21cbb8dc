"""How a stored day differs from what the pipeline would build now: in its logic, or its input."""

import re
from typing import NamedTuple

from shardmill.dataset.inputs import read_inputs
from shardmill.dataset.logic import Change, Logics, defined_logic
from shardmill.dataset.manifest import Manifest
from shardmill.dataset.run import Run
from shardmill.dataset.store import Store
from shardmill.ingest.inputs import Inputs
from shardmill.ingest.side_tables import changed_tables, is_part_of, side_tables
from shardmill.schema.evolution import Definition
from shardmill.schema.logic import logic_of
from shardmill.schema.pipeline import Pipeline

_DECIDES_THE_DATES = re.compile(
    r"(join|history|aggregates)\.[^.]+|source\.also\.[^.]+"
    r"|(?!features\.).*\.(days|window|after|before|days_before|days_after|day|timezone)"
)


class Difference(NamedTuple):
    changes: list[Change]
    """Of the logic and of the side tables. They make a day stale."""
    has_new_input: bool


class Staleness:
    def __init__(self, pipeline: Pipeline, store: Store) -> None:
        self._pipeline, self._store, self._logics = pipeline, store, Logics(store)
        self._logic, self._defined = logic_of(pipeline), defined_logic(Definition.of(pipeline))

    def of(self, build: Manifest, inputs: Inputs | None) -> Difference:
        """`inputs` is None where they are gone."""
        changes = self._logics.since(build, self._logic, self._defined)
        if inputs is None or not build.fingerprint:
            return Difference(changes, inputs is not None)
        pipeline = self._pipeline
        for name in sorted(pipeline.source.also.keys() - pipeline.join.keys()):
            then, now = (any(is_part_of(name, p) for p in e.fingerprint) for e in (build, inputs))
            if (
                now
                and not then
                and (added := Change(f"source.also.{name}", "added")) not in changes
            ):
                changes.append(added)
        keys = {change.key for change in changes}
        tables = (f"source.also.{name}" for name in changed_tables(pipeline, build, inputs))
        changes += [Change(key) for key in tables if key not in keys]
        # A part that is gone altogether has expired, and a rebuild could only lose rows.
        parts = {part for part, _ in inputs.fingerprint.items() - build.fingerprint.items()}
        return Difference(changes, any(self._is_news(part, build, keys) for part in parts))

    def _is_news(self, part: str, build: Manifest, keys: set[str]) -> bool:
        """What only the new logic reads is no new input, or an edit would rebuild every day."""
        source, _, date = part.rpartition("/")
        if any(is_part_of(name, part) for name in side_tables(self._pipeline)):
            return False
        key = "source" if source == "source" else f"source.{source}"
        if any(each.startswith((f"{key}.query", f"{key}.partition")) for each in keys):
            return False
        if part in build.fingerprint or not keys:
            return True
        # Any key may decide which side inputs the days that are looked back at need.
        is_earlier_side = source != "source" and date < str(build.day)
        return not (is_earlier_side or any(map(_DECIDES_THE_DATES.fullmatch, keys)))

    def has_lost_rows(self, build: Manifest, inputs: Inputs) -> bool:
        """Whether files that the build took rows from are gone, and none came. No log is read."""
        stored = read_inputs(Run(self._store, build.day, build.run))
        for part in inputs.files.keys() & build.fingerprint.keys():
            there = {file.relative: (file.size, file.version) for file in inputs.files[part]}
            if stored is None:
                has_lost = not there
            else:
                then = stored.parts.get(part, {})
                is_same = all(n in then and then[n][:2] == found for n, found in there.items())
                has_lost = is_same and any(f.used for n, f in then.items() if n not in there)
            if has_lost:
                return True
        return False

"""Which changes to a pipeline the days already stored can live with."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardmill.errors import PipelineError
from shardmill.schema.model import Model
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import Schema
from shardmill.schema.splits import Splits

_MEANING = ("type", "shape", "default", "encoding", "context")
_RECIPE = ("from", "expr", "format", "separator", "entries")


class Definition(Model):
    """The part of a pipeline that stored records depend on."""

    stored: Schema
    splits: Splits | None = None

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Definition":
        return cls(stored=pipeline.schema, splits=pipeline.splits)


class _Change(NamedTuple):
    place: str
    old: str
    new: str
    alters_meaning: bool


def check_evolution(old: Definition, new: Definition, allow_change: bool) -> None:
    """Refuse a definition under which the records of `old` would mean something else."""
    changes = [c for c in _changes(old, new) if c.alters_meaning or not allow_change]
    if not changes:
        return
    rows = [("", "stored", "this pipeline"), *(change[:3] for change in changes)]
    widths = [max(len(row[column]) for row in rows) for column in range(2)]
    table = "\n".join(f"  {a:{widths[0]}}  {b:{widths[1]}}  {c}" for a, b, c in rows)
    if any(change.alters_meaning for change in changes):
        way = (
            "Undo the change, store the changed feature under a new name with a default, "
            "or build a new dataset at another `output.path`."
        )
    else:
        way = "If old and new days still mean the same, pass --allow-change."
    raise PipelineError(f"the pipeline does not fit the days already stored:\n{table}\n{way}")


def _changes(old: Definition, new: Definition) -> Iterator[_Change]:
    def compare(place: str, before: Any, after: Any, meaning: bool) -> Iterator[_Change]:
        texts = [json.dumps(value, default=str).strip('"') for value in (before, after)]
        # Dicts are compared as text because the order of splits matters; 0 and 0.0 are the same.
        if texts[0] != texts[1] and (isinstance(before, dict) or before != after):
            yield _Change(place, texts[0], texts[1], meaning)

    yield from compare("output.record", old.stored.record, new.stored.record, True)
    for key in Splits.model_fields:
        before, after = (getattr(side.splits, key, None) for side in (old, new))
        yield from compare(f"splits.{key}", before, after, True)
    for name, feature in new.stored.features.items():
        if name not in old.stored.features:
            if feature.is_required:
                yield _Change(f"features.{name}", "absent", "new, with no default", True)
            continue
        before, after = (
            side.model_dump(by_alias=True) | {"from": side.from_ or name}
            for side in (old.stored.features[name], feature)
        )
        for key in (*_MEANING, *_RECIPE):
            # Old records all hold a feature that was required, so a new default changes none.
            if key != "default" or not old.stored.features[name].is_required:
                place = f"features.{name}.{key}"
                yield from compare(place, before[key], after[key], key in _MEANING)

"""Which changes to a pipeline the days already stored can live with."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from shardmill.errors import PipelineError
from shardmill.schema.feature import Feature
from shardmill.schema.model import Model
from shardmill.schema.pipeline import Pipeline, Splits
from shardmill.schema.schema import Schema
from shardmill.schema.steps import History

_MEANING = ("type", "shape", "default", "nullable", "encoding", "context")
_RECIPE = (
    *("from", "expr", "format", "separator", "entries"),
    *("nulls", "fill", "pad", "truncate", "max_length"),
)


class Definition(Model):
    """The part of a pipeline that stored records depend on."""

    stored: Schema
    splits: Splits | None = None
    split_key_type: str | None = None
    """The type decides the key's text, and so its hash."""
    timezone: str = "UTC"
    history: dict[str, History] = {}
    sql: Literal["duckdb", "spark"] = "duckdb"
    """The dialect of the SQL in `stored` and `history`."""
    sample_weight: str = "sample_weight"
    """The name of the weight that `sample` adds, which is 1 wherever nothing was sampled."""

    @classmethod
    def of(cls, pipeline: Pipeline) -> Definition:
        return cls(
            stored=pipeline.schema,
            splits=pipeline.splits,
            split_key_type=pipeline.splits and pipeline.column(pipeline.splits.key).type,
            timezone=pipeline.source.timezone,
            history=pipeline.history,
            sql=(pipeline.expressions.keys() - {"where"} and pipeline.sql) or "duckdb",
            **{"sample_weight": pipeline.sample.weight} if pipeline.sample else {},
        )

    @property
    def has_sql(self) -> bool:
        features, histories = self.stored.features.values(), self.history.values()
        return any(feature.expr for feature in features) or any(h.where for h in histories)

    def is_sample_weight(self, name: str) -> bool:
        feature = self.stored.features.get(name) if name == self.sample_weight else None
        return feature is not None and (feature.role, feature.default) == ("weight", 1)


class _Pair(NamedTuple):
    key: str
    old: Any
    new: Any
    is_meaning: bool

    @property
    def texts(self) -> tuple[str, str, str]:
        return self.key, _shown(self.old), _shown(self.new)

    @property
    def differs(self) -> bool:
        # The order of splits matters, NaN equals itself, and 0 is 0.0.
        is_same = self.old == self.new and not isinstance(self.old, dict)
        return not is_same and _shown(self.old) != _shown(self.new)


def clashes(old: Definition, new: Definition) -> bool:
    """Whether the records of `old` would mean something else under `new`."""
    return any(pair.is_meaning and pair.differs for pair in _pairs(old, new))


def check_evolution(stored: Sequence[Definition], new: Definition, allow_change: bool) -> None:
    """Refuse a definition that does not fit the stored ones, which come newest first."""
    changes: dict[str, _Pair] = {}
    compared: set[str] = set()
    for pair in (pair for old in stored for pair in _pairs(old, new)):
        # A recipe is compared with its newest version alone: older changes were allowed then.
        if pair.differs and (pair.is_meaning or not (allow_change or pair.key in compared)):
            changes.setdefault(pair.key, pair)
        compared.add(pair.key)
    if not changes:
        return
    rows = [("", "stored", "this pipeline"), *(change.texts for change in changes.values())]
    widths = [max(len(row[column]) for row in rows) for column in range(2)]
    table = "\n".join(f"  {a:{widths[0]}}  {b:{widths[1]}}  {c}" for a, b, c in rows)
    if any(change.is_meaning for change in changes.values()):
        way = (
            "Undo the change, store the changed feature under a new name with a default or as "
            "`nullable`, or build a new dataset at another `output.path`."
        )
    else:
        way = "If old and new days still mean the same, pass --allow-change."
    raise PipelineError(f"the pipeline does not fit the days already stored:\n{table}\n{way}")


def _pairs(old: Definition, new: Definition) -> Iterator[_Pair]:
    for key in sorted(Schema.model_fields.keys() - {"features"}):
        yield _Pair(f"output.{key}", getattr(old.stored, key), getattr(new.stored, key), True)
    for key in (key for key in Splits.model_fields if key != "values"):  # More names may come.
        before, after = (getattr(side.splits, key, None) for side in (old, new))
        yield _Pair(f"splits.{key}", before, after, True)
    if old.splits and new.splits:
        yield _Pair("the type of splits.by", old.split_key_type, new.split_key_type, True)
    yield _Pair("source.timezone", old.timezone, new.timezone, False)
    if old.has_sql and new.has_sql:
        yield _Pair("sql", old.sql, new.sql, False)
    for name in (name for name in new.history if name in old.history):
        for key, value in new.history[name]:
            yield _Pair(f"history.{name}.{key}", getattr(old.history[name], key), value, False)
    for name, feature in new.stored.features.items():
        if name in old.stored.features:
            yield from _feature_pairs(name, old.stored.features[name], feature)
        elif feature.is_required:
            yield _Pair(f"features.{name}", "absent", "new, with no default", True)


def _feature_pairs(name: str, old: Feature, new: Feature) -> Iterator[_Pair]:
    before, after = (
        side.model_dump(by_alias=True) | {"from": side.from_ or name} for side in (old, new)
    )
    # Old records all hold a feature that was required, so a rule for missing ones changes none.
    free = ["default", "nullable", *["fill"] * new.nullable] if old.is_required else []
    for key in (*_MEANING, *_RECIPE):
        if key not in free:
            yield _Pair(f"features.{name}.{key}", before[key], after[key], key in _MEANING)


def _shown(value: Any) -> str:
    is_plain = isinstance(value, str) and value not in ("", "null")
    return value if is_plain else json.dumps(value, default=str)

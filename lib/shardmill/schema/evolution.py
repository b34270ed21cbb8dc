"""Which changes to a pipeline the days already stored can live with."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from shardmill.schema.feature import Feature
from shardmill.schema.logic import sql_words
from shardmill.schema.model import Model
from shardmill.schema.pipeline import Pipeline, Splits
from shardmill.schema.schema import Schema
from shardmill.schema.source import Explode
from shardmill.schema.steps import Aggregate, History, Join

_MEANING = ("type", "shape", "default", "nullable", "encoding", "context")
_RECIPE = (
    *("from", "expr", "format", "separator", "entries"),
    *("nulls", "fill", "pad", "truncate", "max_length", "vocabulary"),
)


class Definition(Model):
    """The part of a pipeline that stored records depend on."""

    stored: Schema
    splits: Splits | None = None
    split_key_type: str | None = None
    """The type decides the key's text, and so its hash."""
    timezone: str = "UTC"
    explode: Explode | None = None
    join: dict[str, Join] = {}
    history: dict[str, History] = {}
    aggregates: dict[str, Aggregate] = {}
    sql: Literal["duckdb", "spark"] = "duckdb"
    """The dialect of the SQL in `stored`, `history` and `aggregates`."""
    sample_weight: str = "sample_weight"
    """The name of the weight that `sample` adds, which is 1 wherever nothing was sampled."""

    @classmethod
    def of(cls, pipeline: Pipeline) -> Definition:
        return cls(
            stored=pipeline.schema,
            splits=pipeline.splits,
            split_key_type=pipeline.splits and pipeline.column(pipeline.splits.key).type,
            timezone=pipeline.source.timezone,
            explode=pipeline.source.explode,
            join=pipeline.join,
            history=pipeline.history,
            aggregates=pipeline.aggregates,
            sql=(pipeline.expressions.keys() - {"where"} and pipeline.sql) or "duckdb",
            **{"sample_weight": pipeline.sample.weight} if pipeline.sample else {},
        )

    @property
    def has_sql(self) -> bool:
        steps: list[History | Aggregate] = [*self.history.values(), *self.aggregates.values()]
        return any(f.expr for f in self.stored.features.values()) or any(s.where for s in steps)

    def is_sample_weight(self, name: str) -> bool:
        feature = self.stored.features.get(name) if name == self.sample_weight else None
        return feature is not None and (feature.role, feature.default) == ("weight", 1)


class _Pair(NamedTuple):
    key: str
    old: Any
    new: Any
    is_meaning: bool
    dialect: str | None = None
    """Of a value that is SQL, in which comments and layout are no change."""

    @property
    def texts(self) -> tuple[str, str, str]:
        return self.key, _shown(self.old), _shown(self.new)

    @property
    def differs(self) -> bool:
        if self.dialect and self.old and self.new and self.old != self.new:
            return sql_words(self.old, self.dialect) != sql_words(self.new, self.dialect)
        # The order of splits matters, NaN equals itself, and 0 is 0.0.
        is_same = self.old == self.new and not isinstance(self.old, dict)
        return not is_same and _shown(self.old) != _shown(self.new)


def clashes(old: Definition, new: Definition) -> bool:
    """Whether the records of `old` would mean something else under `new`."""
    return any(pair.is_meaning and pair.differs for pair in _pairs(old, new))


def refusal(stored: Sequence[Definition], new: Definition, allow_change: bool) -> str | None:
    """Why a definition does not fit the stored ones, which come newest first; None if it does."""
    changes: dict[str, _Pair] = {}
    compared: set[str] = set()
    for pair in (pair for old in stored for pair in _pairs(old, new)):
        # A recipe is compared with its newest version alone: older changes were allowed then.
        if pair.differs and (pair.is_meaning or not (allow_change or pair.key in compared)):
            changes.setdefault(pair.key, pair)
        compared.add(pair.key)
    if not changes:
        return None
    rows = [("", "stored", "this pipeline"), *(change.texts for change in changes.values())]
    widths = [max(len(row[column]) for row in rows) for column in range(2)]
    table = "\n".join(f"  {a:{widths[0]}}  {b:{widths[1]}}  {c}" for a, b, c in rows)
    if any(change.is_meaning for change in changes.values()):
        way = (
            "Or undo the change, store the changed feature under a new name with a default or as "
            "`nullable`, or build a new dataset at another `output.path`."
        )
    else:
        way = "If old and new days still mean the same, pass --allow-change instead."
    return (
        f"the pipeline does not fit the days already stored:\n{table}\n"
        "To build them all again, run `shardmill daily PIPELINE --stale`, or build each with "
        "--backfill (in Python, `backfill=True`). Readers see the old days until the last is "
        f"done.\n{way}"
    )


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
    for key in Explode.model_fields:
        before, after = (getattr(side.explode, key, None) for side in (old, new))
        yield _Pair(f"source.explode.{key}", before, after, False)
    for section in ("join", "history", "aggregates"):
        olds, news = (side.model_dump(include={section})[section] for side in (old, new))
        for name in (name for name in news if name in olds):
            for key, value in news[name].items():
                dialect = new.sql if key == "where" else None
                yield _Pair(f"{section}.{name}.{key}", olds[name][key], value, False, dialect)
    for name, feature in new.stored.features.items():
        if name in old.stored.features:
            yield _Pair(f"the section of {name}", _section(old, name), _section(new, name), False)
            yield from _feature_pairs(name, old.stored.features[name], feature, new.sql)
        elif feature.is_required:
            yield _Pair(f"features.{name}", "absent", "new, with no default", True)


def _section(definition: Definition, name: str) -> str:
    sections = (key for key in ("history", "aggregates") if name in getattr(definition, key))
    return next(sections, "features")


def _feature_pairs(name: str, old: Feature, new: Feature, sql: str) -> Iterator[_Pair]:
    before, after = (
        side.model_dump(by_alias=True) | {"from": side.from_ or name} for side in (old, new)
    )
    # Old records all hold a feature that was required, so a rule for missing ones changes none.
    free = ["default", "nullable", *["fill"] * new.nullable] if old.is_required else []
    for key in (*_MEANING, *_RECIPE):
        if key not in free:
            dialect = sql if key == "expr" else None
            yield _Pair(f"features.{name}.{key}", before[key], after[key], key in _MEANING, dialect)


def _shown(value: Any) -> str:
    is_plain = isinstance(value, str) and value not in ("", "null")
    return value if is_plain else json.dumps(value, default=str)

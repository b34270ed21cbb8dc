"""A pipeline's logic: whatever in it decides which rows are stored, and with what values."""

import datetime as dt
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from shardmill.schema.feature import Column
from shardmill.schema.model import Model
from shardmill.schema.pipeline import Output, Pipeline, Splits
from shardmill.schema.pipeline_file import inline
from shardmill.schema.source import Source
from shardmill.schema.transform_text import transform_text

type Logic = Mapping[str, str]
"""A canonical text for each key that is not at its default. Code is there only as a digest."""

UNKNOWN = "unknown"
"""Stands for a transform whose code or data cannot be told."""
CODE = "code:"
"""What the digest of some SQL or Python starts with."""

# Any other key counts, so that a new one cannot be forgotten. The transform has its own entry.
_LEFT_OUT: dict[type[Model], set[str]] = {
    Pipeline: {"name", "max_rejected", "drift", "transform"},
    Output: {"path", "compression", "shards", "seed", "writer", "keep"},
    Source: {"path", "table", "format", "compression", "reader", "marker"},
    Column: {"role", "optional", "vocabulary"},
}
_SQL_KEYS = {"where", "expr", "query"}
_UNORDERED_KEYS = {"missing", "context", "values"}
_KEYWORD = re.compile(
    r"(?i)and|or|not|is|null|in|i?like|rlike|between|case|when|then|else|end|true|false|as|"
    r"distinct|interval|select|from|where|join|left|inner|on|using|group|order|by|having|with|"
    r"union|all|over|partition|(tiny|small|big)?int|integer|long|float|double|string|varchar|"
    r"boolean|(second|minute|hour|day)s?"
)
# Comments, quoted texts and words. A text that may hold \\' is Spark's, or DuckDB's after an E.
_TOKEN = r"""(?sx) (--[^\n]* | /\*(?:/\*.*?(?:\*/|\Z)|.)*?(?:\*/|\Z))
    | %s | `[^`]*` | \$(\w*)\$.*?\$\2\$ | \w+ | \S"""
_TOKENS = {
    "spark": _TOKEN % r"""[rR]'[^']*' | [rR]"[^"]*" | '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" """,
    "duckdb": _TOKEN % r"""[eE]'(?:\\.|[^'\\])*' | (?:'[^']*')+ | (?:"[^"]*")+ """,
}
_UNITS = {"d": dt.timedelta(days=1), "h": dt.timedelta(hours=1), "m": dt.timedelta(minutes=1)}


def logic_of(pipeline: Pipeline) -> dict[str, str]:
    """Needs no Spark, and runs none of the transform's code."""
    logic = dict(entries(pipeline, pipeline.sql))
    if pipeline.sample:  # A feature with the role takes the place of `sample.weight`.
        logic["sample.weight"] = _text(pipeline.weight_name)
    if pipeline.transform:
        logic["transform"] = UNKNOWN
        with suppress(Exception):  # Unknowable, or what a user's object raises when looked at.
            logic["transform"] = CODE + digest_of(transform_text(pipeline.transform))
    return dict(sorted(logic.items()))


def is_known(logic: Logic) -> bool:
    return logic.get("transform") != UNKNOWN


def digest_of(value: object) -> str:
    """Of a logic, or of anything else that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def entries(model: Model, dialect: str | None, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The logic in a part of a pipeline."""
    left_out = [names for kind, names in _LEFT_OUT.items() if isinstance(model, kind)]
    for name, field in type(model).model_fields.items():
        if any(name in names for names in left_out):
            continue
        value, key = _effective(model, name, prefix), prefix + (field.alias or name)
        if isinstance(value, Model):
            yield from entries(value, dialect, f"{key}.")
        elif isinstance(value, dict) and any(isinstance(each, Model) for each in value.values()):
            for label, each in value.items():
                yield from entries(each, dialect, f"{key}.{label}.")
        elif name in _SQL_KEYS and value:
            yield key, CODE + digest_of(sql_words(value, "spark" if name == "query" else dialect))
        elif value is not None and value != field.get_default(call_default_factory=True):
            yield key, _text(value)


def sql_words(sql: str, dialect: str | None) -> list[str]:
    """Without comments or layout. Not by sqlglot, whose tokens change with its version."""
    words = [match[0] for match in re.finditer(_TOKENS[dialect or "duckdb"], sql) if not match[1]]
    # A column keeps its case, since a source may have both `a` and `A`.
    return [
        word.upper() if _KEYWORD.fullmatch(word) or (word.isidentifier() and after == "(") else word
        for word, after in zip(words, [*words[1:], ""], strict=False)
    ]


def _effective(model: Model, name: str, prefix: str) -> Any:
    """One spelling of what a key means, or None where it says nothing."""
    value = getattr(model, name)
    match model, name:
        case _, _ if value is None or value == [] or (name in _SQL_KEYS and not value):
            return None
        case Pipeline(), "sql":
            return value if model.expressions and value != "duckdb" else None
        case Column(), "from_":
            return None if prefix.endswith((f"features.{value}.", f"types.{value}.")) else value
        case Column(), "fill":
            usual = model.model_copy(update={"fill": None}).filler
            return None if _text(_number(value)) == _text(usual) else _number(value)
        case Column(), "default":
            values = list(map(_number, np.array(value, object).flat))
            return values[0] if len(set(map(_text, values))) == 1 else values
        case Splits(), "shares" | "until":  # Their order decides which split a row is in.
            return value
    if name in _UNORDERED_KEYS and isinstance(value, tuple):
        return tuple(sorted(set(value)))
    return dict(sorted(value.items())) if isinstance(value, dict) else value


def _number(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value


def _text(value: Any) -> str:
    if isinstance(value, dt.timedelta):
        fitting = (f"{value // size}{unit}" for unit, size in _UNITS.items() if not value % size)
        return next(fitting, str(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    return inline(int(value) if isinstance(value, float) and value.is_integer() else value)

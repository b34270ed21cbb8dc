"""The keys of a pipeline file, whose relative paths start at its folder."""

import datetime as dt
import glob
import json
import math
import os
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from shardmill.errors import PipelineError
from shardmill.schema.source import Source

_MOST_VALUES = 1_000_000
_PLAIN = re.compile(r"(?!(true|false|null)$)[a-z_/][\w./-]*|\d+[mhd]", re.IGNORECASE | re.ASCII)


def read_keys(path: Path) -> dict[str, Any]:
    try:
        text = path.read_bytes()
        if _expanded_size(YAML(typ="safe").compose(text), {}) > _MOST_VALUES:
            raise PipelineError(
                f"{path} has more than {_MOST_VALUES:,} values once its aliases are expanded: "
                "nest them less deeply"
            )
        keys = YAML(typ="safe").load(text)
    except OSError as error:
        raise PipelineError(f"cannot read the pipeline file {path}: {error.strerror}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise PipelineError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(keys, dict):
        raise PipelineError(f"{path} is not a pipeline file: `shardmill init` writes one")
    return {"name": path.stem} | keys


def as_yaml(keys: dict[str, Any]) -> str:
    """With a line for each key, and for each key of those."""
    lines = []
    for key, value in keys.items():
        if isinstance(value, dict):
            lines += [f"{key}:", *(f"  {inline(k)}: {inline(item)}" for k, item in value.items())]
        else:
            lines.append(f"{key}: {inline(value)}")
    return "\n".join(lines) + "\n"


def inline(value: Any) -> str:
    """A value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(k)}: {inline(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("nan", ".nan").replace("inf", ".inf")
    if isinstance(value, dt.date) or (isinstance(value, str) and _PLAIN.fullmatch(value)):
        return str(value)
    # JSON's escape for a character past U+FFFF is a pair, which YAML reads as two.
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _expanded_size(node: Any, known: dict[int, int]) -> int:
    """An alias is the same node again, so each is measured once."""
    if id(node) not in known:
        children = node if isinstance(node, tuple) else getattr(node, "value", "")
        children = () if isinstance(children, str) else children
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]


def anchored_source(source: Source, folder: str) -> Source:
    return source.replace(
        path=[anchor(path, glob.escape(folder)) for path in source.path],
        also={name: anchored_source(side, folder) for name, side in source.also.items()},
    )


def anchor(path: str, folder: str) -> str:
    # A leading variable that is not set yet may stand for a URI.
    start = os.path.expandvars(path)
    is_complete = re.match(r"/|~/|\$\{|file:|[A-Za-z][\w+.-]+:/", start)
    return path if is_complete else f"{folder}/{path}"

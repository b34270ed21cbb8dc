"""The user's own Spark code, between reading and conforming."""

import datetime as dt
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

from shardmill.errors import PipelineError, suggest
from shardmill.schema.pipeline import Transform


@dataclass(frozen=True)
class Context:
    """A transform's second argument."""

    date: dt.date | None
    also: Mapping[str, DataFrame]
    """The side inputs of `source.also`, by name."""


def transform(given: Transform, frame: DataFrame, context: Context) -> DataFrame:
    """Call a function, or the one that `package.module:function` or `file.py:function` names."""
    function = given if callable(given) else _named(given)
    try:
        result = function(frame, context) if _takes_context(function) else function(frame)
    except AnalysisException as error:
        problem = str(error).partition("\n")[0]
        raise PipelineError(
            f"transform: {problem} Its input has the columns {', '.join(frame.columns)}; "
            "of files, it gets those that a feature reads or `source.types` lists."
        ) from None
    if not hasattr(result, "mapInArrow"):
        name = "the function" if callable(given) else given
        raise PipelineError(
            f"transform: {name} must return a DataFrame, not {type(result).__name__}"
        )
    return cast(DataFrame, result)


def _takes_context(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind("frame", "context")
    except TypeError:
        return False
    return True


def _named(name: str) -> Callable[..., Any]:
    home, _, function = name.rpartition(":")
    if "" not in sys.path:
        sys.path.append("")  # As under `python -m`, a module may lie in the working folder.
    try:
        is_file = Path(home).suffix == ".py"
        names = runpy.run_path(home) if is_file else vars(importlib.import_module(home))
    except (ImportError, FileNotFoundError) as error:
        raise PipelineError(f"transform: cannot load {home}: {error}") from None
    if function not in names:
        raise PipelineError(f"transform: {home} has no '{function}'.{suggest(function, names)}")
    return cast(Callable[..., Any], names[function])

"""Raw event logs to shuffled TFRecord shards, with one schema for Spark and tf.data."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardmill.api import Dataset, build, feature_spec, load, register, write
    from shardmill.errors import ShardmillError
    from shardmill.schema.feature import Feature
    from shardmill.schema.pipeline import Pipeline
    from shardmill.schema.schema import Schema
    from shardmill.serving.requests import RequestEncoder

__all__ = [
    "Dataset",
    "Feature",
    "Pipeline",
    "RequestEncoder",
    "Schema",
    "ShardmillError",
    "build",
    "feature_spec",
    "load",
    "register",
    "write",
]

_HOMES = {
    "Feature": "schema.feature",
    "Pipeline": "schema.pipeline",
    "RequestEncoder": "serving.requests",
    "Schema": "schema.schema",
    "ShardmillError": "errors",
}


def __getattr__(name: str) -> Any:
    # Names load on first use, so that the command line starts at once.
    if name not in __all__:
        raise AttributeError(f"module 'shardmill' has no attribute '{name}'")
    return getattr(importlib.import_module(f"shardmill.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__

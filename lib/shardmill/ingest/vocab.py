"""Exact vocabularies, from the train split alone."""

from collections.abc import Sequence
from typing import NamedTuple

from shardmill.dataset.selection import Selection
from shardmill.errors import DatasetError, PipelineError
from shardmill.ingest.spark.session import LazySpark
from shardmill.schema.schema import Schema
from shardmill.stats.vocabularies import TYPES, extend_vocabularies


class Vocabularies(NamedTuple):
    version: int
    sizes: dict[str, tuple[int, int]]
    """Each counted feature's number of values, before and after."""


def build_vocabularies(
    dataset: Selection,
    spark: LazySpark,
    features: Sequence[str] = (),
    *,
    min_count: int = 1,
    max_size: int = 1_000_000,
) -> Vocabularies:
    """Give ids to the most common values of `features`, by default of every string input.

    A value that has an id keeps it. A new version is written only if something was added.
    """
    train = dataset.select("train")
    schema = _counted(train.schema, features)
    if not len(train):
        raise DatasetError(f"the chosen days of {train.store.root} have no rows in the train split")
    session = spark.get()
    from shardmill.ingest.spark.counting import rank_values

    ranked = rank_values(session, train.shards, schema, min_count, max_size)
    return Vocabularies(*extend_vocabularies(train, ranked, max_size))


def _counted(schema: Schema, names: Sequence[str]) -> Schema:
    names = names or [n for n in schema.names("input") if schema.features[n].type == "string"]
    if not names:
        raise PipelineError("the dataset has no string input: name the features to count")
    counted = schema.only(*names)
    for name, feature in counted.features.items():
        if feature.type not in TYPES:
            raise PipelineError(
                f"'{name}' is a {feature.type}: a vocabulary is for string, bytes or int64 features"
            )
    return counted

"""Keeping a share of the negatives. Each row decides alone, so this step needs no shuffle."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import is_present, number_array, numbers_of
from shardmill.kernels.hashing import as_fraction
from shardmill.kernels.jit import Flags, Ints
from shardmill.records.defaults import with_defaults
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import Sample


def weigh_negatives(
    pipeline: Pipeline, columns: Mapping[str, pa.Array], splits: Ints
) -> tuple[pa.Array, dict[str, pa.Array]]:
    """Which rows are the train split's negatives, and the weights that make up for their loss."""
    sample, features = pipeline.sample, pipeline.own_features
    assert sample
    labels = numbers_of(with_defaults(columns[sample.label], features[sample.label]))
    negative = (labels <= 0) & (splits == pipeline.split_names.index("train"))
    name = pipeline.weight_name
    weights = np.where(negative, 1 / sample.negatives, 1.0)
    if name in pipeline.features:
        given = with_defaults(columns[name], features[name])
        weights *= np.where(is_present(given), numbers_of(given), 0)
    return pa.array(negative), {name: number_array(weights.astype(np.float32))}


def is_sampled(keys: Ints, negative: Flags, sample: Sample) -> Flags:
    return np.asarray(~negative | (as_fraction(keys) < sample.negatives))

"""`sample`: a share of the negatives stays. Each row decides alone, so it needs no shuffle."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import as_flags, is_present, number_array, numbers_of
from shardmill.kernels.hashing import as_fraction
from shardmill.kernels.jit import Ints
from shardmill.records.decode import with_defaults
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import Sample
from shardmill.sources.faults import Faults
from shardmill.steps.step import ID, Columns, Rows, Step, where

NEGATIVE = "negative"


class SampleStep(Step):
    name = "sample"

    def __init__(self, pipeline: Pipeline, sample: Sample) -> None:
        super().__init__()
        self._pipeline, self._label, self._share = pipeline, sample.label, sample.negatives

    @classmethod
    def of(cls, pipeline: Pipeline) -> list[Step]:
        return [cls(pipeline, pipeline.sample)] if pipeline.sample else []

    def prepare(self, columns: Columns, splits: Ints | None, faults: Faults) -> Columns:
        """Marks the train split's negatives, and sets the weights that make up for their loss."""
        pipeline, features = self._pipeline, self._pipeline.own_features
        labels = numbers_of(with_defaults(columns[self._label], features[self._label]))
        negative = (labels <= 0) & (splits == pipeline.split_names.index("train"))
        name, weights = pipeline.weight_name, np.where(negative, 1 / self._share, 1.0)
        if name in pipeline.features:
            given = with_defaults(columns[name], features[name])
            weights *= np.where(is_present(given), numbers_of(given), 0)
        columns[name] = number_array(weights.astype(np.float32))
        return {NEGATIVE: pa.array(negative)}

    def apply(self, batches: Rows) -> Rows:
        for batch in batches:
            is_drawn = as_fraction(numbers_of(batch[ID])) < self._share
            yield where(batch, is_drawn | ~as_flags(batch[NEGATIVE]))

"""`sample`: a share of the negatives stays. Each row decides alone, so it needs no shuffle."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import as_flags, is_present, number_array, numbers_of
from shardmill.kernels.hashing import as_fraction
from shardmill.kernels.jit import Ints
from shardmill.records.decode import with_defaults
from shardmill.schema.steps import Sample
from shardmill.sources.faults import Faults
from shardmill.steps.step import ID, Columns, Rows, Step, where

NEGATIVE = "negative"


class SampleStep(Step):
    name = "sample"
    model: Sample

    def prepare(self, columns: Columns, splits: Ints | None, faults: Faults) -> Columns:
        """Marks the train split's negatives, and sets the weights that make up for their loss."""
        pipeline, features, label = self.pipeline, self.pipeline.own_features, self.model.label
        labels = numbers_of(with_defaults(columns[label], features[label]))
        negative = (labels <= 0) & (splits == pipeline.split_names.index("train"))
        name, weights = pipeline.weight_name, np.where(negative, 1 / self.model.negatives, 1.0)
        if name in pipeline.features:
            given = with_defaults(columns[name], features[name])
            weights *= np.where(is_present(given), numbers_of(given), 0)
        columns[name] = number_array(weights.astype(np.float32))
        return {NEGATIVE: pa.array(negative)}

    def apply(self, batches: Rows) -> Rows:
        for batch in batches:
            is_drawn = as_fraction(numbers_of(batch[ID])) < self.model.negatives
            yield where(batch, is_drawn | ~as_flags(batch[NEGATIVE]))

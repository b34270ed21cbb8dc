"""Distinct ids for rows that come in no reliable order, such as a DataFrame's.

Such a row's first id is a hash of its content. Equal rows then meet, and are numbered; being
equal, it cannot matter which gets which number.
"""

import numpy as np

from shardmill.kernels.arrays import number_array, numbers_of
from shardmill.kernels.hashing import scrambled
from shardmill.schema.pipeline import Pipeline
from shardmill.steps.step import ID, POSITION, Rows, Step, with_columns, with_key_starts


class CopiesStep(Step):
    """No pipeline names it: a build runs it first where its input needs it."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline, None)
        self.key, self.order = [ID], [POSITION]

    def apply(self, batches: Rows) -> Rows:
        last = 0
        for batch, starts in with_key_starts(batches, self.key):
            rows = np.arange(len(batch))
            copies = rows - np.maximum.accumulate(np.where(starts, rows, -last)) + 1
            last = copies[-1]
            ids = scrambled(numbers_of(batch[ID]) + copies, 0)
            yield with_columns(batch, {ID: number_array(ids)})

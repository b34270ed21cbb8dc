"""`dedupe`: of the rows that agree in a key, the first stays."""

from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import Dedupe
from shardmill.steps.step import DAY, Rows, Step, where, with_key_starts


class DedupeStep(Step):
    name = "dedupe"

    def __init__(self, pipeline: Pipeline, model: Dedupe) -> None:
        super().__init__(pipeline, model)
        if pipeline.days_looked_back:  # Each day on its own, as it was stored.
            self.key.append(DAY)

    def apply(self, batches: Rows) -> Rows:
        return (where(batch, starts) for batch, starts in with_key_starts(batches, self.key))

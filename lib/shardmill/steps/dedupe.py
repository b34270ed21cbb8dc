"""`dedupe`: of the rows that agree in a key, the first stays."""

from shardmill.schema.pipeline import Pipeline
from shardmill.steps.step import EARLIER_DAY, Rows, Step, where, with_key_starts


class DedupeStep(Step):
    name = "dedupe"

    @classmethod
    def of(cls, pipeline: Pipeline) -> list[Step]:
        if not pipeline.dedupe:
            return []
        step = cls(pipeline.dedupe.by, pipeline.dedupe.order)
        if pipeline.days_looked_back:  # Each day on its own, as it was stored.
            step.key.append(EARLIER_DAY)
        return [step]

    def apply(self, batches: Rows) -> Rows:
        return (where(batch, starts) for batch, starts in with_key_starts(batches, self.key))

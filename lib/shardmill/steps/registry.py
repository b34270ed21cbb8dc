"""The steps that a pipeline can name, in the order in which they run."""

from shardmill.schema.pipeline import Pipeline
from shardmill.steps.dedupe import DedupeStep
from shardmill.steps.group import GroupStep
from shardmill.steps.history import HistoryStep
from shardmill.steps.sample import SampleStep
from shardmill.steps.step import Step

STEPS: list[type[Step]] = [DedupeStep, HistoryStep, GroupStep, SampleStep]


def steps_of(pipeline: Pipeline) -> list[Step]:
    return [step for kind in STEPS for step in kind.of(pipeline)]

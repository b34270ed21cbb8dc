"""The steps across rows, one in each module."""

from shardmill.steps.dedupe import DedupeStep
from shardmill.steps.group import GroupStep
from shardmill.steps.look_back import LookBackStep
from shardmill.steps.sample import SampleStep
from shardmill.steps.step import Step

STEPS: dict[str, type[Step]] = {
    "dedupe": DedupeStep,
    "look_backs": LookBackStep,
    "group": GroupStep,
    "sample": SampleStep,
}
"""By their attributes of a pipeline, in the order in which they run."""

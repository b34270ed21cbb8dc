"""The steps across rows, one in each module."""

from shardmill.steps.dedupe import DedupeStep
from shardmill.steps.group import GroupStep
from shardmill.steps.history import HistoryStep
from shardmill.steps.sample import SampleStep
from shardmill.steps.step import Step

STEPS: dict[str, type[Step]] = {
    "dedupe": DedupeStep,
    "history": HistoryStep,
    "group": GroupStep,
    "sample": SampleStep,
}
"""By their keys in a pipeline, in the order in which they run."""

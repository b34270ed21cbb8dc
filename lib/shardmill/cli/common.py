"""What several commands do with their arguments."""

import sys
from argparse import Namespace

from shardmill.api import Dataset, load
from shardmill.dataset.store import Store
from shardmill.schema.pipeline import Pipeline


def is_pipeline_file(target: str) -> bool:
    return target.lower().endswith((".yaml", ".yml"))


def dataset_path(target: str) -> str:
    return Pipeline.from_file(target).output_path if is_pipeline_file(target) else target


def is_ours(target: str) -> bool:
    """Whether it is a pipeline file or a dataset, and not other TFRecord files."""
    return is_pipeline_file(target) or bool(Store(target).versions())


def selected(arguments: Namespace) -> Dataset:
    dataset = load(dataset_path(arguments.dataset), as_of=arguments.as_of)
    return dataset.select(arguments.split, arguments.start, arguments.end)


def say(message: str) -> None:
    """Results go to stdout; this is for everything else."""
    print(message, file=sys.stderr)

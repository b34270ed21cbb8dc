"""Reading a pipeline file, whose relative paths start at its folder."""

import glob
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from shardmill.errors import PipelineError
from shardmill.schema.source import Source

if TYPE_CHECKING:
    from shardmill.schema.pipeline import Pipeline


def read_keys(path: Path) -> dict[str, Any]:
    try:
        keys = YAML(typ="safe").load(path)
    except OSError as error:
        raise PipelineError(f"cannot read the pipeline file {path}: {error.strerror}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise PipelineError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(keys, dict):
        raise PipelineError(f"{path} is not a pipeline file: `shardmill init` writes one")
    return {"name": path.stem} | keys


def anchored(pipeline: Pipeline, folder: str) -> Pipeline:
    output, transform = pipeline.output, pipeline.transform
    return pipeline.replace(
        source=_anchored_source(pipeline.source, folder),
        output=output.replace(path=output.path and _anchor(output.path, folder)),
        transform=_anchor(transform, folder) if transform and ".py:" in transform else transform,
    )


def _anchored_source(source: Source, folder: str) -> Source:
    return source.replace(
        path=[_anchor(path, glob.escape(folder)) for path in source.path],
        also={name: _anchored_source(side, folder) for name, side in source.also.items()},
    )


def _anchor(path: str, folder: str) -> str:
    # A leading variable that is not set yet may stand for a URI.
    start = os.path.expandvars(path)
    is_complete = "://" in start or start.startswith(("/", "~/", "${", "file:"))
    return path if is_complete else f"{folder}/{path}"

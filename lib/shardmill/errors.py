"""Errors that are meant for people: each says what is wrong and what to do about it."""

import difflib
import importlib.util
from collections.abc import Iterable


class ShardmillError(Exception):
    """The base of every error that shardmill raises on purpose."""


class PipelineError(ShardmillError):
    """The pipeline, or the call that used it, is wrong."""


class InputError(ShardmillError):
    """The logs cannot be read the way the pipeline describes them."""


class DatasetError(ShardmillError):
    """A stored dataset is absent, damaged or cannot take the change."""


class SetupError(ShardmillError):
    """Something that must be installed or reachable is not."""


def require(module: str, extra: str) -> None:
    """Fail with the install command when an optional dependency is absent."""
    if importlib.util.find_spec(module) is None:
        python = " under Python 3.14" if extra == "tensorflow" else ""  # It has no later build.
        raise SetupError(
            f"this needs {module}: in a checkout of shardmill, run pip install '.[{extra}]'{python}"
        )


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A sentence that names the nearest candidate, or nothing when none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in sorted(candidates)}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""

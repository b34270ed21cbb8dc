"""Killing a command before each of its changes to a dataset, on a disk or an object store."""

import itertools
import multiprocessing
import os
import signal
import sys

from shardmill.cli import main
from shardmill.dataset.storage import Location, overlapped

_CHANGES = ("write", "create", "move_to", "copy_to", "remove_file", "remove")


def killed_at_each_step(dataset, arguments, reset):
    """Calls `reset`, runs the command until it is killed, and yields; until a run gets through.

    What tasks write to a run's `_staging` folder is no step.
    """
    # A fork of a process that has the imports starts in a fraction of the time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "shardmill.cli.build", "shardmill.cli.upkeep", "s3fs"]
    )
    words = [str(word) for word in arguments]
    for step in itertools.count(1):
        reset()
        process = context.Process(target=_run, args=(step, str(dataset), words, dict(os.environ)))
        process.start()
        process.join()
        if process.exitcode == 0:
            return
        assert process.exitcode == -signal.SIGKILL
        yield step


def resetter(dataset):
    """A function that puts the dataset's files back as they are now."""
    root = Location.of(dataset)
    saved = {path: (root / path).read() for path in root.files()}

    def reset():
        root.remove()
        overlapped(lambda path: (root / path).write(saved[path]), saved)

    return reset


def _run(step, dataset, arguments, variables):
    os.environ.update(variables)
    steps = itertools.count(1)

    def watched(change):
        def call(location, *others, **keys):
            is_step = str(location).startswith(dataset) and not location.name.endswith(".tmp")
            if is_step and "/_staging/" not in location.path and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return change(location, *others, **keys)

        return call

    for name in _CHANGES:
        setattr(Location, name, watched(getattr(Location, name)))
    sys.exit(main(arguments))

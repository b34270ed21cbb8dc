"""Killing a command before each of its changes to a dataset, on a disk or an object store."""

import itertools
import multiprocessing
import os
import signal
import sys
from collections import namedtuple

from shardmill.cli import main
from shardmill.dataset.storage import Location, overlapped

_CHANGES = ("write", "create", "move_to", "copy_to", "remove_file", "remove")
_Kill = namedtuple("_Kill", ["step", "dataset", "passed_over"])


def killed_at_each_step(dataset, arguments, reset, passed_over="/_staging/"):
    """Calls `reset`, runs the command until it is killed, and yields; until a run gets through.

    A change to a path that holds `passed_over` is no step.
    """
    for step in itertools.count(1):
        reset()
        process = started([arguments], _Kill(step, str(dataset), passed_over))
        process.join()
        if process.exitcode == 0:
            return
        assert process.exitcode == -signal.SIGKILL
        yield step


def started(commands, kill=None):
    """A process that runs the commands, one after another."""
    # A fork of a process that has the imports starts in a fraction of the time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "shardmill.cli.build", "shardmill.cli.upkeep", "s3fs"]
    )
    words = [[str(word) for word in command] for command in commands]
    process = context.Process(target=_run, args=(words, dict(os.environ), kill))
    process.start()
    return process


def resetter(dataset):
    """A function that puts the dataset's files back as they are now."""
    root = Location.of(dataset)
    saved = {path: (root / path).read() for path in root.files()}

    def reset():
        root.remove()
        overlapped(lambda path: (root / path).write(saved[path]), saved)

    return reset


def _run(commands, variables, kill):
    os.environ.update(variables)
    steps = itertools.count(1)

    def watched(change):
        def call(location, *others, **keys):
            is_step = str(location).startswith(kill.dataset) and not location.name.endswith(".tmp")
            if is_step and kill.passed_over not in location.path and next(steps) == kill.step:
                os.kill(os.getpid(), signal.SIGKILL)
            return change(location, *others, **keys)

        return call

    for name in _CHANGES if kill else ():
        setattr(Location, name, watched(getattr(Location, name)))
    sys.exit(max(map(main, commands)))

"""Reading leaves the caller's process as it was."""

import subprocess
import sys

SCRIPT = """
import gc, logging, sys

def refuse(*_):
    raise AssertionError("this belongs to the caller")

gc.freeze = logging.disable = logging.basicConfig = refuse
import shardmill

data = shardmill.load(sys.argv[1])
assert len(list(data.batches(100))) == 11 and len(list(data)) == 1001
assert data[7] and data.statistics()
assert not logging.root.handlers
"""


def test_reading_prints_nothing_and_leaves_the_collector_and_logging_alone(packed):
    command = [sys.executable, "-c", SCRIPT, str(packed.store.root)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

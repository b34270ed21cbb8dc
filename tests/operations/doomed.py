"""Runs shardmill, and kills it just before its Nth change to a folder: doomed.py N FOLDER ARGS"""

import itertools
import os
import signal
import sys

from shardmill.cli import main

step, folder, *arguments = sys.argv[1:]
steps = itertools.count(1)


def watch(event, details):
    is_write = event == "open" and details[2] & os.O_CREAT
    is_change = is_write or event in ("os.rename", "os.link", "os.remove", "shutil.rmtree")
    if is_change and str(details[0]).startswith(folder) and next(steps) == int(step):
        os.killpg(0, signal.SIGKILL)


sys.addaudithook(watch)
sys.exit(main(arguments))

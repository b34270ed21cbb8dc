"""conf/clicks.yaml with the demo's logs, for the suites in tests/operations."""

import gzip
import itertools
import os
import sys

import shardmill
from shardmill.cli.demo_logs import DAYS, make_log
from shardmill.dataset.shard_reader import problems_of
from shardmill.dataset.storage import Location
from support.servers import ROOT, Process

PIPELINE = ROOT / "conf/clicks.yaml"
SHARDMILL = [sys.executable, "-m", "shardmill"]


def contents(path):
    """All that makes two datasets the same, once every record has been checked."""
    dataset = shardmill.load(path)
    assert not any(problems_of(dataset))
    shards = [(s.day, s.split, s.name, s.rows, s.checksum) for s in dataset.shards]
    return shards, dataset.accounts


class Site:
    def __init__(self, folder, logs=None, dataset=None):
        self.folder, self._numbers = folder, itertools.count()
        self.logs, self.dataset = str(logs or folder / "logs"), str(dataset or folder / "clicks")
        self.variables = {"CLICKS_LOGS": self.logs, "CLICKS_DATASET": self.dataset}

    def write_logs(self, days=DAYS, rows=3000):
        for day in days:
            text = "".join(f"{line}\n" for line in make_log(day, rows).lines)
            Location.of(f"{self.logs}/{day}/events.jsonl.gz").write(gzip.compress(text.encode(), 1))
        return self

    def start(self, *command, env=os.environ, **options):
        log = self.folder / f"{next(self._numbers)}.log"
        return Process(command, log, env={**env, **self.variables}, **options)

    def run(self, *arguments, status=0):
        return self.start(*SHARDMILL, *arguments).finish(status)

    def expected(self, pipeline=PIPELINE):
        """The dataset as it comes out on this machine alone."""
        reference = self.folder / f"reference-{next(self._numbers)}"
        self.run("daily", pipeline, "--output", reference)
        return contents(reference)

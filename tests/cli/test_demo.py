import gzip
import importlib.util
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import shardmill
from shardmill.cli.demo_logs import DAYS, best_auc, make_log


@pytest.fixture
def demo(cli, spark, tmp_path):
    return lambda rows: cli("demo", tmp_path / "my demo", "--rows", rows)


def test_the_demo_goes_from_logs_to_a_batch_and_can_be_run_again(demo, tmp_path, monkeypatch):
    folder = tmp_path / "my demo"
    first = demo(2500)
    assert (first.status, "read with tf.data" in first.out) == (0, True)
    data = shardmill.load(folder / "out/clicks")
    assert (data.days, len(data), data.accounts.rejected) == (DAYS, 7500, 3)
    with gzip.open(folder / "logs/2026-01-01/events.jsonl.gz") as log:
        event = json.loads(next(log))
    [row] = [row for row in data if row["event_id"] == event["event_id"]]
    assert row["viewed"] == [view["category"] for view in event["views"]]

    (folder / "notes.txt").write_text("mine")
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *_: None if name == "tensorflow" else find(name)
    )
    second = demo(10)
    assert (second.status, "read with NumPy" in second.out) == (0, True)
    assert len(shardmill.load(folder / "out/clicks")) == 30
    assert (folder / "notes.txt").read_text() == "mine"

    (folder / "clicks.yaml").write_text("edited")
    third = demo(10)
    assert (third.status, "clicks.yaml has been changed" in third.err) == (2, True)
    assert (folder / "clicks.yaml").read_text() == "edited"


def test_the_demo_prints_its_own_lines_only(tmp_path):
    command = [sys.executable, "-m", "shardmill", "demo", "--rows", "10"]
    variables = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, "read with tf.data" in done.stdout) == (0, True)
    ours = r"Making 3 days|Published |Next: |2026-01-0\d: .*task|  \S|$"
    assert all(re.match(ours, line) for line in done.stderr.splitlines()), done.stderr


def test_the_demo_leaves_a_folder_alone_that_is_not_its_own(cli, tmp_path):
    (tmp_path / "clicks.yaml").write_text("mine")
    for target in (tmp_path, tmp_path / "clicks.yaml"):
        result = cli("demo", target, "--rows", 10)
        assert (result.status, "did not make it" in result.err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_best_auc_is_what_the_true_chances_reach_on_the_clicks():
    log = make_log(DAYS[0], 20_000)
    events = [json.loads(line) for line in log.lines if '"chance"' in line and '"top"' not in line]
    clicks = np.array([event["clicked"] for event in events])
    misses_below = np.cumsum(~clicks[np.argsort(log.chances)])[clicks[np.argsort(log.chances)]]
    assert misses_below.mean() / (~clicks).sum() == pytest.approx(best_auc(log.chances), abs=0.01)

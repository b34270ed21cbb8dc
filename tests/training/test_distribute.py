import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
JOB = Path(__file__).with_name("distributed_job.py")

# TensorFlow's servers listen on every interface, so they get a network that has only loopback.
TWO_WORKERS = """
ip link set lo up || exit
for n in 0 1; do
  TF_CONFIG='{"cluster": {"worker": ["127.0.0.1:2220", "127.0.0.1:2221"]},
              "task": {"type": "worker", "index": '$n'}}' timeout 150 "$@" > $n.json &
done
wait
"""


def assert_each_row_was_used_once(reports):
    for feed in ("function", "share", "whole"):
        steps = [report["ids"][feed] for report in reports]
        assert sorted(n for own in steps for step in own for n in step) == list(range(1001)), feed
        assert len(set(map(len, steps))) == 1, feed


def test_a_mirrored_strategy_trains_on_each_row_once(plain):
    command = [sys.executable, JOB, str(plain.store.root)]
    report = json.loads(subprocess.check_output(command, timeout=150))
    assert_each_row_was_used_once([report])
    assert report["weight"] == pytest.approx(0.5, abs=0.1)
    assert report["fit_steps"] == 22


def test_two_processes_train_on_each_row_once_and_are_never_sharded_twice(plain, tmp_path):
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", TWO_WORKERS, "sh"]
    subprocess.run(
        [*isolated, sys.executable, JOB, str(plain.store.root)], cwd=tmp_path, check=True
    )
    reports = [json.loads((tmp_path / f"{n}.json").read_text()) for n in (0, 1)]
    assert_each_row_was_used_once(reports)
    assert reports[0]["weight"] == reports[1]["weight"] == pytest.approx(0.5, abs=0.1)

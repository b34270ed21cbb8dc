"""Installed outside the checkout, with nothing compiled, shardmill works."""

import json
import os
import subprocess

import pytest

from support.servers import DIST, ROOT, Process, bare_environment

pytestmark = pytest.mark.slow
UV = ROOT / ".venv-uv/bin/uv"
WHEELS_ONLY = ["--only-binary=:all:", "--no-binary=pyspark"]  # Plain Python, with no wheel.
READ = """
import json, sys, shardmill
data = shardmill.load(sys.argv[1])
ids = sorted(id_ for features, _ in data.batches(3) for id_ in features["id"].tolist())
print(json.dumps([sys.version_info[:2], ids, data.statistics()["id"].distinct_count]))
"""


def installed(folder, python, extras="", origin="wheel"):
    """The `bin` of a new environment."""
    url = next(DIST.glob("*.whl")).as_uri() if origin == "wheel" else f"git+{ROOT.as_uri()}"
    venv = folder / "venv"
    subprocess.run([UV, "venv", "--quiet", "--python", python, venv], check=True, cwd=folder)
    options = [*WHEELS_ONLY, "--no-binary=shardmill"] if origin == "git" else WHEELS_ONLY
    install = [UV, "pip", "install", "--python", venv, *options, f"shardmill{extras} @ {url}"]
    Process(install, folder / "install.log", env=os.environ).finish()
    return venv / "bin"


def run(folder, *command):
    variables = bare_environment()
    del variables["SPARK_HOME"]
    return Process(command, folder / "run.log", env=variables).finish()


@pytest.mark.parametrize(("origin", "python"), [("wheel", "3.14"), ("git", "3.15")])
def test_the_demo_runs_from_a_new_environment(tmp_path, origin, python):
    shardmill = installed(tmp_path, python, "[spark]", origin) / "shardmill"
    run(tmp_path, shardmill, "demo", "--rows", 2000)
    output = run(tmp_path, shardmill, "verify", "shardmill-demo/clicks.yaml")
    assert "All is well: 6,000 rows" in output


def test_without_extras_it_reads_and_builds_datasets_on_python_3_15(tmp_path):
    commands = installed(tmp_path, "3.15")
    for kind in ("examples", "sequences", "packed"):
        dataset = ROOT / "tests/dataset/format-1" / kind
        assert "All is well: 8 rows" in run(tmp_path, commands / "shardmill", "verify", dataset)
        output = run(tmp_path, commands / "python", "-c", READ, dataset)
        *notices, result = output.splitlines()  # The log has stderr too.
        assert all("built by different logic" in notice for notice in notices)
        assert json.loads(result) == [[3, 15], [0, 1, 2, 3, 4, 5, 10, 11], 8]
    (tmp_path / "a.csv").write_text("id\n1\n2\n")
    (tmp_path / "p.yaml").write_text("{source: a.csv, features: {id: int64}, output: out}")
    assert "2 written" in run(tmp_path, commands / "shardmill", "ingest", "p.yaml")

"""Installed outside the checkout, shardmill runs the demo."""

import os
import subprocess
import sys

import pytest

from support.servers import DIST, ROOT, Process, bare_environment

pytestmark = pytest.mark.slow
UV = ROOT / ".venv-uv/bin/uv"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_a_new_environment(tmp_path, origin):
    url = next(DIST.glob("*.whl")).as_uri() if origin == "wheel" else f"git+{ROOT.as_uri()}"
    venv = tmp_path / "venv"
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, venv], check=True)
    install = [UV, "pip", "install", "--python", venv, f"shardmill[spark] @ {url}"]
    Process(install, tmp_path / "install.log", env=os.environ).finish()
    variables = bare_environment()
    del variables["SPARK_HOME"]
    for arguments in (["demo", "--rows", 2000], ["verify", "shardmill-demo/clicks.yaml"]):
        command = [venv / "bin/shardmill", *arguments]
        output = Process(command, tmp_path / "demo.log", env=variables).finish()
    assert "All is well: 6,000 rows" in output

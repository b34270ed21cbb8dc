"""Builds a wheel, and an archive for `spark-submit --archives`: python make/dist.py FOLDER

The archive holds shardmill and its libraries, but neither Spark nor Python. Run this on the kind
of machine that the cluster has.
"""

import configparser
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = """\
#!/bin/sh
here=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH="$here/lib${PYTHONPATH:+:$PYTHONPATH}"
exec "${SHARDMILL_PYTHON:-python%d.%d}" "$@"
"""
FIRST_RUN = """\
import pathlib, shardmill
from shardmill.cli.demo_logs import DAYS, PIPELINE, make_log

pathlib.Path("clicks.yaml").write_text(PIPELINE)
pathlib.Path("log.jsonl").write_text("\\n".join(make_log(DAYS[0], 5000).lines))
pipeline = shardmill.Pipeline.from_file("clicks.yaml")
shardmill.build(pipeline.replace(source=pipeline.source.replace(path="log.jsonl")))
"""


def pip(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def build_wheel(scratch: Path, folder: Path) -> Path:
    """From a copy, since setuptools writes beside its sources and would pack stale files."""
    source = scratch / "source"
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "lib", source / "lib", ignore=leftovers)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip("wheel", "--no-deps", "--wheel-dir", scratch, source)
    return Path(shutil.copy(next(scratch.glob("*.whl")), folder))


def spark_needs() -> list[str]:
    """The `spark` extra, less PySpark: the cluster brings its own."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    needs = setup["options.extras_require"]["spark"].strip().splitlines()
    return [need for need in needs if not need.startswith("pyspark")]


def build_environment(requirement: str, scratch: Path, environment: Path) -> None:
    shutil.rmtree(environment, ignore_errors=True)
    options = ["--no-warn-conflicts", "--only-binary=:all:", "--target", environment / "lib"]
    pip("install", *options, requirement, *spark_needs())
    python = environment / "bin/python"
    python.parent.mkdir()
    python.write_text(PYTHON % sys.version_info[:2])
    python.chmod(0o755)
    # A first run proves the environment, and spares each executor compiling the kernels. Numba
    # knows a source by its time, of which not every tar keeps the fraction.
    for source in (environment / "lib/shardmill").rglob("*.py"):
        os.utime(source, (int(source.stat().st_mtime),) * 2)
    variables = os.environ | {"SHARDMILL_PYTHON": sys.executable}
    subprocess.run([python, "-c", FIRST_RUN], cwd=scratch, env=variables, check=True)


def main(folder: Path, extras: str = "s3") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in folder.glob("shardmill-*.whl"):
        earlier.unlink()
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build_wheel(Path(scratch), folder)
        build_environment(f"{wheel}[{extras}]", Path(scratch), folder / "environment")
    draft = folder / "shardmill.tmp"
    with tarfile.open(draft, "w:gz", compresslevel=1) as archive:
        archive.add(folder / "environment", ".")
    print(wheel, draft.replace(folder / "shardmill.tar.gz"), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *sys.argv[2:])

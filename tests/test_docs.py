"""The manual's examples work, in a folder where the demo has run.

A `py` block is a fragment, and a shell line that is not ours is left to the slow suites.
"""

import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import shardmill
from shardmill.cli import main
from shardmill.conform.spark_sql import parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CONNECTOR = 'format("tfrecord")'
NAMES_IN_USE = {
    **dict.fromkeys(["user_id", "item_id", "event_id", "session_id", "event_number"], "int64"),
    **{"ts": "timestamp", "country": "string", "ctr": {"type": "bool", "role": "label"}},
    **{"price": "float32", "event": "string", "clicked": "bool"},
}


def blocks_of(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands_in(code):
    return re.findall(r"^shardmill (?!.*sc://)(.*)", code, re.M)


def test_the_examples_are_found():
    """Otherwise a moved folder or another kind of fence would pass, with nothing run."""
    blocks = [block for page in PAGES if page.parent.name == "docs" for block in blocks_of(page)]
    assert {"python", "yaml"} <= {language for language, _ in blocks}
    assert any(commands_in(code) for language, code in blocks if language == "sh")
    for page in PAGES:
        fences = re.findall(r"^\s*(?:```|~~~)", page.read_text(), re.M)
        assert len(fences) == 2 * len(blocks_of(page)), page.name


@pytest.fixture(scope="module")
def demo_folder(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    assert main(["demo", str(folder / "shardmill-demo"), "--rows", "4000"]) == 0
    for name in ("out", "logs"):
        (folder / name).symlink_to(folder / "shardmill-demo" / name)
    return folder


@pytest.mark.connector
def test_the_example_that_needs_the_connector_runs(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (_, setup), (_, before), *_ = blocks_of(ROOT / "docs/spark-tfrecord.md")
    assert CONNECTOR in before
    # The JVM keeps the folder that it started in.
    exec(setup + before.replace('"out/', f'"{tmp_path}/'), {"spark": spark})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, demo_folder, spark, cli, monkeypatch):
    monkeypatch.chdir(demo_folder)
    monkeypatch.syspath_prepend(demo_folder)
    variables = {"spark": spark}
    for language, code in blocks_of(page):
        if language == "python" and CONNECTOR not in code:
            exec(code, variables)
        elif language == "yaml":
            assert shardmill.Pipeline(**{"features": NAMES_IN_USE} | YAML(typ="safe").load(code))
        elif language == "sh":
            for line in commands_in(code):
                command, _, target = line.partition("#")[0].partition(">")
                result = cli(*shlex.split(command))
                assert result.status == 0, result.err
                if target:
                    Path(target.strip()).write_text(result.out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in ["-".join(re.findall(r"\w+", text.lower())) for text in headings]


def test_the_sql_page_names_every_function_of_spark_that_is_covered():
    page = (ROOT / "docs/sql.md").read_text()
    assert [name for name in parser.FUNCTIONS if f"`{name}`" not in page] == []

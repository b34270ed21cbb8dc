"""A transform's digest follows the code that it runs, and nothing else."""

import functools
import importlib
import runpy
import subprocess
import sys
import textwrap
import zipfile

import pytest

from shardmill import Pipeline
from shardmill.schema.logic import UNKNOWN, is_known, logic_of

FILES = {
    "label.py": '''
        """Labels."""
        import math
        from pyspark.sql import functions as F
        import own_rules.limits
        from own_rules import scaled
        from own_rules.stars import *

        LEAST = 5
        RATES = {"eur": 1}
        RATES["usd"] = 2
        HOOKS = []
        UNUSED = 1
        frame = "not the argument"

        def hook(function):
            HOOKS.append(function)

        @hook
        def hooked():
            return 10

        def helper(x):
            return x + LEAST + STAR + RATES["usd"]

        def unused():
            return 20

        def label(frame):
            """What it does."""
            from own_rules.late import LATE
            limit = own_rules.limits.MOST  # Why.
            return frame.where(F.col("id") > helper(scaled(limit)) + LATE + len(HOOKS))

        if __name__ == "__main__":
            print(30)
        ''',
    "own_rules/__init__.py": "from .scale import scaled\nOTHER = 40",
    "own_rules/scale.py": "FACTOR = 3\ndef scaled(x): return x * FACTOR\ndef spare(): return 50",
    "own_rules/limits.py": "MOST = 7\nSPARE = 60",
    "own_rules/stars.py": "STAR = 8",
    "own_rules/late.py": "LATE = 9",
}


def digest(transform):
    return logic_of(Pipeline(features={"id": "int64"}, transform=transform))["transform"]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the files into a new folder, with one edit."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new="", files=FILES):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        assert any(old in text for text in files.values())
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text).replace(old, new))
        return folder

    yield write
    for name in [name for name in sys.modules if name.startswith(("own_rules", "label"))]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"id") >', '"id") >='),
        ("x + LEAST", "x - LEAST"),
        ("LEAST = 5", "LEAST = 6"),
        ('"usd"] = 2', '"usd"] = 3'),
        ("return 10", "return 11"),
        ("functions as F", "window as F"),
        ("FACTOR = 3", "FACTOR = 4"),
        ("MOST = 7", "MOST = 8"),
        ("STAR = 8", "STAR = 9"),
        ("LATE = 9", "LATE = 10"),
    ],
)
def test_an_edit_to_what_the_transform_uses_is_a_change(write, old, new):
    before, after = (digest(f"{folder}/label.py:label") for folder in (write(), write(old, new)))
    assert UNKNOWN != before != after != UNKNOWN


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# Why.", "# Because."),
        ("What it does.", "More words."),
        ('"""Labels."""', ""),
        ('F.col("id")', "F.col(\n'id',\n)"),
        ("import math", "import json, not_installed"),
        ("import functions as F", "import types, functions as F"),
        ("UNUSED = 1", "UNUSED = 2\nprint('loaded')"),
        ("not the argument", "still not"),
        ("return 20", "return 21"),
        ("print(30)", "label(31)"),
        ("OTHER = 40", "OTHER = 41"),
        ("return 50", "return 51"),
        ("SPARE = 60", "SPARE = 61"),
    ],
)
def test_any_other_edit_is_none(write, old, new):
    before, after = (digest(f"{folder}/label.py:label") for folder in (write(), write(old, new)))
    assert before == after != UNKNOWN


def test_a_file_a_module_an_archive_and_a_callable_agree(write, tmp_path, monkeypatch):
    folder = write()
    expected = digest(f"{folder}/label.py:label")
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        for name in FILES:
            archive.write(folder / name, name)
    for path in (folder, tmp_path / "code.zip"):
        with monkeypatch.context() as patch:
            patch.syspath_prepend(path)
            assert digest("label:label") == expected
    monkeypatch.syspath_prepend(tmp_path / "code.zip")
    assert digest(importlib.import_module("label").label) == expected


def test_the_digest_needs_no_spark_and_stays_what_it_was(write):
    """Another value here would make every stored day with a transform stale."""
    code = (
        "import sys, shardmill; from shardmill.schema.logic import logic_of\n"
        f"p=shardmill.Pipeline(features={{'id': 'int64'}}, transform='{write()}/label.py:label')\n"
        "print(logic_of(p)['transform'], 'pyspark' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert printed.split() == [b"code:bc86627273059495c6f8b021a913fac0", b"False"]


def test_a_module_that_is_imported_for_its_effects_counts(write):
    files = {
        "label.py": "import own_rules.more\nfrom own_rules import ALL\nlabel = ALL[0]",
        "own_rules/__init__.py": "ALL = []",
        "own_rules/more.py": "from . import ALL\nALL.append(lambda frame: frame.limit(1))",
    }
    folders = write(files=files), write("limit(1)", "limit(2)", files)
    assert len({digest(f"{folder}/label.py:label") for folder in folders} - {UNKNOWN}) == 2


def test_a_library_that_pip_installed_is_not_the_users_code(write, monkeypatch):
    files = {
        "label.py": "import own_rules\ndef label(frame): return own_rules.VERSION",
        "own_rules.py": "VERSION = 1",
        "own_rules-1.dist-info/RECORD": "own_rules.py,,",
    }
    folders = write(files=files), write("VERSION = 1", "VERSION = 2", files)
    assert len({digest(f"{folder}/label.py:label") for folder in folders} - {UNKNOWN}) == 1


SCRIPT = {
    "job.py": """
        import argparse, dataclasses, functools, logging
        arguments = argparse.Namespace(least=5, date="2026-01-01")
        log = logging.getLogger("job")
        BLOCKED = {"a", "b", "c"}

        @dataclasses.dataclass
        class Limits:
            most: int
            def apply(self, frame): return frame.limit(self.most)

        @functools.cache
        def factor(n): return factor(n - 1) if n else 3

        def making(offset):
            def label(frame, scale=2):
                log.info("labelling")
                return Limits(7).apply(frame), arguments.least, BLOCKED, factor(scale), offset
            return label

        transform = functools.partial(making(4), scale=6)
        report = lambda: 8
        """
}


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        ("least=5", "least=6", True),
        ('"c"', '"d"', True),
        ("self.most)", "self.most + 1)", True),
        ("else 3", "else 4", True),
        ("making(4)", "making(5)", True),
        ("scale=6", "scale=7", True),
        ("2026-01-01", "2026-01-02", False),
        ("lambda: 8", "lambda: 9", False),
        ("BLOCKED =", "# Robots.\n\nBLOCKED =", False),
    ],
)
def test_of_a_script_only_what_the_function_uses_counts(write, old, new, is_change):
    def run(folder):
        with (folder / "job.py").open("a") as script:
            script.write("found = digest(transform)")
        return runpy.run_path(str(folder / "job.py"), {"digest": digest}, "__main__")["found"]

    before, after = run(write(files=SCRIPT)), run(write(old, new, SCRIPT))
    assert UNKNOWN not in (before, after)
    assert (before != after) == is_change


def test_lambdas_are_told_apart_by_their_code_and_values():
    found = [digest(lambda frame, n=n: frame.limit(n)) for n in (1, 1, 2)]
    found.append(digest(lambda frame, n=1: frame.offset(n)))
    assert [found.index(each) for each in found] == [0, 0, 2, 3]


def test_a_udf_is_its_function_and_its_type(spark):
    from pyspark.sql.functions import udf
    from pyspark.sql.types import LongType

    def using(n, kind):
        added, cast = udf(lambda x: x + n, kind), LongType()
        return digest(lambda frame: frame.select(added("id").cast(cast)))

    found = [using(1, "long"), using(1, "long"), using(2, "long"), using(1, "int"), UNKNOWN]
    assert [found.index(each) for each in found] == [0, 0, 2, 3, 4]


def test_a_transform_that_holds_a_dataframe_is_unknown(spark):
    other = spark.range(1)
    for transform in (
        lambda frame: frame.union(other),
        functools.partial(lambda frame, more: frame.union(more), more=other),
        other.union,
    ):
        assert not is_known(logic_of(Pipeline(features={"id": "int64"}, transform=transform)))


def test_a_transform_whose_source_is_not_there_is_unknown(write):
    assert digest(eval("lambda frame: frame")) == UNKNOWN
    assert digest("not_installed.module:label") == digest("nowhere.py:label") == UNKNOWN
    assert digest(f"{write('own_rules.late', 'not_installed')}/label.py:label") == UNKNOWN
    assert digest(f"{write('LEAST = 5', 'LEAST = (')}/label.py:label") == UNKNOWN


def test_a_module_that_was_edited_after_its_import_is_unknown_until_it_is_reloaded(
    write, monkeypatch
):
    folder = write(files={"label.py": "def label(frame): return frame.limit(1)"})
    monkeypatch.syspath_prepend(folder)
    module = importlib.import_module("label")
    before = digest(module.label)
    (folder / "label.py").write_text("def label(frame): return frame.limit(22)")
    assert digest(module.label) == UNKNOWN
    assert digest(importlib.reload(module).label) not in (before, UNKNOWN)

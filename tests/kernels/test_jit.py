"""When a kernel is compiled, and when it comes from the cache."""

import importlib
import os
import pkgutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardmill
from shardmill.kernels import jit

FILES = {
    "top.py": """
from shardmill.kernels.jit import kernel
import middle
from constants import OFFSET

@kernel
def answer(number: int) -> int:
    return middle.scaled(number) + OFFSET
""",
    "middle.py": """
from shardmill.kernels.jit import helper
from bottom import looked_up

@helper
def scaled(number):
    return 10 * looked_up(number)
""",
    "bottom.py": """
from numba import types
from shardmill.kernels.jit import helper
from shardmill.kernels.memory import operation
from constants import TABLE

@operation
def combined(_, a, b):
    return types.int64(types.int64, types.int64), lambda _, builder, __, v: builder.add(*v)

@helper
def looked_up(number):
    return combined(TABLE[number], 3)
""",
    "constants.py": "import numpy as np\nOFFSET = 1\nTABLE = np.array([4, 5])\n",
}
SCRIPT = """
from numba.core import event
from top import answer

with event.install_recorder("numba:compile") as compiles:
    print(answer(1), "compiled" if compiles.buffer else "cached")
"""
CHANGES = [
    ("constants.py", "OFFSET = 1", "OFFSET = 2", 82),
    ("constants.py", "[4, 5]", "[4, 6]", 92),
    ("bottom.py", "[number], 3", "[number], 4", 102),
    ("bottom.py", "builder.add", "builder.mul", 242),
]


def run(path, cache):
    variables = {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", "-c", f"import sys; sys.path.append({str(path)!r}){SCRIPT}"]
    return subprocess.check_output(command, env=os.environ | variables, text=True).strip()


def test_a_change_to_anything_that_a_kernel_uses_compiles_it_again(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    assert run(tmp_path, tmp_path) == "81 compiled"
    for name, old, new, expected in CHANGES:
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        assert run(tmp_path, tmp_path) == f"{expected} compiled"
    assert run(tmp_path, tmp_path) == "242 cached"


def test_an_upgraded_archive_does_not_meet_the_kernels_of_the_old_one(tmp_path):
    results = []
    for offset in (1, 1, 2):
        with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
            for name, text in FILES.items():
                archive.writestr(name, text.replace("OFFSET = 1", f"OFFSET = {offset}"))
        results.append(run(tmp_path / "code.zip", tmp_path / "cache"))
    assert results == ["81 compiled", "81 cached", "82 compiled"]


def test_no_kernel_uses_a_value_that_differs_in_each_process():
    """Its cache would never be found again."""
    kernels = [
        value.__wrapped__
        for module in pkgutil.walk_packages(shardmill.__path__, "shardmill.")
        if "@kernel" in module.module_finder.find_spec(module.name).loader.get_source(module.name)
        for value in vars(importlib.import_module(module.name)).values()
        if getattr(value, "__code__", None) is jit.kernel(len).__code__
    ]
    assert len(kernels) > 10
    assert [k for k in kernels if " at 0x" in repr(list(jit._parts(k, {}, set())))] == []


def test_threads_that_call_a_new_kernel_together_compile_it_once(monkeypatch):
    compiled, compile_, together = [], jit._compile, threading.Barrier(8)
    monkeypatch.setattr(jit, "_compile", lambda f: compiled.append(f) or compile_(f))

    @jit.kernel
    def doubled(number: int) -> int:
        return 2 * number

    def call(number):
        together.wait()
        return doubled(number)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == list(range(0, 16, 2))
    assert len(compiled) == 1


def test_a_kernel_runs_where_no_folder_can_hold_a_cache():
    scope = {"kernel": jit.kernel}
    exec("@kernel\ndef doubled(number: int) -> int:\n    return 2 * number", scope)
    assert scope["doubled"](4) == 8
    with pytest.raises(TypeError):
        scope["doubled"]("four")

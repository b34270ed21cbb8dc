"""What the Engine interface promises, on each engine; and which of them a job gets."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pyarrow as pa
import pytest

import shardmill
from shardmill.engines import local, progress
from shardmill.engines.choice import LazySpark, open_engine
from shardmill.engines.engine import addressed, by_address, each_block
from shardmill.engines.spark.engine import LOCAL_SHUFFLE, settings
from shardmill.kernels.arrays import Strings


@pytest.fixture(params=["local", "spark, in files", "spark"])
def engine(request):
    with ExitStack() as stack:
        session = None if request.param == "local" else request.getfixturevalue("spark")
        if request.param == "spark":
            stack.enter_context(settings(session, {LOCAL_SHUFFLE: "false"}))
        yield stack.enter_context(open_engine(LazySpark(session=session), "", needs_spark=False))


def test_each_block_reaches_its_partition_once_and_by_rank(engine):
    def blocks(texts, *address):
        return addressed(Strings.of(pa.array(texts)), *address)

    def scatter(number):
        partitions, ranks = np.arange(-1, 7), np.arange(8)[::-1] + 8 * number
        yield blocks(
            [b"x" * (9 << 20) if n == 3 else b"%d" % n for n in partitions], partitions, ranks
        )

    def gather(given):
        runs = [(p, rank, len(b)) for p, rank, some in by_address(given) for b in each_block(some)]
        yield blocks([repr(runs).encode()], 0)

    stages = [engine.map(scatter, [1, 0]), engine.map(scatter, [2])]
    seen = each_block(engine.collect(engine.shuffle(stages, 3, gather, by_rank=True)))
    sizes = {p: 9 << 20 if p == 3 else len(str(p)) for p in range(-1, 7)}
    assert sorted(block.to_pybytes().decode() for block in seen) == sorted(
        repr(
            [
                (p, 6 - p + 8 * n, sizes[p])
                for n in range(3)
                for p in range(6, -2, -1)
                if p % 3 == task
            ]
        )
        for task in range(3)
    )


def test_a_task_on_spark_keeps_its_temporary_files_among_sparks_own(spark):
    def task(_):
        yield addressed(Strings.of(pa.array([tempfile.gettempdir()])), 0)

    with open_engine(LazySpark(session=spark), "", needs_spark=True) as engine:
        [folder] = each_block(engine.collect(engine.map(task, [0])))
    assert b"/blockmgr-" in folder.to_pybytes()


def test_a_local_task_that_fails_stops_the_others():
    def task(fails):
        if fails:
            raise ValueError("no luck")
        while True:
            time.sleep(0.01)
            yield addressed(Strings.of(pa.array([b"x"])), 0)

    opening = open_engine(LazySpark(), "", needs_spark=False)
    with pytest.raises(ValueError, match="no luck"), opening as engine:
        engine.map(task, [True, *[False] * 20])


def test_the_local_engine_keeps_few_files_open_however_many_days_a_history_reads():
    def task(_):
        yield addressed(Strings.of(pa.array([b"x"])), 0)

    before = psutil.Process().num_fds()
    with open_engine(LazySpark(), "", needs_spark=False) as engine:
        stages = [engine.map(task, range(4)) for _ in range(366)]
        assert psutil.Process().num_fds() - before <= local.count_threads()
        assert len(list(each_block(engine.collect(engine.shuffle(stages, 1, iter))))) == 4 * 366
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize(("limit", "threads"), [(1 << 29, 1), (3 << 30, 3), ("max", 4)])
def test_a_containers_memory_limits_the_threads(monkeypatch, tmp_path, limit, threads):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(local, "_CONTAINER_MEMORY", tmp_path / "memory.max")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 20)
    assert local.count_threads() == threads


def test_progress_goes_to_the_log_where_there_is_no_terminal(monkeypatch, caplog, capsys):
    def task(_):
        while not caplog.messages:
            time.sleep(0.01)
        yield from ()

    monkeypatch.setattr(progress, "_LOGGED_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "shardmill")
    with open_engine(LazySpark(), "a day", needs_spark=False) as engine:
        engine.map(task, [0])
    assert (caplog.messages[0], capsys.readouterr().err) == ("a day: 0 of 1 tasks", "")


def test_steps_and_vocabularies_need_no_java(mill):
    mill.log("a.jsonl", [{"user": user, "ts": "2026-01-01", "n": 1} for user in "abab"])
    steps = {
        "dedupe": {"by": "user"},
        "history": {"before": {"of": "n", "by": "user", "order": "ts", "last": 2}},
        "group": {"by": "user", "order": "ts"},
    }
    file = mill.pipeline_file({"user": "string", "ts": "timestamp", "n": "int64"}, **steps)
    no_java = os.environ | {"JAVA_HOME": str(mill.folder)}
    for command in ("ingest", "vocab"):
        subprocess.run([sys.executable, "-m", "shardmill", command, file], env=no_java, check=True)
    assert mill.load().vocabularies() == {"user": ["a", "b"]}


def test_an_empty_dataframe_holds_no_rows(mill, spark):
    with pytest.raises(shardmill.ShardmillError, match="the DataFrame holds no rows"):
        shardmill.write(spark.createDataFrame([], "n long"), mill.pipeline({"n": "int64"}))

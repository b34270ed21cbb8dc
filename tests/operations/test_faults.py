"""After each fault the dataset is the old day or the new one, and a rerun makes the new one."""

import datetime as dt
import itertools
import json
import os
import random
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from shardmill.cli import main
from shardmill.dataset.run import now
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.dataset.vacuum import find_garbage
from support.clicks_site import SHARDMILL, contents
from support.mill import Mill
from support.servers import BOTH_WORKERS, HOST, Process, conf, event_log, events, wait_for

pytestmark = pytest.mark.slow
DAY = "2026-01-01"
LOCAL_SPARK = ["--master", "local[2]"]
# Of the 25 writes of the driver itself, those after its tasks have ended.
STEPS = random.Random(1).sample(range(4, 26), 10)


class Rebuild:
    """A published day, and other logs that are to replace it."""

    def __init__(self, folder, dataset=None, shards=4):
        mill, self.folder = Mill(folder), folder
        self.dataset, self._logs = str(dataset or mill.out), itertools.count()
        features = {"id": "int64", "text": "string"}
        splits = {"by": "id", "shares": {"train": 0.8, "eval": 0.2}}
        output = {"path": self.dataset, "shards": {"train": shards, "eval": 1}}
        pipeline = mill.pipeline_file(features, splits=splits, output=output, max_rejected=0.01)
        self.arguments = ["ingest", pipeline, "--date", DAY, "--allow-shrink"]
        mill.log("old.jsonl", [{"id": id_, "text": "old"} for id_ in range(100)])
        self.run()
        self.old = contents(self.dataset)
        shutil.rmtree(mill.logs)
        # So many files make several tasks, and the bad lines give rejects.
        for file in range(130):
            rows = [{"id": 400 * file + n, "text": f"new {n:0100}"} for n in range(400)]
            mill.log(f"{file}.jsonl", "".join(json.dumps(row) + "\n" for row in rows) + "xxx\n")
        self.run("--output", folder / "undisturbed")
        self.new = contents(folder / "undisturbed")

    def run(self, *arguments):
        """In this process, which is quicker, for runs that nothing disturbs."""
        assert main([str(word) for word in (*self.arguments, *arguments)]) == 0

    def start(self, *arguments, command=SHARDMILL, **options):
        log = self.folder / f"{next(self._logs)}.log"
        return Process([*command, *self.arguments, *arguments], log, **options)

    def doomed(self, step, *arguments):
        script = Path(__file__).with_name("doomed.py")
        return self.start(*arguments, command=[sys.executable, script, step, self.dataset])

    def staged(self, name):
        return [path for path in (Location.of(self.dataset) / "runs").files() if f"/{name}" in path]

    def check(self):
        """Returns which day the fault left."""
        found = contents(self.dataset)
        assert found in (self.old, self.new)
        self.run()
        assert contents(self.dataset) == self.new
        store = Store(self.dataset)
        for garbage in find_garbage(store, dt.timedelta(0), now() + dt.timedelta(hours=1)):
            garbage.remove()
        assert contents(self.dataset) == self.new
        others = ["inputs.json", "rejects.parquet", "statistics.json"]
        assert len((store.root / "runs").files()) == len(self.new[0]) + len(others)
        return "old" if found == self.old else "new"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    rebuild = Rebuild(tmp_path_factory.mktemp("rebuild"))
    shutil.copytree(rebuild.dataset, rebuild.folder / "old")
    return rebuild


def reset(rebuild):
    shutil.rmtree(rebuild.dataset)
    shutil.copytree(rebuild.folder / "old", rebuild.dataset)
    return rebuild


@pytest.fixture
def rebuild(prepared):
    return reset(prepared)


@pytest.fixture(scope="module")
def spark_seconds(prepared):
    """How long an undisturbed run on Spark takes, from its first write."""
    with reset(prepared).start(*LOCAL_SPARK) as driver:
        wait_for(lambda: prepared.staged("claim"), driver)
        started = time.monotonic()
        driver.finish()
    assert contents(prepared.dataset) == prepared.new
    return time.monotonic() - started


@pytest.mark.parametrize("seed", range(20))
def test_the_driver_is_killed(spark_seconds, rebuild, seed):
    """Half of the moments are times. The others are among the driver's own, last few writes."""
    if seed % 2:
        rebuild.doomed(STEPS[seed // 2], *LOCAL_SPARK).finish(-signal.SIGKILL)
    else:
        with rebuild.start(*LOCAL_SPARK) as driver:
            wait_for(lambda: rebuild.staged("claim"), driver)
            time.sleep(random.Random(seed).uniform(0.2, 0.95) * spark_seconds)
    print("left the", rebuild.check(), "day")


def test_a_run_without_spark_is_killed_before_each_of_its_writes(rebuild):
    left = []
    for step in itertools.count(1):
        with reset(rebuild).doomed(step) as driver:
            if driver.wait() == 0:
                break
        assert driver.returncode == -signal.SIGKILL, driver.output
        left.append(rebuild.check())
    assert [day for day, _ in itertools.groupby(left)] == ["old", "new"]
    print(len(left), "steps")


@pytest.mark.parametrize("arguments", [[], LOCAL_SPARK], ids=["alone", "spark"])
def test_the_disk_is_full(rebuild, arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    output = rebuild.start(*arguments, preexec_fn=limit).finish(1)
    assert "File too large" in output.splitlines()[-1]
    assert not rebuild.staged("_staging")
    assert rebuild.check() == "old"


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_two_runs_at_once(request, tmp_path, place):
    is_s3 = place == "s3"
    rebuild = Rebuild(tmp_path, is_s3 and f"s3://{request.getfixturevalue('bucket')}")
    with rebuild.start(*LOCAL_SPARK) as one, rebuild.start(*LOCAL_SPARK) as other:
        wait_for(lambda: len(rebuild.staged("claim")) == 2, one, other)
        while one.poll() is None or other.poll() is None:
            assert contents(rebuild.dataset) in (rebuild.old, rebuild.new)
            time.sleep(1)
        one.finish()
        other.finish()
    assert rebuild.check() == "new"


def test_the_object_store_stops_in_mid_write(tmp_path, store, bucket):
    rebuild = Rebuild(tmp_path, f"s3://{bucket}", shards=24)
    with rebuild.start(*LOCAL_SPARK, env=os.environ | {"AWS_MAX_ATTEMPTS": "1"}) as driver:
        wait_for(lambda: rebuild.staged("files/"), driver)
        store.stop()
        try:
            output = driver.finish(1)
        finally:
            store.start()
    assert output.splitlines()[-1].startswith("shardmill: ")
    # The server holds the first write until its volumes are back, and may land a retry of it late.
    Location.of(f"s3://{bucket}/first-write").write(b"1")
    assert rebuild.check() == "old"


def on_cluster(rebuild, cluster, settings):
    settings = BOTH_WORKERS | event_log(rebuild.folder / "events") | settings
    settings |= {"spark.driver.host": HOST, "spark.ui.enabled": "false"}
    variables = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": HOST}
    return rebuild.start("--master", cluster.url, *conf(settings), env=variables)


def test_an_executor_is_killed_in_mid_shuffle(tmp_path, cluster):
    import psutil

    rebuild = Rebuild(tmp_path, shards=12)
    with on_cluster(rebuild, cluster, {}) as driver:
        wait_for(lambda: rebuild.staged("results/"), driver)
        # The shell script that started the worker can leave it a dead child as well.
        children = psutil.Process(cluster.workers[0].pid).children()
        [executor] = [child for child in children if child.name() == "java"]
        executor.kill()
        driver.finish()
    stages = [event["Stage Info"] for event in events(tmp_path / "events", "StageSubmitted")]
    assert any(stage["Stage Attempt ID"] for stage in stages)
    assert rebuild.check() == "new"


def test_tasks_are_run_twice_under_speculation(tmp_path, cluster):
    rebuild = Rebuild(tmp_path, shards=2)
    eager = {"multiplier": 0.01, "quantile": 0.01, "interval": "10ms", "minTaskRuntime": "1ms"}
    eager |= {"efficiency.enabled": "false"}
    settings = {f"spark.speculation.{key}": value for key, value in eager.items()}
    on_cluster(rebuild, cluster, settings | {"spark.speculation": "true"}).finish()
    assert any(
        task["Task Info"]["Speculative"] for task in events(tmp_path / "events", "TaskStart")
    )
    assert rebuild.check() == "new"

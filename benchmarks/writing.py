"""Each case gives the ways to do one job, the baseline first."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import Window
from pyspark.sql import functions as F

import clicks
import searches
import tuned
from enrich import with_segments
from workbench import FOLDER, GZIP, OUT, Runner, Workbench

Runners = dict[str, Runner]
CONNECTOR = {"writer": "connector"}
CSV_FEATURES = clicks.FEATURES | {"tags": clicks.FEATURES["tags"] | {"separator": "|"}}


def _native(bench: Workbench, folder: str, features: dict = clicks.FEATURES) -> Runners:
    return {"tuned Spark": bench.baseline(bench.read(folder))} | bench.on_both(folder, features)


def _both_writers(bench: Workbench, extension: str, features: dict = clicks.FEATURES) -> Runners:
    folder = bench.click_files(extension)
    connector = bench.ours(folder, features, output=CONNECTOR)
    runners = _native(bench, folder, features) | {"connector": connector}
    return runners | {"on Spark, as on a cluster": bench.as_on_a_cluster(runners["on Spark"])}


def parquet(bench: Workbench) -> Runners:
    return _both_writers(bench, ".parquet")


def jsonl(bench: Workbench) -> Runners:
    return _both_writers(bench, ".jsonl")


def bad_rows(bench: Workbench) -> Runners:
    clean = Path(bench.click_files(".jsonl"))
    dirty = clean.with_name(f"dirty-{clean.name}")
    dirty.mkdir(exist_ok=True)
    for file in (file for file in clean.glob("*.jsonl") if not (dirty / file.name).exists()):
        lines = file.read_bytes().splitlines(keepends=True)
        lines[::4000] = [line[:100] + b"\n" for line in lines[::4000]]
        lines[2000::4000] = [
            line.replace(b'"label":', b'"label":1.5,"x":') for line in lines[2000::4000]
        ]
        (dirty / file.name).write_bytes(b"".join(lines))
    return {
        "clean": bench.ours(str(clean)),
        "0.05% bad rows": bench.ours(str(dirty), max_rejected=0.01),
    }


def csv(bench: Workbench) -> Runners:
    return _both_writers(bench, ".csv", CSV_FEATURES)


def gzip_out(bench: Workbench) -> Runners:
    folder, output = bench.click_files(".parquet"), {"compression": "gzip"}
    return {
        "tuned Spark": bench.baseline(bench.read(folder), codec=GZIP),
        **bench.on_both(folder, output=output),
        "connector": bench.ours(folder, output=output | CONNECTOR),
    }


def common_recipe(bench: Workbench) -> Runners:
    folder = bench.click_files(".jsonl")
    columns = clicks.spark_schema("array<string>").replace("timestamp", "string")

    def recipe() -> None:
        rows = bench.spark.sparkContext.textFile(folder).map(json.loads)
        frame = bench.spark.createDataFrame(rows, columns).repartition(200).orderBy(F.rand())
        frame.write.format("tfrecord").save(str(OUT))

    return {"common recipe": recipe, **bench.on_both(folder)}


def sequences(bench: Workbench) -> Runners:
    folder = bench.click_files(".parquet")
    steps = bench.read(folder).withColumn("tags", F.transform("tags", lambda tag: F.array(tag)))
    return {
        "tuned Spark": bench.baseline(steps, recordType="SequenceExample"),
        **bench.on_both(folder, output={"record": "sequence_example"}),
    }


def _processes(folder: str, features: dict) -> Runners:
    """Each from the start of its process to the end."""
    pipeline = FOLDER / "pipeline.yaml"
    keys = {
        "source": folder,
        "features": features,
        "output": {"path": str(OUT), "writer": "native"},
    }
    pipeline.write_text(json.dumps(keys))

    def process(*command: object) -> Runner:
        variables = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
        return lambda: subprocess.run(command, env=variables, check=True, capture_output=True)

    submit = [Path(sys.executable).with_name("spark-submit"), "--conf", "spark.ui.enabled=false"]
    script = f"import shardmill; shardmill.build({str(pipeline)!r})"
    return {
        "tuned Spark": process(sys.executable, tuned.__file__, folder, OUT),
        "shardmill ingest": process(sys.executable, "-m", "shardmill", "ingest", pipeline),
        "shardmill.build": process(sys.executable, "-c", script),
        "spark-submit": process(*submit, "jobs/ingest.py", pipeline),
    }


def process(bench: Workbench) -> Runners:
    tables = (searches.events(bench.rows // clicks.FILES, seed) for seed in range(clicks.FILES))
    return _processes(bench.files("searches", ".parquet", tables), searches.FEATURES)


def small_process(bench: Workbench) -> Runners:
    return _processes(
        bench.files("thousand", ".parquet", [clicks.events(1000, 0)]), clicks.FEATURES
    )


def gzip_in(bench: Workbench) -> Runners:
    return _native(bench, bench.click_files(".jsonl.gz"))


def small_files(bench: Workbench) -> Runners:
    """Files of 100 rows: 10,000 of them in a run of the usual size."""
    table = clicks.events(bench.rows, 0)
    tables = (table.slice(first, 100) for first in range(0, bench.rows, 100))
    return _native(bench, bench.files("small", ".jsonl", tables))


def one_file(bench: Workbench) -> Runners:
    return _native(bench, bench.click_files(".jsonl", files=1))


def narrow(bench: Workbench) -> Runners:
    names = ["id", "ts", "user_id", "label", "c1"]
    folder, features = (
        bench.click_files(".parquet"),
        {name: clicks.FEATURES[name] for name in names},
    )
    frame = bench.read(folder).select(*names)
    return {"tuned Spark": bench.baseline(frame), **bench.on_both(folder, features)}


def _shaped(bench: Workbench, name: str, rows: int, columns: dict, features: dict) -> Runners:
    """`columns` gives, for each name, a function of a random generator and a number of rows."""
    randoms = map(np.random.default_rng, range(clicks.FILES))
    count = max(rows // clicks.FILES, 1)
    tables = (
        pa.table({key: make(random, count) for key, make in columns.items()}) for random in randoms
    )
    return _native(bench, bench.files(name, ".parquet", tables), features)


def _lists(values: np.ndarray, length: int) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length), values)


def wide(bench: Workbench) -> Runners:
    columns = {f"f{n}": lambda random, rows: random.random(rows, np.float32) for n in range(1000)}
    return _shaped(bench, "wide", bench.rows // 20, columns, dict.fromkeys(columns, "float32"))


def embeddings(bench: Workbench) -> Runners:
    columns = {"v": lambda random, rows: _lists(random.random(rows * 768, np.float32), 768)}
    features = {"v": {"type": "float32", "shape": [768]}}
    return _shaped(bench, "embeddings", bench.rows // 5, columns, features)


def images(bench: Workbench) -> Runners:
    columns = {"image": lambda random, rows: [random.bytes(100_000) for _ in range(rows)]}
    return _shaped(bench, "images", bench.rows // 100, columns, {"image": "bytes"})


def long_lists(bench: Workbench) -> Runners:
    columns = {"items": lambda random, rows: _lists(random.integers(0, 10**6, rows * 1000), 1000)}
    features = {"items": {"type": "int64", "shape": [None]}}
    return _shaped(bench, "lists", bench.rows // 10, columns, features)


def _step(bench: Workbench, by_hand: object, **step: object) -> Runners:
    folder = bench.click_files(".parquet")
    frame = bench.read(folder).withColumn("ts", F.unix_millis("ts"))
    return {"by hand": bench.baseline(by_hand(frame)), **bench.on_both(folder, **step)}


def dedupe(bench: Workbench) -> Runners:
    def by_hand(frame):
        copy = F.row_number().over(Window.partitionBy("id").orderBy("ts"))
        return frame.withColumn("copy", copy).where("copy = 1").drop("copy")

    return _step(bench, by_hand, dedupe={"by": "id", "order": "ts"})


def history(bench: Workbench) -> Runners:
    def by_hand(frame):
        # Cheaper than the right job: it lets ties into the list.
        before = Window.partitionBy("c2").orderBy("ts").rowsBetween(-50, -1)
        return frame.withColumn("recent", F.collect_list("user_id").over(before))

    recent = {"of": "user_id", "by": "c2", "order": "ts", "last": 50}
    return _step(bench, by_hand, history={"recent": recent})


def group(bench: Workbench) -> Runners:
    names = [name for name in clicks.FEATURES if name not in ("ts", "user_id", "tags")]

    def by_hand(frame):
        events = F.sort_array(F.collect_list(F.struct("ts", *names))).alias("events")
        groups = frame.fillna(0).fillna("").groupBy("user_id").agg(events)
        return groups.select("user_id", *(f"events.{name}" for name in ["ts", *names]))

    features = {name: keys for name, keys in clicks.FEATURES.items() if name != "tags"}
    return _step(bench, by_hand, features=features, group={"by": "user_id", "order": "ts"})


def sample(bench: Workbench) -> Runners:
    def by_hand(frame):
        kept = frame.where((F.col("label") > 0) | (F.rand(1) < 0.1))
        return kept.withColumn("weight", F.when(F.col("label") > 0, 1.0).otherwise(10.0))

    return _step(bench, by_hand, sample={"label": "label", "negatives": 0.1})


def transform(bench: Workbench) -> Runners:
    name = f"{Path(__file__).with_name('enrich.py')}:with_segments"
    features = clicks.FEATURES | {"segment": "int64"}
    return _step(bench, with_segments, features=features, transform=name)


HEADLINES = [process, parquet, jsonl, csv, gzip_out]
# These take a third of the rows.
OTHERS = [common_recipe, sequences, small_process, gzip_in, small_files, one_file, narrow, wide]
OTHERS += [embeddings, images, long_lists, bad_rows, dedupe, history, group, sample, transform]

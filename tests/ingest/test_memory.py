"""Small inputs that become very much more. Each is built in a process of its own, and measured."""

import gzip
import json
import os
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill

pytestmark = pytest.mark.slow
ID = {"id": "int64"}
HOT_KEY = {"by": "user", "order": "ts", "window": "2d"}


def within_a_gigabyte(script):
    report = "print(open('/proc/self/status').read())"
    call = [sys.executable, "-X", "cpu_count=1", "-c", f"{script}\n{report}"]  # One task at a time.
    done = subprocess.run(call, capture_output=True)
    assert done.returncode == 0, done.stderr[-2000:]
    peak = int(re.search(rb"VmHWM:\s*(\d+) kB", done.stdout)[1]) * 1024
    print(f"peak: {peak / 1e6:.0f} MB")
    assert peak < 10**9


def command(*words, status=0):
    run = f"from shardmill.cli import main; assert main({list(map(str, words))}) == {status}"
    within_a_gigabyte(run)


def ingest(mill, features, status=0):
    command("ingest", mill.pipeline_file(features), status=status)


def test_a_thousand_features_that_most_rows_lack(mill):
    mill.log("a.jsonl", [{f"f{n % 1000}": 1} for n in range(150_000)])
    ingest(mill, {f"f{n}": {"type": "int64", "default": 0} for n in range(1000)})
    command("verify", mill.out)
    assert len(mill.load()) == 150_000


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_short_lists_that_are_padded_to_a_thousand(mill, name):
    rows = [{"xs": [1]}] * 200_000
    mill.log(name, rows if name == "a.jsonl" else pa.Table.from_pylist(rows))
    ingest(mill, {"xs": {"type": "int64", "shape": [1000], "pad": True}})
    assert len(mill.load()) == 200_000


def test_only_bad_lines_in_a_gzip_file(mill):
    mill.log("a.jsonl.gz", gzip.compress(b"x\n" * 12_000_000))
    ingest(mill, ID, status=1)
    [failure] = mill.out.rglob("failure.txt")
    assert "12,000,000 of 12,000,000 rows were rejected" in failure.read_text()


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet"])
def test_a_tail_that_compresses_far_better_than_the_start(mill, name):
    start, long, count = [os.urandom(20).hex() for _ in range(10_000)], "a" * 100_000, 15_000
    if name == "a.parquet":
        places = [*range(len(start)), *[len(start)] * count]
        table = pa.table({"s": pa.DictionaryArray.from_arrays(places, [*start, long])})
        pq.write_table(table, mill.log(name, b""), store_schema=False)
    else:
        head, tail = ("".join(f"{json.dumps({'s': s})}\n" for s in p) for p in (start * 25, [long]))
        mill.log(name, gzip.compress(head.encode(), 1) + gzip.compress(tail.encode()) * count)
    ingest(mill, {"s": "string"})
    assert sum(shard.bytes for shard in mill.load().shards) > count * len(long)


@pytest.mark.parametrize(
    ("step", "rows"),
    [
        ({"dedupe": {"by": "user", "order": "ts"}}, 1),
        ({"group": {"by": "user", "order": "ts", "last": 10}}, 1),
        ({"history": {"ids": {"of": "id", "by": "user", "order": "ts", "last": 5}}}, 1_500_000),
        ({"aggregates": {"n": HOT_KEY | {"op": "count"}}}, 1_500_000),
    ],
    ids=["dedupe", "group", "history", "aggregates"],
)
def test_one_key_whose_events_are_over_a_gigabyte(mill, step, rows):
    ids = np.random.default_rng(0).permutation(1_500_000)
    text = pa.DictionaryArray.from_arrays(np.zeros(len(ids), np.int32), ["a" * 800])
    events = {"id": ids, "user": ids * 0, "ts": ids.astype("datetime64[ms]"), "text": text}
    mill.log("a.parquet", pa.table(events))
    features = ID | {"user": "int64", "ts": "timestamp", "text": "string"}
    command("ingest", mill.pipeline_file(features, **step))
    assert len(mill.load()) == rows


def test_one_key_with_twenty_million_events_in_a_window(mill):
    """Most are not yet known to the next day's first row, and all to its second."""
    ids, day = np.arange(20_000_000), 86_400_000
    first, late = np.datetime64("2026-01-01", "ms"), np.timedelta64(day - 1000, "ms")
    times = first + ids.astype("timedelta64[ms]")
    events = {"id": ids, "user": ids * 0, "ts": times, "known": times + late}
    mill.log("2026-01-01/a.parquet", pa.table(events))
    times = first + np.array([day, 2 * day + 1000], "timedelta64[ms]")
    own = {"id": [-1, -2], "user": [0, 0], "ts": times, "known": pa.nulls(2, pa.timestamp("ms"))}
    mill.log("2026-01-02/a.parquet", pa.table(own))
    keys = HOT_KEY | {"of": "id", "known_at": "known"}
    file = mill.pipeline_file(
        ID | {"user": "int64", "ts": "timestamp"},
        source={"path": f"{mill.logs}/{{date}}", "types": {"known": "timestamp"}},
        aggregates={op: keys | {"op": op} for op in ("count", "sum", "min", "max")},
        history={
            "last": {
                "by": "user",
                "order": "ts",
                "of": "id",
                "known_at": "known",
                "last": 2,
                "days": 2,
            }
        },
    )
    command("ingest", file, "--date", "2026-01-02")
    for row, seen in zip(mill.rows("ts"), [ids[:1000], ids[1000:]], strict=True):
        found = [row[name] for name in ("count", "sum", "min", "max", "last")]
        assert found == [len(seen), seen.sum(), seen[0], seen[-1], seen[-2:].tolist()]


def joined(mill, features, types, **join):
    also = {"side": {"path": f"{mill.logs}/side", "types": types}}
    source = {"path": f"{mill.logs}/rows", "also": also}
    command("ingest", mill.pipeline_file(features, source=source, join={"side": join}))
    return mill.load().batches(10_000, shuffle=False)


def test_one_key_with_twenty_million_rows_in_a_joins_side(mill):
    for name, ids in {"side": np.arange(20_000_000), "rows": np.arange(1, 20_000_000, 10)}.items():
        rows = {"id": ids, "user": ids * 0, "ts": ids.astype("datetime64[ms]")}
        mill.log(f"{name}/a.parquet", pa.table(rows))
    types = ID | {"user": "int64", "ts": "timestamp"}
    features = types | {"last": {"type": "int64", "from": "side.id"}}
    batches = joined(mill, features, types, by="user", order="ts", before="1d")
    assert sum((batch["last"] == batch["id"] - 1).sum() for batch in batches) == 2_000_000


@pytest.mark.parametrize("items", [40_000, 250_000], ids=["held", "shuffled"])
def test_a_lookup_of_long_vectors(mill, items):
    for first in range(0, items, 10_000):
        ids = np.arange(first, first + 10_000)
        vectors = pa.FixedSizeListArray.from_arrays(ids.astype(np.float32).repeat(768), 768)
        mill.log(f"side/{first}.parquet", pa.table({"id": ids, "vector": vectors}))
    mill.log("rows/a.parquet", pa.table({"id": np.arange(250_000) % items}))
    vector = {"type": "float32", "shape": [768]}
    batches = joined(
        mill, ID | {"v": vector | {"from": "side.vector"}}, ID | {"vector": vector}, by="id"
    )
    assert sum((batch["v"][:, -1] == batch["id"]).sum() for batch in batches) == 250_000


def test_the_blank_rows_of_a_wide_csv_file(mill):
    names = [f"f{n}" for n in range(1000)]
    mill.log("a.csv", ",".join(names) + "\n" * 5_000_000 + ",".join("1" * 1000))
    ingest(mill, dict.fromkeys(names, "int64"))
    assert len(mill.load()) == 1


def test_reading_a_long_default(mill):
    mill.log("a.jsonl", [{"id": n} for n in range(400_000)])
    vector = {"type": "float32", "shape": [768], "default": 0, "optional": True}
    mill.build(ID | {"vector": vector}, output={"shards": 1})
    command("verify", mill.out)
    script = f"import shardmill\nfor _ in shardmill.load({str(mill.out)!r}).batches(256): pass"
    within_a_gigabyte(script)


@pytest.mark.parametrize("line", ['x","y', '","'])
def test_lines_whose_quotes_run_on_are_each_looked_at_a_few_times(mill, line):
    mill.log("a.csv", "a,b\n" + f"{line}\n" * 1_000_000)
    # Looking from each line to the end of the file would take hours.
    file = mill.pipeline_file({"a": "string", "b": "string"})
    call = [sys.executable, "-m", "shardmill", "ingest", file]
    assert b"rows were rejected" in subprocess.run(call, capture_output=True, timeout=300).stderr


def test_a_dataframe_whose_thousand_rows_are_over_2_gib(mill, spark):
    frame = spark.range(1000, numPartitions=1).selectExpr("repeat(string(id % 10), 2200000) s")
    pipeline = mill.pipeline({"size": {"type": "int64", "expr": "length(s)"}})
    shardmill.write(frame, pipeline)
    assert mill.rows() == [{"size": 2_200_000}] * 1000

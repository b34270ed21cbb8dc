"""Order, shards and splits: the same for the same input, however the work is done."""

import datetime as dt
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import shardmill
from shardmill.dataset.shard_reader import decode_shard
from shardmill.engines.spark.engine import LOCAL_SHUFFLE, settings
from shardmill.errors import InputError
from shardmill.ingest import layout
from shardmill.ingest.map_task import assign_splits
from shardmill.kernels.hashing import scrambled
from shardmill.schema.pipeline import Splits
from shardmill.sources import splits as file_splits
from shardmill.steps.copies import CopiesStep

FEATURES = {"n": "int64", "label": "int64"}
SKEWED = [{"n": n, "label": 0} for n in range(5000)] + [{"n": 0, "label": 1}] * 5000
HALVES = {"by": "n", "shares": {"train": 0.5, "eval": 0.5}}


def contents(mill):
    return [Path(path).read_bytes() for path in mill.load().files()]


def assert_mixed_and_even(data, shards):
    assert len(data.shards) == shards
    for shard in data.shards:
        labels = next(decode_shard(shard, data.schema))["label"].to_pylist()[:200]
        assert 70 < sum(labels) < 130
        assert shard.rows == pytest.approx(len(data) / shards, rel=0.1)


def test_the_order_for_a_seed_is_pinned(mill):
    mill.log("a.csv", "n\n" + "\n".join(map(str, range(10))))
    orders = []
    for seed in (0, 1):
        mill.build({"n": "int64"}, output={"seed": seed})
        orders.append([row["n"] for row in mill.rows()])
    assert orders == [[6, 8, 7, 4, 3, 9, 5, 0, 1, 2], [4, 5, 8, 9, 3, 0, 1, 2, 7, 6]]


def test_identical_rows_of_a_file_are_spread_through_even_shards(mill):
    mill.log("a.jsonl", SKEWED)
    mill.build(FEATURES, output={"shards": 8})
    assert_mixed_and_even(mill.load(), 8)


def test_identical_rows_of_a_dataframe_are_spread_whatever_its_partitions(mill, spark):
    frame, pipeline = spark.createDataFrame(SKEWED), mill.pipeline(FEATURES, output={"shards": 4})
    shardmill.write(frame, pipeline)
    assert_mixed_and_even(mill.load(), 4)
    first = contents(mill)
    shardmill.write(frame.repartition(5), pipeline)
    assert contents(mill) == first


def test_no_empty_shard_is_listed(mill):
    mill.log("a.jsonl", SKEWED[:2])
    mill.build(FEATURES, output={"shards": 8})
    assert mill.rows("n") == SKEWED[:2]
    assert all(shard.rows for shard in mill.load().shards)


@pytest.mark.parametrize("shards", [2, 100])
def test_both_engines_write_the_same_shards_with_any_buckets(mill, spark, monkeypatch, shards):
    monkeypatch.setattr(file_splits, "_LEAST_TASK_BYTES", 1 << 18)
    for name in "abc":
        mill.log(f"{name}.jsonl", [*SKEWED[:3000], {"n": "x"}])
    keys = {"splits": HALVES, "output": {"shards": {"train": shards}}}
    alone = mill.build(FEATURES, **keys).rows, contents(mill), mill.rejects()
    monkeypatch.setattr(layout, "BUCKET_BYTES", 4000)
    assert (mill.build(FEATURES, None, spark, **keys).rows, contents(mill), mill.rejects()) == alone


def test_a_task_that_fails_once_changes_nothing(mill, spark):
    flag = mill.folder / "failed"

    def fail_once(batches):
        for batch in batches:
            yield batch
            if not flag.exists():
                flag.touch()
                os._exit(1)

    frame = spark.createDataFrame([*SKEWED, {"n": None, "label": 0}])
    calm = shardmill.write(frame, mill.pipeline(FEATURES)).rows, contents(mill)
    shaken = frame.mapInArrow(fail_once, frame.schema)
    assert (shardmill.write(shaken, mill.pipeline(FEATURES)).rows, contents(mill)) == calm
    assert flag.exists()


@pytest.mark.parametrize("sample", [None, {"label": "label", "negatives": 0.5}])
def test_the_shards_are_the_same_through_sparks_own_shuffle(mill, spark, sample):
    mill.log("a.jsonl", [*SKEWED, {"n": "x"}])
    keys = {"splits": HALVES, "sample": sample, "output": {"shards": 3}}
    features = FEATURES | {"label": {"type": "int64", "role": "label"}}

    def results():
        from_files = mill.build(features, None, spark, **keys).rows, contents(mill)
        written = shardmill.write(spark.createDataFrame(SKEWED), mill.pipeline(features, **keys))
        return from_files, written.rows, contents(mill)

    through_files = results()
    with settings(spark, {LOCAL_SHUFFLE: "false"}):
        assert results() == through_files


@given(st.lists(st.lists(st.integers(-40, 40).map(lambda n: n << 56 | n & 3), max_size=30)))
def test_copies_are_counted_across_batches(batches):
    ids = np.sort(np.array([id_ for batch in batches for id_ in batch], np.int64))
    parts = np.split(ids, np.cumsum(list(map(len, batches)), dtype=int))
    numbered = CopiesStep(shardmill.Pipeline(features=FEATURES)).apply(
        pa.record_batch({"id": part}) for part in parts
    )
    copies = np.array([list(ids[: n + 1]).count(id_) for n, id_ in enumerate(ids)], np.int64)
    found = [id_ for batch in numbered for id_ in batch["id"].to_pylist()]
    assert found == scrambled(ids + copies, 0).tolist()


def test_shards_are_sized_by_the_data(mill, monkeypatch):
    monkeypatch.setattr(layout, "SHARD_BYTES", 20_000)
    mill.log("a.jsonl", SKEWED)
    mill.build(FEATURES, splits={"by": "n", "shares": {"train": 0.9, "eval": 0.1}})
    sizes = [shard.bytes for shard in mill.load().select("train").shards]
    assert 15_000 < min(sizes) < max(sizes) < 25_000


def test_the_split_of_a_key_is_xxh64_of_its_text(spark):
    keys = ["", "7", "user-é", *("x" * size for size in range(1, 70))]
    splits = Splits(by="k", shares={f"s{n}": 1 / 256 for n in range(256)}, seed=42)
    frame = spark.createDataFrame([(key,) for key in keys], "k string")
    top_bytes = frame.select(F.shiftrightunsigned(F.xxhash64("k"), 56)).collect()
    assert list(assign_splits(pa.array(keys), splits, "UTC")) == [row[0] for row in top_bytes]
    assert assign_splits(pa.array([7]), splits, "UTC")[0] == top_bytes[1][0]


def test_the_splits_of_some_keys_are_pinned(mill):
    mill.log("a.jsonl", [*SKEWED[:12], {"label": 0}])
    features = {"n": {"type": "int64", "default": 0}}
    assert (
        mill.build(features, splits=HALVES, max_rejected=1, output={"seed": 9}).rows.rejected == 1
    )
    assert [row["n"] for row in mill.rows("n", split="eval")] == [1, 4, 8]


def test_a_split_by_time_ends_with_its_last_day(mill):
    times = ["2026-01-25T23:59:59.999+09:00", "2026-01-26T00:00:00+09:00"]
    mill.log("a.jsonl", [{"n": n, "ts": ts} for n, ts in enumerate(times)])
    source = {"types": {"ts": "timestamp"}, "timezone": "Asia/Tokyo"}
    splits = {"by": "ts", "until": {"train": "2026-01-25", "eval": None}}
    mill.build({"n": "int64"}, source=source, splits=splits)
    assert (mill.rows(split="train"), mill.rows(split="eval")) == ([{"n": 0}], [{"n": 1}])


def test_sparks_own_types_keep_their_values_in_a_dataframe_and_in_its_parquet(mill, spark):
    row = (3, True, Decimal("12.34"), dt.date(2024, 1, 1), {"k": 1}, bytearray(b"\xff"))
    columns = (
        "`a.b` smallint, flag boolean, price decimal(10,2), d date, m map<string,int>, raw binary"
    )
    frame = spark.createDataFrame([row], columns).crossJoin(
        spark.createDataFrame([(Vectors.sparse(3, {1: 5.0}),)], ["vector"])
    )
    frame = frame.withColumn("ts", F.expr("timestamp'2024-01-01T23:30:00+02:00'"))
    features = {
        **{"a.b": "int64", "flag": "bool", "d": "timestamp", "ts": "timestamp", "raw": "bytes"},
        "price": {"type": "float64", "encoding": "raw"},
        "k": {"type": "int64", "from": "m.k"},
        "vector": {"type": "float32", "shape": [3]},
    }
    expected = {"a.b": 3, "flag": 1, "d": 1704063600000, "ts": 1704144600000, "raw": b"\xff"}
    expected |= {"price": 12.34, "k": 1, "vector": [0, 5, 0]}
    pipeline = mill.pipeline(features, source={"timezone": "Europe/Berlin"})
    shardmill.write(frame, pipeline)
    assert mill.rows() == [expected]
    frame.write.parquet(str(mill.logs))
    mill.build(features, source={"timezone": "Europe/Berlin"})
    assert mill.rows() == [expected]


def test_bad_input_in_a_task_is_its_own_message(mill, spark):
    for number in range(5):
        mill.log(f"{number}.csv", "m\n1\n" if number == 1 else "n\n1\n")
    with pytest.raises(InputError, match=r"^\S+1\.csv has no header") as refusal:
        mill.build({"n": "int64"}, None, spark)
    assert "java" not in str(refusal.value).lower()
    assert spark.range(3).count() == 3


def test_a_bucket_that_outgrows_its_estimate_gives_the_same_shard(mill, monkeypatch):
    mill.log("a.jsonl", [{"id": n} for n in range(5000)])
    expected = mill.build({"id": "int64"}, output={"shards": 2}).splits
    for name in ("blocks._MOST_HELD_BYTES", "sort._BATCH_BYTES"):
        monkeypatch.setattr(f"shardmill.ingest.{name}", 5000)
    assert mill.build({"id": "int64"}, output={"shards": 2}).splits == expected
    assert mill.load().statistics()["id"].mean == pytest.approx(2499.5)

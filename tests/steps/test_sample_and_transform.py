import pytest

import shardmill
from shardmill.dataset.rejects import count_reasons
from shardmill.errors import PipelineError
from support.mill import rows_of

LABELLED = {"n": "int64", "ctr": {"type": "bool", "role": "label"}}
SAMPLE = {"label": "ctr", "negatives": 0.25}
LABELLING = """
from pyspark.sql import functions as F

def with_clicks(impressions, context):
    clicks = context.also["clicks"].groupBy("impression_id").agg(F.min("ts").alias("at"))
    in_time = F.col("at").between(F.col("ts"), F.col("ts") + F.expr("INTERVAL 24 HOURS"))
    labelled = impressions.join(clicks, "impression_id", "left")
    return labelled.withColumn("clicked", F.coalesce(in_time, F.lit(False)))
"""
WITH_CLICKS = """
source:
  path: ${LOGS}/impressions/{date}/*.jsonl
  types: {impression_id: string}
  also:
    clicks:
      path: ${LOGS}/clicks/{date}/*.jsonl
      days_after: 1
      types: {impression_id: string, ts: timestamp}
transform: label.py:with_clicks
features: {ts: timestamp, item_id: int64, clicked: {type: bool, role: label}}
output: ${LOGS}/dataset
max_rejected: 0.5
"""


def test_sample_thins_only_the_train_splits_negatives_whatever_the_shuffles_seed(mill):
    mill.log("a.jsonl", [{"n": n, "ctr": n % 10 == 0} for n in range(10_000)])
    splits = {"by": "n", "shares": {"train": 0.8, "eval": 0.2}}
    mill.build(LABELLED, splits=splits)
    whole = {split: mill.rows("n", split=split) for split in splits["shares"]}
    rows = mill.build(LABELLED, splits=splits, sample=SAMPLE).rows

    assert mill.rows("n", split="eval") == [row | {"sample_weight": 1} for row in whole["eval"]]
    train = mill.rows("n", split="train")
    assert {(row["ctr"], row["sample_weight"]) for row in train} == {(1, 1), (0, 4)}
    assert sum(row["ctr"] for row in train) == sum(row["ctr"] for row in whole["train"])
    assert sum(row["sample_weight"] for row in train) == pytest.approx(
        len(whole["train"]), rel=0.06
    )
    assert rows.removed == {"sample": len(whole["train"]) - len(train)}
    mill.build(LABELLED, splits=splits, sample=SAMPLE, output={"seed": 1})
    assert mill.rows("n", split="train") == train


def test_identical_negatives_of_a_dataframe_are_thinned_and_their_own_weight_scaled(mill, spark):
    features = {"w": {"type": "float32", "role": "weight"}, "ctr": LABELLED["ctr"]}
    frame = spark.range(4000).selectExpr("2.0 AS w", "false AS ctr")
    shardmill.write(frame, mill.pipeline(features, sample=SAMPLE))
    assert {row["w"] for row in mill.rows()} == {8}
    assert 900 < len(mill.load()) < 1100


def test_a_transform_labels_impressions_with_clicks_up_to_a_day_later(mill, spark, monkeypatch):
    monkeypatch.setenv("LOGS", str(mill.logs))
    shown = [{"impression_id": f"0{n}", "item_id": n, "ts": "2026-01-01T12:00Z"} for n in range(4)]
    mill.log("impressions/2026-01-01/a.jsonl", [*shown, shown[0] | {"item_id": "x"}])
    mill.log("clicks/2026-01-01/a.jsonl", [{"impression_id": "00", "ts": "2026-01-01T12:01Z"}] * 2)
    late = {"01": "2026-01-02T12:00Z", "02": "2026-01-02T12:01Z", "03": "soon"}
    mill.log(
        "clicks/2026-01-02/a.jsonl", [{"impression_id": i, "ts": ts} for i, ts in late.items()]
    )

    mill.log("label.py", LABELLING)
    pipeline = shardmill.Pipeline.from_file(mill.log("pipeline.yaml", WITH_CLICKS))
    manifest = shardmill.build(pipeline, "2026-01-01", spark=spark)
    data = shardmill.load(mill.logs / "dataset")
    assert {row["item_id"]: row["clicked"] for row in rows_of(data)} == {0: 1, 1: 1, 2: 0, 3: 0}
    assert str(manifest.rows) == "6 read, 4 written, 0 filtered, 2 rejected, 0 removed by transform"
    assert len(count_reasons([data.run_of(manifest).rejects], 0)) == 2


def test_a_transform_that_drops_rows_is_in_the_accounts(mill, spark):
    code = mill.log("keep.py", "def even(frame, context):\n    return frame.where('n % 2 = 0')\n")
    frame = spark.range(10).selectExpr("id AS n")
    rows = shardmill.write(frame, mill.pipeline({"n": "int64"}, transform=f"{code}:even")).rows
    assert (rows.read, rows.written, rows.removed) == (10, 5, {"transform": 5})
    with pytest.raises(PipelineError, match="has the columns id;"):
        shardmill.write(spark.range(1), mill.pipeline({"n": "int64"}, transform=f"{code}:even"))
    with pytest.raises(PipelineError, match="Did you mean 'even'"):
        shardmill.write(frame, mill.pipeline({"n": "int64"}, transform=f"{code}:evne"))


def test_history_sees_earlier_days_as_the_transform_leaves_them(mill, spark):
    code = "def double(frame, context):\n    return frame.withColumn('m', frame.n * 2)\n"
    (mill.folder / "own.py").write_text(code)
    for day in (1, 3):
        mill.log(f"2026-01-0{day}/a.csv", f"user,n,ts\nann,{day},2026-01-0{day}\n")
    manifest = mill.build(
        {"user": "string", "ts": "timestamp", "m": "int64"},
        "2026-01-03",
        spark,
        source={"path": f"{mill.logs}/{{date}}", "types": {"n": "int64"}},
        transform=f"{mill.folder}/own.py:double",
        history={"before": {"of": "m", "by": "user", "order": "ts", "last": 5, "days": 2}},
    )
    assert [(row["m"], row["before"]) for row in mill.rows()] == [(6, [2])]
    assert (manifest.rows.read, manifest.rows.written) == (1, 1)

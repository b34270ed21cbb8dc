"""A missing value and a real 0 or "" stay apart, from the log to a served model."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import shardmill
from shardmill.errors import PipelineError
from shardmill.stats.vocabularies import extend_vocabularies
from support.mill import Mill
from support.strategies import comparable

NAN = float("nan")
FEATURES = {
    "id": "int64",
    "count": {"type": "int64", "nullable": True},
    "item": {"type": "int64", "nullable": True, "fill": -1},
    "price": {"type": "float32", "nullable": True},
    "exact": {"type": "float64", "encoding": "raw", "nullable": True},
    "brand": {"type": "string", "nullable": True},
    "click": {"type": "bool", "role": "label"},
}
COLUMNS = {
    "id": [0, 1, 2, 3],
    "count": [0, None, 2, None],
    "item": [None, 0, 7, 7],
    "price": [0, None, None, 4],
    "exact": [None, 0.1, 0.3, None],
    "brand": ["", None, "a", "a"],
    "click": [0, 1, 0, 1],
}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
FILLED = {
    "id": [0, 1, 2, 3],
    "count": [0, 0, 2, 0],
    "item": [-1, 0, 7, 7],
    "price": [0, NAN, NAN, 4],
    "exact": [NAN, 0.1, 0.3, NAN],
    "brand": ["", "", "a", "a"],
}
PRESENT = {f"{n}_present": [v is not None for v in COLUMNS[n]] for n in FILLED if n != "id"}
LAYOUTS = {
    "plain": {},
    "sequence": {"record": "sequence_example"},
    "packed": {"rows_per_record": 3},
}


def build(folder, **output):
    mill = Mill(folder)
    mill.log("a.jsonl", ROWS)
    mill.build(FEATURES, output=output)
    extend_vocabularies(mill.load(), {"item": [7, 0], "brand": ["a", ""]}, 100)
    return mill.load()


@pytest.fixture(scope="module", params=LAYOUTS)
def stored(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("nulls"), **LAYOUTS[request.param])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return build(tmp_path_factory.mktemp("shop"))


def by_id(batches, ids=None):
    batches = list(batches)
    columns = {name: np.concatenate([b[name] for b in batches]) for name in batches[0]}
    order = np.argsort(columns["id"] if ids is None else ids)
    return {name: values[order].tolist() for name, values in columns.items()}


def test_rows_and_arrow_and_head_give_null(stored, cli):
    printed = cli("head", stored.store.root).out.splitlines()
    arrow = [row for batch in stored.batches(3).to_arrow() for row in batch.to_pylist()]
    for rows in (stored, stored[:], arrow, map(json.loads, printed)):
        assert sorted(rows, key=lambda row: row["id"]) == ROWS


def test_spark_gives_null(stored, spark):
    assert [row.asDict() for row in stored.to_spark(spark).orderBy("id").collect()] == ROWS


@pytest.mark.parametrize("presence", [False, True])
def test_arrays_and_tensors_give_the_fill_and_on_request_the_presence(stored, presence):
    batches = stored.batches(3, mode="predict", presence=presence)
    for reader in (batches, batches.to_tf()):
        assert comparable(by_id(reader)) == comparable(FILLED | (PRESENT if presence else {}))


def test_presence_is_boolean_and_only_for_the_features_that_are_read(shop):
    batches = shop.batches(2, features=["id", "count"], presence=True, drop_remainder=True)
    features, _ = next(iter(batches))
    assert (list(features), features["count_present"].dtype) == (
        ["id", "count", "count_present"],
        bool,
    )
    assert batches.to_tf().element_spec[0]["count_present"] == tf.TensorSpec([2], tf.bool)
    for batch in batches.to_arrow():
        assert batch["count_present"] == batch["count"].is_valid()


def test_presence_never_hides_a_feature_of_the_same_name(mill, cli):
    mill.log("a.jsonl", [{"x": 1, "x_present": 5}])
    mill.build({"x": FEATURES["count"], "x_present": "int64"})
    with pytest.raises(PipelineError, match="'x_present' is a feature already"):
        mill.load().batches(1, presence=True)
    assert "def parse(records):" in cli("spec", mill.out).out


def test_the_feature_spec_parses_a_missing_value_as_the_fill(shop):
    spec = shop.schema.only("id", "count", "item", "price", "brand").feature_spec()
    [records] = tf.data.TFRecordDataset(shop.files()).batch(10)
    parsed = by_id([tf.io.parse_example(records, spec)])
    assert comparable(parsed) == comparable({name: FILLED[name] for name in spec})


def test_statistics_and_vocabularies_leave_nulls_out(mill, cli):
    data = build(mill.folder, rows_per_record=3)
    found = data.statistics()
    count = found["count"].as_read(data.schema.features["count"])
    assert (found["count"].missing, count.count, count.mean) == (2, 2, 1)
    assert (found["price"].mean, found["price"].moments.nans) == (2, 0)
    assert found["brand"].top_values() == {"a": 2, "": 1}
    assert cli("vocab", mill.out, "count").status == 0
    assert mill.load().vocabularies()["count"] == [0, 2]
    assert "<dt>missing</dt><dd>50" in cli("report", mill.out).out


def prepared(data, features, presence):
    [batch] = data.to_tf(4, mode="predict", presence=presence)
    layer = data.keras_preprocessing(features, presence=presence)
    return by_id([layer(batch)], batch["id"])


def test_preprocessing_makes_a_missing_value_0_which_is_no_id_and_the_mean(shop):
    out = prepared(shop, list(FILLED)[1:], presence=True)
    assert (out["item"], out["brand"]) == ([0, 3, 2, 2], [3, 0, 2, 2])
    assert (out["count"], out["price"]) == ([-1, 0, 1, 0], [-1, 0, 0, 1])
    assert {key: out[key] for key in PRESENT} == PRESENT


def test_without_presence_a_fill_that_is_no_real_value_marks_what_is_missing(shop):
    out = prepared(shop, ["item", "price", "exact"], presence=False)
    assert (out["item"], out["price"]) == ([0, 3, 2, 2], [-1, 0, 0, 1])
    assert out["exact"] == pytest.approx([0, -1, 1, 0])


def test_preprocessing_refuses_a_fill_that_is_also_a_real_value(shop):
    with pytest.raises(PipelineError, match=r"'count' \(0\), 'brand' \(''\): pass presence=True"):
        shop.keras_preprocessing()


def test_a_real_0_keeps_its_meaning_in_a_feature_that_was_never_missing(mill):
    mill.log("a.jsonl", [{"id": 0, "count": 0}, {"id": 1, "count": 2}])
    mill.build({name: FEATURES[name] for name in ("id", "count")})
    assert prepared(mill.load(), ["count"], presence=False) == {"count": [-1, 1]}


def test_a_saved_and_exported_model_scores_requests_as_it_scores_shards(stored, tmp_path):
    inputs = stored.keras_inputs(presence=True)
    parts = stored.keras_preprocessing(presence=True)(inputs).values()
    numbers = keras.ops.stack([keras.ops.cast(part, "float32") for part in parts], axis=1)
    model = keras.Model(inputs, {"click": keras.layers.Dense(1)(numbers)})
    model.compile("sgd", {"click": "mse"})
    model.fit(stored.to_tf(2, presence=True), shuffle=False, verbose=0)
    [batch] = stored.to_tf(4, mode="predict", presence=True)
    wanted = np.array(by_id([model(batch)], batch["id"])["click"])
    assert np.isfinite(wanted).all()
    model.save(tmp_path / "model.keras")
    stored.export(keras.saving.load_model(tmp_path / "model.keras"), tmp_path / "export")

    signatures = tf.saved_model.load(tmp_path / "export").signatures
    output = {"record": stored.schema.record}
    pipeline = shardmill.Pipeline(features=FEATURES, source={"path": "a.jsonl"}, output=output)
    records = shardmill.RequestEncoder(pipeline).encode(ROWS)
    assert signatures["serving_default"](examples=records)["click"].numpy() == pytest.approx(
        wanted, abs=1e-5
    )
    specs = signatures["tensors"].structured_input_signature[1]
    tensors = {k: tf.constant(v, specs[k].dtype) for k, v in (FILLED | PRESENT).items()}
    assert signatures["tensors"](**tensors)["click"].numpy() == pytest.approx(wanted, abs=1e-5)


def test_a_subclassed_model_gets_the_fill_whatever_is_sent_for_a_missing_value(shop, tmp_path):
    class Echo(keras.Model):
        def call(self, inputs):
            return {"value": inputs["item"], "given": inputs["item_present"]}

    model = Echo()
    model({"item": tf.constant([1], tf.int64), "item_present": tf.constant([True])})
    shop.export(model, tmp_path, features=["item"], presence=True)
    signatures = tf.saved_model.load(str(tmp_path)).signatures
    sent = {"item": tf.constant([9], tf.int64), "item_present": tf.constant([False])}
    for out in (signatures["serving_default"](examples=[b""]), signatures["tensors"](**sent)):
        assert (out["value"].numpy().tolist(), out["given"].numpy().tolist()) == ([-1], [False])

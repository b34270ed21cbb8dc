import keras
import numpy as np
import pytest
import tensorflow as tf

import shardmill
from shardmill.errors import PipelineError
from shardmill.stats.vocabularies import extend_vocabularies
from support.mill import Mill

FEATURES = {
    "Price": {"type": "float32", "default": 6},
    "ts": {"type": "timestamp", "format": "epoch_ms"},
    "user": "int64",
    "shop.id": "int64",
    "brand": {"type": "string", "default": ""},
    "blob": {"type": "bytes", "format": "hex"},
    "tags": {"type": "string", "shape": [None]},
    "steps": {"type": "float32", "shape": [None, 2]},
    "click": {"type": "int64", "role": "label"},
}
NOON = 1_767_268_800_000
COMMON = {"user": 7, "shop.id": 0, "blob": "ff"}
EVENTS = [
    COMMON | {"ts": NOON, "Price": 2, "brand": "[UNK]", "tags": ["a", "b"], "steps": [[1, 3]]},
    COMMON | {"ts": NOON + 2, "brand": "new", "tags": ["other"], "shop.id": 5, "blob": "00"},
    COMMON | {"ts": NOON + 4, "Price": 4, "steps": [[3, 1], [1, 3]]},
]
VOCABULARIES = {"brand": ["", "[UNK]"], "tags": ["b", "a"], "shop.id": [0], "blob": [b"\xff"]}
HASHED = {"user": 10}


def build(folder, **output):
    mill = Mill(folder)
    mill.log("a.jsonl", [event | {"click": n % 2} for n, event in enumerate(EVENTS)])
    mill.build(FEATURES, output=output)
    extend_vocabularies(mill.load(), VOCABULARIES, 100)
    return mill.load(), shardmill.RequestEncoder(mill.pipeline(FEATURES, output=output))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return build(tmp_path_factory.mktemp("shop"))[0]


def in_event_order(data, lists, function):
    [batch] = data.to_tf(3, mode="predict", lists=lists)
    return tf.nest.map_structure(
        lambda rows: np.array(rows)[np.argsort(batch["ts"])], function(batch)
    )


def model_of(data, lists="ragged"):
    inputs = data.keras_inputs(lists=lists)
    sums = [
        keras.ops.sum(keras.ops.cast(x[:, None], "float32"), axis=tuple(range(1, x.ndim + 1)))
        for x in data.keras_preprocessing(hashed=HASHED)(inputs).values()
    ]
    return keras.Model(inputs, {"click": keras.layers.Dense(1)(keras.ops.stack(sums, axis=1))})


def test_inputs_follow_the_schema_and_leave_out_the_label(shop):
    inputs = shop.keras_inputs()
    assert list(inputs) == list(FEATURES)[:-1]
    assert (inputs["steps"].shape, inputs["steps"].ragged) == ((None, None, 2), True)
    assert [inputs[name].dtype for name in ("Price", "ts", "blob")] == [
        "float32",
        "int64",
        "string",
    ]
    with pytest.raises(PipelineError, match="'click' is a label"):
        shop.keras_inputs(["click"])


@pytest.mark.parametrize("lists", ["ragged", "sparse", "padded"])
def test_values_are_looked_up_hashed_and_normalised(shop, lists):
    layer = shop.keras_preprocessing(hashed=HASHED)
    out = in_event_order(shop, lists, layer)
    assert layer.sizes == {"user": 11, "shop.id": 3, "brand": 4, "blob": 3, "tags": 4}
    assert out["brand"].tolist() == [3, 1, 2]
    assert out["tags"].tolist() == [[3, 2], [1, 0], [0, 0]]
    assert out["shop.id"].tolist() == out["blob"].tolist() == [2, 1, 2]
    assert out["user"].tolist() == [tf.strings.to_hash_bucket_fast("7", 10) + 1] * 3
    spread = 1.5**0.5
    assert out["Price"] == pytest.approx([-spread, spread, 0], abs=1e-5)
    assert out["ts"] == pytest.approx([-spread, 0, spread], abs=1e-3)
    assert out["steps"].tolist() == [[[-1, 1], [0, 0]], [[0, 0], [0, 0]], [[1, -1], [-1, 1]]]


def test_the_dataset_gives_its_statistics_and_each_version_of_its_vocabularies(tmp_path):
    data, _ = build(tmp_path)
    extend_vocabularies(data, {"tags": ["other"]}, 100)
    data = shardmill.load(data.store.root.path)
    assert data.statistics()["Price"].mean == 3
    assert (data.vocabularies(1), data.vocabularies()["tags"]) == (
        VOCABULARIES,
        ["b", "a", "other"],
    )
    assert data.keras_preprocessing(["tags"], version=1).sizes == {"tags": 4}


def test_text_without_a_vocabulary_says_how_to_get_one(plain):
    with pytest.raises(PipelineError, match=r"shardmill vocab .* tags"):
        plain.keras_preprocessing()


def test_nested_lists_that_are_all_empty_keep_their_fixed_dimension(mill):
    mill.log("a.jsonl", [{"x": []}])
    mill.build({"x": {"type": "int64", "shape": [None, 2, None]}})
    data = mill.load()
    assert data.keras_preprocessing()(*data.to_tf(1))["x"].numpy().tolist() == [[[[0], [0]]]]


def test_normalisation_sees_only_the_train_split(mill):
    mill.log("a.jsonl", [{"ts": f"2026-01-0{day}", "x": x} for day, x in [(1, 1), (1, 3), (2, 50)]])
    splits = {"by": "ts", "until": {"train": "2026-01-01", "eval": None}}
    mill.build({"ts": "timestamp", "x": "float32"}, splits=splits)
    scaled = mill.load().keras_preprocessing(["x"])({"x": tf.constant([2, 3, np.nan])})
    assert scaled["x"].numpy().tolist() == [0, 1, 0]


def test_a_model_keeps_its_preprocessing_in_a_keras_file(shop, tmp_path):
    model = model_of(shop)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    scores = [in_event_order(shop, "ragged", m)["click"].tolist() for m in (model, loaded)]
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    ("lists", "output"),
    [
        ("ragged", {"record": "sequence_example"}),
        ("padded", {"rows_per_record": 2}),
        ("sparse", {}),
    ],
)
def test_an_export_scores_events_and_tensors_as_the_model_scores_shards(tmp_path, lists, output):
    data, encoder = build(tmp_path, **output)
    model = model_of(data, lists)
    model.compile("sgd", {"click": "mse"})
    model.fit(data.to_tf(2, lists=lists), shuffle=False, verbose=0)
    wanted = in_event_order(data, lists, model)["click"]
    data.export(model, tmp_path / "export")

    signatures = tf.saved_model.load(tmp_path / "export").signatures
    one_by_one = [signatures["serving_default"](examples=[r]) for r in encoder.encode(EVENTS)]
    assert np.concatenate([out["click"] for out in one_by_one]) == pytest.approx(wanted, abs=1e-5)
    first = {"Price": [2.0], "ts": [NOON], "user": [7], "shop_id": [0], "brand": ["[UNK]"]}
    first |= {"blob": [b"\xff"], "tags": ["a", "b"], "tags_row_lengths_0": [2]}
    first |= {"steps": [1.0, 3.0], "steps_row_lengths_0": [1]}
    specs = signatures["tensors"].structured_input_signature[1]
    scores = signatures["tensors"](**{k: tf.constant(v, specs[k].dtype) for k, v in first.items()})
    assert scores["click"].numpy() == pytest.approx(wanted[:1], abs=1e-5)


def test_a_subclassed_model_is_exported_with_the_features_named(shop, tmp_path):
    class Doubler(keras.Model):
        def call(self, inputs):
            return inputs["Price"] * 2

    model = Doubler()
    model({"Price": tf.constant([1.0])})
    shop.export(model, tmp_path, features=["Price"])
    serve = tf.saved_model.load(str(tmp_path)).signatures["serving_default"]
    assert serve(examples=[b""])["scores"].numpy().tolist() == [12]

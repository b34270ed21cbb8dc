import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.errors import InputError, PipelineError
from shardmill.kernels.arrays import Strings
from shardmill.kernels.fingerprint import hash_buckets
from shardmill.kernels.lookup import Lookup
from shardmill.schema.feature import ID_TYPES, Feature
from shardmill.schema.schema import arrow_type
from shardmill.stats.vocabularies import extend_vocabularies, remove_values
from shardmill.training.preprocessing import Preprocessing
from support.mill import Mill
from support.strategies import features, tensors_of, values_of

FEATURES = {
    "n": "int64",
    "item": {"type": "string", "vocabulary": "items", "nullable": True},
    "seen": {"type": "string", "vocabulary": "items", "shape": [None], "fill": "a"},
    "shop": "int64",
    "query": {"type": "string", "default": "none"},
    "price": {"type": "float32", "default": 1},
    "next": {"type": "string", "vocabulary": "items", "role": "label"},
}
EVENTS = [
    {"n": 0, "item": "a", "seen": ["b", "a", "new"], "shop": -7, "query": "é", "next": "b"},
    {"n": 1, "seen": [], "shop": 0, "price": 2, "next": "a"},
    {"n": 2, "item": "", "seen": ["erased", "c"], "shop": 5, "query": "", "next": "c"},
]
IDS = {"item": "vocabulary", "seen": "vocabulary", "shop": "vocabulary", "query": 1000}
QUERIES = (tf.strings.to_hash_bucket_fast(["é", "none", ""], 1000) + 1).numpy().tolist()
WANTED = {
    "item": [2, 0, 1],
    "seen": [[3, 2, 1], [0, 0, 0], [1, 5, 0]],
    "shop": [3, 1, 2],
    "query": QUERIES,
}
OUTPUTS = [{}, {"rows_per_record": 2}, {"record": "sequence_example"}]


def remove(data, *removed):
    return remove_values(data.store, lambda _, v: np.isin(np.array(v, object), removed))


def build(folder, **output):
    mill = Mill(folder)
    mill.log("a.jsonl", EVENTS)
    mill.build(FEATURES, output=output)
    extend_vocabularies(mill.load(), {"items": ["a", "b", "erased", "c"], "shop": [5, -7]}, 100)
    remove(mill.load(), "erased")
    return mill.load(), shardmill.RequestEncoder(mill.pipeline(FEATURES, output=output))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("shop"), rows_per_record=2)


@pytest.fixture
def shop(built):
    return built[0]


def in_order(columns, numbers):
    return {name: np.array(columns[name])[np.argsort(numbers)].tolist() for name in WANTED}


@pytest.mark.parametrize("bins", [1, 20_000, 2**63 - 2])
def test_the_hash_is_tensorflow_s_at_every_length(bins):
    random = np.random.default_rng(0)
    texts = [random.bytes(size) for size in [*range(400), 4096, 100_001] for _ in range(3)]
    texts += [byte * size for size in range(200) for byte in (b"\0", b"\xff")]
    buckets = hash_buckets(Strings.of(pa.array(texts)), bins)
    assert buckets.tolist() == tf.strings.to_hash_bucket_fast(texts, bins).numpy().tolist()


@given(st.data(), st.sampled_from(ID_TYPES))
def test_a_lookup_finds_what_a_dict_finds(data, type_):
    known = data.draw(st.lists(values_of(type_) | st.none(), unique=True, max_size=40))
    asked = [value for value in known if value is not None] + data.draw(st.lists(values_of(type_)))
    kind = arrow_type(Feature(type=type_))
    places = Lookup(pa.array(known, kind)).places(pa.array(asked[:1] + asked, kind)[1:])
    assert places.tolist() == [known.index(v) if v in known else -1 for v in asked]


def test_texts_with_one_hash_are_told_apart(monkeypatch):
    monkeypatch.setattr("shardmill.kernels.lookup.xxh64", lambda s, _: np.full(s.size, -1))
    known = ["", "a", "123456789", "1234567_9", "12345678_"]
    places = Lookup(pa.array(known)).places(pa.array([*known, "b", "12345678"]))
    assert places.tolist() == [0, 1, 2, 3, 4, -1, -1]


def flat(value):
    if isinstance(value, list):
        return [item for inner in value for item in flat(inner)]
    return [] if value is None else [value]


@pytest.mark.parametrize("output", OUTPUTS)
@settings(max_examples=int(os.environ.get("FUZZ_ROUNDS", 5)), phases=[Phase.generate])
@given(st.data())
def test_ids_are_those_of_the_keras_layer(output, data):
    kinds = features(raw=False).filter(lambda feature: feature.type in ID_TYPES)
    schema = dict(zip("abc", data.draw(st.tuples(kinds, kinds, kinds)), strict=True))
    columns, ids, known = {}, {}, {}
    for name, feature in schema.items():
        value = tensors_of(feature.type, feature.shape)
        rows = data.draw(
            st.tuples(*[value, value if feature.is_required else value | st.none()] * 2)
        )
        columns[name] = pa.array(rows, arrow_type(feature))
        ids[name] = data.draw(st.just("vocabulary") | st.integers(1, 2**40))
        known[name] = [v for v in [*flat(list(rows))] if data.draw(st.booleans())]
    with tempfile.TemporaryDirectory() as folder:
        mill = Mill(Path(folder))
        mill.log("a.parquet", pa.table(columns))
        mill.build(schema, output=output)
        extend_vocabularies(mill.load(), known, 100)
        dataset, options = mill.load(), {"shuffle": False, "presence": True}
        hashed = {name: bins for name, bins in ids.items() if bins != "vocabulary"}
        layer = dataset.keras_preprocessing(hashed=hashed, presence=True)
        [values], batches = dataset.to_tf(4, **options), dataset.batches(4, ids=ids, **options)
        [padded] = dataset.batches(4, ids=ids, lists="padded", **options)
        [tensors] = batches.to_tf()
        passed = dataset.keras_preprocessing(ids=ids, presence=True)(tensors)
    assert batches.sizes == layer.sizes
    for name, wanted in layer(values).items():
        assert passed[name].numpy().tolist() == wanted.numpy().tolist()
        if name in ids:  # The layer gives even empty lists one step.
            added = [(0, a - b) for a, b in zip(wanted.shape, padded[name].shape, strict=True)]
            assert np.pad(padded[name], added).tolist() == wanted.numpy().tolist()


@pytest.mark.parametrize("output", OUTPUTS)
def test_numpy_and_tensorflow_get_the_same_ids_for_inputs_and_labels(tmp_path, output):
    data, _ = build(tmp_path, **output)
    batches = data.batches(3, ids=IDS | {"next": "vocabulary"}, lists="padded")
    assert batches.sizes == {"item": 6, "seen": 6, "next": 6, "shop": 4, "query": 1001}
    for [(inputs, labels)] in (batches, batches.to_tf()):
        assert in_order(inputs, inputs["n"]) == WANTED
        assert np.array(labels["next"])[np.argsort(inputs["n"])].tolist() == [3, 2, 5]
        assert {np.array(inputs[name]).dtype for name in IDS} == {np.dtype("int64")}


def test_arrow_has_the_id_0_for_a_missing_value(shop):
    [batch] = shop.batches(3, ids=IDS, presence=True).to_arrow()
    rows = batch.sort_by("n").to_pydict()
    assert (rows["item"], rows["item_present"]) == ([2, 0, 1], [True, False, True])
    assert rows["seen"] == [[3, 2, 1], [], [1, 5]]


def test_the_layer_gives_an_erased_value_s_id_to_no_value(shop):
    [batch] = shop.to_tf(3, mode="predict", presence=True)
    layer = shop.keras_preprocessing(list(IDS), hashed={"query": 1000}, presence=True)
    assert in_order(layer(batch), batch["n"]) == WANTED


def test_a_vocabulary_of_erased_values_alone_knows_no_value(tmp_path):
    data, _ = build(tmp_path)
    assert remove(data, 5, -7) == 2
    [batch], layer = data.batches(3, mode="predict", ids=IDS), data.keras_preprocessing(["shop"])
    assert batch["shop"].tolist() == [1, 1, 1]
    assert layer({"shop": tf.constant([5, 0], tf.int64)})["shop"].numpy().tolist() == [1, 1]


def test_a_layer_that_release_0_3_0_saved_gives_the_same_ids():
    rules = {
        "query": {"bins": 1000, "shape": []},
        "blobs": {"vocabulary": ["ff", ""], "is_hex": True, "shape": [None], "padding": ""},
    }
    layer = Preprocessing.from_config({"rules": rules})
    ids = layer({"query": tf.constant(["é"]), "blobs": tf.ragged.constant([[b"", b"\xff", b"x"]])})
    assert [ids[name].numpy().tolist() for name in rules] == [QUERIES[:1], [[3, 2, 1]]]


def test_features_of_one_vocabulary_have_one_lookup_and_one_embedding(shop):
    layer = shop.keras_preprocessing(list(IDS), hashed={"query": 10}, presence=True)
    tables = [v for v in vars(layer).values() if isinstance(v, tf.lookup.StaticHashTable)]
    embeddings = layer.embeddings(4, mask_zero=True)
    assert len(tables) == 2
    assert embeddings["item"] is embeddings["seen"] is not embeddings["shop"]
    assert {name: e.input_dim for name, e in embeddings.items()} == layer.sizes


def test_the_vocabularies_stay_as_they_were_when_the_dataset_was_opened(tmp_path):
    data, _ = build(tmp_path)
    extend_vocabularies(data, {"items": ["new"]}, 100)
    later = shardmill.load(data.store.root.path)
    readers = [data.batches(3, ids=IDS), later.batches(3, ids=IDS, version=1)]
    readers.append(later.batches(3, ids=IDS))
    assert [(r.version, r.sizes["seen"]) for r in readers] == [(1, 6), (1, 6), (2, 7)]
    assert data.keras_preprocessing(["seen"]).sizes == {"seen": 6}


def test_ids_change_neither_a_worker_s_share_nor_a_saved_position(data, small_windows):
    options = {"worker": (1, 3), "epochs": 2, "mode": "predict", "shuffle": True}
    whole = data.batches(50, **options)
    wanted = [batch["id"] for batch in whole][5:]
    resumed = data.batches(50, ids={"id": 2**40}, resume=whole.position(5), **options)
    for batch, numbers in zip(resumed, wanted, strict=True):
        hashes = tf.strings.to_hash_bucket_fast(tf.strings.as_string(numbers), 2**40)
        assert batch["id"].tolist() == (hashes + 1).numpy().tolist()


@pytest.mark.parametrize("size", [7, 32, 100])
def test_tensors_hold_the_ids_of_numpy_s_batches_however_groups_are_cut(data, small_windows, size):
    def listed(batches):
        return [[np.array(batch[name]).tolist() for name in ("id", "tags")] for batch, _ in batches]

    options = {"ids": {"tags": 9, "id": 2**40}, "lists": "padded"}
    assert listed(data.to_tf(size, **options)) == listed(data.batches(size, **options))


def test_a_request_gets_the_ids_of_its_stored_row(built):
    data, encoder = built
    batches = data.batches(2, ids=IDS, lists="padded", presence=True)
    parsed = batches.parse(encoder.encode(EVENTS))
    assert in_order(parsed, parsed["n"]) == WANTED
    assert list(parsed) == list(next(iter(batches))[0])
    assert batches.parse([])["item"].shape == (0,)
    with pytest.raises(InputError, match="'n' is not what the schema says"):
        batches.parse([b""])
    with pytest.raises(PipelineError, match="serialized records"):
        batches.parse(EVENTS)


def model_of(inputs, layer):
    prepared, embeddings = layer(inputs), layer.embeddings(2)
    vectors = [embeddings[name](prepared[name]) for name in IDS]
    sums = [keras.ops.sum(v, axis=1) if v.ndim > 2 else v for v in vectors]
    return keras.Model(inputs, keras.layers.Dense(1)(keras.ops.concatenate(sums, axis=1)))


@pytest.mark.parametrize("lists", ["ragged", "sparse", "padded"])
def test_a_model_that_was_trained_on_ids_is_exported_to_take_records(built, tmp_path, lists):
    (data, encoder), names = built, list(IDS)
    inputs = data.keras_inputs(names, ids=IDS, lists=lists)
    model_of(inputs, data.keras_preprocessing(names, ids=IDS)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    dataset = data.to_tf(3, mode="predict", ids=IDS, lists=lists)
    assert {dataset.element_spec[name].dtype for name in IDS} == {tf.int64}
    [batch] = dataset
    wanted = np.array(model({name: batch[name] for name in IDS}))[np.argsort(batch["n"])]
    data.export(model, tmp_path / "export")

    signatures = tf.saved_model.load(tmp_path / "export").signatures
    scores = signatures["serving_default"](examples=encoder.encode(EVENTS))["scores"]
    assert scores.numpy() == pytest.approx(wanted, abs=1e-5)
    first = {"item": ["a", "a"], "item_present": [True, False], "query": ["é", "none"]}
    first |= {"seen": ["b", "a", "new"], "seen_row_lengths_0": [3, 0], "shop": [-7, 0]}
    specs = signatures["tensors"].structured_input_signature[1]
    scores = signatures["tensors"](**{k: tf.constant(v, specs[k].dtype) for k, v in first.items()})
    assert scores["scores"].numpy() == pytest.approx(wanted[:2], abs=1e-5)


def test_values_and_ids_cannot_be_taken_for_each_other(shop, tmp_path):
    ids = {"shop": "vocabulary"}
    for given_to_inputs, given_to_layer in itertools.permutations([ids, {}]):
        layer = shop.keras_preprocessing(["shop"], ids=given_to_layer)
        with pytest.raises(PipelineError, match="'shop' is in the `ids` of only one"):
            layer(shop.keras_inputs(["shop"], ids=given_to_inputs))
    inputs = shop.keras_inputs(["shop"], ids=ids)
    model = keras.Model(inputs, keras.layers.Embedding(4, 1)(inputs["shop"]))
    with pytest.raises(PipelineError, match="make that layer part of the model"):
        shop.export(model, tmp_path)
    with pytest.raises(PipelineError, match="'seen' came as int64"):
        shop.keras_preprocessing(["seen"])(*shop.to_tf(3, mode="predict", ids=IDS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": {"iten": 5}}, "Did you mean 'item'"),
        ({"ids": {"price": 5}}, "'price' is a float32"),
        ({"ids": {"query": "vocabulary"}}, "no vocabulary: run `shardmill vocab .* query`"),
        ({"ids": {"n": "vocabulary"}}, "'n' has no vocabulary"),
        *[
            ({"ids": {"query": rule}}, "takes 'vocabulary' or a number of bins")
            for rule in ("items", 0, -1, 2.5, True, None, 2**63, [1])
        ],
    ],
)
def test_ids_that_cannot_be_made_are_refused(shop, options, message):
    with pytest.raises(PipelineError, match=message):
        shop.batches(1, **options)
    with pytest.raises(PipelineError, match=message):
        shop.keras_preprocessing(["n", *options["ids"].keys() & FEATURES], **options)


def test_class_weights_of_a_label_that_is_read_as_ids_are_refused(shop):
    with pytest.raises(PipelineError, match="'next' is in `ids`"):
        shop.batches(1, ids={"next": 5}, class_weights={"a": 2})


def test_ids_load_no_tensorflow(shop):
    code = f"""import sys, shardmill
[batch] = shardmill.load({str(shop.store.root)!r}).batches(3, mode="predict", ids={IDS!r})
print(sorted(batch["query"].tolist()), "tensorflow" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == f"{sorted(QUERIES)} False\n"

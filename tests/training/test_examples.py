import gzip
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill

pytestmark = pytest.mark.slow
EXAMPLES, TOOLS = Path(__file__).parents[2] / "examples", Path(sys.executable).parent
TWO_DEVICES = """
import runpy, sys, tensorflow as tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
tf.distribute.MirroredStrategy = lambda: strategy
sys.argv = [*sys.argv[1:], "--epochs", "1", "--mixed-precision", "mixed_float16"]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run(*command):
    return subprocess.check_output(list(map(str, command)), text=True, timeout=240)


def auc_in(text):
    return float(re.search(r"AUC(?::| of) (0\.\d+)", text)[1])


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's folder and its best AUC."""
    folder = tmp_path_factory.mktemp("examples") / "demo"
    best = auc_in(run(TOOLS / "shardmill", "demo", folder))
    run(TOOLS / "shardmill", "vocab", folder / "out/clicks", "device", "tags", "viewed")
    return folder, best


@pytest.fixture
def train():
    import keras

    def seeded(*arguments, **keys):
        keras.utils.set_random_seed(0)
        return runpy.run_path(EXAMPLES / "clicks.py")["train"](*arguments, **keys)

    return seeded


def copy_of(folder, target):
    shutil.copytree(folder / "out/clicks", target / "out/clicks")
    return target


def test_the_click_model_nears_the_best_auc_and_is_served_as_trained(demo, train, capsys, tmp_path):
    folder, best = demo
    model = train(folder, epochs=3, save_every=200)
    assert auc_in(capsys.readouterr().out) == pytest.approx(best, abs=0.015)
    assert list((folder / "model/logs").glob("events.out.tfevents.*"))

    data = shardmill.load(folder / "out/clicks").select("eval", end="2026-01-01")
    batch = next(iter(data.to_tf(200, mode="predict")))
    trained = model({name: batch[name] for name in model.input})["clicked"].numpy().ravel()
    with gzip.open(folder / "logs/2026-01-01/events.jsonl.gz") as log:
        good = (line for line in log if b'"chance"' in line and b'"top"' not in line)
        lines = {json.loads(line)["event_id"].encode(): line for line in good}
    events = [lines[event_id] for event_id in batch["event_id"].numpy()]
    records = shardmill.RequestEncoder(folder / "clicks.yaml").encode(events)

    # The tool loads the model as a graph, as TensorFlow Serving does, and knows nothing of ours.
    [export] = (folder / "model/export").iterdir()
    run(
        *(TOOLS / "saved_model_cli", "run", "--dir", export, "--outdir", tmp_path),
        *("--tag_set", "serve", "--signature_def", "serving_default"),
        *("--input_exprs", "examples=" + repr(records).replace(";", r"\x3b")),
    )
    assert np.load(tmp_path / "clicked.npy").ravel() == pytest.approx(trained, abs=1e-6)


def test_training_that_is_stopped_ends_with_the_same_weights(demo, train, tmp_path, monkeypatch):
    import tensorflow as tf

    undisturbed = train(copy_of(demo[0], tmp_path / "a"), epochs=1, save_every=100)
    save = tf.train.CheckpointManager.save

    def save_and_stop(manager):
        save(manager)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(tf.train.CheckpointManager, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train(copy_of(demo[0], tmp_path / "b"), epochs=1, save_every=100)
    resumed = train(tmp_path / "b", epochs=1, save_every=100)
    assert resumed.optimizer.iterations.numpy() == undisturbed.optimizer.iterations.numpy()
    for ours, theirs in zip(resumed.get_weights(), undisturbed.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_click_model_learns_on_two_devices_in_mixed_precision(demo, tmp_path):
    folder, best = demo
    output = run(
        sys.executable, "-c", TWO_DEVICES, EXAMPLES / "clicks.py", copy_of(folder, tmp_path)
    )
    assert auc_in(output) == pytest.approx(best, abs=0.02)


def test_the_sequence_model_learns_from_sequence_examples(demo):
    folder, _ = demo
    assert auc_in(run(sys.executable, EXAMPLES / "sequences.py", folder)) > 0.72
    assert shardmill.load(folder / "out/sequences").schema.record == "sequence_example"


def test_the_ranking_example_has_the_true_labels_and_nears_the_best_auc(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGS", str(tmp_path))
    example, words = EXAMPLES / "late_clicks", ["item_id", "clicked_items", "device", "brand"]
    run(sys.executable, example / "logs.py", tmp_path)
    run(TOOLS / "shardmill", "daily", example / "pipeline.yaml")
    run(TOOLS / "shardmill", "vocab", tmp_path / "dataset", *words, "tier")

    data, key = shardmill.load(tmp_path / "dataset"), ["request_id", "slot"]
    stored = pa.Table.from_batches(data.batches(1 << 16, features=key).to_arrow())
    stored, truth = (
        table.sort_by([(name, "ascending") for name in key])["clicked"].to_numpy()
        for table in (stored, pq.read_table(tmp_path / "truth"))
    )
    np.testing.assert_array_equal(stored, truth)

    printed = run(sys.executable, example / "train.py", tmp_path)
    best = float(re.search(r"best possible is (0\.\d+)", printed)[1])
    assert best - 0.03 < auc_in(printed) < best  # Only a leak could do better.

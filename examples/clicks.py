"""A click-through model on the demo's data. Stop it at any time: it goes on where it was.

shardmill demo
shardmill vocab shardmill-demo/out/clicks device tags viewed
python examples/clicks.py
tensorboard --logdir shardmill-demo/model/logs
"""

import argparse
from pathlib import Path

import keras
import tensorflow as tf

import shardmill

FEATURES = ["item_id", "position", "price", "device", "tags", "viewed"]


def build_model(data: shardmill.Dataset) -> keras.Model:
    inputs = data.keras_inputs(FEATURES)
    preprocessing = data.keras_preprocessing(FEATURES, hashed={"item_id": 20_000})
    parts = []
    for name, values in preprocessing(inputs).items():
        if name not in preprocessing.sizes:
            parts.append(keras.layers.Reshape([1])(values))
            continue
        vectors = keras.layers.Embedding(preprocessing.sizes[name], 8)(values)
        if data.schema.features[name].shape:  # A bag of values, padded with the id 0.
            is_value = keras.ops.cast(values[:, :, None] > 0, vectors.dtype)
            vectors = keras.ops.sum(vectors * is_value, axis=1)
        parts.append(vectors)
    hidden = keras.layers.Dense(32, "relu")(keras.layers.Concatenate()(parts))
    chance = keras.layers.Dense(1, "sigmoid", dtype="float32")(hidden)
    model = keras.Model(inputs, {"clicked": chance})
    metrics = {"clicked": keras.metrics.AUC(name="auc")}
    model.compile(keras.optimizers.Adam(0.003), {"clicked": "binary_crossentropy"}, metrics=metrics)
    model.optimizer.build(model.trainable_variables)
    return model


def train(folder: Path, epochs: int, save_every: int) -> keras.Model:
    data, home = shardmill.load(folder / "out/clicks"), folder / "model"
    strategy = tf.distribute.MirroredStrategy()  # All GPUs, or else the CPU.
    with strategy.scope():
        model = build_model(data)

    # `model.fit` does as well on one device; on several, it fails on text and ragged inputs.
    def on_all_devices(step_function):
        return tf.function(lambda b: strategy.run(step_function, [b]), reduce_retracing=True)

    train_step, test_step = map(on_all_devices, (model.train_step, model.test_step))

    # The reader's position is saved in the same file as the weights, so the two always agree.
    position = tf.Variable("")
    state = tf.train.Checkpoint(model=model, optimizer=model.optimizer, position=position)
    checkpoints = tf.train.CheckpointManager(state, home / "checkpoints", max_to_keep=2)
    checkpoints.restore_or_initialize()
    resume = position.numpy().decode() or None
    batches = data.select("train").batches(512, features=FEATURES, epochs=epochs, resume=resume)

    board = tf.summary.create_file_writer(str(home / "logs"))
    for step, batch in enumerate(strategy.experimental_distribute_dataset(batches.to_tf()), 1):
        train_step(batch)
        if step % save_every == 0 or step == len(batches):
            position.assign(batches.position(step))
            checkpoints.save()
            with board.as_default(model.optimizer.iterations.numpy()):
                for name, value in model.get_metrics_result().items():
                    tf.summary.scalar(name, value)
                    print(f"step {step} of {len(batches)}: {name} {value:.3f}")
            model.reset_metrics()

    model.reset_metrics()
    held_out = data.select("eval").to_tf(4096, mode="eval", features=FEATURES)
    for batch in strategy.experimental_distribute_dataset(held_out):
        test_step(batch)
    print(f"eval AUC: {model.get_metrics_result()['auc']:.3f}")
    version = home / f"export/{model.optimizer.iterations.numpy()}"
    data.export(model, version)
    print(f"exported to {version}")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default="shardmill-demo")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=200, metavar="STEPS")
    parser.add_argument("--mixed-precision", choices=["mixed_float16", "mixed_bfloat16"])
    arguments = parser.parse_args()
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(arguments.mixed_precision or "float32")
    train(arguments.folder, arguments.epochs, arguments.save_every)

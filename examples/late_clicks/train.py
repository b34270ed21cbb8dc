"""A ranking model on the dataset of pipeline.yaml, beside the best that any model could do.

export LOGS=$PWD/out/ranking
python examples/late_clicks/logs.py $LOGS
shardmill daily examples/late_clicks/pipeline.yaml
shardmill vocab $LOGS/dataset item_id clicked_items device brand tier
python examples/late_clicks/train.py $LOGS
"""

import argparse
from pathlib import Path

import keras
import pyarrow.parquet as pq

import shardmill

NUMBERS = ["slot", "score", "price", "is_liked", "item_rate", "user_rate", "user_idle"]
WORDS = ["device", "brand", "tier"]
FEATURES = [*NUMBERS, *WORDS, "item_id", "clicked_items"]


def build_model(data: shardmill.Dataset) -> keras.Model:
    inputs, preprocessing = data.keras_inputs(FEATURES), data.keras_preprocessing(FEATURES)
    prepared, sizes = preprocessing(inputs), preprocessing.sizes
    parts = [keras.layers.Reshape([1])(prepared[name]) for name in NUMBERS]
    parts += [keras.layers.Embedding(sizes[name], 4)(prepared[name]) for name in WORDS]

    # The item and the history have one vocabulary, so one table serves both.
    items, earlier = keras.layers.Embedding(sizes["item_id"], 4), prepared["clicked_items"]
    is_item = keras.ops.cast(earlier[:, :, None] > 0, "float32")
    parts += [items(prepared["item_id"]), keras.ops.sum(items(earlier) * is_item, axis=1)]

    hidden = keras.layers.Dense(32, "relu")(keras.layers.Concatenate()(parts))
    model = keras.Model(inputs, {"clicked": keras.layers.Dense(1, "sigmoid")(hidden)})
    metrics = {"clicked": keras.metrics.AUC(name="auc")}
    model.compile(keras.optimizers.Adam(0.003), {"clicked": "binary_crossentropy"}, metrics=metrics)
    return model


def train(folder: Path) -> None:
    data = shardmill.load(folder / "dataset")
    model = build_model(data)
    model.fit(data.select("train").to_tf(512, features=FEATURES), shuffle=False, verbose=2)
    held_out = data.select("eval").to_tf(4096, mode="eval", features=FEATURES)
    auc = model.evaluate(held_out, return_dict=True, verbose=0)["auc"]

    # The chances that logs.py drew the last day's clicks with.
    truth = pq.read_table(folder / f"truth/{data.days[-1]}")
    best = keras.metrics.AUC()(truth["clicked"].to_numpy(), truth["chance"].to_numpy())
    print(f"eval AUC: {auc:.3f}, where the best possible is {best:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    keras.utils.set_random_seed(0)
    train(parser.parse_args().folder)

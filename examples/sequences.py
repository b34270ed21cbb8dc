"""A recurrent model over what a user viewed, from the demo's logs stored as SequenceExamples.

shardmill demo
python examples/sequences.py
"""

import sys
import warnings
from pathlib import Path

import keras

import shardmill

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "shardmill-demo")
keras.utils.set_random_seed(0)
warnings.filterwarnings("ignore", "Layer 'gru'")  # It uses the mask, and passes none on.

# The same features in the other kind of record: each list becomes a feature list.
output = {"path": folder / "out/sequences", "record": "sequence_example"}
pipeline = shardmill.Pipeline.from_file(folder / "clicks.yaml").replace(output=output)
for day in shardmill.load(folder / "out/clicks").days:
    shardmill.build(pipeline, day)
data = shardmill.load(output["path"])

features = ["item_id", "viewed", "view_seconds"]
inputs = data.keras_inputs(features)
preprocessing = data.keras_preprocessing(features, hashed={"item_id": 20_000, "viewed": 1000})
prepared = preprocessing(inputs)
item, views = (
    keras.layers.Embedding(preprocessing.sizes[name], 8)(prepared[name])
    for name in ("item_id", "viewed")
)
steps = keras.layers.Concatenate()([views, prepared["view_seconds"][:, :, None]])
intent = keras.layers.GRU(16)(steps, mask=prepared["viewed"] > 0)
chance = keras.layers.Dense(1, "sigmoid")(keras.layers.Concatenate()([item, intent]))

model = keras.Model(inputs, {"clicked": chance})
metrics = {"clicked": keras.metrics.AUC(name="auc")}
model.compile(keras.optimizers.Adam(0.01), {"clicked": "binary_crossentropy"}, metrics=metrics)
model.fit(data.select("train").to_tf(512, features=features), epochs=2, shuffle=False, verbose=2)

held_out = data.select("eval").to_tf(4096, mode="eval", features=features)
print(f"eval AUC: {model.evaluate(held_out, return_dict=True, verbose=0)['auc']:.3f}")
data.export(model, folder / "sequence-model/1")

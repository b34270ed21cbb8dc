"""A Flyte workflow: build a day, and hand its train split to a training task.

flyte run --local jobs/flyte_workflow.py clicks --day 2026-01-01
"""

from pathlib import Path

import flyte
import tensorflow as tf
from flyte.io import Dir

import shardmill

PIPELINE = shardmill.Pipeline.from_file(Path(__file__).parents[1] / "conf/clicks.yaml")
COMPRESSION = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}[PIPELINE.output.compression]

# On a cluster, give it an `image` that has shardmill and the pipeline file.
environment = flyte.TaskEnvironment("clicks")


@environment.task(retries=2)
def ingest(day: str) -> Dir:
    """A split's folder holds only its shards."""
    shardmill.build(PIPELINE, day)
    data = shardmill.load(PIPELINE.output_path).select("train", start=day, end=day)
    return Dir.from_existing_remote(str(data.shards[0].folder))


@environment.task
def train(shards: Dir) -> dict[str, float]:
    files = sorted(map(str, Path(shards.download_sync()).iterdir()))
    records = tf.data.TFRecordDataset(files, COMPRESSION, num_parallel_reads=8)
    spec = PIPELINE.schema.only("position", "clicked").feature_spec()
    batches = records.batch(256).map(lambda batch: tf.io.parse_example(batch, spec))
    examples = batches.map(lambda batch: (batch["position"][:, None], batch["clicked"]))
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, activation="sigmoid")])
    model.compile("adam", "binary_crossentropy")
    loss = model.fit(examples, verbose=0).history["loss"][-1]
    return {"rows": float(sum(len(labels) for _, labels in examples)), "loss": float(loss)}


@environment.task
def clicks(day: str) -> dict[str, float]:
    return train(shards=ingest(day=day))

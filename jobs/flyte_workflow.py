"""A Flyte workflow: build a day, and hand its train split to a training task.

pyflyte run jobs/flyte_workflow.py clicks --day 2026-01-01
"""

from pathlib import Path
from typing import Annotated, TypeVar

import tensorflow as tf
from flytekit import task, workflow
from flytekit.extras.tensorflow.record import TFRecordDatasetConfig
from flytekit.types.directory import FlyteDirectory, TFRecordsDirectory

import shardmill

PIPELINE = shardmill.Pipeline.from_file(Path(__file__).parents[1] / "conf/clicks.yaml")
COMPRESSION = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}[PIPELINE.output.compression]

# Flyte gives both the same type. Returned as a TFRecordsDirectory, a value would have to be a
# list of Examples, which flytekit writes to one file each.
Shards = FlyteDirectory[TypeVar("TensorFlowRecord")]
Records = Annotated[
    TFRecordsDirectory, TFRecordDatasetConfig(compression_type=COMPRESSION, num_parallel_reads=8)
]


@task(retries=2)
def ingest(day: str) -> Shards:
    """flytekit reads every entry of the folder as records, and this one holds only shards."""
    shardmill.build(PIPELINE, day)
    data = shardmill.load(PIPELINE.output_path).select("train", start=day, end=day)
    return Shards(str(data.shards[0].folder))


@task
def train(records: Records) -> dict[str, float]:
    spec = PIPELINE.schema.only("position", "clicked").feature_spec()
    batches = records.batch(256).map(lambda batch: tf.io.parse_example(batch, spec))
    examples = batches.map(lambda batch: (batch["position"][:, None], batch["clicked"]))
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, activation="sigmoid")])
    model.compile("adam", "binary_crossentropy")
    loss = model.fit(examples, verbose=0).history["loss"][-1]
    return {"rows": float(sum(len(labels) for _, labels in examples)), "loss": float(loss)}


@workflow
def clicks(day: str) -> dict[str, float]:
    return train(records=ingest(day=day))

"""One process of a tf.distribute job. It prints what each way to feed it gave its replicas."""

import json
import os
import sys

import keras
import tensorflow as tf

import shardmill

BATCH = 50

if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    worker = (strategy.cluster_resolver.task_id, 2)
else:
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy, worker = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), (0, 1)
data = shardmill.load(sys.argv[1])
with strategy.scope():
    weight = tf.Variable(0.0)
    optimizer = keras.optimizers.SGD(0.2)
    optimizer.build([weight])


def learn_the_click_rate(features, labels):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((tf.cast(labels["click"], tf.float32) - weight) ** 2) / (2 * BATCH)
    optimizer.apply([tape.gradient(loss, weight)], [weight])
    return features["id"]


@tf.function(reduce_retracing=True)
def step(batch):
    return strategy.experimental_local_results(strategy.run(learn_the_click_rate, batch))


def ids_by_step(batches):
    return [tf.concat(step(batch), 0).numpy().tolist() for batch in batches]


def own_share(context):
    share = (context.input_pipeline_id, context.num_input_pipelines)
    return data.to_tf(BATCH, worker=share, equal_steps=True)


feeds = {
    "function": strategy.distribute_datasets_from_function(own_share),
    "share": strategy.experimental_distribute_dataset(
        data.to_tf(BATCH, worker=worker, equal_steps=True)
    ),
    "whole": strategy.experimental_distribute_dataset(data.to_tf(2 * BATCH)),
}
report = {"ids": {name: ids_by_step(batches) for name, batches in feeds.items()}}
report["weight"] = float(weight.numpy())

if worker[1] == 1:
    with strategy.scope():
        inputs = data.keras_inputs(["id"])
        scaled = data.keras_preprocessing(["id"])(inputs)["id"][:, None]
        model = keras.Model(inputs, {"click": keras.layers.Dense(1)(scaled)})
        model.compile("sgd", {"click": "mse"})
    model.fit(data.to_tf(2 * BATCH, features=["id"]), epochs=2, shuffle=False, verbose=0)
    report["fit_steps"] = int(model.optimizer.iterations.numpy())
print(json.dumps(report))

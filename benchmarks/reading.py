"""Reading shards for training: our readers beside the usual ways, on the same records."""

import argparse
import itertools
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import clicks
import shardmill
from timing import race, show

BATCH, IMAGE_BATCH = 4096, 32
ROUNDS = 3
ONE_BY_ONE = 10
"""Readers that take one record at a time get this fraction of the rows, and are scaled up."""


def build(folder: Path, name: str, **output: object) -> shardmill.Dataset:
    output = {"path": folder / name, "shards": clicks.FILES, "writer": "native"} | output
    shardmill.build(
        shardmill.Pipeline(source=folder / "logs", features=clicks.FEATURES, output=output)
    )
    return shardmill.load(folder / name)


def drain(batches) -> None:
    for _ in batches:
        pass


def build_images(folder: Path, rows: int) -> shardmill.Dataset:
    random = np.random.default_rng(0)
    table = pa.table({"image": [random.bytes(100_000) for _ in range(rows)]})
    clicks.save(table, folder / "images.parquet")
    keys = {"source": folder / "images.parquet", "output": folder / "images"}
    shardmill.build(shardmill.Pipeline(features={"image": "bytes"}, **keys))
    return shardmill.load(folder / "images")


def tensorflow_cases(
    data: shardmill.Dataset, packed: shardmill.Dataset, images: shardmill.Dataset
) -> None:
    import tensorflow as tf

    spec, auto = data.schema.feature_spec(), tf.data.AUTOTUNE

    def parsed(records, size=BATCH, spec=spec):
        batches = records.batch(size)
        return batches.map(lambda b: tf.io.parse_example(b, spec), auto).prefetch(auto)

    records = tf.data.TFRecordDataset(data.files())
    interleaved = tf.data.TFRecordDataset(data.files(), num_parallel_reads=auto)
    singles = records.take(len(data) // ONE_BY_ONE).map(
        lambda record: tf.io.parse_single_example(record, spec), auto
    )
    datasets = {
        "per record": singles.ragged_batch(BATCH).prefetch(auto),
        "shuffled baseline": parsed(interleaved.shuffle(10_000)),
        "best by hand": parsed(records),
        "to_tf, shuffled": data.to_tf(BATCH),
        "to_tf, unshuffled": data.to_tf(BATCH, shuffle=False),
        "to_tf, packed, shuffled": packed.to_tf(BATCH),
    }
    of_images = {
        "images by hand": parsed(
            tf.data.TFRecordDataset(images.files()), IMAGE_BATCH, images.schema.feature_spec()
        ),
        "to_tf, images": images.to_tf(IMAGE_BATCH, shuffle=False),
    }
    steps = dict.fromkeys(datasets, -(-len(data) // BATCH))
    steps |= dict.fromkeys(of_images, -(-len(images) // IMAGE_BATCH))
    datasets |= of_images
    steps["per record"] = -(-(len(data) // ONE_BY_ONE) // BATCH)
    # Closing an iterator waits for TensorFlow's tuning thread to wake, for up to as long as the
    # reading took. So the clock stops at the last batch, and the iterators are closed afterwards.
    iterators = []

    def read(name: str, count: int) -> None:
        iterators.append(iter(datasets[name]))
        drain(itertools.islice(iterators[-1], count))

    for name in datasets:
        read(name, 1)
    seconds = race({name: partial(read, name, steps[name]) for name in datasets}, ROUNDS)
    seconds["per record"] *= ONE_BY_ONE
    for case, baseline, *ours in [
        ("tf.data, per record", "per record", "to_tf, shuffled"),
        ("tf.data, shuffled", "shuffled baseline", "to_tf, shuffled"),
        ("tf.data, best by hand", "best by hand", "to_tf, unshuffled", "to_tf, packed, shuffled"),
        ("tf.data, images", *of_images),
    ]:
        show(case, {name: seconds[name] for name in (baseline, *ours)}, baseline)


def read_with_package(paths: list[str], count: int) -> None:
    from tfrecord.reader import tfrecord_loader

    rows = itertools.chain.from_iterable(tfrecord_loader(path, None) for path in paths)
    drain(itertools.islice(rows, count))


def numpy_cases(data: shardmill.Dataset, packed: shardmill.Dataset) -> None:
    # The package and TensorFlow define the same protobuf messages, so one process cannot hold both.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def package(rows: int = len(data) // ONE_BY_ONE) -> None:
            process.submit(read_with_package, data.files(), rows).result()

        package(1)
        drain(itertools.islice(packed.batches(BATCH), 1))
        runners = {
            "tfrecord package": package,
            "batches": lambda: drain(data.batches(BATCH)),
            "batches, packed": lambda: drain(packed.batches(BATCH)),
        }
        seconds = race(runners, ROUNDS)
    seconds["tfrecord package"] *= ONE_BY_ONE
    show("NumPy", seconds, "tfrecord package")


def main(rows: int) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "logs").mkdir()
        for number in range(clicks.FILES):
            events = clicks.events(rows // clicks.FILES, number)
            clicks.save(events, folder / f"logs/{number}.parquet")
        data, packed = build(folder, "plain"), build(folder, "packed", rows_per_record=256)
        numpy_cases(data, packed)
        tensorflow_cases(data, packed, build_images(folder, rows // 300))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    main(parser.parse_args().rows)

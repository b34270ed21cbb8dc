"""One epoch of click events with every text as an id: `ids=` beside ops in a tf.data pipeline."""

import itertools
import os
from collections import deque
from functools import partial

import clicks
import shardmill
from shardmill.engines.choice import LazySpark
from shardmill.ingest.vocab import build_vocabularies
from workbench import FOLDER, Workbench
from writing import Runners

BATCH, BINS = 4096, 100_000
LOOKED_UP = [*clicks.STRINGS, "tags"]
LAYOUTS = {"plain": {}, "packed": {"rows_per_record": 256}}
# Closing an iterator waits for TensorFlow's tuning thread to wake, so none is closed on the clock.
_iterators = []


def _datasets(bench: Workbench) -> dict[str, shardmill.Dataset]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    paths = {name: FOLDER / f"ids-{name}-{bench.rows}" for name in LAYOUTS}
    for name, path in paths.items():
        if not (path / "vocabularies").exists():
            output = {"path": path, "shards": clicks.FILES} | LAYOUTS[name]
            bench.on_both(bench.click_files(".parquet"), output=output)["local"]()
            build_vocabularies(shardmill.load(path), LazySpark(), LOOKED_UP)
    return {name: shardmill.load(path) for name, path in paths.items()}


def _runners(datasets: dict[str, shardmill.Dataset], ids: dict, by_hand: dict) -> Runners:
    """The baseline is that of reading.py, which neither shuffles nor checks, with `by_hand`."""
    import tensorflow as tf

    plain, auto = datasets["plain"], tf.data.AUTOTUNE
    spec, steps = plain.schema.feature_spec(), len(plain.batches(BATCH))

    def parse(records):
        parsed = tf.io.parse_example(records, spec)
        return parsed | {n: tf.ragged.map_flat_values(op, parsed[n]) for n, op in by_hand.items()}

    def read(dataset, count: int = steps) -> None:
        _iterators.append(iter(dataset))
        deque(itertools.islice(_iterators[-1], count), maxlen=0)

    records = tf.data.TFRecordDataset(plain.files())
    readers = {"best by hand": records.batch(BATCH).map(parse, auto).prefetch(auto)}
    readers |= {f"to_tf, {name}": data.to_tf(BATCH, ids=ids) for name, data in datasets.items()}
    for dataset in readers.values():
        read(dataset, 1)
    return {name: partial(read, dataset) for name, dataset in readers.items()}


def hashed_ids(bench: Workbench) -> Runners:
    datasets, names = _datasets(bench), ["id", *LOOKED_UP]
    import tensorflow as tf

    hashing = partial(tf.strings.to_hash_bucket_fast, num_buckets=BINS)
    return _runners(datasets, dict.fromkeys(names, BINS), dict.fromkeys(names, hashing))


def vocabulary_ids(bench: Workbench) -> Runners:
    datasets = _datasets(bench)
    import tensorflow as tf

    by_hand = {"id": partial(tf.strings.to_hash_bucket_fast, num_buckets=BINS)}
    for name, values in datasets["plain"].vocabularies().items():
        pairs = tf.lookup.KeyValueTensorInitializer(values, tf.range(len(values), dtype=tf.int64))
        by_hand[name] = tf.lookup.StaticHashTable(pairs, -1).lookup
    return _runners(datasets, {"id": BINS} | dict.fromkeys(LOOKED_UP, "vocabulary"), by_hand)


CASES = [hashed_ids, vocabulary_ids]

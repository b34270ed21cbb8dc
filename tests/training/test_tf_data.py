import subprocess
import sys

import pytest

from support.batches import ids, ids_by_batch


@pytest.mark.parametrize("size", [7, 300])
def test_tensorflow_gets_the_batches_that_numpy_gets(data, size, small_windows):
    options = {"seed": 3, "epochs": 2, "worker": (1, 2)}
    dataset = data.to_tf(size, **options)
    read = ids_by_batch(dataset)
    assert read == ids_by_batch(data.batches(size, **options))
    assert len(dataset) == len(read)


def test_each_iteration_is_a_new_epoch_as_keras_fit_needs(plain):
    dataset = plain.to_tf(100)
    assert ids(dataset) + ids(dataset) == ids(plain.batches(100, epochs=2))


def test_tensorflow_resumes_in_mid_epoch(data):
    batches = data.batches(100, epochs=2)
    seen = ids(batches.to_tf().take(13))
    rest = ids(data.to_tf(100, epochs=2, resume=batches.position(13)))
    assert seen + rest == ids(data.batches(100, epochs=2))


def test_endless_epochs_have_an_infinite_cardinality(plain):
    import tensorflow as tf

    dataset = plain.to_tf(500, epochs=None)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert len(ids(dataset.take(6))) == 2002


def test_dropping_the_remainder_makes_the_batch_size_static(data):
    dataset = data.to_tf(300, drop_remainder=True, lists="padded")
    features, labels = dataset.element_spec
    assert (features["tags"].shape.as_list(), labels["click"].shape) == ([300, None], [300])
    assert len(set(ids(dataset))) == 900


def test_the_arguments_of_tfrecord_dataset_are_taken(plain):
    import tensorflow as tf

    for reads in (None, 2, tf.data.AUTOTUNE):
        dataset = plain.to_tf(500, buffer_size=1024, num_parallel_reads=reads, name="clicks")
        assert ids(dataset) == ids(plain.batches(500))
    assert b"clicks" in dataset._as_serialized_graph().numpy()


def test_python_exits_while_an_iterator_is_still_prefetching(numbered):
    script = (
        "import sys, shardmill;"
        "batches = iter(shardmill.load(sys.argv[1]).to_tf(4096, epochs=None)); next(batches)"
    )
    command = [sys.executable, "-c", script, str(numbered(20_000).store.root)]
    assert subprocess.run(command, timeout=90).returncode == 0

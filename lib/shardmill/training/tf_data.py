"""A plan as a tf.data.Dataset."""

import atexit
import inspect
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any
from weakref import WeakSet

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.training.groups import THREADS, GroupDecoder
from shardmill.training.plan import Plan
from shardmill.training.roles import Roles
from shardmill.training.tensors import TensorPacker, laid_out

# None of our code branches on a tensor, so AutoGraph would only slow the start.
_plain: Callable[[Callable[..., Any]], Any] = tf.autograph.experimental.do_not_convert
_PAUSE_SECONDS, _MOST_PAUSES, _IDLE_SHARE = 0.25, 120, 0.01
_generators: WeakSet[Generator[Any]] = WeakSet()


def to_tf(plan: Plan, roles: Roles, decode: GroupDecoder) -> tf.data.Dataset:
    options, packer = plan.options, TensorPacker(roles.schema, roles.presence)

    def pack(rows: pa.RecordBatch, bounds: list[int]) -> list[tuple[Any, ...]]:
        size = plan.steps_per_call
        parts = (bounds[first : first + size + 1] for first in range(0, len(bounds) - 1, size))
        return [(packer.pack(rows[at[0] : at[-1]]), np.subtract(at, at[0])) for at in parts]

    def calls() -> Generator[tuple[Any, ...]]:
        generator = (call for group in decode(plan.begin_pass(), pack) for call in group)
        _generators.add(generator)
        return generator

    @_plain
    def whole(packed: Any, _: Any) -> Any:
        return finish(packer.unpack(packed))

    @_plain
    def cut(packed: Any, bounds: Any) -> tf.data.Dataset:
        columns = packer.unpack(packed)
        return tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:])).map(
            _plain(lambda start, end: finish({n: rows[start:end] for n, rows in columns.items()}))
        )

    def finish(columns: Mapping[str, Any]) -> Any:
        size = options.batch_size if options.drop_remainder else None
        return roles.arrange(laid_out(columns, roles.schema, options.lists, size), tf.where)

    signature = (packer.signature, tf.TensorSpec([None], tf.int64))
    dataset = tf.data.Dataset.from_generator(calls, output_signature=signature).prefetch(2)
    length = tf.data.INFINITE_CARDINALITY if plan.length is None else plan.length
    counted = tf.data.experimental.assert_cardinality(length)
    if plan.steps_per_call > 1:
        dataset = dataset.flat_map(cut).apply(counted).prefetch(2)
    else:  # Every stage after this one would walk through all strings, to count their bytes.
        dataset = dataset.apply(counted).map(whole, THREADS + 1, deterministic=True)
    # tf.distribute must not divide a worker's share again. It has no files to divide, either.
    settings, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    is_share = options.worker[1] > 1
    settings.experimental_distribute.auto_shard_policy = policies.OFF if is_share else policies.DATA
    return dataset.with_options(settings, name=options.name)


@atexit.register
def _wait_for_prefetching() -> None:
    """Let TensorFlow's threads fill their buffers, after which they call Python no more.

    A thread that calls into Python while it shuts down never returns, and the iterator that owns
    the thread would wait for it for ever.
    """
    for _ in range(_MOST_PAUSES if _generators else 0):
        before = time.process_time()
        time.sleep(_PAUSE_SECONDS)
        is_idle = time.process_time() - before < _PAUSE_SECONDS * _IDLE_SHARE
        states = set(map(inspect.getgeneratorstate, _generators))
        if not states or (is_idle and inspect.GEN_RUNNING not in states):
            return

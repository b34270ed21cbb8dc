"""A plan as a tf.data.Dataset."""

from collections.abc import Callable, Generator, Mapping
from typing import Any

import tensorflow as tf

from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema
from shardmill.training.crossing import Crossing
from shardmill.training.decoding import THREADS, Decoding
from shardmill.training.options import Lists
from shardmill.training.plan import Plan
from shardmill.training.roles import Roles
from shardmill.training.settling import watched

# None of our code branches on a tensor, so AutoGraph would only slow the start.
_plain: Callable[[Callable[..., Any]], Any] = tf.autograph.experimental.do_not_convert


def to_tf(plan: Plan, roles: Roles, decoding: Decoding) -> tf.data.Dataset:
    options, crossing = plan.options, Crossing(roles.schema)

    def groups() -> Generator[tuple[Any, ...]]:
        return watched(decoding(plan.begin_pass(), lambda rows, at: (crossing.pack(rows), at)))

    @_plain
    def whole(packed: Any, _: Any) -> Any:
        return finish(crossing.unpack(packed))

    @_plain
    def cut(packed: Any, bounds: Any) -> tf.data.Dataset:
        columns = crossing.unpack(packed)
        return tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:])).map(
            _plain(lambda start, end: finish({n: rows[start:end] for n, rows in columns.items()}))
        )

    def finish(columns: Mapping[str, Any]) -> Any:
        size = options.batch_size if options.drop_remainder else None
        return roles.arrange(laid_out(columns, roles.schema, options.lists, size), tf.where)

    signature = (crossing.signature, tf.TensorSpec([None], tf.int64))
    dataset = tf.data.Dataset.from_generator(groups, output_signature=signature).prefetch(2)
    length = tf.data.INFINITE_CARDINALITY if plan.length is None else plan.length
    counted = tf.data.experimental.assert_cardinality(length)
    if plan.steps_per_group > 1:
        dataset = dataset.flat_map(cut).apply(counted).prefetch(2)
    else:  # Every stage after this one would walk through all strings, to count their bytes.
        dataset = dataset.apply(counted).map(whole, THREADS + 1, deterministic=True)
    # tf.distribute must not divide a worker's share again. It has no files to divide, either.
    settings, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    is_share = options.worker[1] > 1
    settings.experimental_distribute.auto_shard_policy = policies.OFF if is_share else policies.DATA
    return dataset.with_options(settings, name=options.name)


def laid_out(
    columns: Mapping[str, Any], schema: Schema, lists: Lists, rows: int | None = None
) -> dict[str, Any]:
    """Parsed columns with their lists in the form asked for, and every known size declared."""
    return {
        name: _laid_out(columns[name], feature, lists, rows)
        for name, feature in schema.features.items()
    }


def _laid_out(column: Any, feature: Feature, lists: Lists, rows: int | None) -> Any:
    if feature.is_ragged and lists != "padded":
        return column.to_sparse() if lists == "sparse" else column
    if feature.is_ragged:
        least = [0, feature.max_length or 0, *(size or 0 for size in feature.shape[1:])]
        shape = tf.maximum(column.bounding_shape(), least)
        filler = tf.constant(feature.dtype.type(feature.filler), column.dtype)
        column = column.to_tensor(filler, shape=shape)
    return tf.ensure_shape(column, [rows, *feature.shape])

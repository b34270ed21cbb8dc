"""A plan as a tf.data.Dataset: we read, check and batch the records, and TensorFlow parses them."""

from collections.abc import Generator, Mapping
from typing import Any

import tensorflow as tf

from shardmill.schema.feature import Feature
from shardmill.schema.schema import Schema
from shardmill.schema.spec import build_parser
from shardmill.training.options import Lists
from shardmill.training.plan import Plan
from shardmill.training.roles import Roles
from shardmill.training.settling import watched

_NUMBERS = tf.TensorSpec([None], tf.int64)
_GROUP = (tf.TensorSpec([], tf.string), *[_NUMBERS] * 4)


def to_tf(plan: Plan, roles: Roles, in_every_day: set[str]) -> tf.data.Dataset:
    options, parse_records = plan.options, build_parser(roles.schema, in_every_day)

    def groups() -> Generator[tuple[Any, ...], None, None]:
        # One long string crosses into TensorFlow many times faster than many short ones.
        for records, bounds in plan.begin_pass():
            data, starts, ends = records.spans
            is_whole = records.held.sum() == bounds[-1]
            rows = starts[:0] if is_whole else records.row_numbers()
            yield data.base, starts, ends - starts, rows, bounds

    def parse(data: Any, starts: Any, sizes: Any, rows: Any, bounds: Any) -> Any:
        columns = parse_records(tf.strings.substr(data, starts, sizes))
        if plan.rows_per_record > 1:
            columns = _only_rows(columns, rows)
        return finish(columns) if plan.steps_per_group == 1 else (columns, bounds)

    def cut(columns: Mapping[str, Any], bounds: Any) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:])).map(
            lambda start, end: finish({name: rows[start:end] for name, rows in columns.items()})
        )

    def finish(columns: Mapping[str, Any]) -> Any:
        size = options.batch_size if options.drop_remainder else None
        return roles.arrange(laid_out(columns, roles.schema, options.lists, size), tf.where)

    dataset = tf.data.Dataset.from_generator(lambda: watched(groups()), output_signature=_GROUP)
    dataset = dataset.prefetch(2).map(
        parse, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True
    )
    if plan.steps_per_group > 1:
        dataset = dataset.flat_map(cut)
    length = tf.data.INFINITE_CARDINALITY if plan.length is None else plan.length
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(length)).prefetch(2)
    # tf.distribute must not divide a worker's share again. It has no files to divide, either.
    settings, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    is_share = options.worker[1] > 1
    settings.experimental_distribute.auto_shard_policy = policies.OFF if is_share else policies.DATA
    return dataset.with_options(settings, name=options.name)


def _only_rows(columns: Mapping[str, Any], rows: Any) -> Any:
    """With no `rows`, all are wanted, and copying them would be a waste."""

    def gathered() -> dict[str, Any]:
        return {name: tf.gather(column, rows) for name, column in columns.items()}

    return tf.cond(tf.size(rows) > 0, gathered, lambda: dict(columns))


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

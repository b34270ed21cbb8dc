"""The TensorFlow parser of a schema's records, as a live function or as stand-alone Python."""

import inspect
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardmill.errors import PipelineError
from shardmill.schema.feature import missing_rows_key
from shardmill.schema.schema import ROW_COUNT, Schema
from shardmill.schema.spec import build_spec, tensorflow


def build_parser(schema: Schema, presence: Mapping[str, str] = {}) -> Any:
    """A function from a batch of serialized records to a dict of tensors.

    `presence` names a further tensor for some nullable features.
    """
    tf = tensorflow()
    context, sequence, tensors = build_spec(tf, schema.as_stored.features, schema.in_sequence)

    def parse(records: Any) -> Any:
        parsed = parse_records(tf, records, context, sequence, tensors)
        if schema.rows_per_record > 1:
            return unpack_rows(tf, parsed, parsed[ROW_COUNT], _packed(schema), presence)
        return parsed | parse_presence(tf, records, context, presence)

    return parse


def python_source(schema: Schema) -> str:
    """A module that defines the spec and `parse(records)`, and needs only TensorFlow."""
    names = ("FEATURE_SPEC", "SEQUENCE_SPEC", "TENSORS")
    specs = build_spec(_Source("tf"), schema.as_stored.features, schema.in_sequence)
    tables = dict(zip(names, specs, strict=True))
    functions = [inspect.getsource(parse_records)]
    arguments, presence = "records", "{}"
    with suppress(PipelineError):  # Without presence, the parser is still of use.
        if keys := schema.presence_keys(schema.features):
            tables["PRESENCE"] = keys
            arguments, presence = "records, presence=False", "PRESENCE if presence else {}"
    result = "parsed"
    if schema.rows_per_record > 1:
        tables["PACKED"] = _packed(schema)
        functions.append(inspect.getsource(unpack_rows))
        result = f"unpack_rows(tf, parsed, parsed[{ROW_COUNT!r}], PACKED, {presence})"
    elif "PRESENCE" in tables:
        functions.append(inspect.getsource(parse_presence))
        result = f"parsed | parse_presence(tf, records, FEATURE_SPEC, {presence})"
    functions.append(
        f"def parse({arguments}):\n"
        f"    parsed = parse_records(tf, records, {', '.join(names)})\n"
        f"    return {result}"
    )
    constants = [
        '"""Made by `shardmill spec`. Use: dataset.batch(n).map(parse)."""\n',
        "from typing import Any\n\nimport tensorflow as tf\n",
        *(f"{name} = {_table_text(table)}" for name, table in tables.items()),
        f"LABELS = {schema.names('label')!r}",
        f"WEIGHTS = {schema.names('weight')!r}\n",
    ]
    return "\n\n".join(["\n".join(constants), *functions])


class _Source:
    """Stands in for a module. Its attributes, and calls of them, are their own source text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __getattr__(self, name: str) -> _Source:
        return _Source(f"{self}.{name}")

    def __call__(self, *values: Any, **keys: Any) -> _Source:
        named = (f"{key}={_text(value)}" for key, value in keys.items())
        return _Source(f"{self}({', '.join([*map(_text, values), *named])})")

    def __repr__(self) -> str:
        return self._text


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)


def _table_text(table: dict[str, Any]) -> str:
    lines = "".join(f"    {key!r}: {_text(entry)},\n" for key, entry in table.items())
    return f"{{\n{lines}}}" if table else "{}"


def _packed(schema: Schema) -> dict[str, Any]:
    """Each feature's shape and default, whether records may lack it, and the key of its nulls."""
    return {
        name: (
            list(feature.shape),
            None if default is None else default.tolist(),
            not feature.is_required,
            missing_rows_key(name) if feature.nullable else None,
        )
        for name, feature in schema.features.items()
        for default in [feature.tensor_default]
    }


# `shardmill spec` prints the next three functions, so they use only their arguments.
def parse_records(tf: Any, records: Any, context: Any, sequence: Any, tensors: Any) -> Any:
    """Parse a batch of serialized records into a dict of tensors with the declared shapes."""
    if sequence:
        parsed, steps, _ = tf.io.parse_sequence_example(records, context, sequence)
        parsed.update(steps)
    else:
        parsed = tf.io.parse_example(records, context)
    for name, (dtype, shape) in tensors.items():
        stored, rows = parsed[name], [-1, *shape[1:]]
        if name in sequence:  # TensorFlow parses every step as a list of free length.
            parsed[name] = stored.with_values(tf.reshape(stored.flat_values, rows))
            continue
        values = tf.io.decode_raw(tf.strings.reduce_join(stored), dtype)
        if None in shape:
            row_bytes = dtype.size * tf.TensorShape(shape[1:]).num_elements()
            lengths = tf.cast(tf.strings.length(stored) // row_bytes, tf.int64)
            parsed[name] = tf.RaggedTensor.from_row_lengths(tf.reshape(values, rows), lengths)
        else:
            parsed[name] = tf.reshape(values, [-1, *shape])
    return parsed


def parse_presence(tf: Any, records: Any, context: Any, presence: Any) -> Any:
    """Which records have each feature that `presence` names, under the key that it gives."""
    if not presence:
        return {}
    spec = {name: tf.io.RaggedFeature(context[name].dtype) for name in presence}
    lists = tf.io.parse_example(records, spec)
    return {key: lists[name].row_lengths() > 0 for name, key in presence.items()}


def unpack_rows(tf: Any, parsed: Any, counts: Any, features: Any, presence: Any) -> Any:
    """Turn a batch of packed records, which hold `counts` rows, into one batch of those rows."""

    def given_rows(name: str) -> Any:
        """1 for each row with a value. Records from before the feature was added have none."""
        given = tf.repeat(tf.cast(parsed[name].row_lengths() > 0, tf.int64), counts)
        if (nulls := features[name][-1]) is None:
            return given
        firsts = tf.repeat(tf.cumsum(counts, exclusive=True), parsed[nulls].row_lengths())
        rows = firsts + parsed[nulls].values
        return tf.tensor_scatter_nd_update(given, rows[:, None], tf.zeros_like(rows))

    def unpack(name: str) -> Any:
        lists, (shape, default, may_be_absent, _) = parsed[name], features[name]
        rows = lists.values if None in shape else tf.reshape(lists.flat_values, [-1, *shape])
        if not may_be_absent:
            return rows
        if None in shape:
            filler = tf.RaggedTensor.from_row_lengths(rows.values[:0], tf.zeros(1, tf.int64))
        else:
            filler = tf.constant([default], rows.dtype)

        def filled() -> Any:
            given = given_rows(name)
            return tf.gather(tf.concat([filler, rows], 0), tf.cumsum(given) * given)

        return tf.cond(lists.row_splits[-1] < tf.reduce_sum(counts), filled, lambda: rows)

    present = {key: given_rows(name) > 0 for name, key in presence.items()}
    return {name: unpack(name) for name in features} | present

"""The TensorFlow parser of a schema's records, as a live function or as stand-alone Python."""

import inspect
import math
from functools import partial
from typing import Any

from shardmill.schema.schema import ROW_COUNT, Schema
from shardmill.schema.spec import build_spec, tensorflow


def build_parser(schema: Schema) -> Any:
    """A function from a batch of serialized records to a dict of tensors."""
    tf = tensorflow()
    context, sequence, tensors = build_spec(tf, schema.as_stored.features, schema.in_sequence)
    parse = partial(parse_records, tf, context=context, sequence=sequence, tensors=tensors)
    if schema.rows_per_record == 1:
        return parse

    def parse_packed(records: Any) -> Any:
        parsed = parse(records)
        return unpack_rows(tf, parsed, parsed[ROW_COUNT], _packed(schema))

    return parse_packed


def python_source(schema: Schema) -> str:
    """A module that defines the spec and `parse(records)`, and needs only TensorFlow."""
    names = ("FEATURE_SPEC", "SEQUENCE_SPEC", "TENSORS")
    specs = build_spec(_Source("tf"), schema.as_stored.features, schema.in_sequence)
    tables = dict(zip(names, specs, strict=True))
    functions = [inspect.getsource(parse_records)]
    body = f"return parse_records(tf, records, {', '.join(names)})"
    if schema.rows_per_record > 1:
        tables["PACKED"] = _packed(schema)
        functions.append(inspect.getsource(unpack_rows))
        body = body.replace("return", "parsed =")
        body += f"\n    return unpack_rows(tf, parsed, parsed[{ROW_COUNT!r}], PACKED)"
    constants = [
        '"""Made by `shardmill spec`. Use: dataset.batch(n).map(parse)."""\n',
        "from typing import Any\n\nimport tensorflow as tf\n",
        *(f"{name} = {_table_text(table)}" for name, table in tables.items()),
        f"LABELS = {schema.names('label')!r}",
        f"WEIGHTS = {schema.names('weight')!r}\n",
    ]
    return "\n\n".join(["\n".join(constants), *functions, f"def parse(records):\n    {body}"])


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
    """Each feature's shape and default, and whether some records may lack it."""
    return {
        name: (
            list(feature.shape),
            None if default is None else default.tolist(),
            not feature.is_required,
        )
        for name, feature in schema.features.items()
        for default in [feature.default_array]
    }


# `shardmill spec` prints the next two functions, so they use only their arguments.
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


def unpack_rows(tf: Any, parsed: Any, counts: Any, features: Any) -> Any:
    """Turn a batch of packed records, which hold `counts` rows, into one batch of those rows."""

    def unpack(lists: Any, shape: Any, default: Any, may_be_absent: bool) -> Any:
        rows = lists.values if None in shape else tf.reshape(lists.flat_values, [-1, *shape])
        if not may_be_absent:
            return rows
        if None in shape:
            filler = tf.RaggedTensor.from_row_lengths(rows.values[:0], tf.zeros(1, tf.int64))
        else:
            filler = tf.constant([default], rows.dtype)

        def filled() -> Any:  # Records from before the feature was added lack it.
            given = tf.repeat(tf.cast(lists.row_lengths() > 0, tf.int64), counts)
            return tf.gather(tf.concat([filler, rows], 0), tf.cumsum(given) * given)

        return tf.cond(lists.row_splits[-1] < tf.reduce_sum(counts), filled, lambda: rows)

    return {name: unpack(parsed[name], *facts) for name, facts in features.items()}

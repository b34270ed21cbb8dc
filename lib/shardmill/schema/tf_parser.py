"""The TensorFlow parser. `shardmill spec` prints this function, so it uses only its arguments."""

from typing import Any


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

"""TFRecord files that TensorFlow itself writes and reads."""

from pathlib import Path

import tensorflow as tf


def feature(values):
    if values is None:
        return tf.train.Feature()
    values = values if isinstance(values, list) else [values]
    if values and isinstance(values[0], int):
        return tf.train.Feature(int64_list={"value": values})
    if values and isinstance(values[0], float):
        return tf.train.Feature(float_list={"value": values})
    texts = [value.encode() if isinstance(value, str) else value for value in values]
    return tf.train.Feature(bytes_list={"value": texts})


def example(steps=None, **context):
    """`steps` has the feature lists."""
    lists = {key: {"feature": list(map(feature, values))} for key, values in (steps or {}).items()}
    features = {"feature": {key: feature(values) for key, values in context.items()}}
    if steps is None:
        return tf.train.Example(features=features).SerializeToString()
    record = tf.train.SequenceExample(context=features, feature_lists={"feature_list": lists})
    return record.SerializeToString()


def write(path, records, codec=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), codec) as writer:
        for record in records:
            writer.write(record)
    return path


def read(pattern, codec=""):
    files = sorted(tf.io.gfile.glob(str(pattern)))
    assert files, f"nothing matches {pattern}"
    return list(tf.data.TFRecordDataset(files, codec).as_numpy_iterator())


def parse_with(source, records):
    """By the text of a printed spec."""
    module = {}
    exec(source, module)
    parsed = module["parse"](tf.constant(records))
    return {
        name: values.to_list() if isinstance(values, tf.RaggedTensor) else values.numpy().tolist()
        for name, values in parsed.items()
    }


def snapshot(folder):
    paths = Path(folder).rglob("*")
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}

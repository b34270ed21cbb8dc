import pyarrow as pa
import tensorflow as tf
from hypothesis import given, settings

from shardmill import Schema
from shardmill.kernels.arrays import Strings
from shardmill.records.assemble import encode
from shardmill.records.decode import Decoder
from shardmill.schema.tf_parser import build_parser, python_source
from support.strategies import (
    as_in_tensors,
    comparable,
    rows_of_tensors,
    schemas_with_rows,
    to_columns,
    with_defaults,
)


@given(schemas_with_rows())
@settings(max_examples=200)
def test_tensorflow_parses_our_records_to_the_values_that_went_in(case):
    schema, rows = case
    records = encode(schema, to_columns(schema, rows)).to_pylist()
    parsed = build_parser(schema, schema.presence_keys(schema.features))(tf.constant(records))
    assert comparable(rows_of_tensors(parsed)) == comparable(as_in_tensors(schema, rows, True))


@given(schemas_with_rows())
@settings(max_examples=40)
def test_the_printed_spec_parses_as_the_live_one_does(case):
    schema, rows = case
    module = {}
    exec(python_source(schema), module)
    records = tf.constant(encode(schema, to_columns(schema, rows)).to_pylist())
    for keys in [{}, {"presence": True}] if schema.nullable else [{}]:
        parsed = rows_of_tensors(module["parse"](records, **keys))
        assert comparable(parsed) == comparable(as_in_tensors(schema, rows, **keys))


@given(schemas_with_rows())
@settings(max_examples=200)
def test_our_decoder_gives_back_the_values_that_went_in(case):
    schema, rows = case
    batch = Decoder(schema)(Strings.of(encode(schema, to_columns(schema, rows))).spans())
    batch.validate(full=True)
    assert batch.schema == schema.arrow_schema()
    assert comparable(batch.to_pylist()) == comparable(with_defaults(schema, rows))


@given(schemas_with_rows())
def test_records_are_as_short_as_protobuf_itself_makes_them(case):
    schema, rows = case
    message = tf.train.Example if schema.record == "example" else tf.train.SequenceExample
    for record in encode(schema, to_columns(schema, rows)).to_pylist():
        assert message.FromString(record).ByteSize() == len(record)


def test_a_list_in_a_sequence_example_is_one_step_for_each_value():
    schema = Schema(features={"a": {"type": "int64", "shape": [None]}}, record="sequence_example")
    [record] = encode(schema, to_columns(schema, [{"a": [1, 2, 3]}])).to_pylist()
    example = tf.train.SequenceExample.FromString(record)
    steps = example.feature_lists.feature_list["a"].feature
    assert [list(step.int64_list.value) for step in steps] == [[1], [2], [3]]
    assert not example.context.feature


def test_sliced_columns_and_values_larger_than_a_chunk_are_encoded_whole():
    schema = Schema(features={"image": "bytes", "ids": {"type": "int64", "shape": [None]}})
    rows = [{"image": bytes([n]) * n * 2_000_000, "ids": list(range(n))} for n in range(4)]
    columns = {name: column[1:] for name, column in to_columns(schema, rows).items()}
    records = encode(schema, columns)
    assert isinstance(records, pa.Array)
    assert Decoder(schema)(Strings.of(records).spans()).to_pylist() == rows[1:]

import tensorflow as tf
from hypothesis import given, settings

from shardmill.kernels.arrays import Strings
from shardmill.records.assemble import encode
from shardmill.records.decode import Decoder
from shardmill.schema.tf_parser import build_parser
from shardmill.training.tensors import TensorPacker
from support.strategies import (
    comparable,
    rows_of_tensors,
    schemas_with_rows,
    to_columns,
)


@given(schemas_with_rows())
@settings(max_examples=60)
def test_decoded_rows_become_the_tensors_that_tensorflows_parser_gives(case):
    schema, rows = case
    presence = schema.presence_keys(schema.features)
    records, packer = encode(schema, to_columns(schema, rows)), TensorPacker(schema, presence)
    packed = packer.pack(Decoder(schema)(Strings.of(records).spans()))
    ours = packer.unpack(
        next(
            iter(
                tf.data.Dataset.from_generator(lambda: [packed], output_signature=packer.signature)
            )
        )
    )
    theirs = build_parser(schema, presence)(tf.constant(records.to_pylist()))
    assert comparable(rows_of_tensors(ours)) == comparable(rows_of_tensors(theirs))
    for name in theirs:
        assert tf.type_spec_from_value(theirs[name]).is_compatible_with(ours[name])

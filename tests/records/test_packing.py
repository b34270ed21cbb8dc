import pyarrow as pa
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardmill.kernels.arrays import Strings
from shardmill.records.cells import encode_cells
from shardmill.records.decode import Decoder
from shardmill.records.packing import records_of
from shardmill.schema.tf_parser import build_parser, python_source
from support.strategies import (
    comparable,
    rows_of_tensors,
    schemas_with_rows,
    to_columns,
    with_defaults,
)


def pack(schema, rows):
    cells = [encode_cells(schema, to_columns(schema, [row])).spans() for row in rows]
    chunks = list(records_of(schema, cells))
    assert sum(count for _, count in chunks) == len(rows)
    return [record for records, _ in chunks for record in records.gather().to_arrow().to_pylist()]


@given(schemas_with_rows(records=["example"]), st.integers(2, 4))
@settings(max_examples=40)
def test_every_reader_gives_packed_rows_back_with_defaults_for_features_added_later(case, size):
    schema, rows = case
    assume(not any(f.encoding and f.is_ragged for f in schema.features.values()))
    schema = schema.replace(rows_per_record=size)
    first, *others = schema.features
    older = schema.only(first, *(name for name in others if schema.features[name].is_required))
    records = pack(older, rows) + pack(schema, rows)
    assert len(records) == 2 * -(-len(rows) // size)

    old_rows = [dict.fromkeys(row) | {name: row[name] for name in older.features} for row in rows]
    expected = comparable(with_defaults(schema, old_rows + rows))
    decoded = Decoder(schema)(Strings.of(pa.array(records)).spans())
    assert comparable(decoded.to_pylist()) == expected
    module = {}
    exec(python_source(schema), module)
    assert comparable(rows_of_tensors(module["parse"](tf.constant(records)))) == expected
    [batch] = tf.data.Dataset.from_tensors(records).map(build_parser(schema))
    assert comparable(rows_of_tensors(batch)) == expected

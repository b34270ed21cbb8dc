import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardmill import Schema
from shardmill.kernels.arrays import Strings
from shardmill.records.assemble import encode
from shardmill.records.cells import encode_cells
from shardmill.records.decode import Decoder
from shardmill.records.examples import DecodeError
from shardmill.records.packing import records_of
from shardmill.schema.tf_parser import build_parser, python_source
from support.strategies import (
    as_in_tensors,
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
    for keys in [{}, {"presence": True}] if schema.nullable else [{}]:
        expected = comparable(as_in_tensors(schema, old_rows + rows, **keys))
        assert (
            comparable(rows_of_tensors(module["parse"](tf.constant(records), **keys))) == expected
        )
    parse = build_parser(schema, schema.presence_keys(schema.features))
    [batch] = tf.data.Dataset.from_tensors(records).map(parse)
    assert comparable(rows_of_tensors(batch)) == expected


NULLABLE = Schema(features={"x": {"type": "int64", "nullable": True}}, rows_per_record=3)


def test_a_packed_record_holds_no_stand_in_for_a_null():
    records = pack(NULLABLE, [{"x": x} for x in (0, None, 5, 1, 2, 3, None, None)])
    stored = [
        {key: list(feature.int64_list.value) for key, feature in example.features.feature.items()}
        for example in map(tf.train.Example.FromString, records)
    ]
    assert stored == [
        {"x": [0, 5], "x.missing_rows": [1], "_rows": [3]},
        {"x": [1, 2, 3], "_rows": [3]},
        {"_rows": [2]},
    ]


@pytest.mark.parametrize(
    ("values", "missing"),
    [([1, 2], []), ([1, 2], [3]), ([1, 2], [-1]), ([1], [0, 0]), ([1, 2], [0, 1]), ([1] * 4, [])],
)
def test_a_packed_record_whose_nulls_do_not_add_up_is_refused(values, missing):
    stored, row = NULLABLE.as_stored, {"x": values, "x.missing_rows": missing, "_rows": 3}
    with pytest.raises(DecodeError, match="'x' is not what the schema says"):
        Decoder(NULLABLE)(Strings.of(encode(stored, to_columns(stored, [row]))).spans())


def test_records_do_not_depend_on_how_many_rows_are_packed_at_once(monkeypatch):
    rows = [{"x": n if n % 4 else None} for n in range(11)]
    chunks = [encode_cells(NULLABLE, to_columns(NULLABLE, [row])).spans() for row in rows]
    whole = pack(NULLABLE, rows)
    assert len(list(records_of(NULLABLE, chunks))) == 1
    monkeypatch.setattr("shardmill.records.packing._BATCH_BYTES", 1)
    assert len(list(records_of(NULLABLE, chunks))) == 4
    assert pack(NULLABLE, rows) == whole

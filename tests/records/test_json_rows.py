import base64
import json

import numpy as np
import pyarrow as pa
from hypothesis import given

from shardmill.records.json_rows import json_rows
from support.strategies import comparable, schemas_with_rows, to_columns


def restored(value, feature):
    if isinstance(value, list):
        return [restored(item, feature) for item in value]
    if value is None or feature.type == "string":
        return value
    if feature.type == "bytes":
        return base64.b64decode(value)
    assert isinstance(value, float) == (feature.dtype.kind == "f")
    return feature.dtype.type(value).item()


@given(schemas_with_rows())
def test_json_rows_parse_back_to_the_same_values(case):
    schema, rows = case
    batch = pa.record_batch(to_columns(schema, rows))
    parsed = [
        {name: restored(value, schema.features[name]) for name, value in json.loads(line).items()}
        for line in json_rows(batch)
    ]
    assert comparable(parsed) == comparable(batch.to_pylist())


def test_values_are_spelled_as_people_would():
    columns = {
        "f": pa.array([[1.1, -2, np.nan, -np.inf, None]], pa.list_(pa.float32())),
        'a"b': ['é\n"'],
        "day": pa.array([0], pa.date32()),
        "s": [{"on": True}],
    }
    assert json_rows(pa.table(columns)) == [
        r'{"f": [1.1, -2.0, NaN, -Infinity, null], "a\"b": "é\n\"", '
        '"day": "1970-01-01", "s": {"on": true}}'
    ]

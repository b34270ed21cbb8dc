"""Whatever the nesting and the names, `ingest` takes what `init` prints and keeps every value."""

import datetime as dt
import json
import math
import tempfile
from decimal import Decimal
from itertools import count
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.infer.propose import propose
from shardmill.schema.paths import roots_of, steps_of
from support.mill import rows_of

UNSHRUNK = settings(phases=[Phase.generate])  # Shrinking would take minutes of builds.
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
NAMES = ["a", "A", "b", "a_b", "a.b", "a b", "", "keys", "a_keys", "size", "`", "null", "é😀"]
KEYS = (pa.string(), pa.int16())
TEXTS = st.sampled_from(["", "x", "007", "12", "a|b", '"\\\n', "é😀", "2026-01-01"])
LEAVES = {
    pa.int64(): st.integers(-(2**63) + 1, 2**63 - 1),
    pa.int16(): st.integers(-3, 3),
    pa.float64(): st.integers(-400, 400).map(lambda n: n / 4),
    pa.string(): TEXTS,
    pa.binary(): st.binary(max_size=2),
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(dt.date(1900, 1, 1)),
    pa.timestamp("us", "UTC"): st.integers(0, 2**32).map(lambda s: EPOCH + dt.timedelta(0, s)),
    pa.decimal128(9, 2): st.integers(-400, 400).map(lambda n: Decimal(n) / 4),
}
# Arrow writes 0 into ORC for a decimal that follows a null struct.
ORC_LEAVES = {kind: drawn for kind, drawn in LEAVES.items() if not pa.types.is_decimal(kind)}
JSON_LEAVES = {
    pa.int64(): LEAVES[pa.int64()],
    pa.float64(): LEAVES[pa.float64()],
    pa.string(): st.sampled_from(["", "x", "007", "12", '"\\\n', "é😀"]),
    pa.bool_(): st.booleans(),
}


def structs(kinds, names):
    return st.dictionaries(st.sampled_from(names), kinds, min_size=1, max_size=4).map(pa.struct)


def types(leaves, names, keys):
    def nest(inner):
        maps = [st.builds(pa.map_, st.sampled_from(keys), inner)] * bool(keys)
        return st.one_of(*maps, inner.map(pa.list_), structs(inner, names))

    return structs(st.recursive(st.sampled_from(list(leaves)), nest, max_leaves=5), names)


def values(kind, leaves):
    def or_null(inner):
        return st.one_of(values(inner, leaves), values(inner, leaves), st.none())

    if pa.types.is_struct(kind):
        return st.fixed_dictionaries({field.name: or_null(field.type) for field in kind})
    if pa.types.is_map(kind):
        pairs = st.tuples(values(kind.key_type, leaves), or_null(kind.item_type))
        return st.lists(pairs, max_size=2, unique_by=lambda pair: repr(pair[0]))
    if pa.types.is_list(kind):
        return st.lists(or_null(kind.value_type), max_size=2)
    return leaves[kind]


@st.composite
def tables(draw, leaves=LEAVES, names=NAMES, keys=KEYS):
    kind = draw(types(leaves, names, list(keys)))
    return kind, draw(st.lists(values(kind, leaves), min_size=1, max_size=3))


def flattened(kind, value):
    """One value for each leaf of the type. A list or map on the way makes that a list."""
    if pa.types.is_struct(kind):
        return [v for f in kind for v in flattened(f.type, value and value[f.name])]
    if pa.types.is_map(kind):
        keys, items = ([pair[side] for pair in value or []] for side in (0, 1))
        return flattened(pa.list_(kind.key_type), keys) + flattened(pa.list_(kind.item_type), items)
    if pa.types.is_list(kind):
        items = [flattened(kind.value_type, item) for item in value or []]
        return [[item[n] for item in items] for n in range(len(flattened(kind.value_type, None)))]
    if pa.types.is_temporal(kind) and value:
        days = dt.timedelta(value.toordinal() - EPOCH.toordinal())
        return [(days if pa.types.is_date(kind) else value - EPOCH) // dt.timedelta(0, 0, 1000)]
    return [value]


def with_nulls(stored, feature):
    """In a list, the filler is a null. No real value may be taken for one."""

    def restore(value):
        if isinstance(value, list):
            return list(map(restore, value))
        filler = feature.filler.encode() if feature.type == "bytes" else feature.filler
        return (
            None if value == filler or (isinstance(value, float) and math.isnan(value)) else value
        )

    return restore(stored) if feature.nulls == "fill" else stored


def through_init(write):
    """The features by name, and the rows in their first order."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "part-0"))
        Path(folder, "p.yaml").write_text(str(propose([f"{folder}/part-0"])))
        pipeline = shardmill.Pipeline.from_file(Path(folder, "p.yaml"))
        assert shardmill.build(pipeline).rows.rejected == 0
        rows = sorted(rows_of(shardmill.load(pipeline.output.path)), key=lambda row: row["n"])
    return {name: f for name, f in pipeline.features.items() if name != "n"}, rows


def numbered(kind, rows):
    table = pa.Table.from_struct_array(pa.array(rows, kind))
    return table.append_column("n", pa.array(range(len(rows))))


def check_typed(write, kind, rows):
    features, stored = through_init(write)
    got = [[with_nulls(row[name], feature) for name, feature in features.items()] for row in stored]
    assert got == [flattened(kind, row) for row in rows]


@settings(UNSHRUNK, max_examples=30)
@given(tables())
def test_every_value_of_a_parquet_file_is_kept(case):
    check_typed(lambda path: pq.write_table(numbered(*case), path), *case)


@settings(UNSHRUNK, max_examples=15)
@given(tables(ORC_LEAVES, [name for name in NAMES if name]))
def test_every_value_of_an_orc_file_is_kept(case):
    check_typed(lambda path: pyarrow.orc.write_table(numbered(*case), path), *case)


AVRO_TYPES = {
    **{pa.int64(): "long", pa.int16(): "int", pa.float64(): "double", pa.string(): "string"},
    **{pa.binary(): "bytes", pa.bool_(): "boolean"},
    pa.date32(): {"type": "int", "logicalType": "date"},
    pa.timestamp("us", "UTC"): {"type": "long", "logicalType": "timestamp-micros"},
    pa.decimal128(9, 2): {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
}


def avro_type(kind, numbers):
    if pa.types.is_struct(kind):
        fields = [{"name": f.name, "type": ["null", avro_type(f.type, numbers)]} for f in kind]
        return {"type": "record", "name": f"r{next(numbers)}", "fields": fields}
    if pa.types.is_map(kind):
        return {"type": "map", "values": ["null", avro_type(kind.item_type, numbers)]}
    if pa.types.is_list(kind):
        return {"type": "array", "items": ["null", avro_type(kind.value_type, numbers)]}
    return AVRO_TYPES[kind]


def write_avro(path, schema, rows):
    with path.open("wb") as stream:
        fastavro.writer(stream, schema, rows)


@settings(UNSHRUNK, max_examples=15)
@given(tables(names=[n for n in NAMES if n.isascii() and n.isidentifier()], keys=[pa.string()]))
def test_every_value_of_an_avro_file_is_kept(case):
    table = numbered(*case)
    schema = avro_type(pa.struct(table.schema), count())
    rows = table.to_pylist(maps_as_pydicts="strict")
    check_typed(lambda path: write_avro(path, schema, rows), *case)


def test_avros_own_types_are_kept():
    types = {
        "n": "long",
        "kind": {"type": "enum", "name": "e", "symbols": ["A", "B"]},
        "digest": {"type": "fixed", "name": "f", "size": 2},
        "id": {"type": "string", "logicalType": "uuid"},
        "either": ["null", "long", "string"],
        "empty": {"type": "record", "name": "none", "fields": []},
    }
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    same = {"kind": "B", "digest": b"ab", "id": "00000000-0000-0000-0000-000000000007"}
    rows = [same | {"n": n, "either": either, "empty": {}} for n, either in enumerate([7, "7"])]
    schema = {"type": "record", "name": "event", "fields": fields}
    features, stored = through_init(lambda path: write_avro(path, schema, rows))
    members = [name for name in features if name.startswith("either")]
    assert [[row.pop(name) for name in members] for row in stored] == [[7, None], [None, "7"]]
    assert stored == [same | {"n": n, "empty": "{}"} for n in range(2)]
    assert [name for name, feature in features.items() if feature.nullable] == members


def json_leaves(value, path=()):
    """The values that are not null, each with the keys and indices that lead to it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from json_leaves(item, (*path, key))
    elif value is not None:
        keys = tuple(step for step in path if isinstance(step, str))
        yield (keys, tuple(step for step in path if isinstance(step, int))), value


@settings(UNSHRUNK, max_examples=30)
@given(tables(JSON_LEAVES, keys=()))
def test_every_value_of_a_json_lines_file_is_kept(case):
    _, rows = case
    text = "".join(json.dumps(row | {"n": n}) + "\n" for n, row in enumerate(rows))
    features, stored = through_init(lambda path: path.write_text(text))
    for row, stored_row in zip(rows, stored, strict=True):
        got = {}
        for name, feature in features.items():
            path = feature.from_ or name
            keys = tuple(roots_of(path)[-1:] + steps_of(path)[roots_of(path)[-1].count(".") + 1 :])
            for (_, indices), value in json_leaves(with_nulls(stored_row[name], feature)):
                got[keys, indices] = value
        assert got == dict(json_leaves(row))


ANY_JSON = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), TEXTS, st.just("NA")),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=6,
)


@settings(UNSHRUNK, max_examples=15)
@given(st.lists(st.dictionaries(st.sampled_from(NAMES[:5]), ANY_JSON), min_size=1, max_size=4))
def test_json_with_no_one_schema_loses_no_row_and_no_key(rows):
    text = "".join(json.dumps(row | {"n": n}) + "\n" for n, row in enumerate(rows))
    features, stored = through_init(lambda path: path.write_text(text))
    assert len(stored) == len(rows)
    read = {roots_of(feature.from_ or name)[-1] for name, feature in features.items()}
    assert read == {key for row in rows for key in row}

"""Avro files that fastavro, a separate implementation, writes."""

import datetime as dt
import gzip
import io
import uuid
from decimal import Decimal

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.errors import InputError
from support.splits import read_in_splits

EVENT = {"id": "long", "item": "string"}
EVENTS = [{"id": number, "item": f"i{number}" * 9} for number in range(300)]
LIST = {"shape": [None]}


def record(fields, name="row", **keys):
    fields = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": fields} | keys


def logical(kind, name, /, **keys):
    return {"type": kind, "logicalType": name} | keys


def avro(fields, rows, **options):
    fastavro.writer(stream := io.BytesIO(), record(fields), rows, **options)
    return stream.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_however_a_file_is_cut_each_row_is_read_once(mill, codec):
    path = mill.log("a.avro", avro(EVENT, EVENTS, codec=codec, sync_interval=500))
    for splits in (1, 2, 40):
        assert read_in_splits(path, list(EVENT), splits, most_rows=7) == EVENTS


def test_a_split_may_start_at_any_byte(mill):
    path = mill.log("a.avro", avro(EVENT, EVENTS[:3], sync_interval=1))
    assert read_in_splits(path, ["id"], path.stat().st_size) == [{"id": n} for n in range(3)]


def test_logical_types_give_their_values(mill):
    moment, key = dt.datetime(2026, 1, 1, 12, 0, 0, 5000), uuid.uuid4()
    instant, millis = moment.replace(tzinfo=dt.UTC), 1_767_268_800_005
    money = {"precision": 10, "scale": 2}
    cases = {
        "ms": (logical("long", "timestamp-millis"), instant, "timestamp", millis),
        "us": (logical("long", "timestamp-micros"), instant, "timestamp", millis),
        "ns": (logical("long", "timestamp-nanos"), millis * 10**6, "timestamp", millis),
        "clock": (
            logical("long", "local-timestamp-micros"),
            moment,
            "timestamp",
            millis - 3_600_000,
        ),
        "day": (logical("int", "date"), moment.date(), "timestamp", 1_767_222_000_000),
        "time": (logical("int", "time-millis"), dt.time(0, 0, 1), "int64", 1000),
        "price": (logical("bytes", "decimal", **money), Decimal("-12.30"), "string", "-12.30"),
        "fixed": (logical("fixed", "decimal", name="f", size=5, **money), Decimal(7), "int64", 7),
        "key": (logical("string", "uuid"), key, "string", str(key)),
        "odd": (logical("string", "varchar"), "é", "string", "é"),
    }
    kinds, values, types, expected = ({k: c[n] for k, c in cases.items()} for n in range(4))
    mill.log("a.avro", avro(kinds, [values]))
    mill.build(types, source={"timezone": "Europe/Paris"})
    assert mill.rows() == [expected]


def test_unions_are_read_as_spark_reads_them(mill):
    fields = {
        "last": ["long", "null"],
        "wide": ["int", "null", "long"],
        "mixed": ["null", "string", "bytes", "long"],
        "one": ["string"],
    }
    rows = [(1, 2, "a", "x"), (None, 2**40, 5, "y"), (None, None, None, "z"), (0, 0, b"b", "")]
    path = mill.log("a.avro", avro(fields, [dict(zip(fields, r, strict=True)) for r in rows]))
    none = dict.fromkeys(["member0", "member1", "member2"])
    assert [tuple(row.values()) for row in read_in_splits(path, list(fields))] == [
        (1, 2, none | {"member0": "a"}, "x"),
        (None, 2**40, none | {"member2": 5}, "y"),
        (None, None, None, "z"),
        (0, 0, none | {"member1": b"b"}, ""),
    ]


def test_a_union_of_records_may_lie_in_a_list(mill):
    code = {"type": "fixed", "name": "code", "size": 1}
    view = record({"page": ["null", record({"code": code}, "Page")]}, "View")
    click = record({"by": {"type": "map", "values": ["null", "long", "Page"]}}, "Click")
    page = {"code": b"a"}
    rows = [{"events": [{"page": page}, {"by": {"k": page}}]}, {"events": None}]
    fields = {"events": ["null", {"type": "array", "items": [view, click]}]}
    by = [("k", {"member0": None, "member1": page})]
    assert read_in_splits(mill.log("a.avro", avro(fields, rows)), ["events"]) == [
        {
            "events": [
                {"member0": {"page": page}, "member1": None},
                {"member0": None, "member1": {"by": by}},
            ]
        },
        {"events": None},
    ]


def test_a_missing_record_may_have_fields_of_any_kind(mill):
    inner = {
        "kind": {"type": "enum", "name": "Kind", "symbols": ["a"]},
        "number": ["int", "long"],
        "nothing": "null",
        "empty": record({}, "Empty"),
    }
    row = {"kind": "a", "number": 1, "nothing": None, "empty": {}}
    rows = [{"r": None}, {"r": row}, {"r": None}]
    path = mill.log("a.avro", avro({"r": ["null", record(inner, "Inner")]}, rows))
    assert read_in_splits(path, ["r"]) == rows


def test_a_named_type_is_found_by_its_namespace(mill):
    kind = {"type": "enum", "name": "Kind", "symbols": ["view", "click"]}
    inner = record({"a": kind, "b": "Kind"}, "Inner", namespace="shop")
    fields = {"first": inner, "again": "shop.Inner", "kind": "shop.Kind"}
    pair = {"a": "click", "b": "view"}
    row = {"first": pair, "again": pair, "kind": "click"}
    assert read_in_splits(mill.log("a.avro", avro(fields, [row])), list(fields)) == [row]


@st.composite
def kinds(draw, depth=0):
    """A schema, a strategy for its values, and how Arrow shows one of them."""
    leaves = {
        "long": st.integers(-(2**63), 2**63 - 1),
        "double": st.floats(allow_nan=False),
        "boolean": st.booleans(),
        "string": st.text(max_size=3),
        "bytes": st.binary(max_size=3),
    }
    kind = draw(st.sampled_from([*leaves, *["array", "map", "record"] * 2 * (depth < 3)]))
    values, show = leaves.get(kind), lambda value: value
    if values is None:
        inner, items, show_item = draw(kinds(depth + 1))
        kind, values, show = {
            "array": (
                {"type": "array", "items": inner},
                st.lists(items, max_size=3),
                lambda value: list(map(show_item, value)),
            ),
            "map": (
                {"type": "map", "values": inner},
                st.dictionaries(st.text(max_size=2), items, max_size=3),
                lambda value: [(key, show_item(item)) for key, item in value.items()],
            ),
            "record": (
                record({"x": inner}, f"r{draw(st.uuids()).hex}"),
                st.fixed_dictionaries({"x": items}),
                lambda value: {"x": show_item(value["x"])},
            ),
        }[kind]
    if union := draw(st.sampled_from([None, ["null", kind], [kind, "null"]])):
        return union, st.none() | values, lambda value: None if value is None else show(value)
    return kind, values, show


@settings(max_examples=60)
@given(st.data())
def test_nested_values_come_back_and_the_columns_left_out_are_skipped(tmp_path, data):
    columns = {name: data.draw(kinds()) for name in "abc"}
    values = st.fixed_dictionaries({name: column[1] for name, column in columns.items()})
    rows = data.draw(st.lists(values, max_size=6))
    path = tmp_path / "a.avro"
    path.write_bytes(avro({name: column[0] for name, column in columns.items()}, rows))
    expected = [{name: columns[name][2](row[name]) for name in "ac"} for row in rows]
    assert read_in_splits(path, ["a", "c"], most_rows=4) == expected


def test_a_string_that_is_not_utf8_rejects_its_row_alone(mill):
    mill.log("a.avro.gz", gzip.compress(avro(EVENT, EVENTS[:3]).replace(b"i1i1", b"\xff\xfei1", 1)))
    assert mill.build({"id": "int64", "item": "string"}, max_rejected=1).rows.written == 2
    assert [(reject["line"], reject["feature"]) for reject in mill.rejects()] == [(2, "item")]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_a_cut_or_damaged_file_is_named(mill, codec):
    content = avro(EVENT, EVENTS, codec=codec, sync_interval=3000)
    second = content.index(content[-16:], content.index(content[-16:]) + 1)
    for damaged in (
        content[:50],
        content[:-40],
        content[:second] + bytes(16) + content[second + 16 :],
        content[: second - 60] + b"\xff" * 50 + content[second - 10 :],
    ):
        path = mill.log("a.avro", damaged)
        for splits in (1, 3):
            with pytest.raises(InputError, match=r"a\.avro as avro: .*cut short or damaged"):
                read_in_splits(path, list(EVENT), splits)


@pytest.mark.parametrize("count", [0, 1, 2, 4])
def test_a_block_with_a_wrong_count_of_records_is_damaged(mill, count):
    content = bytearray(avro(EVENT, EVENTS[:3]))
    content[content.index(content[-16:]) + 16] = 2 * count
    with pytest.raises(InputError, match="cut short or damaged"):
        read_in_splits(mill.log("a.avro", content), ["id"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (avro({"next": ["null", "row"]}, [{"next": None}]), "the record 'row' inside itself"),
        (avro(EVENT, EVENTS[:1]).replace(b"\x08null", b"\x08lzop"), "the Avro codec 'lzop'"),
        (b"\0\0\0\0\1\2a", "is not an Avro container file"),
    ],
    ids=["recursive", "codec", "message"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(mill, content, message):
    mill.log("a.avro", content)
    with pytest.raises(InputError, match=message):
        mill.build({"id": "int64"})


def test_a_file_with_none_of_the_columns_still_gives_its_rows(mill):
    mill.log("k=1/a.avro", avro(EVENT, EVENTS[:2]))
    mill.build({"k": "int64"})
    assert mill.rows() == [{"k": 1}] * 2


def test_spark_fetches_avro_files_without_a_jar(mill, spark):
    mill.log("a.avro", avro(EVENT, EVENTS, codec="snappy"))
    mill.build({"id": "int64", "item": "string"}, spark=spark, source={"reader": "spark"})
    assert mill.rows("id") == EVENTS

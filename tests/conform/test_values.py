"""Each kind of value gives the right result, or its row is rejected."""

import datetime as dt
import json
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from shardmill.errors import PipelineError

REJECTED = object()
LIST = {"type": "int64", "shape": [None]}
NESTED = {"type": "int64", "shape": [None, None]}
INSTANT = 1704144600000


def outcome(mill, feature, source=None, **keys):
    """What becomes of the one row in the logs."""
    manifest = mill.build({"v": feature}, source=source, max_rejected=1, **keys)
    return REJECTED if manifest.rows.rejected else mill.rows()[0]["v"]


@pytest.mark.parametrize(
    ("text", "feature", "expected"),
    [
        ("260.0", "int64", 260),
        ('"260"', "int64", 260),
        ('" +260 "', "int64", 260),
        ("2.6e2", "int64", 260),
        ("true", "int64", 1),
        ("9007199254740993.000", "int64", 2**53 + 1),
        (str(-(2**63)), "int64", -(2**63)),
        (str(2**63 - 1), "int64", 2**63 - 1),
        *[
            (bad, {"type": "int64", "default": 0}, REJECTED)
            for bad in ["1.5", '"x"', str(2**63), str(-(2**63) - 1), "1e19", "NaN", '"1,000"']
        ],
        *[(bad, "int64", REJECTED) for bad in ['"0x10"', '"1_0"', '"-"', "[1]", "{}", "null"]],
        ("null", {"type": "int64", "default": 7}, 7),
        ('""', {"type": "int64", "default": 7}, 7),
        ('"-"', {"type": "int64", "default": 7, "missing": ["-"]}, 7),
        ("1e40", {"type": "float32", "default": 0}, REJECTED),
        ("1e400", {"type": "float32", "default": 0}, REJECTED),
        ("-Infinity", "float32", -math.inf),
        ('"inf"', "float32", math.inf),
        ("0.1", "float32", float(np.float32(0.1))),
        ("0.12345678901234568", {"type": "float64", "encoding": "raw"}, 0.12345678901234568),
        (str(2**64 - 1), {"type": "uint64", "encoding": "raw"}, 2**64 - 1),
        ("256", {"type": "uint8", "encoding": "raw"}, REJECTED),
        ('"007"', "string", "007"),
        ("1.10", "string", "1.10"),
        ("2106e595", "string", "2106e595"),
        ('""', {"type": "string", "default": "x"}, ""),
        (r'"\ud83d\ude00 \u00e9\n\"\\ and a long tail"', "string", '😀 é\n"\\ and a long tail'),
        (r'"\ud83d"', "string", REJECTED),
        ('{"a": 1}', "string", REJECTED),
        ('"//A="', {"type": "bytes", "format": "base64"}, b"\xff\xf0"),
        ('"fff0"', {"type": "bytes", "format": "hex"}, b"\xff\xf0"),
        ('"!"', {"type": "bytes", "format": "base64"}, REJECTED),
        *[(text, "bool", 1) for text in ["true", '"TRUE"', '"Yes"', "1", "1.0"]],
        *[(text, "bool", 0) for text in ["false", '"n"', "0"]],
        ("2", "bool", REJECTED),
        ("[1, null]", LIST, REJECTED),
        ('["a", null]', LIST | {"type": "string"}, REJECTED),
        ("[1, null]", LIST | {"nulls": "drop"}, [1]),
        ("[1, null]", LIST | {"nulls": "fill", "fill": -1}, [1, -1]),
        ('[1, "x"]', LIST | {"nulls": "drop"}, REJECTED),
        ("[ ]", LIST, []),
        ("null", LIST, []),
        ('["x"]', LIST | {"type": "string"}, ["x"]),
        ("5", LIST, [5]),
        ("[[1]]", LIST, REJECTED),
        ('"1|2"', LIST | {"separator": "|"}, [1, 2]),
        ('""', LIST | {"separator": "|"}, []),
        ('"-"', LIST | {"separator": "|", "missing": "-"}, []),
        ("[1, 2]", LIST | {"shape": [3]}, REJECTED),
        ("[1, 2]", LIST | {"shape": [3], "pad": True}, [1, 2, 0]),
        ("[1, 2]", LIST | {"shape": [3], "pad": "start", "fill": 9}, [9, 1, 2]),
        ("null", LIST | {"shape": [2], "pad": True}, [0, 0]),
        ("null", LIST | {"shape": [2], "default": [4, 5]}, [4, 5]),
        ("[1, 2, 3]", LIST | {"shape": [2], "pad": True}, REJECTED),
        ("[1, 2, 3]", LIST | {"shape": [2], "truncate": True}, [1, 2]),
        ("[1, 2, 3]", LIST | {"max_length": 2, "truncate": "start"}, [2, 3]),
        ("[1, 2, 3]", LIST | {"max_length": 2}, REJECTED),
        ("[[1]]", LIST | {"shape": [2, 2], "pad": True}, [[1, 0], [0, 0]]),
        ("[[1, 2], [1, 0, 2]]", NESTED, [[1, 2], [1, 0, 2]]),
        ("[[1], null]", NESTED, REJECTED),
        ("[[1], null]", NESTED | {"nulls": "fill"}, [[1], []]),
        ("[[1, 2], [3]]", NESTED | {"shape": [None, 2]}, REJECTED),
        ('[{"a": 1, "t": "x"}, {"a": 2, "t": "y"}]', LIST | {"from": "v.a"}, [1, 2]),
        ('[{"a": 1}, {"t": "y"}]', LIST | {"from": "v.a"}, REJECTED),
        ('{"a": [1, 2]}', LIST | {"from": "v.a"}, [1, 2]),
        ('[{"a": [1]}, {"a": [2, 3]}]', NESTED | {"from": "v.a"}, [[1], [2, 3]]),
        ('{"a": {"b": 3}}', {"type": "int64", "from": "v.a.b"}, 3),
        ('[{"a": 1}]', {"type": "int64", "from": "v.a", "default": 0, "optional": True}, REJECTED),
        ('{"x": 1, "y": 2}', LIST | {"entries": "values"}, [1, 2]),
        ('{"x": 1, "y": 2}', LIST | {"type": "string", "entries": "keys"}, ["x", "y"]),
    ],
)
def test_a_json_value(mill, text, feature, expected):
    mill.log("a.jsonl", f'{{"v": {text}}}\n')
    assert outcome(mill, feature) == expected


@pytest.mark.parametrize(
    ("value", "format_", "expected"),
    [
        *[
            (text, None, INSTANT)
            for text in [
                "2024-01-01T23:30:00+02:00",
                "2024-01-01T23:30+02:00",
                "2024-01-01 23:30:00 +0200",
                "2024-01-01t21:30:00,000z",
                "2024-01-01 21:30:00 UTC",
                "2024/01/01 21:30",
                "20240101T213000Z",
                " 2024-01-01 21:30:00.000999 ",
            ]
        ],
        ("1969-12-31T23:59:59.9999Z", None, -1),
        *[
            (text, None, REJECTED)
            for text in ["01/02/2024", "01-02-03", "infinity", "2024-02-30", "2024-01-01 1:00 IST"]
        ],
        (INSTANT, None, REJECTED),
        (INSTANT // 1000, "epoch_s", INSTANT // 1000 * 1000),
        (1704144600.123, "epoch_s", INSTANT + 123),
        (INSTANT, "epoch_s", REJECTED),
        (INSTANT // 1000, "epoch_ms", REJECTED),
        (str(INSTANT), "epoch_ms", INSTANT),
        (INSTANT * 10**3 + 999, "epoch_us", INSTANT),
        (INSTANT * 10**6 + 1, "epoch_ns", INSTANT),
        ("01/Jan/2024:23:30:00 +0200", "%d/%b/%Y:%H:%M:%S %z", INSTANT),
        ("1/1/24 9:30:00.25 PM", "%m/%d/%y %I:%M:%S.%f %p", INSTANT + 250),
        ("it's 2024", "it's %Y", 1704067200000),
    ],
)
def test_a_time(mill, value, format_, expected):
    mill.log("a.jsonl", [{"v": value}])
    assert outcome(mill, {"type": "timestamp", "format": format_}) == expected


@pytest.mark.parametrize(
    "value",
    ["2024-01-01 22:30:00", "2024-01-01T21:30:00Z", dt.datetime(2024, 1, 1, 22, 30)],
)
def test_a_time_with_no_offset_is_in_the_sources_zone(mill, value, monkeypatch):
    monkeypatch.setenv("TZ", "America/Lima")
    mill.log("a.parquet", pa.table({"v": [value]}))
    assert outcome(mill, "timestamp", {"timezone": "Europe/Berlin"}) == INSTANT


VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
MAP = pa.map_(pa.string(), pa.int64())
FLOATS = {"type": "float32", "shape": [None]}


@pytest.mark.parametrize(
    ("value", "kind", "feature", "expected"),
    [
        (3, pa.int16(), "int64", 3),
        (True, pa.bool_(), "int64", 1),
        (260.0, pa.float64(), "int64", 260),
        (1.5, pa.float64(), "int64", REJECTED),
        (2.0**63, pa.float64(), "int64", REJECTED),
        (2**63, pa.uint64(), "int64", REJECTED),
        (math.nan, pa.float64(), "int64", REJECTED),
        (math.nan, pa.float64(), {"type": "int64", "missing": "nan", "default": 4}, 4),
        (1e40, pa.float64(), "float32", REJECTED),
        (Decimal("12.34"), pa.decimal128(10, 2), "float32", float(np.float32(12.34))),
        (Decimal("12.34"), pa.decimal128(10, 2), "int64", REJECTED),
        (Decimal("12.30"), pa.decimal128(10, 2), "string", "12.30"),
        (dt.date(2024, 1, 1), pa.date32(), "timestamp", 1704067200000),
        (dt.date(2024, 1, 1), pa.date32(), "int64", REJECTED),
        (INSTANT * 10**6 + 5, pa.timestamp("ns", "Asia/Tokyo"), "timestamp", INSTANT),
        (None, pa.null(), {"type": "float32", "default": 2}, 2),
        (None, pa.null(), LIST, []),
        ("x", pa.dictionary(pa.int8(), pa.string()), "string", "x"),
        (b"\xff\xf0", pa.binary(), "bytes", b"\xff\xf0"),
        (b"\xff\xf0", pa.binary(2), "bytes", b"\xff\xf0"),
        (b"\xff\xf0", pa.binary(), "string", REJECTED),
        ([1, None], pa.list_(pa.int32()), LIST, REJECTED),
        ([1, 2], pa.list_(pa.int32(), 2), LIST, [1, 2]),
        ("[1, 2]", pa.string(), LIST, [1, 2]),
        ("a|b", pa.string(), LIST | {"type": "string"}, REJECTED),
        ('{"a": 4}', pa.string(), {"type": "int64", "from": "v.a"}, 4),
        ([{"a": 1}, {"a": 2}], None, LIST | {"from": "v.a"}, [1, 2]),
        ([("x", 1), ("y", 2)], MAP, {"type": "int64", "from": "v.y"}, 2),
        ([("x", 1), ("y", 2)], MAP, LIST | {"entries": "values"}, [1, 2]),
        ({"type": 1, "values": [1.0, 2.0]}, VECTOR, FLOATS, [1, 2]),
        ({"type": 0, "size": 3, "indices": [1], "values": [5.0]}, VECTOR, FLOATS, [0, 5, 0]),
    ],
)
def test_a_typed_value(mill, value, kind, feature, expected):
    mill.log("a.parquet", pa.table({"v": pa.array([value], kind)}))
    assert outcome(mill, feature) == expected


def test_nan_given_as_such_stays_nan(mill):
    mill.log("a.jsonl", json.dumps({"v": math.nan}))
    assert math.isnan(outcome(mill, {"type": "float32", "default": 0}))


def test_a_decimal_comma_is_read_only_when_declared(mill):
    mill.log("a.csv", "v;w\n1,5;x\n")
    assert outcome(mill, "float32") is REJECTED
    assert "source.decimal" in mill.rejects()[0]["reason"]
    assert outcome(mill, "float32", {"decimal": ","}) == 1.5


def test_a_fault_deep_in_a_list_rejects_its_own_row_only(mill):
    lists = [[[1]], [], [[], [2, "x"]], [[3], [4]]]
    mill.log("a.jsonl", [{"n": n, "v": v} for n, v in enumerate(lists)])
    mill.build({"n": "int64", "v": NESTED}, max_rejected=1)
    assert [row["v"] for row in mill.rows("n")] == [[[1]], [], [[3], [4]]]
    [reject] = mill.rejects()
    assert (reject["line"], reject["feature"], reject["value"]) == (3, "v", b"x")


def test_a_dotted_path_may_be_one_key_in_some_rows_and_nested_in_others(mill):
    mill.log("a.jsonl", [{"a.b": 1}, {"a": {"b": 2}}, {"a": None}])
    mill.build({"v": {"type": "int64", "from": "a.b", "default": 3}})
    assert [row["v"] for row in mill.rows("v")] == [1, 2, 3]


@pytest.mark.parametrize("missing", [["nan", -999], [math.nan, -999.0]])
def test_a_missing_number_is_found_by_its_value(mill, missing):
    mill.log("a.csv", "x\nNaN\n-999.0\n-9.99e2\n-999\n5\n")
    column = {"from": "x", "missing": missing, "default": 0}
    mill.build({"f": {"type": "float32"} | column, "n": {"type": "int64"} | column})
    assert mill.rows("n") == [{"f": 0, "n": 0}] * 4 + [{"f": 5, "n": 5}]


@pytest.mark.parametrize(
    ("format_", "good", "bad"),
    [
        (None, "2026-01-01T05:30:00+05:30", "2026-01-01T05:30:00+25:00"),
        (None, "2026-01-01T05:30:00+0530", "2026-01-01T05:30:00+05:99"),
        ("%m-%d-%Y %H:%M %z", "01-01-2026 05:30 +0530", "01-01-2026 05:30 +2500"),
        ("%z %H:%M %Y-%m-%d", "-0100 23:00 2025-12-31", "-2500 23:00 2025-12-31"),
        ("%Y-%m-%d %H:%M %Z", "2026-01-01 05:30 Asia/Kolkata", "2026-01-01 05:30 IST"),
        ("%d/%b/%Y %Z", "01/Jan/2026 UTC", "01/Jan/2026 CST"),
    ],
)
def test_a_time_in_an_impossible_or_uncertain_zone_is_rejected(mill, format_, good, bad):
    mill.log("a.jsonl", [{"ts": good}, {"ts": bad}])
    mill.build({"ts": {"type": "timestamp", "format": format_}}, max_rejected=0.5)
    assert mill.rows() == [{"ts": 1_767_225_600_000}]


def test_a_time_format_with_no_year_is_refused_and_an_expr_adds_one(mill):
    mill.log("a.jsonl", [{"at": "Jan 1 00:00"}])
    with pytest.raises(PipelineError, match=r"features\.at\.format: .* has no year"):
        mill.build({"at": {"type": "timestamp", "format": "%b %d %H:%M"}})
    feature = {"type": "timestamp", "expr": "'2026 ' || `at`", "format": "%Y %b %d %H:%M"}
    mill.build({"ts": feature}, source={"types": {"at": "string"}}, sql="spark")
    assert mill.rows() == [{"ts": 1_767_225_600_000}]


def test_text_beside_the_middle_of_two_floats_goes_to_the_nearer(mill):
    middle = "1.000000059604644775390625"
    texts = {f"{middle}01": 1 + 2**-23, middle: 1, "1.0000001788139343261718749": 1 + 2**-23}
    mill.log("a.csv", "n,x\n" + "".join(f"{n},{text}\n" for n, text in enumerate(texts)))
    mill.build({"n": "int64", "x": "float32"})
    assert [row["x"] for row in mill.rows("n")] == list(texts.values())

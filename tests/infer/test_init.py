"""What `init` prints runs as it is, and loses nothing."""

import datetime as dt
import json

import pyarrow as pa
import pytest

import shardmill
from support.mill import rows_of


@pytest.fixture
def through_init(cli, mill):
    def run(*arguments):
        printed = cli("init", *arguments or [mill.logs])
        assert printed.status == 0, printed.err
        (mill.folder / "p.yaml").write_text(printed.out)
        built = cli("ingest", mill.folder / "p.yaml", "--output", mill.out)
        assert built.status == 0, built.err
        run.printed = printed
        return rows_of(shardmill.load(mill.out))

    return run


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "20"], [1, 20]),
        (["1.0", "20"], [1, 20]),
        (["1", "", "NA"], [1, -1, -1]),
        (["-1", ""], [-1, -10]),
        (["02136", "19119"], ["02136", "19119"]),
        ([str(2**63), "1"], [str(2**63), "1"]),
        (["2106e595", "12345678"], ["2106e595", "12345678"]),
        (["+4930123", "+4930124"], ["+4930123", "+4930124"]),
        (["0.5", "16777217"], [0.5, 16777217]),
        (["0.5", str(2**53 + 1)], ["0.5", str(2**53 + 1)]),
        (["41.899602111", "1"], [41.899602111, 1]),
        (["TRUE", "false", ""], [1, 0, -1]),
        (["a|b", "c", ""], [["a", "b"], ["c"], []]),
        (["NA", "US", "nan"], ["NA", "US", ""]),
        (["2024-01-01T21:30:00Z"], [1704144600000]),
        (["13/01/2024", "01/01/2024"], [1705104000000, 1704067200000]),
        (["02/01/2024", "01/01/2024"], ["02/01/2024", "01/01/2024"]),
    ],
)
def test_a_csv_column_keeps_its_values(mill, through_init, cells, expected):
    mill.log("a.csv", "n,v\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    assert [row["v"] for row in sorted(through_init(), key=lambda row: row["n"])] == expected


def test_json_of_any_nesting_becomes_features(mill, through_init):
    first = {"ts": 1704144600, "tag": "x", "d": {"os": "ios"}, "ev": [{"a": 1}, {"a": 2, "t": "y"}]}
    second = {"ts": 1704144601, "tag": ["y", "z"], "m": [[1], []], "any": {"k": 1}, "a: #b": "\n"}
    mill.log("day=07/a.jsonl", [first | {"any": 3}, second])
    rows = sorted(through_init(), key=lambda row: row["ts"])
    assert {name: [row[name] for row in rows] for name in rows[0]} == {
        "ts": [1704144600000, 1704144601000],
        "tag": [["x"], ["y", "z"]],
        "d_os": ["ios", ""],
        "ev_a": [[1, 2], []],
        "ev_t": [["", "y"], []],
        "m": [[], [[1], []]],
        "any": ["3", '{"k": 1}'],
        "a: #b": ["", "\n"],
        "day": ["07", "07"],
    }


def test_parquet_files_with_different_columns_become_features(mill, through_init):
    counts = pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32()))
    mill.log("a.parquet", pa.table({"id": [2.0**40], "m": counts, "at": [dt.date(1970, 1, 2)]}))
    mill.log("b.parquet", pa.table({"id": [3.0], "image": [b"\xff"]}))
    assert sorted(through_init(), key=lambda row: row["id"]) == [
        {"id": 3, "m_keys": [], "m_values": [], "at": 0, "image": b"\xff"},
        {"id": 2**40, "m_keys": ["k"], "m_values": [1], "at": 86_400_000, "image": b""},
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Report;\n\nid;price\n1;2,5\n", [{"id": 1, "price": 2.5}]),
        ("1,x\n", [{"c1": 1, "c2": "x"}]),
        ("a,x\na,x2\n", [{"c1": "a", "c2": "x"}, {"c1": "a", "c2": "x2"}]),
    ],
)
def test_the_header_and_the_separator_are_found(mill, through_init, text, expected):
    mill.log("a.csv", text)
    assert sorted(through_init(), key=json.dumps) == expected


def test_an_access_log_gets_its_time_format(mill, through_init):
    mill.log("access.log", '::1 - - [01/Jan/2024:23:30:00 +0200] "GET / HTTP/1.1" 200 5\n')
    [row] = through_init(mill.logs, "--pattern", "common")
    assert (row["time"], row["status"], row["path"]) == (1704144600000, 200, "/")


def test_signs_of_dirty_logs_are_said(mill, through_init):
    mill.log("a.csv", "n,v\n1,5\n2,6\n3,#DIV/0!\n4\n")
    assert len(through_init()) == 3
    assert "'#DIV/0!' is not a plain number" in through_init.printed.err
    assert "25.00% of the rows will be rejected: the line has fewer" in through_init.printed.err


def test_our_own_shards_and_their_pbtxt_come_back_as_they_were(cli, mill, through_init):
    rows = [{"id": 1, "xs": [0.5, 2.0], "m": [[1], [2, 3]]}]
    features = {"id": "int64", "xs": {"type": "float32", "shape": [2]}}
    features["m"] = {"type": "int64", "shape": [None, None]}
    mill.log("a.jsonl", rows)
    first = mill.folder / "first"
    mill.build(
        features, output={"path": first, "record": "sequence_example", "compression": "zlib"}
    )
    [shard] = shardmill.load(first).files()
    assert through_init(shard) == rows
    pbtxt = mill.log("schema.pbtxt", cli("spec", first, "--format", "pbtxt").out)
    assert through_init(pbtxt, shard) == rows
    assert mill.load().schema.features["xs"].shape == (2,)

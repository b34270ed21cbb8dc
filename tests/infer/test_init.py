"""What `init` prints runs as it is, and loses nothing."""

import datetime as dt
import gzip
import json
import lzma
import math
import uuid
from decimal import Decimal

import deltalake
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
        run.printed, run.pipeline = printed, shardmill.Pipeline.from_file(mill.folder / "p.yaml")
        return rows_of(shardmill.load(mill.out))

    return run


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "20"], [1, 20]),
        (["1.0", "20"], [1, 20]),
        (["1", "", "NA"], [1, None, None]),
        (["1.5", "null", "\\N", " n/a"], [1.5, None, None, None]),
        (["-1", ""], [-1, None]),
        (["02136", "19119"], ["02136", "19119"]),
        ([str(2**63), "1"], [str(2**63), "1"]),
        (["2106e595", "12345678"], ["2106e595", "12345678"]),
        (["+4930123", "+4930124"], ["+4930123", "+4930124"]),
        (["0.5", "16777217"], [0.5, 16777217]),
        (["0.5", str(2**53 + 1)], ["0.5", str(2**53 + 1)]),
        (["41.899602111", "1"], [41.899602111, 1]),
        (["TRUE", "false", ""], [1, 0, None]),
        (["a|b", "c", ""], [["a", "b"], ["c"], []]),
        (["NA", "US", "nan"], ["NA", "US", None]),
        (["2024-01-01T21:30:00Z"], [1704144600000]),
        (["13/01/2024", "01/01/2024"], [1705104000000, 1704067200000]),
        (["13 Jan 2024", "1 January 2024", "NA"], [1705104000000, 1704067200000, None]),
        (['"Jan 13, 2024"'], [1705104000000]),
        (["13-Jan-24", "01-JAN-24"], [1705104000000, 1704067200000]),
        (["1/13/24 0:00"], [1705104000000]),
        (["13/01/24"], ["13/01/24"]),
        (["13JAN2024"], [1705104000000]),
        (["May", "March"], ["May", "March"]),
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
        "d_os": ["ios", None],
        "ev_a": [[1, 2], []],
        "ev_t": [["", "y"], []],
        "m": [[], [[1], []]],
        "any": ["3", '{"k": 1}'],
        "a: #b": [None, "\n"],
        "day": ["07", "07"],
    }


def test_parquet_files_with_different_columns_become_features(mill, through_init):
    counts = pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32()))
    mill.log("a.parquet", pa.table({"id": [2.0**40], "m": counts, "at": [dt.date(1970, 1, 2)]}))
    mill.log("b.parquet", pa.table({"id": [3.0], "image": [b"\xff"]}))
    assert sorted(through_init(), key=lambda row: row["id"]) == [
        {"id": 3, "m_keys": [], "m_values": [], "at": None, "image": b"\xff"},
        {"id": 2**40, "m_keys": ["k"], "m_values": [1], "at": 86_400_000, "image": None},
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
    [row] = through_init()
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


EVENTS = [{"id": 1, "item": "a"}, {"id": 2, "item": "b"}]
LINES = "".join(json.dumps(event) + "\n" for event in EVENTS).encode()
TABLE = "id,item\n1,a\n2,b\n"


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("app.log.1", LINES, {"format": "jsonl"}),
        ("events.csv", LINES, {"format": "jsonl"}),
        ("events.json", TABLE, {"format": "csv"}),
        ("events.json", json.dumps(EVENTS, indent=2), {"format": "json"}),
        ("trail", json.dumps({"Records": EVENTS}), {"format": "json", "records": "Records"}),
        ("000000_0", pa.Table.from_pylist(EVENTS), {"format": "parquet"}),
        ("delivery-1", gzip.compress(LINES), {"format": "jsonl", "compression": "gzip"}),
        ("events.jsonl.gz", gzip.compress(LINES), {"format": "jsonl", "compression": None}),
        ("events.jsonl.gz", LINES, {"format": "jsonl", "compression": "none"}),
        ("events.jsonl.gz", lzma.compress(LINES), {"format": "jsonl", "compression": "xz"}),
        ("export.txt", TABLE.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        ("export.gz", gzip.compress(TABLE.encode("utf-32")), {"encoding": "utf-32"}),
        ("export", LINES.decode().encode("utf-8-sig"), {"encoding": "utf-8"}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_the_content_tells_the_kind_whatever_the_name(mill, through_init, name, content, keys):
    mill.log(name, content)
    assert by_id(through_init()) == EVENTS
    assert {key: getattr(through_init.pipeline.source, key) for key in keys} == keys


def test_what_the_user_passes_wins_over_the_content(mill, through_init):
    mill.log("a.csv", "1,a\n2,b\n")
    rows = through_init(mill.logs, "--pattern", r"(?P<id>\d+),(?P<item>.)")
    assert by_id(rows) == EVENTS


def test_a_separator_that_the_user_passes_makes_any_text_a_table(mill, through_init):
    mill.log("a.csv.1", "id%item\n1%a\n2%b\n")
    assert by_id(through_init(mill.logs, "--separator", "%")) == EVENTS


def test_rotated_logs_are_one_source(mill, through_init):
    mill.log("app.log", [{"id": 1}])
    mill.log("app.log.1", [{"id": 2}])
    mill.log("app.log.2.gz", gzip.compress(b'{"id": 3}\n'))
    mill.log("app.log.3", "\n")
    assert by_id(through_init()) == [{"id": 1}, {"id": 2}, {"id": 3}]


def test_a_folder_from_hive_keeps_its_partitions_and_nulls(mill, through_init):
    mill.log("dt=a/000000_0", "1\x01\\N\x01x\x02y\n")
    mill.log("dt=__HIVE_DEFAULT_PARTITION__/000000_0.gz", gzip.compress(b"2\x010.5\x01\\N\n"))
    mill.log("_SUCCESS", "done")
    assert sorted(through_init(), key=lambda row: row["c1"]) == [
        {"c1": 1, "c2": None, "c3": ["x", "y"], "dt": "a"},
        {"c1": 2, "c2": 0.5, "c3": [], "dt": None},
    ]


def test_two_spellings_are_two_columns_if_one_file_has_both(mill, through_init):
    mill.log("a.csv", "id,Type,type\n1,5,6\n")
    mill.log("b.csv", "id,type\n2,7\n")
    expected = [{"id": 1, "Type": 5, "type": 6}, {"id": 2, "Type": None, "type": 7}]
    assert by_id(through_init()) == expected


def test_a_delta_folder_gives_its_live_rows_and_its_partitions_types(mill, through_init):
    rows = {"id": [1, 2, 3], "zip": ["10115", "10115", "80331"], "s": [{"x": 1.0}] * 3}
    deltalake.write_deltalake(mill.logs, pa.table(rows), partition_by=["zip"])
    deltalake.DeltaTable(mill.logs).delete("id = 2")
    expected = [{"id": 1, "zip": "10115", "s_x": 1}, {"id": 3, "zip": "80331", "s_x": 1}]
    assert by_id(through_init()) == expected


def test_the_folders_that_spark_writes_are_read(spark, mill, through_init):
    rows = [(1, 'say "a,b"', "x"), (2, None, "y"), (3, "c", "y"), (4, "d", "x")]
    frame = spark.createDataFrame(rows, "id int, note string, part string").coalesce(1)
    for format_, codec in (("csv", "bzip2"), ("json", "snappy"), ("orc", "zlib")):
        writer = frame.write.partitionBy("part").mode("overwrite").format(format_)
        writer.save(str(mill.logs), compression=codec)
        mill.out = mill.folder / format_
        assert sorted(tuple(row.values()) for row in through_init()) == rows


def test_parts_of_words_alone_keep_their_first_rows(mill, through_init):
    mill.log(f"part-00000-{uuid.UUID(int=1)}-c000.csv", "ann,red\nbob,blue\n")
    mill.log(f"part-00001-{uuid.UUID(int=1)}-c000.csv", "cy,pink\ndi,grey\n")
    assert sorted(row["c1"] for row in through_init()) == ["ann", "bob", "cy", "di"]


def test_a_column_that_few_of_many_files_have_is_found(mill, through_init):
    for n in range(40):
        mill.log(f"{n:02}.csv", "id,rare\n1,5\n" if n == 2 else f"ID\n{n}\n")
    assert [row["rare"] for row in through_init() if row["rare"]] == [5]
    assert list(through_init.pipeline.features) == ["ID", "rare"]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {"a.log": "Jun 9 06:06:20 host kernel: up\nJun 9 06:06:21 host ftpd: a, b\n"},
            "--pattern",
        ),
        ({"a.log": "2015-10-18 18:10:48,545 WARN it is late\n" * 3}, "text of no known layout"),
        ({"a.bin": bytes(range(256))}, "neither text nor a known format"),
        ({"a.csv": bytes(range(256))}, "neither text nor a known format"),
        ({"a.xlsx": b"PK\x03\x04\0\0"}, "save it as CSV"),
        ({"a": LINES, "b": TABLE}, "the logs differ in their format"),
        ({"a": LINES, "b": gzip.compress(LINES)}, "give it the usual ending"),
        ({"a.gz": gzip.compress(LINES)[:-9]}, "cut short"),
        ({"a.jsonl": "\n\n"}, "nothing but blank lines"),
        ({"a.jsonl": json.dumps(dict.fromkeys(range(10_001)))}, "more than 10,000 different keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_of_no_one_kind_get_the_way_out(mill, cli, files, said):
    for name, content in files.items():
        mill.log(name, content)
    printed = cli("init", mill.logs)
    assert (printed.status, printed.out) == (1, "")
    assert said in printed.err


def test_declared_types_win_over_the_sample(mill, through_init):
    columns = {
        "price": (pa.array([10.0]), "float32", 10),
        "latitude": (pa.array([41.899602111]), "float64", 41.899602111),
        "ts": (pa.array([1704144600], pa.int32()), "int64", 1704144600),
        "hash": (pa.array([7], pa.uint64()), "uint64", 7),
        "zip": (pa.array(["10115"]), "string", "10115"),
        "tags": (pa.array(["a|b"]), "string", "a|b"),
        "blob": (pa.array([b"ab"], pa.binary(2)), "bytes", b"ab"),
        "money": (pa.array([Decimal("12.00")]), "float32", 12),
        "count": (pa.array([12], pa.decimal128(38)), "int64", 12),
        "wei": (pa.array([Decimal("1.000000000000000001")]), "string", "1.000000000000000001"),
        "clock": (pa.array([dt.time(1, 2)], pa.time32("ms")), "string", "01:02:00.000"),
        "wait": (pa.array([5], pa.duration("ms")), "int64", 5),
        "enum": (pa.array(["1"]).dictionary_encode(), "string", "1"),
        "uuid": (pa.array([bytes(16)], pa.uuid()), "string", str(uuid.UUID(int=0))),
        "unseen": (pa.array([None], pa.int32()), "int64", None),
        "void": (pa.nulls(1), "string", None),
    }
    mill.log("a.parquet", pa.table({name: case[0] for name, case in columns.items()}))
    [row] = through_init()
    got = {name: (f.type, row[name]) for name, f in through_init.pipeline.features.items()}
    assert got == {name: case[1:] for name, case in columns.items()}


def test_what_a_file_allows_to_be_null_may_be_null_tomorrow(mill, through_init):
    lists = {"xs": pa.list_(pa.float64()), "ns": pa.list_(pa.int8())}
    schema = pa.schema([pa.field("id", pa.int64(), False), ("n", pa.int64()), *lists.items()])
    mill.log("a.parquet", pa.table({"id": [1], "n": [5], "xs": [[1]], "ns": [[-1]]}, schema))
    through_init()
    assert through_init.pipeline.schema.nullable == ["n"]
    mill.log(
        "a.parquet", pa.table({"id": [2], "n": [None], "xs": [[None]], "ns": [[None]]}, schema)
    )
    shardmill.build(through_init.pipeline.replace(output=mill.folder / "next"))
    [row] = rows_of(shardmill.load(mill.folder / "next"))
    assert (row["n"], row["ns"]) == (None, [-(2**63)])
    assert math.isnan(row["xs"][0])


def test_no_column_is_lost_to_its_name(mill, through_init):
    values = [pa.array([n]) for n in range(6)] + [pa.array([{"b": 6}])]
    mill.log("a.parquet", pa.table(values, names=["n", "n", "N", "", "a.b", "a_b", "a"]))
    assert through_init() == [{"n": 0, "n_2": 1, "N": 2, "c4": 3, "a_b_2": 4, "a_b": 5, "a_b_3": 6}]


def test_what_cannot_be_flattened_is_kept_as_json(mill, through_init):
    deep = 1
    for _ in range(9):
        deep = [deep]
    twice = pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], ["x", "x"])
    by_list = pa.array([[([1, 2], 3)]], pa.map_(pa.list_(pa.int8()), pa.int8()))
    mill.log("a.parquet", pa.table({"deep": [deep], "twice": twice, "m": by_list}))
    [row] = through_init()
    assert json.dumps(row.pop("deep")) == "[" * 8 + '"[1]"' + "]" * 8
    assert row == {"twice": '{"x": 1, "x": 2}', "m_keys": ["[1, 2]"], "m_values": [3]}


def test_files_that_disagree_about_a_type_keep_both(mill, through_init):
    mill.log("a.parquet", pa.table({"id": [1], "v": [7], "at": [dt.date(1970, 1, 2)]}))
    mill.log("b.parquet", pa.table({"id": [2], "v": [["x"]], "at": [dt.datetime(1970, 1, 3)]}))
    assert by_id(through_init()) == [
        {"id": 1, "v": "7", "at": 86_400_000},
        {"id": 2, "v": '["x"]', "at": 2 * 86_400_000},
    ]


@pytest.mark.parametrize(
    ("unit", "never"), [("us", 2**63 - 1), ("ms", 2**63 - 1), ("us", -(2**62))]
)
def test_a_time_that_stands_for_never_is_kept(mill, through_init, unit, never):
    times = pa.array([0, never], pa.timestamp(unit, "UTC"))
    mill.log("a.parquet", pa.table({"id": [1, 2], "s": pa.StructArray.from_arrays([times], ["t"])}))
    expected = [0, never // 1000 if unit == "us" else never]
    assert [row["s_t"] for row in by_id(through_init())] == expected


def test_sparse_vectors_stay_sparse(mill, through_init):
    sparse = {"type": 0, "size": 1 << 30, "indices": [5], "values": [0.5]}
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0]}
    vectors = pa.array([sparse, dense])
    mill.log("a.parquet", pa.table({"id": [1, 2], "v": vectors, "d": vectors.take([1, 1])}))
    assert by_id(through_init()) == [
        {"id": 1, "v_indices": [5], "v_values": [0.5], "v_size": 1 << 30, "d": [1, 2]},
        {"id": 2, "v_indices": [0, 1], "v_values": [1, 2], "v_size": 2, "d": [1, 2]},
    ]


def test_rows_that_only_a_feature_finds_broken_are_allowed_for(mill, through_init):
    mill.log("a.jsonl", '{"v": "a"}\n{"v": "b"}\n{"v": "\\ud800"}\n')
    assert len(through_init()) == 2
    assert "33.33% of the rows will be rejected: 'v' has an invalid" in through_init.printed.err


def test_a_spreadsheet_keeps_its_numbers_and_says_what_is_unclear(mill, through_init):
    mill.log("a.csv", "id;price;date;day\n1;1.234,5;45300;02/01/2024\n2;NA;45301;03/01/2024\n")
    assert [row["price"] for row in by_id(through_init())] == [1234.5, None]
    assert "'date': numbers, but maybe a spreadsheet's count of days" in through_init.printed.err
    assert "'day': a timestamp, with format %d/%m/%Y or %m/%d/%Y?" in through_init.printed.err


@pytest.mark.parametrize(
    "cells",
    [
        *(
            [number, "$7"]
            for number in ("$1.50", "(1.5)", "1.5-", "\u22121.5", "15 %", "2 kg", "\uff11")
        ),
        ["2024-01-01", "2024-01-02", "soon"],
    ],
)
def test_values_that_are_almost_numbers_or_times_stay_text_and_say_so(mill, through_init, cells):
    mill.log("a.csv", "id,v\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    assert [row["v"] for row in by_id(through_init())] == cells
    assert "check: 'v': text, because" in through_init.printed.err

"""Files as they really come give the clean file's rows, or a message that names the cause."""

import bz2
import gzip
import json
import tracemalloc
from compression import zstd

import pyarrow as pa
import pytest

from shardmill.errors import InputError
from shardmill.sources import lines, splits

FEATURES = {"id": "int64", "name": {"type": "string", "default": ""}}
CLEAN = "id,name\n1,ann\n2,\n3,cy\n"
ROWS = [{"id": 1, "name": "ann"}, {"id": 2, "name": ""}, {"id": 3, "name": "cy"}]
JSON = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("A.CSV", CLEAN.rstrip()),
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", "\n" + CLEAN.replace("\n", "\n\n,\n  \n")),
        ("a.csv", "sep=;\n" + CLEAN.replace(",", ";")),
        ("a.csv", CLEAN.replace(",", "\t")),
        ("a.csv", CLEAN.replace(",", ", ")),
        ("a.csv", "Users by id,\n\n" + CLEAN),
        ("a.csv", CLEAN.replace("id,name", " ID ,Name")),
        ("a.csv", CLEAN.replace("\n", ",,\n")),
        ("a.csv", CLEAN.replace("3,", "\ufeffid,name\n3,")),
        ("a.csv", '"id","name"\n"1","ann"\n"2",""\n"3","cy"\n'),
        ("a.tsv", '"id"\t"name"\n"1"\t"ann"\n"2"\t""\n"3"\t"cy"\n'),
        ("a.tsv", CLEAN.replace(",", "\t")),
        ("a.csv.gz", gzip.compress(CLEAN[:14].encode()) + gzip.compress(CLEAN[14:].encode())),
        ("a.csv.bz2", bz2.compress(CLEAN.encode())),
        ("a.jsonl.zst", zstd.compress(JSON.encode())),
        ("a.ndjson", "\ufeff" + JSON.replace("\n", "\r\n \r\n")),
        ("a.json", JSON.replace('"name"', r'"n\u0061me"')),
        (
            "a.parquet",
            pa.table({"ID": pa.array([1, 2, 3], pa.int32()), "name": ["ann", None, "cy"]}),
        ),
    ],
)
def test_a_file_gives_the_clean_rows(mill, name, content):
    mill.log(name, content)
    assert mill.build(FEATURES).rows.read == 3
    assert mill.rows("id") == ROWS


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "shift_jis"])
def test_another_encoding_is_named_as_the_cause_and_read_once_declared(mill, encoding):
    mill.log("a.csv", "id,name\n1,§°\n".encode(encoding))
    with pytest.raises(InputError, match=r"(?s)source\.encoding.*a\.csv|a\.csv.*source\.encoding"):
        mill.build(FEATURES)
    mill.build(FEATURES, source={"encoding": encoding})
    assert mill.rows() == [{"id": 1, "name": "§°"}]


def test_a_broken_line_is_rejected_and_kept_even_when_every_feature_has_a_default(mill):
    path = mill.log("a.jsonl", JSON + "\nxxx\n")
    features = FEATURES | {"id": {"type": "int64", "default": 0}}
    with pytest.raises(InputError, match=r"(?s)1 of 4 rows.*not a JSON object.*a\.jsonl:5"):
        mill.build(features)
    assert not (mill.out / "manifests").exists()
    [reject] = mill.rejects()
    assert (reject["file"], reject["line"], reject["raw"]) == (str(path), 5, b"xxx")
    rows = mill.build(features, max_rejected=0.25).rows
    assert (rows.read, rows.written, rows.rejected) == (4, 3, 1)


def test_csv_files_are_bound_by_name(mill):
    mill.log("a.csv", "id,name\n1,ann\n2,\n")
    mill.log("b.csv", "name,other,id\ncy,x,3\n")
    mill.build(FEATURES)
    assert mill.rows("id") == ROWS


def test_quotes_are_syntax_in_csv_and_text_in_tsv(mill):
    mill.log("a.csv", 'id,name\n1,"b""bb"\n2,"x,\n\ny"\n3,5" disk\n')
    mill.log("b.tsv", 'id\tname\n4\t"\n5\t"a" b\n')
    mill.build(FEATURES)
    assert [row["name"] for row in mill.rows("id")] == ['b"bb', "x,\n\ny", '5" disk', '"', '"a" b']


def test_a_bad_csv_line_costs_only_itself(mill):
    mill.log("a.csv", 'id,name\n1,"open\n2,b\n3\n4,"d"\n5,e,f\n6,"end\n7,g\n')
    mill.build(FEATURES, max_rejected=1)
    assert [row["id"] for row in mill.rows("id")] == [2, 4, 7]
    assert [reject["line"] for reject in mill.rejects()] == [2, 4, 6, 7]


def test_a_file_with_no_header_needs_its_columns_listed(mill):
    mill.log("a.csv", CLEAN.partition("\n")[2])
    with pytest.raises(InputError, match=r"a\.csv has no header.*source\.columns"):
        mill.build(FEATURES)
    mill.log("b.csv", "ID;Name\n4;di\n")
    mill.build(FEATURES, source={"columns": ["id", "name"]})
    assert mill.rows("id") == [*ROWS, {"id": 4, "name": "di"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", CLEAN), ("a.jsonl", JSON), ("a.parquet", pa.Table.from_pylist(ROWS))],
)
def test_a_column_that_no_row_has_is_an_error_unless_it_is_optional(mill, name, content):
    mill.log(name, content)
    typo = {"type": "string", "from": "nmae", "default": "?"}
    with pytest.raises(InputError, match=r"no column 'nmae'.*'who'.*Did you mean 'name'"):
        mill.build({"id": "int64", "who": typo})
    mill.build({"id": "int64", "who": typo | {"optional": True}})
    assert {row["who"] for row in mill.rows()} == {"?"}


def test_a_typo_inside_a_struct_names_the_nearest_path(mill):
    mill.log("a.jsonl", [{"device": {"brand": "x"}}])
    with pytest.raises(InputError, match=r"Did you mean 'device\.brand'"):
        mill.build({"b": {"type": "string", "from": "device.brnad", "default": ""}})


@pytest.mark.parametrize(
    "marker", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
def test_a_table_folder_is_not_read_as_parquet(mill, marker):
    mill.log("data/dt=1/a.parquet", pa.Table.from_pylist(ROWS))
    mill.log(marker, "{}")
    with pytest.raises(InputError, match=r"source\.table"):
        mill.build(FEATURES, source={"path": mill.logs / "data/*/*.parquet"})


def test_markers_hidden_and_empty_files_are_passed_over(mill):
    mill.log("deep/a.csv", CLEAN)
    for name in ["_SUCCESS", ".a.csv.crc", "_temporary/b.csv"]:
        mill.log(name, "junk")
    mill.log("empty.csv", "")
    assert mill.build(FEATURES).rows.read == 3
    assert mill.build(FEATURES, source={"path": [mill.logs / "**/*.csv", mill.logs]}).rows.read == 3


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("a.jsonl.gz", gzip.compress),
        ("a.jsonl.bz2", bz2.compress),
        ("a.jsonl.zst", zstd.compress),
        ("a.parquet", bytes),
        ("a.tfrecord", bytes),
    ],
)
def test_a_cut_or_foreign_file_is_named_and_nothing_is_published(mill, name, compress):
    mill.log(name, compress(JSON.encode() * 100)[:-9])
    with pytest.raises(InputError, match=name):
        mill.build(FEATURES, max_rejected=1)
    assert not (mill.out / "manifests").exists()


def test_a_day_with_no_input_names_the_pattern(mill):
    mill.log("20260101/a.csv", CLEAN)
    source = {"path": f"{mill.logs}/{{date:%Y%m%d}}/*.csv"}
    assert mill.build(FEATURES, "2026-01-01", source=source).rows.written == 3
    with pytest.raises(InputError, match=r"20260102/\*\.csv"):
        mill.build(FEATURES, "2026-01-02", source=source)


def test_hive_folders_are_columns(mill):
    mill.log("name=a%20b/a.jsonl", [{"id": 1}])
    mill.log("name=__HIVE_DEFAULT_PARTITION__/a.csv", "id\n2\n")
    mill.log("name=007/a.parquet", pa.table({"id": [3]}))
    mill.build(FEATURES)
    assert [row["name"] for row in mill.rows("id")] == ["a b", "", "007"]


def test_an_access_log_is_read_by_its_preset(mill):
    line = '10.1.1.1 - - [01/Jan/2024:23:30:00 +0200] "GET /a?b HTTP/1.1" 304 - "-" "x \\"y\\""\n'
    mill.log("access.log", line + line.replace("GET /a?b HTTP/1.1", "-") + "junk\n")
    features = {
        "time": {"type": "timestamp", "format": "%d/%b/%Y:%H:%M:%S %z"},
        "path": {"type": "string", "default": ""},
        "bytes": {"type": "int64", "missing": "-", "default": 0},
    }
    mill.build(features, source={"pattern": "combined"}, max_rejected=0.5)
    assert mill.rows("path") == [
        {"time": 1704144600000, "path": path, "bytes": 0} for path in ["", "/a?b"]
    ]


def test_a_pattern_may_have_groups_with_no_name(mill):
    mill.log("a.txt", "(1) user=ann\n(2)\n(3) login=cy\n")
    pattern = r"[(](?P<id>\d+)\)( (user|login)=(?P<name>\w+))?"
    mill.build(FEATURES, source={"format": "regex", "pattern": pattern})
    assert mill.rows("id") == ROWS


@pytest.mark.parametrize("name", ["a.jsonl", "a.tsv", "a.parquet"])
def test_a_file_cut_into_splits_loses_no_row_and_keeps_its_line_numbers(mill, name, monkeypatch):
    monkeypatch.setattr(splits, "_LEAST_TASK_BYTES", 1)
    ids = ["x" if n % 97 == 0 else str(n) for n in range(1000)]
    path = mill.log(name, "id\n" + "\n".join(ids) if "tsv" in name else [{"id": i} for i in ids])
    if "parquet" in name:
        pa.parquet.write_table(pa.table({"id": ids}), path, row_group_size=30)
    mill.build({"id": "int64"}, max_rejected=1)
    assert [row["id"] for row in mill.rows("id")] == [n for n in range(1000) if n % 97]
    assert [r["line"] - ("tsv" in name) for r in mill.rejects()] == list(range(1, 1001, 97))


def test_a_line_past_the_limits_is_rejected_in_bounded_memory(mill):
    with gzip.open(mill.log("a.jsonl.gz", ""), "wt", compresslevel=1) as log:
        log.write('{"id": 1}\n{"name": "')
        log.writelines("x" * (1 << 20) for _ in range(10 * lines.MAX_LINE_BYTES >> 20))
        log.write('"}\n{"id": 2, "deep": ' + "[" * 100_000 + "]" * 100_000 + '}\n{"id": 3}\n')
    pool = pa.proxy_memory_pool(default := pa.default_memory_pool())
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        mill.build({"id": "int64"}, max_rejected=1)
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default)
        POOLS.append(pool)
    assert peak < 8 * lines.MAX_LINE_BYTES
    assert mill.rows("id") == [{"id": 1}, {"id": 3}]
    too_long, too_deep = mill.rejects()
    assert (too_long["line"], too_deep["line"]) == (2, 3)
    assert "longer than 32 MiB" in too_long["reason"]
    assert "64 levels" in too_deep["reason"]


def test_an_open_quote_before_or_in_an_endless_line_costs_no_other_row(mill):
    endless = "x" * (lines.MAX_LINE_BYTES * 8 // 5)
    mill.log("a.csv", f'id,name\n1,"open\n2,{endless}\n3,c\n4,"{endless}\n5,e\n')
    assert mill.build(FEATURES, max_rejected=1).rows.read == 5
    assert [row["id"] for row in mill.rows("id")] == [3, 5]


POOLS = []  # A pool must outlive the buffers that came from it.


@pytest.mark.parametrize("more", [{}, {"age": {"type": "int64", "default": 0}}])
def test_a_wider_header_further_down_is_named_as_the_cause(mill, more):
    mill.log("a.csv", CLEAN + "Name,ID,age\ndee,4,\n")
    with pytest.raises(InputError, match="a header on line 1 and another on line 5"):
        mill.build(FEATURES | more, max_rejected=1)


def test_listed_columns_take_their_separator_from_the_rows(mill):
    mill.log("a.csv", CLEAN.replace(",", ";").replace("name", "name;"))
    mill.build(FEATURES, source={"columns": ["id", "name"]})
    assert mill.rows(by="id") == ROWS


@pytest.mark.parametrize("rest", ["Name,ID\n7,4\n", '"name","id"\n7,4\n', "age,name,id\n,7,4\n"])
def test_a_later_header_in_another_order_is_an_error_not_a_swap(mill, rest):
    mill.log("a.csv", CLEAN + "5,eve\n" * 60 + rest)
    with pytest.raises(InputError, match=r"a\.csv has a second header, with the columns elsewhere"):
        mill.build(FEATURES, max_rejected=1)


def test_quoted_line_breaks_in_a_large_tsv_file_keep_their_rows(mill, monkeypatch):
    monkeypatch.setattr(splits, "_LEAST_TASK_BYTES", 1)
    mill.log("a.tsv", '"id"\t"s"\n' + "".join(f'{n}\t"a\n-1\tb"\n' for n in range(200)))
    mill.build({"id": "int64", "s": "string"})
    assert mill.rows("id") == [{"id": n, "s": "a\n-1\tb"} for n in range(200)]


@pytest.mark.parametrize("again", ['"user id","name"', "USER ID,Name", " user_id , name "])
def test_a_header_that_is_repeated_in_another_spelling_is_no_row(mill, again):
    mill.log("a.csv", "user id,name\n" + "u,name\n" * 60 + f"{again}\nv,b\n")
    rows = mill.build({"user_id": "string", "name": "string"}).rows
    assert (rows.read, rows.written) == (61, 61)


@pytest.mark.parametrize("later", ["id,name,cost", "key,name,price", "ID,Name"])
def test_a_later_header_that_lacks_a_column_in_use_is_an_error(mill, later):
    mill.log("a.csv", "id,name,price\n" + "1,a,2\n" * 60 + f"{later}\n3,b,4\n")
    with pytest.raises(InputError, match=r"a\.csv has a second header, which lacks the column"):
        mill.build({"id": "string", "price": "string"})


def test_a_row_that_equals_a_header_of_numbers_is_data(mill):
    mill.log("a.csv", "0\n" + "1\n" * 60 + "0\n")
    assert mill.build({"n": {"type": "int64", "from": "0"}}).rows.written == 61


@pytest.mark.parametrize(
    ("feature", "usual", "odd"),
    [
        ({"type": "timestamp"}, {"bytes_list": {"value": [b"2026-01-01"]}}, "int"),
        (
            {"type": "float16", "shape": [1], "encoding": "raw"},
            {"float_list": {"value": [1]}},
            "bytes",
        ),
        ({"type": "int64"}, {"int64_list": {"value": [1]}}, "steps"),
    ],
)
def test_a_record_of_another_kind_is_rejected_alone(mill, feature, usual, odd):
    import tensorflow as tf

    two = {"int64_list": {"value": [5, 6]}}
    odd = {
        "int": {"context": {"feature": {"x": {"int64_list": {"value": [5]}}}}},
        "bytes": {"context": {"feature": {"x": {"bytes_list": {"value": [b"x"]}}}}},
        "steps": {"feature_lists": {"feature_list": {"x": {"feature": [two]}}}},
    }[odd]
    usual = {"context": {"feature": {"x": usual}}}
    with tf.io.TFRecordWriter(str(mill.log("a.tfrecord", b""))) as writer:
        for record in [usual] * 20 + [odd] + [usual] * 20:
            writer.write(tf.train.SequenceExample(**record).SerializeToString())
    assert mill.build({"x": feature}, max_rejected=1).rows.written == 40
    assert [row["line"] for row in mill.rejects()] == [21]


def test_a_folder_gives_its_column_to_each_row_that_lacks_it(mill):
    mill.log("k=folder/a.jsonl", [{"id": 1, "k": "own"}, {"id": 2}])
    mill.log("k=folder/b.jsonl", [{"id": 3}])
    mill.log("k=folder/c.parquet", pa.table({"id": [4, 5], "k": [None, 7]}))
    mill.build({"id": "int64", "k": {"type": "string", "default": ""}})
    assert [row["k"] for row in mill.rows("id")] == ["own", "folder", "folder", "folder", "7"]

"""`format: libsvm`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.ml.linalg import Vectors

from shardmill import RequestEncoder
from shardmill.errors import InputError
from shardmill.sources.formats.libsvm import LibSvm, _parse_start

LISTS = {
    "indices": {"type": "int64", "shape": [None]},
    "values": {"type": "float32", "shape": [None]},
}
FEATURES = {"label": "int64"} | LISTS
ROWS = [
    {"label": -1, "indices": [0, 17], "values": [-2.0, 0.5]},
    {"label": 0, "indices": [], "values": []},
    {"label": 1, "indices": [9, 3], "values": [1.0, 100.0]},
]
TEXT = "\ufeff# made up\r\n+1 9:+1\t3:1e2 # 5:5\r\n\r\n  # a: b\r\n0\r\n-1  0:-2 17:.5 #"


def test_comments_blank_lines_signs_and_empty_rows_are_read(mill):
    mill.log("a.libsvm", TEXT)
    mill.build(FEATURES)
    assert mill.rows("label") == ROWS


@given(st.lists(st.text("01: #q.\t", max_size=12) | st.just("1 qid:7 2:3"), max_size=5))
def test_lines_are_cut_as_python_cuts_them(lines):
    expected = []
    for words in filter(None, (line.partition("#")[0].split() for line in lines)):
        label = None if ":" in words[0] else words.pop(0)
        qid = words.pop(0)[4:] if words[:1] == ["qid:7"] else None
        pairs = [word.split(":") for word in words]
        is_valid = all(len(pair) == 2 and pair[0].isdigit() and pair[1] for pair in pairs)
        lists = [[pair[side] for pair in pairs] for side in (0, 1)] if is_valid else None
        expected.append(lists and (label, qid, *lists))
    columns, malformed = _parse_start("\n".join(lines).encode())
    rows = zip(*(values.to_pylist() for values in columns.values()), strict=True)
    assert [None if bad else row for bad, row in zip(malformed, rows, strict=True)] == expected


def test_a_bad_line_is_rejected_alone(mill):
    bad = ["1 3", "1 3:", "1 a:1", "1 0:3:1", "1 3:x", "1,2 3:1", "3:1 4:1", "1 2:1 qid:3"]
    mill.log("a.svm", "\n".join(["# rows", *bad, "0"]))
    mill.build(FEATURES, max_rejected=1)
    assert mill.rows() == ROWS[1:2]
    assert [(r["line"], r["raw"].decode()) for r in mill.rejects()] == list(enumerate(bad, 2))


def test_an_unknown_column_names_those_that_there_are(mill):
    mill.log("a.svm", TEXT)
    with pytest.raises(InputError, match="label, qid, indices, values"):
        mill.build({"x": "int64"})


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (TEXT, ROWS),
        ("0.5 qid:7 1:1\n", [{"label": 0.5, "qid": 7, "indices": [1], "values": [1.0]}]),
        (
            "1,2 5:1\n3 5:1\n 5:1\n",
            [{"label": label, "indices": [5], "values": [1.0]} for label in ([], [1, 2], [3])],
        ),
    ],
    ids=["plain", "ranking", "multi-label"],
)
def test_init_proposes_what_ingest_reads(mill, cli, text, rows):
    (path := mill.folder / "p.yaml").write_text(cli("init", mill.log("train", text)).out)
    assert cli("ingest", path, "--output", mill.out).status == 0
    assert mill.rows("label") == rows
    assert mill.load().schema.features["values"].type == "float32"


@pytest.mark.parametrize(
    "text", [b"", b"1\n2\n", b"a,b\n1,2\n", b"1::2::3\n", b"12:30:01 up\n", b"1 2 3\n", b"7 1:a\n"]
)
def test_other_text_is_not_taken_for_libsvm(text):
    assert LibSvm().recognise(text) is None


def test_a_request_has_the_columns_and_a_raw_line_is_refused(mill):
    mill.log("a.libsvm", "0 1:0.1")
    encoder = RequestEncoder(mill.pipeline(LISTS))
    mill.build(LISTS)
    [record] = encoder.encode([{"indices": [1], "values": [0.1]}])
    assert record in next(mill.out.rglob("*.tfrecord")).read_bytes()
    with pytest.raises(InputError, match="not a JSON object"):
        encoder.encode(["0 1:0.1"])


@pytest.mark.parametrize("reader", ["native", "spark"])
def test_what_spark_writes_is_read_with_its_indices_as_written(mill, spark, reader):
    rows = [(1.0, Vectors.sparse(9, {0: 1e-05, 8: 2.0})), (0.0, Vectors.sparse(9, {}))]
    frame = spark.createDataFrame(rows, ["label", "features"]).coalesce(1)
    frame.write.format("libsvm").save(str(mill.logs))
    mill.build(FEATURES, spark=spark if reader == "spark" else None, source={"reader": reader})
    last = {"label": 1, "indices": [1, 9], "values": [pytest.approx(1e-05), 2.0]}
    assert mill.rows("label") == [ROWS[1], last]

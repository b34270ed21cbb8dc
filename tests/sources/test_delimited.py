"""Delimited text of other writers: `init` finds its keys, and `ingest` reads it exactly."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import RequestEncoder
from shardmill.errors import InputError, PipelineError
from shardmill.schema.source import Source
from shardmill.sources.formats.delimited import Csv, Tsv
from shardmill.sources.formats.dialect import Dialect
from shardmill.sources.formats.table_guess import guess_columns
from support.text_logs import read_in_splits, through_init

TEXT = {"type": "string", "nullable": True}
SPARK_NAME = "part-00000-0b9c3f0e-5a0e-4d0c-9a51-2f6f3f0b8c11-c000.csv"
cells = st.none() | st.text('a\\",\t\n\r é#:', max_size=6)


@pytest.mark.parametrize("separator", [",", "\t", "|~|"])
def test_what_spark_writes_reads_back_exactly(spark, tmp_path, separator):
    rows = [(None, None, None), ("", None, ""), (" ", None, None)]

    @given(st.tuples(cells, cells, cells))
    @settings(max_examples=300)
    def draw(row):
        rows.append(row)

    draw()  # One job for all the rows, since each takes a good part of a second.
    one_line = [row for row in rows if not any("\n" in (cell or "") for cell in row)]
    untrimmed = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
    for written, splits in ((rows, 1), (one_line, 7)):
        frame = spark.createDataFrame(written, "x string, y string, z string").coalesce(1)
        frame.write.csv(str(tmp_path), "overwrite", sep=separator, header=True, **untrimmed)
        [path] = tmp_path.glob("*.csv")
        names, keys = guess_columns(path.read_bytes().decode(), "renamed.csv", Source(), ",;\t|")
        assert names == ["x", "y", "z"]
        assert keys == {"separator": separator, "quoting": True, "escape": "\\"}
        source = Source(path=path, multiline=splits == 1, **keys)
        assert read_in_splits(source, names, splits, block_bytes=50) == (written, [])


def test_a_folder_that_spark_wrote_needs_no_edit(spark, mill, cli):
    rows = [(1, "a,\\"), (2, ""), (3, None), (4, "x\ny"), (5, "\\")]
    spark.createDataFrame(rows, "id int, s string").repartition(2).write.csv(str(mill.logs))
    assert through_init(mill, cli, "c1") == [{"c1": n, "c2": text} for n, text in rows]


@given(
    st.lists(st.tuples(st.text("a:;|é ", max_size=4), st.text('b:é"', max_size=4)), max_size=8),
    st.sampled_from(["::", "\x01", "é|", "; ", ":;:"]),
    st.integers(1, 4),
)
def test_any_separator_cuts_as_python_does(tmp_path, rows, separator, splits):
    lines = [separator.join(["n", *row]) for row in rows]
    (tmp_path / "a.csv").write_text("\n".join([*lines, ""]) or "\n")
    keys = {"separator": separator, "quoting": False, "columns": ["x", "y", "z"]}
    cut = [[cell or None for cell in line.split(separator)] for line in lines]
    read, rejected = read_in_splits(Source(path=tmp_path, **keys), keys["columns"], splits)
    assert read == [tuple(row[:3]) for row in cut if not any(map(str.strip, filter(None, row[3:])))]
    assert len(read) + len(rejected) == len(rows)


@given(st.lists(st.lists(st.text('a,"\n\\', max_size=5), min_size=2, max_size=2), min_size=1))
def test_the_head_is_cut_up_as_python_wrote_it_and_needs_no_backslash(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([["id", "x", "y"], *(["1", *r] for r in rows)])
    read = list(Dialect(",").records(text.getvalue()))
    assert read[1:-1] == [["1", *map(str.strip, row)] for row in rows]
    keys = guess_columns(text.getvalue(), "a.csv", Source(), ",")[1]
    assert keys == {"separator": ",", "quoting": True}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("ratings.csv", "1::11::5\n2::12::3\n", [[1, 11, 5], [2, 12, 3]]),
        (
            "movies.dat",
            '1::"Great" Cats, The (1998)::Drama\n2::Heat: Two (1995)::Crime\n',
            [[1, '"Great" Cats, The (1998)', "Drama"], [2, "Heat: Two (1995)", "Crime"]],
        ),
        (
            "000000_0",
            'a\x01"x\x01p, q\nb\x01\\N\x01r, s\n',
            [["a", '"x', "p, q"], ["b", None, "r, s"]],
        ),
        ("000000_0", "1\x01a\n", [[1, "a"]]),
        ("u.data", "196\t242\n186\t302\n", [[186, 302], [196, 242]]),
        ("a.txt", "1 2.5 x\n2 3.5 y\n", [[1, 2.5, "x"], [2, 3.5, "y"]]),
        (
            "adult.data",
            "39, State-gov, 7\n50, Private, 8\n",
            [[39, "State-gov", 7], [50, "Private", 8]],
        ),
        ("a.csv", "u1,i1\nu2,i7\n", [["u1", "i1"], ["u2", "i7"]]),
        ("a.csv", "1,5;2,5\n3,5;4\n", [[1.5, 2.5], [3.5, 4.0]]),
        ("a.csv", "1,,2\n3,,4\n", [[1, None, 2], [3, None, 4]]),
        (SPARK_NAME, 'a,"b, c"\nd,e\n', [["a", "b, c"], ["d", "e"]]),
        (SPARK_NAME, '1,"a,\\\\"\n', [[1, "a,\\"]]),
    ],
)
def test_a_file_with_no_header_keeps_its_first_row(mill, cli, name, text, expected):
    mill.log(name, text)
    names = [f"c{number + 1}" for number in range(len(expected[0]))]
    assert through_init(mill, cli, "c1") == [dict(zip(names, row, strict=True)) for row in expected]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "id,Type,type\n1,A,x\n", [{"Type": "A", "type": "x"}]),
        ("a.csv", "id,n,n\n1,10,100\nid,n,n\n", [{"n": 10, "n_2": 100}]),
        ("a.csv", "id,n,n,n_2\n1,2,3,4\n", [{"n": 2, "n_2_": 3, "n_2": 4}]),
        ("a.csv", ",id\n0,1\n", [{"c1": 0}]),
        ("a.txt", "idþs\n1þa,b\n", [{"s": "a,b"}]),
        ("a.txt", "id¦s\n1¦a\n", [{"s": "a"}]),
        ("a.txt", "id||s\n1||a\n", [{"s": "a"}]),
        ("a.txt", "id|~|s\n1|~|a\n", [{"s": "a"}]),
        ("a.txt", "id\x1fs\n1\x1fa\n", [{"s": "a"}]),
        ("a.txt", 'id|s\n1|"A" b\n', [{"s": '"A" b'}]),
        ("a.tsv", 'id\ts\n1\t"a ""b"""\n2\tc\n', [{"s": 'a "b"'}, {"s": "c"}]),
        ("a.tsv", 'id\ts\n1\t"a"\n2\tb\n3\tc\n', [{"s": '"a"'}, {"s": "b"}, {"s": "c"}]),
        ("a.tsv", 'id\ts\n1\t"a"\n', [{"s": '"a"'}]),
        ("a.tsv", 'id\ts\n1\t"\n2\t"\n', [{"s": '"'}, {"s": '"'}]),
        ("a.csv", 'id,s\n1,"C:\\a, b\\"\n2,"x"\n', [{"s": "C:\\a, b\\"}, {"s": "x"}]),
        ("a.csv", 'id,s\n1,"{\\"k\\":\\"a,b\\"}"\n', [{"s": '{"k":"a,b"}'}]),
        (
            "a.tsv",
            "id\ts\tnote\n1\ta,b\n2\tc,d\n",
            [{"s": s, "note": None} for s in ("a,b", "c,d")],
        ),
        ("a.csv", "id,s,t\n1\n2\n3,a,b\n", [{"s": None, "t": None}] * 2 + [{"s": "a", "t": "b"}]),
        ("a.csv", "Keys,,Values\nid,s,n\n1,a,2\n", [{"s": "a", "n": 2}]),
        ("a.csv", "id;p\n1;0,125\n2;NA\n", [{"p": 0.125}, {"p": None}]),
        ("a.csv", "id;p;q\n1;1.200,5;1.400\n", [{"p": 1200.5, "q": 1400}]),
        ("a.csv", "id;p\n1;1\u00a0200,5\n", [{"p": 1200.5}]),
        ("a.csv", 'id,p,q\n1,"1,200.5","12,34,567"\n', [{"p": 1200.5, "q": 1234567}]),
        ("a.csv", "id;p;q\n1;1.5;1,2\n", [{"p": 1.5, "q": "1,2"}]),
        ("a.csv", "id;p\n1;1,200\n", [{"p": "1,200"}]),
        (
            "a.csv",
            'id,p,q\n1,0.5,"100,200"\n2,1,"100,20"\n',
            [{"p": 0.5, "q": "100,200"}, {"p": 1, "q": "100,20"}],
        ),
        ("a.csv", "id,2025\n1,7\n", [{"2025": 7}]),
        ("flow.log", "id action on\n1 ACCEPT eth\n", [{"action": "ACCEPT", "on": "eth"}]),
        ("a.csv", "id,on\n1,3 Feb 2024\n", [{"on": 1706918400000}]),
    ],
)
def test_a_file_with_a_header_keeps_each_column(mill, cli, name, text, expected):
    mill.log(name, text)
    assert through_init(mill, cli, "id") == [{"id": n} | row for n, row in enumerate(expected, 1)]


@given(
    st.text('a1,;\t|:"\\\n\r .\x01§', min_size=1, max_size=30), st.sampled_from(["a", SPARK_NAME])
)
@settings(max_examples=300)
def test_the_keys_for_any_text_are_valid(text, name):
    Csv().recognise(text.encode())
    names, keys = guess_columns(text, name, Source(), Csv.separators)
    assert Source(**keys).separator
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("header", ["", "c1,c2\n"])
def test_sparks_parts_of_nothing_but_words_tell_whether_they_have_a_header(mill, cli, header):
    mill.log(SPARK_NAME, f"{header}ann,rome\nbo,oslo\n")
    mill.log(SPARK_NAME.replace("00000", "00001"), f"{header}cy,lima\ndi,bern\n")
    assert [row["c1"] for row in through_init(mill, cli, "c1")] == ["ann", "bo", "cy", "di"]


def test_files_with_different_separators_get_none_written_down(mill, cli):
    mill.log("a.csv", "id,s\n1,a\n")
    mill.log("b.csv", "s;id\nb;2\n")
    assert through_init(mill, cli, "id") == [{"id": 1, "s": "a"}, {"id": 2, "s": "b"}]


@pytest.mark.parametrize(
    "text",
    [
        "Jun 14 15:16:01 combo sshd[1]: check; unknown\nJun 14 15:16:02 combo su: ok\n",
        "2026-01-01 10:00:00,123 INFO started\n2026-01-01 10:00:01,456 WARN slow\n",
        "081109 203615 148 INFO dfs.DataNode: ended\n081109 203807 222 INFO dfs.DataNode: a b\n",
        "one line, with a comma\n",
        "A title\nand then, a comma\n",
        "\n\n",
    ],
)
def test_free_text_is_not_taken_for_a_table(text):
    assert Csv().recognise(text.encode()) is Tsv().recognise(text.encode()) is None


def test_a_name_that_is_there_twice_is_an_error_alone(mill):
    mill.log("a.csv", "n,n\n1,2\n")
    with pytest.raises(InputError, match=r"2 columns named 'n'.*`from: n_1` or `from: n_2`"):
        mill.build({"n": "int64"})
    for way, value in (("n_1", 1), ("n_2", 2)):
        mill.build({"n": {"type": "int64", "from": way}})
        assert mill.rows() == [{"n": value}]


def test_a_column_that_a_file_lacks_is_not_filled_from_its_other_case(mill):
    mill.log("a.csv", "id,Type,type\n1,A,x\n")
    mill.log("b.csv", "id,type\n2,y\n")
    mill.build({"id": "int64", "Type": TEXT | {"optional": True}, "type": "string"})
    assert mill.rows("id")[1] == {"id": 2, "Type": None, "type": "y"}


@pytest.mark.parametrize(
    ("line", "key"), [('2,"say \\"hi\\""', "source.escape"), ("2", "source.min_fields")]
)
def test_a_rejected_line_names_the_key_that_would_read_it(mill, line, key):
    mill.log("a.csv", f"id,s\n1,a\n{line}\n")
    with pytest.raises(InputError, match=key):
        mill.build({"id": "int64", "s": TEXT})


@pytest.mark.parametrize(
    ("keys", "cell", "sent"),
    [
        ({"escape": "\\"}, '""', ""),
        ({"escape": "\\"}, "", None),
        ({"separator": "\x01"}, "\\N", "\\N"),
    ],
)
def test_a_request_is_encoded_as_its_row_was(mill, keys, cell, sent):
    mill.log("a.csv", f"id,s\n1,{cell}\n".replace(",", keys.get("separator", ",")))
    features = {"id": "int64", "s": TEXT}
    mill.build(features, source=keys)
    [stored] = mill.rows()
    assert stored["s"] == ("" if sent == "" else None)
    encoder = RequestEncoder(mill.pipeline(features, source=keys))
    without, asked = encoder.encode([{"id": 1}, {"id": 1, "s": sent}])
    assert (asked == without) == (stored["s"] is None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"escape": "\\", "format": "jsonl"}, "`escape` is for `format: csv` or `tsv`"),
        ({"escape": "\\", "pattern": "common"}, "`escape` is for"),
        ({"escape": "\\", "table": "t"}, "`escape` is for"),
        ({"escape": "\\\\"}, "one ASCII character"),
        ({"escape": ":", "separator": "::"}, "part of the separator"),
        ({"escape": "\\", "quoting": False}, "inside quoted fields"),
        ({"records": "Records", "format": "csv"}, "`records` is for `format: json`"),
        ({"separator": ""}, "neither"),
        ({"separator": "a\n"}, "line break"),
        ({"separator": "\\x01"}, "double quotes"),
        ({"thousands": "."}, "must differ"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, message):
    with pytest.raises(PipelineError, match=message):
        Source(**keys)

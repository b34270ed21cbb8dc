"""`format: json`: arrays, objects one after another, and envelopes."""

import gzip
import io
import json
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import RequestEncoder
from shardmill.errors import InputError
from shardmill.schema.feature import Column
from shardmill.sources import json_stream, splits
from shardmill.sources.batch import Request
from shardmill.sources.faults import BadFile
from shardmill.sources.json_stream import RowReader
from shardmill.sources.listing import list_inputs
from shardmill.sources.reader import can_be_cut, format_named, read_split

EVENTS = [{"id": n, "item": f"é{n}", "price": n + 0.5} for n in (1, 2, 3)]
FEATURES = {"id": "int64", "item": "string", "price": "float32"}
ID, JSON = {"id": "int64"}, {"format": "json"}
TEXTS = [json.dumps(event, ensure_ascii=False) for event in EVENTS]
LAYOUTS = {
    "array": json.dumps(EVENTS),
    "indented array": json.dumps(EVENTS, indent=2),
    "array of lines": "[\n" + ",\n".join(TEXTS) + "\n]\n",
    "commas first": "[\n" + "\n,\n".join(TEXTS) + "\n]\n",
    "several arrays": f"{json.dumps(EVENTS[:2])}\n[]\n{json.dumps(EVENTS[2:])}",
    "firehose": "".join(TEXTS),
    "with commas": ",\n".join(TEXTS) + ",\n",
    "jq": "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    "windows": "".join("\ufeff" + json.dumps(e, indent=2).replace("\n", "\r\n") for e in EVENTS),
}
ENVELOPES = {
    "Records": json.dumps({"Records": EVENTS[:1]}) + json.dumps({"v": 1, "Records": EVENTS[1:]}),
    "data": json.dumps({"meta": {"data": [{}]}, "data": EVENTS, "next": None}, indent=1),
    "hits.hits": json.dumps({"took": 3, "hits": {"total": {"value": 3}, "hits": EVENTS}}),
    "logEvents": "".join(json.dumps({"owner": "1", "logEvents": [e]}) + "\n" for e in EVENTS),
    "results": json.dumps([{"page": n, "results": [event]} for n, event in enumerate(EVENTS)]),
}

texts = st.text('{}[]",:\\ \né', max_size=6) | st.sampled_from(['}{"a', "\\" * 70, "x" * 61])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(texts, values, max_size=3)
indents = st.sampled_from([None, 1])


def rows_in(text, path=None, block_bytes=1 << 20, most_rows=100):
    """Each row's text, or None for a document that lacks the path."""
    reader = RowReader(io.BytesIO(text.encode()), path, block_bytes, most_rows)
    return [
        None if lacks else rows.spans.bytes_at(index).decode()
        for rows in reader
        for index, lacks in enumerate(rows.lack_path)
    ]


def recognised(text):
    found = {name: format_named(name).recognise(text.encode()) for name in ("jsonl", "json")}
    return {name: keys for name, keys in found.items() if keys is not None}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_recognised_and_gives_its_events(mill, layout):
    assert recognised(LAYOUTS[layout]) == {"json": {}}
    mill.log("a", LAYOUTS[layout])
    mill.build(FEATURES, source=JSON)
    assert mill.rows("id") == EVENTS


@pytest.mark.parametrize("path", ENVELOPES)
def test_an_envelope_is_recognised_and_gives_its_events(mill, path):
    assert recognised(ENVELOPES[path]) == {"json": {"records": path}}
    mill.log("a.json.gz", gzip.compress(ENVELOPES[path].encode()))
    mill.build(FEATURES, source={"records": path})
    assert mill.rows("id") == EVENTS


@given(
    st.lists(objects | st.lists(values, max_size=4)),
    indents,
    st.integers(1, 200),
    st.integers(1, 3),
)
@settings(max_examples=200)
def test_rows_are_those_that_python_wrote_wherever_the_blocks_end(documents, indent, size, most):
    text = "".join(json.dumps(each, indent=indent, ensure_ascii=False) for each in documents)
    expected = [row for each in documents for row in (each if isinstance(each, list) else [each])]
    assert list(map(json.loads, rows_in(text, None, size, most))) == expected


@given(st.data(), indents, st.integers(1, 200))
def test_a_path_leads_where_it_does_in_python(data, indent, size):
    def holding(key, members):
        return st.builds(
            lambda a, b, c: a | b | c, objects, members.map(lambda m: {key: m}), objects
        )

    inner = holding("é", st.lists(objects, max_size=2) | st.sampled_from([None, 1, {}])) | objects
    documents = data.draw(
        st.lists(holding("a", inner | st.lists(inner, max_size=2)) | objects, max_size=3)
    )
    expected = []
    for document in documents:
        outer = document.get("a", {})
        for holder in outer if isinstance(outer, list) else [outer]:
            rows = holder.get("é", 1)
            expected += [] if rows is None else rows if isinstance(rows, list) else ["lacks"]
    found = rows_in("".join(json.dumps(each, indent=indent) for each in documents), "a.é", size)
    assert ["lacks" if row is None else json.loads(row) for row in found] == expected


@given(st.lists(objects, min_size=1, max_size=4), st.data())
def test_an_array_that_is_cut_anywhere_is_refused(rows, data):
    text = json.dumps({"Records": rows})
    with pytest.raises(BadFile, match=r"is cut short.* byte \d+"):
        rows_in(text[: data.draw(st.integers(1, len(text) - 1))], "Records", 50)


@given(st.data(), st.sampled_from(["", "\n"]))
@settings(max_examples=300)
def test_rows_that_lack_their_start_or_end_never_take_in_a_whole_one(data, separator):
    rows = [json.dumps({"id": n, "user": {"name": "x"}, "tags": ["a"]}) for n in range(5)]
    for index in (1, 3):
        at = data.draw(st.integers(1, len(rows[index]) - 1))
        rows[index] = data.draw(st.sampled_from([rows[index][:at], rows[index][at:]]))
    try:
        found = rows_in(separator.join(rows))
    except BadFile:
        return
    # Two halves that happen to fit are valid JSON, which no reader could tell from the real thing.
    assert rows[2] in found or all(map(json.loads, found))


def test_a_value_keeps_its_text_and_a_dot_may_be_part_of_a_key(mill):
    mill.log("a.json", '{"a.b": [{"v": 1.10, "w": {"k": [1,\n2]}}]}')
    features = {"v": "string", "k": {"type": "int64", "from": "w.k", "shape": [2]}}
    mill.build(features, source={"records": "a.b"})
    assert mill.rows() == [{"v": "1.10", "k": [1, 2]}]


def test_a_bad_row_is_rejected_alone_with_its_number_and_text(mill):
    deep = b'{"id": 0, "x": ' + b"[" * 100 + b"]" * 100 + b"}"
    bad = [b'{"id": oops}', b"null", b'{"id": "\xff"}', deep, b'{"id": 1.5}', b'{"a": "b "c" d"}']
    path = mill.log("a.json", b'[{"id": 1},\n' + b" , ".join(bad) + b', {"id": 2}]')
    mill.build(ID, source=JSON, max_rejected=1)
    assert mill.rows("id") == [{"id": 1}, {"id": 2}]
    rejects = mill.rejects()
    assert [(r["file"], r["line"], r["raw"]) for r in rejects] == [
        (str(path), number, raw) for number, raw in enumerate(bad, 2)
    ]
    reasons = [
        "not valid JSON",
        "not a JSON object",
        "not UTF-8",
        "64 levels",
        "",
        "not valid JSON",
    ]
    assert all(part in reject["reason"] for part, reject in zip(reasons, rejects, strict=True))


def test_a_document_that_lacks_the_array_is_rejected(mill):
    others = ['{"records": [{"id": 2}]}', '{"Records": {"id": 3}}', "7"]
    empty = '{"Records": []} {"Records": null}'
    mill.log("a.json", '{"Records": [{"id": 1}]}' + empty + "\n".join(others))
    mill.build(ID, source={"records": "Records"}, max_rejected=1)
    assert mill.rows() == [{"id": 1}]
    assert [reject["raw"].decode() for reject in mill.rejects()] == others
    assert all("no array 'Records'" in reject["reason"] for reject in mill.rejects())


def test_a_mistyped_path_is_named_as_the_cause(mill):
    mill.log("a.json", ENVELOPES["Records"])
    with pytest.raises(InputError, match="no array 'records'"):
        mill.build(ID, source={"records": "records"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"id": 1}, {"id": 2}', "is cut short: it ends at byte 21"),
        ('{"id": 1}{"id": 2', "is cut short.* at byte 9 .'{\"id\": 2'"),
        ('{"id": 1}{"id": 2{"id": 3}"x": 4}', "is not JSON from byte 9 "),
        ('{"id": 1}\nxxx\n{"id": 2}', "is not JSON from byte 10 .'xxx"),
        ('[{"id": 1}}', "is not JSON from byte 10 "),
        (gzip.compress(b'[{"id": 1}]'), "is compressed with gzip"),
        ('[{"id": 1}]'.encode("utf-16"), "is UTF-16"),
    ],
)
def test_a_file_whose_rows_cannot_be_told_apart_is_refused_with_the_place(mill, text, message):
    mill.log("a.json", text)
    with pytest.raises(InputError, match=f"a.json {message}"):
        mill.build(ID, source=JSON, max_rejected=1)


def test_another_encoding_is_read_once_declared(mill):
    mill.log("a.json", LAYOUTS["firehose"].encode("utf-16"))
    mill.build(FEATURES, source=JSON | {"encoding": "utf-16"})
    assert mill.rows("id") == EVENTS


@pytest.mark.parametrize("block_bytes", [7, 63, 64, 1000, 100_000])
def test_a_value_past_the_limit_is_passed_without_being_held(monkeypatch, block_bytes):
    monkeypatch.setattr(json_stream, "MAX_ROW_BYTES", 5000)
    long = json.dumps({"s": ['\\"}]' * 9] * 300})
    text = f'{{"skipped": {long}, "a": [{{}}, {long}, {{"id": 2}}]}}'
    assert rows_in(text, "a", block_bytes) == ["{}", long[:4096], '{"id": 2}']
    with pytest.raises(BadFile, match="byte 2 "):
        rows_in('{}{"a": 1' + '{"id": 1}' * 2000 + "}", None, block_bytes)
    with pytest.raises(BadFile, match="byte 1 "):
        rows_in('["' + "x" * 9000, None, block_bytes)


def test_a_row_past_the_limit_is_rejected(mill):
    mill.log("a.json", json.dumps([{"id": 1}, {"id": 0, "s": "x" * (60 << 20)}, {"id": 2}]))
    mill.build(ID, source=JSON, max_rejected=1)
    [reject] = mill.rejects()
    assert (reject["line"], len(reject["raw"]), len(mill.load())) == (2, 4096, 2)
    assert "longer than 32 MiB" in reject["reason"]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_file_gives_each_row_once_wherever_it_is_cut(mill, indent):
    odd = ["}{", '}{"a', {"": [{"a": 1}, {"b": "} {"}]}]
    events = [{"id": n, "odd": odd[n % 3]} for n in range(6)]
    mill.log("a.json", "".join(json.dumps(event, indent=indent) for event in events))
    source = mill.pipeline(ID, source=JSON).source
    [file], requests = list_inputs(source, None), [Request("id", Column(type="int64"), "")]
    assert can_be_cut(source, requests, file)
    for at in range(1, file.size - 20):
        edges = [(0, at), (at, at + 20), (at + 20, file.size)]
        parts = [splits.FileSplit(file, *edge, 0) for edge in edges]
        batches = [batch for part in parts for batch in read_split(part, source, requests, 9, 999)]
        raw = [text for batch in batches for text in batch.raw(slice(None)).to_pylist()]
        assert list(map(json.loads, raw)) == events


def test_a_reject_keeps_its_number_in_a_file_of_several_splits(mill, monkeypatch):
    monkeypatch.setattr(splits, "_LEAST_TASK_BYTES", 1 << 15)
    pages = [[{"id": "x" if n == 15_000 else n}, {"id": n + 1}] for n in range(0, 20_000, 2)]
    mill.log("a.json", "".join(json.dumps({"Records": page}) for page in pages))
    mill.build(ID, source={"records": "Records"}, max_rejected=1)
    assert [row["id"] for row in mill.rows("id")] == [n for n in range(20_000) if n != 15_000]
    assert [reject["line"] for reject in mill.rejects()] == [15_001]


@pytest.mark.parametrize("text", [*LAYOUTS.values(), ENVELOPES["data"]], ids=[*LAYOUTS, "envelope"])
def test_a_json_name_still_means_lines_and_the_error_names_the_way_out(mill, text):
    mill.log("a.json", text)
    with pytest.raises(InputError, match=r"a\.json is JSON, but .*`source.format: json`"):
        mill.build(ID, max_rejected=1)


@pytest.mark.parametrize("broken", ["xxx", "{", '{"id": 1, "it', "[1, 2]", "null", "[INFO] up"])
@pytest.mark.parametrize("at", [0, 1, 3])
def test_lines_with_a_broken_one_are_still_lines(broken, at):
    assert recognised("\n".join([*TEXTS[:at], broken, *TEXTS[at:]])) == {"jsonl": {}}


def test_events_that_hold_a_list_of_objects_are_no_envelopes():
    order = {"order_id": 1, "status": "paid", "items": EVENTS}
    session = json.dumps({"user": "u", "events": EVENTS * 30}) + "\n"
    assert recognised(json.dumps(order)) == recognised(session * 2) == {"jsonl": {}}
    assert (
        recognised(json.dumps(order, indent=1)) == recognised(json.dumps([order])) == {"json": {}}
    )


@pytest.mark.parametrize("indent", [None, 1])
def test_a_start_that_ends_inside_the_first_document_is_recognised(indent):
    envelope = json.dumps({"shop": "s", "clicks": EVENTS * 100}, indent=indent)
    assert recognised(envelope[:8000]) == {"json": {"records": "clicks"}}
    assert recognised(json.dumps([{"s": "x" * 999}], indent=indent)[:500]) == {"json": {}}
    assert recognised('{"Records": [' + ",\n".join(TEXTS)) == {"json": {"records": "Records"}}


def test_an_envelope_with_a_bad_row_is_recognised():
    text = ENVELOPES["data"].replace("2.5", "oops")
    assert recognised(text) == {"json": {"records": "data"}}


@pytest.mark.parametrize("text", [LAYOUTS["firehose"], ENVELOPES["Records"]])
def test_init_proposes_what_ingest_reads(mill, cli, text):
    mill.log("stream-1", lzma.compress(text.encode()))
    (path := mill.folder / "p.yaml").write_text(cli("init", mill.logs).out)
    assert cli("ingest", path, "--output", mill.out).status == 0
    assert mill.rows("id") == EVENTS


def test_lines_that_are_all_cut_are_rejected_as_lines(mill):
    mill.log("a.json", "\n".join(text[:-9] for text in TEXTS))
    with pytest.raises(InputError, match="each object must be whole on one line"):
        mill.build(ID)


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", "[2026-01-01] up\n", '1,"{""a"": 1}"\n', "{x}"])
def test_other_text_is_not_taken_for_json(text):
    assert recognised(text) == {}


def test_a_request_is_one_event_and_gives_the_stored_bytes(mill):
    pipeline = mill.pipeline(FEATURES, source={"records": "Records"})
    lines = RequestEncoder(mill.pipeline(FEATURES, source={"format": "jsonl"}))
    indented = [json.dumps(event, indent=1) for event in EVENTS]
    assert RequestEncoder(pipeline).encode(indented) == lines.encode(EVENTS)


def test_spark_can_fetch_the_files(mill, spark):
    mill.log("a.json", ENVELOPES["Records"])
    mill.build(FEATURES, spark=spark, source={"records": "Records", "reader": "spark"})
    assert mill.rows("id") == EVENTS

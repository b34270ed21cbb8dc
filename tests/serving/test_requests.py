import base64
import datetime as dt
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill.dataset.shard_reader import read_shard
from shardmill.errors import InputError, PipelineError

FEATURES = {
    "id": "int64",
    "ts": "timestamp",
    "brand": {"type": "string", "from": "device.brand", "default": "none"},
    "tags": {"type": "string", "shape": [None], "separator": "|"},
    "double": {"type": "float32", "expr": "id * 2"},
}
LABEL = {"click": {"type": "bool", "role": "label"}}
EVENTS = [
    {"id": 1, "ts": "2024-01-01T23:30:00+02:00", "device": {"brand": "é"}, "tags": "a|b"},
    {"id": "2", "ts": "2024-01-02T00:00:00"},
]


def stored_records(data):
    chunks = (spans for shard in data.shards for spans in read_shard(shard))
    return sorted(spans.bytes_at(n) for spans in chunks for n in range(spans.size))


@pytest.mark.parametrize("record", ["example", "sequence_example"])
def test_a_request_has_the_bytes_that_ingestion_stores_less_the_label(mill, record):
    mill.log("a.jsonl", EVENTS)
    mill.build(FEATURES, output={"record": record})
    pipeline = mill.pipeline(FEATURES | LABEL, output={"record": record}, where="id > 5")
    encoder = shardmill.RequestEncoder(pipeline)
    assert sorted(encoder.encode(EVENTS)) == stored_records(mill.load())
    assert encoder.encode([json.dumps(EVENTS[0], indent=1)]) == encoder.encode(EVENTS[:1])


def test_requests_to_a_packed_dataset_are_plain_records(mill):
    packed = mill.pipeline(FEATURES, output={"rows_per_record": 256})
    plain = shardmill.RequestEncoder(mill.pipeline(FEATURES))
    assert shardmill.RequestEncoder(packed).encode(EVENTS) == plain.encode(EVENTS)


def test_python_values_stand_for_their_json(mill):
    encoder = shardmill.RequestEncoder(mill.pipeline_file(FEATURES))
    body = encoder.rest_body([{"id": np.int32(2), "ts": dt.datetime(2024, 1, 2)}])
    assert [base64.b64decode(row["b64"]) for row in body["instances"]] == encoder.encode(EVENTS[1:])
    assert encoder.encode([]) == []


def test_an_empty_field_of_a_csv_source_is_missing_in_a_request_too(mill):
    features = {"id": "int64", "brand": {"type": "string", "default": "none"}}
    source = {"path": mill.log("a.csv", "id,brand\n1,\n")}
    mill.build(features, source=source)
    encoder = shardmill.RequestEncoder(mill.pipeline(features, source=source))
    assert encoder.encode([{"id": "1", "brand": ""}]) == stored_records(mill.load())


def test_of_two_columns_that_differ_in_case_neither_stands_in_for_the_other(mill):
    features = {name: {"type": "string", "nullable": True} for name in ("type", "Type")}
    encoder = shardmill.RequestEncoder(mill.pipeline(features, source={"format": "csv"}))
    [record] = encoder.encode([{"Type": "x"}])
    assert (b"Type" in record, b"type" in record) == (True, False)


@pytest.mark.parametrize("source", [{}, {"format": "jsonl"}])
def test_a_null_in_a_request_is_left_out_as_in_storage(mill, source):
    features = {"n": {"type": "int64", "nullable": True}, "s": {"type": "string", "nullable": True}}
    events = [{"n": 0, "s": ""}, {"n": None, "s": "-"}, {}]
    mill.log("a.jsonl", events)
    mill.build(features, source=source)
    records = shardmill.RequestEncoder(mill.pipeline(features, source=source)).encode(events)
    assert sorted(records) == stored_records(mill.load())
    assert [(b"n" in record, b"s" in record) for record in records] == [(1, 1), (0, 1), (0, 0)]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (EVENTS[0] | {"id": 1.5}, "event 1 is refused: 'id'"),
        ({"id": 1}, "event 1 is refused: 'ts' has no value"),
        ("{", "event 1 is refused: the line is not valid JSON"),
        ("", "event 1 is refused: the line is not a JSON object"),
        ({"id": object()}, "give it as JSON would"),
    ],
)
def test_an_event_that_ingestion_would_reject_is_refused(mill, event, message):
    with pytest.raises(InputError, match=message):
        shardmill.RequestEncoder(mill.pipeline(FEATURES)).encode([EVENTS[0], event])


def test_one_event_must_come_in_a_list(mill):
    with pytest.raises(PipelineError, match="give a list"):
        shardmill.RequestEncoder(mill.pipeline(FEATURES)).encode(EVENTS[0])


def test_a_history_comes_with_the_event_and_is_never_silently_empty(mill):
    features = {"user": "int64", "ts": "timestamp", "item": {"type": "string", "from": "sku"}}
    history = {"recent": {"of": "item", "by": "user", "order": "ts", "last": 5}}
    encoder = shardmill.RequestEncoder(mill.pipeline(features, history=history))
    event = {"user": 1, "ts": "2026-01-01T00:00:00", "sku": "now"}
    sent, empty = encoder.encode([event | {"recent": ["before"]}, event | {"recent": []}])
    assert (b"before" in sent, empty.count(b"now")) == (True, 1)
    for events in ([event], [event | {"recent": []}, event]):
        with pytest.raises(InputError, match="'recent' is a history"):
            encoder.encode(events)


def test_a_group_of_events_becomes_the_record_that_spark_makes_of_it(mill, spark):
    features = {"visit": "int64", "page": {"type": "string", "default": "?"}, "city": "string"}
    keys = {
        "group": {"by": "visit", "order": "at", "context": "city", "last": 2},
        "source": {"types": {"at": "int64"}},
        "output": {"record": "sequence_example"},
    }
    first = [{"visit": 1, "at": at, "page": f"p{at}", "city": f"c{at}"} for at in (3, 1, 2)]
    second = [{"visit": 2, "at": 0, "city": "x"}]
    mill.log("a.jsonl", first + second)
    mill.build(features, spark=spark, **keys)
    encoder = shardmill.RequestEncoder(mill.pipeline(features, **keys))
    assert sorted(encoder.encode([first, second])) == stored_records(mill.load())


def test_requests_need_neither_spark_nor_tensorflow(mill):
    script = (
        f"import sys, shardmill; shardmill.RequestEncoder(sys.argv[1]).encode({EVENTS});"
        "print({'tensorflow', 'pyspark'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, mill.pipeline_file(FEATURES)]
    assert subprocess.check_output(command, text=True) == "set()\n"


@pytest.mark.parametrize("event", [{"ID": "1", "Name": ""}, '{"ID": "1", "Name": ""}'])
def test_a_request_is_read_as_a_row_of_the_csv_files_in_a_folder(mill, event):
    file = mill.log("a.csv", "ID,Name\n1,\n")
    features = {"id": "int64", "name": {"type": "string", "default": "none"}}
    features["next"] = {"type": "int64", "expr": "ID + 1"}
    mill.build(features)
    stored = Path(mill.load().files()[0]).read_bytes()[12:-4]
    assert shardmill.RequestEncoder(mill.pipeline(features)).encode([event]) == [stored]
    file.unlink()
    with pytest.raises(PipelineError, match=r"set `source\.format`"):
        shardmill.RequestEncoder(mill.pipeline(features)).encode([event])
    named = mill.pipeline(features, source={"format": "csv"})
    assert shardmill.RequestEncoder(named).encode([event]) == [stored]


@pytest.mark.parametrize("with_keys", [True, False])
def test_a_map_of_structs_in_a_request_gives_the_stored_bytes(mill, with_keys):
    item = pa.struct({"x": pa.int64(), "tags": pa.list_(pa.string())})
    items = pa.map_(pa.string(), item)
    kinds = {"m": items, "mm": pa.map_(pa.string(), items), "s": pa.struct({"x": items})}
    some = {"a": {"x": 1, "tags": ["t"]}, "x" if with_keys else "b": {"x": 2, "tags": []}}
    event = {"m": some, "mm": {"shop": some}, "s": {"x": some}}
    mill.log("a.parquet", pa.Table.from_pylist([event], pa.schema(kinds)))

    def feature(path, type_, rank, entries):
        return {"from": path, "type": type_, "shape": [None] * rank, "entries": entries}

    features = {
        "x": feature("m.x", "int64", 1, "values"),
        "tags": feature("m.tags", "string", 2, "values"),
        "inner": feature("s.x.x", "int64", 1, "values"),
    }
    if with_keys:
        places = [("m", 1), ("mm", 1), ("mm", 2), ("s.x", 1)]
        features |= {f"k{n}": feature(p, "string", r, "keys") for n, (p, r) in enumerate(places)}
        features["deep"] = feature("mm.x", "int64", 2, "values")
    mill.build(features)
    assert mill.rows()[0]["x"] == mill.rows()[0]["inner"] == [1, 2]
    [stored] = stored_records(mill.load())
    assert shardmill.RequestEncoder(mill.pipeline(features)).encode([event]) == [stored]

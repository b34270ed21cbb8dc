import json
import time

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.orc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.conform.conformer import Conformer
from shardmill.conform.explode import Exploder
from shardmill.errors import InputError, PipelineError
from shardmill.kernels.arrays import Strings
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.batch import Batch
from shardmill.sources.formats.jsonl import parse_json_lines
from shardmill.sources.lines import Lines
from shardmill.sources.tabular import typed_batch

FEATURES = {
    "request": "int64",
    "item": {"type": "int64", "from": "items.id"},
    "slot": "int64",
}
EXPLODE = {"explode": {"column": "items", "position": "slot"}}
REQUESTS = [
    {"request": 1, "items": [{"id": 10, "price": 1.5}, {"id": 11, "price": 0.0}]},
    {"request": 2, "items": []},
    {"request": 3, "items": None},
    {"request": 4, "items": [{"id": 12, "price": 2.0}]},
]
ROWS = [(1, 10, 0), (1, 11, 1), (4, 12, 0)]


def stored(mill):
    return sorted(tuple(row.values()) for row in mill.rows())


def exploding(pipeline, rows, kind=None):
    """A batch of JSON Lines, or a typed one of structs of that kind; and what reads it."""
    conformer = Conformer(pipeline, pipeline.features, where=pipeline.where)
    exploder = Exploder(pipeline.source, conformer.requests)
    if kind:
        table = pa.RecordBatch.from_pylist(rows, pa.schema(kind))
        batch = typed_batch(dict(zip(table.column_names, table.columns, strict=True)), 0, len(rows))
    else:
        lines = Strings.of(pa.array(map(json.dumps, rows), pa.large_binary()))
        batch = parse_json_lines(Lines.of(lines.spans()), exploder.requests)
    return batch, exploder, conformer


NUMBERS = st.integers(-3, 3)
ITEMS = st.none() | st.fixed_dictionaries(
    {}, optional={"id": st.none() | NUMBERS, "tags": st.lists(st.sampled_from("ab"), max_size=2)}
)
RESPONSES = st.none() | st.fixed_dictionaries(
    {}, optional={"status": NUMBERS, "items": st.none() | st.lists(ITEMS, max_size=5)}
)
EVENTS = st.fixed_dictionaries({"user": st.sampled_from(["1", "2", "x"]), "response": RESPONSES})
ITEM = pa.struct({"id": pa.int64(), "tags": pa.list_(pa.string())})
KIND = {
    "user": pa.string(),
    "response": pa.struct({"status": pa.int64(), "items": pa.list_(ITEM)}),
}
NESTED = Pipeline(
    source={"explode": {"column": "response.items", "position": "slot"}},
    features={
        "user": "int64",
        "status": {"type": "int64", "from": "response.status", "nullable": True},
        "id": {"type": "int64", "from": "response.items.id", "nullable": True},
        "tags": {"type": "string", "from": "response.items.tags", "shape": [None]},
        "sum": {
            "type": "int64",
            "expr": "slot + response.items.id + response.status",
            "nullable": True,
        },
    },
)


@pytest.mark.parametrize("kind", [None, KIND], ids=["json", "typed"])
@settings(max_examples=60)
@given(st.lists(EVENTS, min_size=1, max_size=6), st.integers(2, 12))
def test_the_rows_are_those_of_a_loop_over_each_list(kind, events, most_rows):
    expected = []
    for number, event in enumerate(events, 1):
        response = event["response"] or {}
        for slot, item in enumerate(response.get("items") or []):
            status, id_ = response.get("status"), (item or {}).get("id")
            total = None if None in (status, id_) else slot + id_ + status
            row = event["user"], status, id_, (item or {}).get("tags"), total
            expected.append((number, slot, None if row[0] == "x" else (int(row[0]), *row[1:])))
    given, exploder, conformer = exploding(NESTED, events, kind)
    found = []
    for batch in exploder(given, most_rows):
        assert 0 < len(batch) <= most_rows + 1
        rows = zip(*(values.to_pylist() for values in conformer(batch).values()), strict=True)
        kept = (row if keep else None for row, keep in zip(rows, batch.faults.kept, strict=True))
        found += zip(batch.numbers, batch.elements, kept, strict=True)
    assert found == expected
    assert given.faults.kept.all()


def write_orc(mill):
    mill.logs.mkdir()
    pyarrow.orc.write_table(pa.Table.from_pylist(REQUESTS), mill.logs / "a.orc")


def write_avro(mill):
    def record(name, **fields):
        fields = [{"name": key, "type": kind} for key, kind in fields.items()]
        return {"type": "record", "name": name, "fields": fields}

    items = {"type": "array", "items": record("item", id="long", price="double")}
    with mill.log("a.avro", b"").open("wb") as stream:
        fastavro.writer(stream, record("request", request="long", items=["null", items]), REQUESTS)


def write_csv(mill):
    cells = (json.dumps(row["items"]).replace('"', '""') for row in REQUESTS)
    mill.log("a.csv", "request,items\n" + "".join(f'{n},"{c}"\n' for n, c in enumerate(cells, 1)))


WRITERS = {
    "jsonl": lambda mill: mill.log("a.jsonl", REQUESTS),
    "json": lambda mill: mill.log("a.json", json.dumps(REQUESTS, indent=1)),
    "parquet": lambda mill: mill.log("a.parquet", pa.Table.from_pylist(REQUESTS)),
    "orc": write_orc,
    "avro": write_avro,
    "csv": write_csv,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_a_row_for_each_element(mill, name):
    WRITERS[name](mill)
    rows = mill.build(FEATURES, source=EXPLODE | {"format": name}).rows
    assert stored(mill) == ROWS
    assert (rows.read, rows.written, rows.removed) == (4, 3, {"explode": 1})


@pytest.mark.parametrize("name", ["jsonl", "parquet", "csv"])
def test_a_mistyped_list_or_field_is_named_with_the_nearest(mill, name):
    WRITERS[name](mill)
    with pytest.raises(InputError, match=r"'itmes', which `source\.explode`.*mean 'items'"):
        mill.build(FEATURES, source={"explode": {"column": "itmes", "position": "slot"}})
    price = {"price": {"type": "float32", "from": "items.prise", "default": 0}}
    with pytest.raises(InputError, match=r"'items\.prise'.*mean 'items\.price'"):
        mill.build(FEATURES | price, source=EXPLODE)


@pytest.mark.parametrize("name", ["jsonl", "parquet", "csv"])
def test_a_position_that_would_hide_a_column_is_refused(mill, name):
    WRITERS[name](mill)
    source = {"explode": {"column": "items", "position": "request"}}
    with pytest.raises(PipelineError, match="have a column 'request' already"):
        mill.build({"request": "int64"}, source=source)


def test_an_unread_field_of_the_elements_is_suggested(mill):
    WRITERS["jsonl"](mill)
    price = {"price": {"type": "float32", "from": "item.price", "default": 0}}
    with pytest.raises(InputError, match=r"mean 'items\.price'"):
        mill.build(FEATURES | price, source=EXPLODE)


def test_time_is_linear_in_the_length_of_a_list(mill):
    features = {name: {"type": "int64", "from": f"r.{name}"} for name in ("status", "items")}
    seconds = []
    for count in (10, 4_000, 80_000):
        mill.log("a.jsonl", [{"r": {"status": 1, "items": list(range(count))}}])
        start = time.process_time()
        manifest = mill.build(features, source={"explode": "r.items"}, where="r.status > 0")
        seconds.append(time.process_time() - start)
        assert manifest.rows.written == count
    assert seconds[2] < 20 * seconds[1]


def test_sql_needs_no_types_for_the_position_or_a_typed_element(mill):
    WRITERS["parquet"](mill)
    features = {"request": "int64", "next": {"type": "int64", "expr": "slot + items.id"}}
    manifest = mill.build(features, source=EXPLODE, where="items.price > 0 AND request < 4")
    assert (stored(mill), manifest.rows.filtered) == ([(1, 10)], 2)


def test_tfrecords_lists_go_side_by_side(mill):
    lists = {name: {"type": "int64", "shape": [None]} for name in ("item", "click")}
    mill.log("a.jsonl", [{"request": 1, "item": [10, 11], "click": [0, 1]}, {"request": 2}])
    mill.build({"request": "int64"} | lists, output={"path": mill.folder / "first"})
    source = {"path": shardmill.load(mill.folder / "first").files(), "explode": ["item", "click"]}
    mill.build(dict.fromkeys(["request", "item", "click"], "int64"), source=source)
    assert stored(mill) == [(1, 10, 0), (1, 11, 1)]


def test_texts_are_cut_at_the_separator_and_unequal_lists_reject_their_row_once(mill):
    mill.log("a.csv", "request,item,click\n1,10|11,0|1\n2,,\n3,12|13|14,1\n4,15,1\n")
    source = {"explode": {"column": ["item", "click"], "separator": "|"}}
    features = dict.fromkeys(["request", "item", "click"], "int64")
    mill.build(features, source=source, max_rejected=1)
    assert stored(mill) == [(1, 10, 0), (1, 11, 1), (4, 15, 1)]
    [reject] = mill.rejects()
    assert (reject["line"], reject["feature"], reject["raw"]) == (4, "click", b"3,12|13|14,1")
    assert "not as long as 'item'" in reject["reason"]


def test_rejects_keep_their_file_line_and_text_in_the_order_of_the_input(mill):
    first = ['{"request": 1, "items": [{"id": "x"}, {"id": 1}, null]}', '{"items": {"id": 2}}']
    second = ["xxx", '{"request": "y", "items": [{"id": 3}, {"id": 4}]}', '{"items": 5}']
    mill.log("a.jsonl", "\n".join(first))
    mill.log("b.jsonl", '{"request": 2, "items": []}')
    mill.log("c.jsonl", "\n".join([json.dumps(REQUESTS[3]), *second]))
    rows = mill.build(FEATURES, source=EXPLODE, max_rejected=1).rows
    assert stored(mill) == [(1, 1, 1), (4, 12, 0)]
    assert (rows.read, rows.rejected) == (7, 7)
    assert [
        (r["file"][-7], r["line"], r["feature"], r["raw"].decode()) for r in mill.rejects()
    ] == [
        *[("a", 1, "item", first[0])] * 2,
        ("a", 2, "items", first[1]),
        ("c", 2, None, second[0]),
        *[("c", 3, "request", second[1])] * 2,
        ("c", 4, "items", second[2]),
    ]


def test_equal_elements_get_ids_of_their_own_however_the_batches_are_cut():
    pipeline = Pipeline(source={"explode": "items"}, features={"items": "int64"})
    batch, exploder, _ = exploding(pipeline, [{"items": [7] * 50}] * 3)
    batch.ids = np.array([5, -(2**40), 2**50])
    whole, cut = (np.concatenate([b.ids for b in exploder(batch, most)]) for most in (1000, 7))
    assert (len(set(whole)), list(whole)) == (150, list(cut))


@pytest.mark.parametrize("is_typed", [False, True])
def test_what_the_elements_repeat_limits_a_batch_and_its_rejects_text(is_typed):
    features = {"note": {"type": "string", "from": "r.note"}, "r.items": "int64"}
    pipeline = Pipeline(source={"explode": "r.items"}, features=features)
    kind = {"r": pa.struct({"note": pa.string(), "items": pa.list_(pa.int64())})}
    rows = [{"r": {"note": "x" * 2**20, "items": [1] * 40}}]
    rows += [{"r": {"note": "short", "items": [2] * 30_000}}]
    given, exploder, _ = exploding(pipeline, rows, kind if is_typed else None)
    batches: list[Batch] = list(exploder(given, 2**17))
    assert [len(batch) // 10 for batch in batches] == [1, 1, 3000]
    texts = batches[-1].raw(np.arange(len(batches[-1])))
    assert (texts.nbytes < 2**21, b"short" in texts[8].as_py()) == (True, True)


def test_a_dataframe_gives_what_sparks_own_posexplode_gives(mill, spark):
    schema = "request long, page struct<n: int, items: array<struct<id: long, at: array<int>>>>"
    pages = [(1, [(10, [1, 2]), (10, [1, 2]), None]), (2, []), (3, None), None, (4, [(5, None)])]
    frame = spark.createDataFrame(list(enumerate(pages)), schema)
    source = {"explode": {"column": "page.items", "position": "slot"}}
    shardmill.write(frame, output=mill.out, source=source)
    own = frame.selectExpr("request", "page.n", "posexplode(page.items) AS (slot, item)")
    expected = own.selectExpr("request", "n", "item.id", "coalesce(item.at, array())", "slot")
    assert list(mill.rows()[0]) == ["request", "page_n", "page_items_id", "page_items_at", "slot"]
    found = [tuple(row.values()) for row in mill.rows()]
    assert sorted(found, key=str) == sorted(map(tuple, expected.collect()), key=str)
    for column, problem in (("page.itmes", "mean 'items'"), ("request", "not an array")):
        with pytest.raises(PipelineError, match=problem):
            shardmill.write(frame, output=mill.out, source={"explode": column})

"""Paths through maps, vectors, unions and awkward names."""

import pyarrow as pa
import pytest

from shardmill.conform.cursor import ArrowCursor, Walk
from shardmill.conform.shapes import conform_values
from shardmill.records.json_rows import json_texts
from shardmill.schema.feature import Column
from shardmill.schema.paths import path_of, roots_of, steps_of
from shardmill.schema.source import Source
from shardmill.sources.batch import Request
from shardmill.sources.faults import Faults, Report
from shardmill.sources.listing import list_inputs
from shardmill.sources.reader import read_splits
from shardmill.sources.splits import plan_tasks
from shardmill.sources.tabular import typed_batches
from shardmill.sources.vectors import MAX_DENSE_SIZE


def read(values, path="", rank=0, **keys):
    """The values as a feature, with the reason instead of each that is rejected."""
    column = Column(**{"type": "int64", "shape": [None] * rank} | keys)
    report = Report(Faults(len(values)))
    cursor = ArrowCursor(values, 1, Walk(steps_of(f"v{path}"), column), report)
    result = conform_values(cursor, column, Source()).to_pylist()
    for fault in report.faults.table().to_pylist():
        result[fault["row"]] = fault["reason"]
    return result


def map_of(item):
    return pa.map_(pa.string(), item)


def vector(size, indices, values):
    return {"type": int(size is None), "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize("spelled", [lambda values: values, json_texts], ids=["Arrow", "JSON"])
def test_entries_are_of_the_innermost_map(spelled):
    maps = pa.array([{"a": {"x": 1, "y": 2}, "b": {}}, {}], map_of(map_of(pa.int8())))
    assert read(spelled(maps), rank=1, type="string", entries="keys") == [["a", "b"], []]
    assert read(spelled(maps), rank=2, type="string", entries="keys") == [[["x", "y"], []], []]
    assert read(spelled(maps), rank=2, entries="values") == [[[1, 2], []], []]
    assert read(spelled(maps), ".a", rank=1, entries="values")[0] == [1, 2]
    lists = pa.array([{"a": [1, 2], "b": [3]}], map_of(pa.list_(pa.int8())))
    assert read(spelled(lists), rank=2, entries="values") == [[[1, 2], [3]]]


def test_a_json_map_counts_as_a_list_of_one_and_an_array_is_no_map():
    texts = pa.array(['{"a": 1, "b": 2}', '[{"a": 3}]', '{"k": [4]}', "[[5]]"])
    assert read(texts, rank=2, entries="values") == [
        *([[1, 2]], [[3]], [[4]]),
        "is not an object, so it has no `entries`",
    ]


def test_a_path_goes_on_in_the_structs_of_nested_maps_and_of_keys():
    point = pa.struct({"x": pa.int8()})
    maps = pa.array([{"x": {"x": {"x": 1}}, "k": {"j": {"x": 2}}}], map_of(map_of(point)))
    assert read(maps, ".x", rank=2, entries="values") == [[[1], [2]]]
    assert read(maps, ".x.x", rank=1, entries="values") == [[1]]
    by_point = pa.array([[({"x": 7}, 1)]], pa.map_(point, pa.int8()))
    assert read(by_point, ".x", rank=1, entries="keys") == [[7]]


def test_each_member_of_a_union_is_a_field():
    members = [pa.array([1, 2]), pa.array(["a", "b"])]
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), members, ["n", "s"])
    assert (read(union, ".n"), read(union, ".s", type="string")) == ([1, None], [None, "b"])


def test_a_vector_gives_its_entries_its_size_or_all_its_values():
    vectors = pa.array([vector(4, [1, 3], [5.0, 6.0]), vector(None, None, [7.0, 0.0]), None])
    assert read(vectors, rank=1, entries="keys") == [[1, 3], [0, 1], None]
    assert read(vectors, rank=1, entries="values") == [[5, 6], [7, 0], None]
    assert read(vectors, ".size") == [4, 2, None]
    assert read(vectors, rank=1) == [[0, 5, 0, 6], [7, 0], None]


def test_a_vector_that_cannot_be_made_dense_is_rejected_alone():
    wrong = [vector(2**31 - 1, [0], [1.0]), vector(2, [2], [1.0]), vector(2, [0], [1.0, 1.0])]
    huge, outside, uneven, sound = read(pa.array([*wrong, vector(2, [1], [1.0])]), rank=1)
    assert "read it with `entries`" in huge
    assert "outside its size" in outside
    assert "differ in number" in uneven
    assert sound == [0, 1]


@pytest.mark.parametrize(("entries", "sizes"), [(None, [2, 2, 1]), ("values", [5])])
def test_a_batch_is_cut_by_what_its_sparse_vectors_become(entries, sizes):
    values = pa.array([{"in": [vector(MAX_DENSE_SIZE // 4, [0], [1.0])]}] * 5)
    request = Request("v.in", Column(type="float32", shape=[None, None], entries=entries), "")
    batches = list(typed_batches({"v": values}, 10, 5, [request]))
    assert list(map(len, batches)) == sizes
    assert [n for batch in batches for n in batch.numbers] == [11, 12, 13, 14, 15]


def test_a_far_time_is_not_stored_as_arrows_nonsense():
    times = pa.array([0, 2**63 - 1], pa.timestamp("ms"))
    assert read(times, type="string")[1].startswith("is a time too far off")
    structs = pa.StructArray.from_arrays([times], ["t"])
    assert read(structs, type="string", format="json") == [
        '{"t": "1970-01-01 00:00:00.000"}',
        f'{{"t": {2**63 - 1}}}',
    ]


@pytest.mark.parametrize("names", [["a", "b.c"], ["a.b", "c"], ["", ""], ["`a`", "b`"]])
def test_backticks_make_one_name_of_any_text(names):
    assert roots_of(path_of(names)) == names[:1]
    assert steps_of(path_of(names)) == [*names[0].split("."), names[1]]


def test_the_batches_of_a_small_file_of_sparse_vectors_are_not_joined_again(mill):
    mill.log("a.parquet", pa.table({"v": [vector(MAX_DENSE_SIZE, [0], [1.0])] * 3}))
    source = Source(path=mill.logs)
    [splits] = plan_tasks(list_inputs(source, None), lambda _: False)
    requests = [Request("v", Column(type="float32", shape=[None]), "")]
    assert list(map(len, read_splits(splits, source, requests, 1000, None))) == [1, 1, 1]

import subprocess
import sys

import numpy as np
import pytest
from chispa import assert_df_equality

from shardmill.errors import PipelineError
from shardmill.training.arrays import Ragged
from support.batches import READERS
from support.strategies import comparable, rows_of_tensors

KINDS = {
    "id": "int64",
    "price": {"type": "float32", "default": 1.5},
    "name": {"type": "string", "default": "?"},
    "blob": {"type": "bytes", "format": "hex"},
    "grid": {"type": "int64", "shape": [2, 2]},
    "tags": {"type": "string", "shape": [None], "fill": "-"},
    "nested": {"type": "int64", "shape": [None, None]},
    "pairs": {"type": "float32", "shape": [None, 2], "max_length": 3},
    "two_lists": {"type": "int64", "shape": [2, None]},
    "exact": {"type": "float64", "encoding": "raw"},
    "pixels": {"type": "uint8", "encoding": "raw", "shape": [2]},
}
RAW_LIST = {"wave": {"type": "int16", "encoding": "raw", "shape": [None]}}
COMMON = {"blob": "fff0", "grid": [[1, 2], [3, 4]], "exact": 0.1, "pixels": [0, 255]}
ROWS = [
    COMMON
    | {"id": 0, "price": 2.0, "name": "é", "tags": ["a", "b"], "nested": [[1, 2], [3]]}
    | {"pairs": [[1.0, 2.0]], "two_lists": [[1], [2, 3]], "wave": [-1, 2]},
    COMMON | {"id": 1, "two_lists": [[], []]},
    COMMON
    | {"id": 2, "tags": ["c"], "nested": [[], [4]], "pairs": [[3.0, 4.0], [5.0, 6.0]]}
    | {"two_lists": [[4], []], "wave": [3]},
]
FILLED = {"price": 1.5, "name": "?", "tags": [], "nested": [], "pairs": [], "wave": []}
OUTPUTS = {
    "example": {},
    "sequence_example": {"record": "sequence_example"},
    "packed": {"rows_per_record": 2},
}
PADDED = {
    "tags": [["a", "b"], ["-", "-"], ["c", "-"]],
    "nested": [[[1, 2], [3, 0]], [[0, 0], [0, 0]], [[0, 0], [4, 0]]],
    "pairs": [[[1, 2], [0, 0], [0, 0]], [[0, 0]] * 3, [[3, 4], [5, 6], [0, 0]]],
    "two_lists": [[[1, 0], [2, 3]], [[0, 0], [0, 0]], [[4, 0], [0, 0]]],
}


@pytest.fixture(params=OUTPUTS)
def kinds(request, mill):
    mill.log("a.jsonl", ROWS)
    features = KINDS if request.param == "packed" else KINDS | RAW_LIST
    mill.build(features, output=OUTPUTS[request.param])
    return mill.load()


def expected(data):
    rows = [FILLED | row | {"blob": b"\xff\xf0"} for row in ROWS]
    return [{name: row[name] for name in data.schema.features} for row in rows]


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def as_lists(column):
    if not isinstance(column, Ragged):
        return column.tolist()
    values = as_lists(column.values)
    return [values[a:b] for a, b in zip(column.offsets, column.offsets[1:], strict=False)]


def test_tensorflow_reads_every_kind_of_feature(kinds):
    rows = [row for batch in kinds.to_tf(2) for row in rows_of_tensors(batch)]
    assert comparable(by_id(rows)) == comparable(expected(kinds))


def test_numpy_arrow_and_indexing_read_every_kind_of_feature(kinds):
    [batch] = kinds.batches(3)
    rows = [{name: as_lists(column)[n] for name, column in batch.items()} for n in range(3)]
    assert by_id(rows) == expected(kinds)
    assert (batch["exact"].dtype, batch["pixels"].dtype) == (np.float64, np.uint8)
    assert by_id(r for b in kinds.batches(2).to_arrow() for r in b.to_pylist()) == expected(kinds)
    assert by_id(kinds[n] for n in range(3)) == expected(kinds)


def test_spark_reads_every_kind_of_feature_with_its_type(kinds, spark):
    rows = [tuple(row.values()) for row in expected(kinds)]
    wanted = spark.createDataFrame(rows, kinds.schema.spark_schema())
    assert_df_equality(kinds.to_spark(spark).orderBy("id"), wanted)


@pytest.mark.parametrize("reader", READERS)
def test_lists_are_padded_with_their_filler_and_at_least_to_max_length(kinds, reader):
    [batch] = READERS[reader](kinds.batches(3, lists="padded", features=["id", *PADDED]))
    order = np.argsort(batch["id"])
    padded = {name: np.asarray(batch[name])[order].tolist() for name in PADDED}
    assert comparable(padded) == comparable(PADDED)


def test_sparse_lists_are_the_same_in_numpy_and_tensorflow(kinds):
    batches = kinds.batches(3, lists="sparse", features=list(PADDED), shuffle=False)
    [ours], [theirs] = batches, batches.to_tf()
    for name in PADDED:
        for part in ("indices", "values", "dense_shape"):
            a, b = getattr(ours[name], part), getattr(theirs[name], part).numpy()
            assert comparable(a.tolist()) == comparable(b.tolist()), (name, part)


@pytest.fixture
def weighted(mill):
    mill.log(
        "a.jsonl", [{"x": n, "z": n, "y": n % 2, "kind": "ab"[n // 2], "w": 2} for n in range(4)]
    )
    labels = {"y": {"type": "bool", "role": "label"}, "kind": {"type": "string", "role": "label"}}
    mill.build({"x": "int64", "z": "int64", "w": {"type": "float32", "role": "weight"}} | labels)
    return mill.load()


@pytest.mark.parametrize("reader", READERS)
def test_roles_mode_and_features_decide_what_a_batch_holds(weighted, reader):
    def first(**options):
        return next(iter(READERS[reader](weighted.batches(4, **options))))

    features, labels, weights = first()
    assert (set(features), set(labels), list(weights)) == ({"x", "z"}, {"y", "kind"}, [2] * 4)
    assert [set(part) for part in first(features=["x"])[:2]] == [{"x"}, {"y", "kind"}]
    assert [set(part) for part in first(features=["z", "y"])[:2]] == [{"z"}, {"y"}]
    assert set(first(mode="predict")) == {"x", "z"}


@pytest.mark.parametrize("reader", READERS)
def test_class_weights_multiply_the_stored_weight(weighted, reader):
    batches = weighted.batches(4, class_weights={"y": {1: 10}, "kind": {"b": 0.5}})
    [(features, _, weights)] = READERS[reader](batches)
    assert np.asarray(weights)[np.argsort(features["x"])].tolist() == [2, 20, 1, 10]
    with pytest.raises(PipelineError, match="2 labels"):
        weighted.batches(4, class_weights={1: 10})


def test_class_weights_give_a_weight_to_a_dataset_without_one(plain):
    _, labels, weights = next(iter(plain.batches(100, class_weights={0: 0.25})))
    assert weights.tolist() == np.where(labels["click"], 1, 0.25).tolist()


def test_rows_are_found_by_number_across_shards_and_days(data):
    stored = list(data)
    numbers = [1000, 3, 700, 3, -1, 741, 139, 140]
    assert data[numbers] == data[np.array(numbers)] == [stored[n] for n in numbers]
    assert (data[np.int64(5)], data[695:745:7], data[5:5]) == (stored[5], stored[695:745:7], [])
    with pytest.raises(IndexError, match="no row 1001"):
        data[1001]


def test_compressed_shards_cannot_be_read_by_number(numbered):
    with pytest.raises(PipelineError, match="compression: none"):
        numbered(3, compression="gzip")[0]


def test_the_numpy_reader_loads_neither_tensorflow_nor_spark(plain):
    script = (
        "import sys, shardmill; data = shardmill.load(sys.argv[1]); data[0];"
        "print(len(list(data.batches(500))), {'tensorflow', 'pyspark'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, str(plain.store.root)]
    assert subprocess.check_output(command, text=True) == "3 set()\n"

"""Steps over nullable features. A list cannot hold a null, and never gets an unasked 0 for one."""

import pytest

import shardmill
from shardmill.errors import InputError
from support.strategies import comparable

NULLABLE = {"type": "int64", "nullable": True}
FEATURES = {
    "user": "int64",
    "ts": {"type": "timestamp", "format": "epoch_ms"},
    "item": NULLABLE,
    "price": {"type": "float32", "nullable": True},
}
FILLED = FEATURES | {"item": NULLABLE | {"fill": -1}}
EVENTS = [
    {"user": 1, "ts": 1, "item": 0},
    {"user": 1, "ts": 2, "price": 0},
    {"user": 1, "ts": 3, "item": 5, "price": 2},
]
GROUP = {"by": "user", "order": "ts"}
ITEMS = GROUP | {"of": "item", "last": 5}
BOTH = {"items": ITEMS, "prices": ITEMS | {"of": "price"}}


@pytest.fixture(autouse=True)
def logs(mill):
    mill.log("a.jsonl", EVENTS)


def test_a_history_passes_over_a_null_that_has_no_fill(mill):
    mill.build(FEATURES, history={"items": ITEMS})
    rows = [(row["item"], row["items"]) for row in mill.rows("ts")]
    assert rows == [(0, []), (None, [0]), (5, [0])]


def test_aligned_histories_hold_the_fill_and_nan(mill):
    mill.build(FILLED, history=BOTH)
    last = mill.rows("ts")[-1]
    assert comparable([last["items"], last["prices"]]) == [[0, -1], ["nan", 0]]


def test_a_null_that_would_shift_aligned_histories_rejects_its_row(mill):
    mill.build(FEATURES, history=BOTH, max_rejected=1)
    [reject] = mill.rejects()
    assert (reject["line"], reject["feature"]) == (2, "item")
    assert "give it a `fill`" in reject["reason"]


def test_a_historys_where_sees_the_null_and_can_leave_it_out(mill):
    history = {name: keys | {"where": "item IS NOT NULL"} for name, keys in BOTH.items()}
    mill.build(FEATURES, history=history)
    last = mill.rows("ts")[-1]
    assert comparable([last["items"], last["prices"]]) == [[0], ["nan"]]


@pytest.mark.parametrize("record", ["example", "sequence_example"])
def test_a_group_lists_the_fill_in_storage_and_in_requests(mill, record):
    keys = {"group": GROUP, "output": {"record": record}}
    mill.build(FILLED, **keys)
    [row] = mill.rows()
    assert comparable([row["item"], row["price"]]) == [[0, -1, 5], ["nan", 0, 2]]
    [request] = shardmill.RequestEncoder(mill.pipeline(FILLED, **keys)).encode([EVENTS])
    assert mill.load().shards[0].location.read()[12:-4] == request


def test_a_group_rejects_a_null_that_has_no_fill_and_keeps_one_in_its_context(mill):
    keys = {"group": GROUP | {"context": "price"}, "max_rejected": 1}
    mill.build(FEATURES, **keys)
    assert mill.rows() == [{"user": 1, "ts": [1, 3], "item": [0, 5], "price": None}]
    assert [(reject["line"], reject["feature"]) for reject in mill.rejects()] == [(2, "item")]
    with pytest.raises(InputError, match=r"event 1 is refused: 'item' .* give it a `fill`"):
        shardmill.RequestEncoder(mill.pipeline(FEATURES, **keys)).encode([EVENTS])


def test_dedupe_takes_a_null_key_for_neither_0_nor_another_null(mill):
    mill.log("b.jsonl", [{"user": 2, "ts": 4}, {"user": 2, "ts": 5, "item": 0}])
    mill.build(FEATURES, dedupe={"by": "item", "order": "ts"})
    assert [row["ts"] for row in mill.rows("ts")] == [1, 2, 3, 4]


def test_a_row_whose_split_key_is_null_is_rejected(mill):
    splits = {"by": "item", "shares": {"train": 0.5, "eval": 0.5}}
    mill.build(FILLED, splits=splits, max_rejected=1)
    assert [row["item"] for row in mill.rows("ts")] == [0, 5]
    assert "in no split" in mill.rejects()[0]["reason"]


def test_sampled_rows_keep_their_nulls(mill):
    features = FEATURES | {"user": {"type": "int64", "role": "label"}}
    mill.build(features, sample={"label": "user", "negatives": 0.5})
    assert [row["item"] for row in mill.rows("ts")] == [0, None, 5]

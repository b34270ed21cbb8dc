"""What a build checks before it publishes, where `explode` has changed the number of rows."""

import pytest

from shardmill.errors import InputError, ShardmillError

FEATURES = {"item": {"type": "int64", "from": "items.id"}}
SOURCE = {"explode": "items"}


def lists(*ids):
    return [{"items": [{"id": id_} for id_ in each]} for each in ids]


def test_the_share_of_rejects_is_taken_of_the_elements(mill):
    mill.log("a.jsonl", lists([*range(9), "x"], [*range(9), "y"]))
    rows = mill.build(FEATURES, source=SOURCE, max_rejected=0.1).rows
    assert (rows.read, rows.removed, rows.rejected, rows.written) == (2, {"explode": -18}, 2, 18)
    with pytest.raises(InputError, match="2 of 20 rows were rejected"):
        mill.build(FEATURES, source=SOURCE, max_rejected=0.09)


def test_empty_lists_do_not_hide_the_rejects_of_the_others(mill):
    mill.log("a.jsonl", lists([1, "x"], *[[]] * 98))
    with pytest.raises(InputError, match="1 of 2 rows were rejected"):
        mill.build(FEATURES, source=SOURCE, max_rejected=0.1)


def test_a_day_whose_lists_are_all_empty_is_not_published(mill):
    mill.log("a.jsonl", lists([], []))
    with pytest.raises(InputError, match="'items' is empty in every row"):
        mill.build(FEATURES, source=SOURCE)
    assert not list(mill.out.rglob("part-*"))


@pytest.mark.parametrize(
    ("column", "path", "meant"),
    [("itmes", "itmes.id", "'items'"), ("items", "items.idd", "'items.id'")],
)
def test_a_mistyped_list_or_field_is_named_with_the_nearest_column(mill, column, path, meant):
    mill.log("a.jsonl", lists([1, 2]))
    with pytest.raises(ShardmillError, match=f"Did you mean {meant}"):
        mill.build({"item": {"type": "int64", "from": path}}, source={"explode": column})


def test_a_column_that_is_no_list_is_blamed_and_not_the_columns_beside_it(mill):
    mill.log("a.jsonl", [{"user": 1, "items": "x"}])
    with pytest.raises(InputError, match=r"1 of 1 rows were rejected(?s:.*)'items'"):
        mill.build(FEATURES | {"user": "int64"}, source=SOURCE)


def test_long_lists_do_not_hide_the_share_of_lines_that_cannot_be_read(mill):
    mill.log("a.jsonl", [{"items": list(range(100))}] * 9)
    mill.log("b.jsonl", "cut sh\n")
    with pytest.raises(InputError, match="1 of 10 rows were rejected"):
        mill.build({"items": "int64"}, source={"explode": "items"}, max_rejected=0.01)

"""Splits that a column names."""

import pytest

from shardmill.errors import InputError, PipelineError


def ids_by_split(mill):
    return {s: [row["id"] for row in mill.rows("id", split=s)] for s in mill.load().splits}


def test_each_row_goes_to_the_split_that_it_names(mill):
    mill.log("a.csv", "id,part\n1,train\n2,Test \n3,train\n4,trian\n5,\n")
    mill.build({"id": "int64"}, splits={"column": "part"}, max_rejected=1)
    assert ids_by_split(mill) == {"train": [1, 3], "test": [2]}
    wrong, missing = (row["reason"] for row in mill.rejects())
    assert "`splits.values`" in wrong
    assert "in no split" in missing


def test_other_names_are_listed_and_more_may_follow(mill):
    mill.log("2026-01-01/a.jsonl", [{"id": 1, "fold": 0}])
    mill.log("2026-01-02/a.jsonl", [{"id": 2, "fold": 1}])

    def build(day, **keys):
        source = {"path": f"{mill.logs}/{{date}}"}
        mill.build({"id": "int64"}, day, source=source, splits={"column": "fold"} | keys)

    with pytest.raises(InputError, match=r"splits\.values"):
        build("2026-01-01")
    build("2026-01-01", values=[0])
    build("2026-01-02", values=[0, 1])
    assert ids_by_split(mill) == {"0": [1], "1": [2]}


@pytest.mark.parametrize(
    "splits", [{"column": "a", "by": "id"}, {"column": "a", "values": ["../x"]}, {"values": ["a"]}]
)
def test_a_wrong_rule_is_refused(mill, splits):
    with pytest.raises(PipelineError, match="splits"):
        mill.pipeline({"id": "int64"}, splits=splits)

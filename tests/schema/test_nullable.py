import json

import pytest

from shardmill import Feature, Schema
from shardmill.errors import PipelineError

NULLABLE = {"type": "int64", "nullable": True}
DEFAULT = {"type": "int64", "default": 0}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"role": "label"}, "a label cannot be `nullable`"),
        ({"type": "float32", "role": "weight"}, "a weight cannot be `nullable`"),
        ({"default": 0}, "give `default` or `nullable`, not both"),
        ({"shape": [None]}, "`nullable` is for scalars"),
        ({"fill": "x"}, "`fill` 'x' is not a value of type int64"),
        ({"nullable": False, "fill": 1}, "`fill` is for lists and nullable features"),
    ],
)
def test_keys_that_do_not_go_with_nullable_are_refused(keys, message):
    with pytest.raises(PipelineError, match=message):
        Feature(**NULLABLE | keys)


def test_no_feature_can_take_the_key_of_a_packed_features_nulls():
    with pytest.raises(PipelineError, match=r"'x\.missing_rows' holds the nulls"):
        Schema(features={"x": NULLABLE, "x.missing_rows": "int64"}, rows_per_record=2)


@pytest.mark.parametrize("rows_per_record", [1, 4])
def test_a_feature_may_become_nullable_and_a_new_one_is_null_on_old_days(days, rows_per_record):
    output = {"path": str(days.mill.out), "rows_per_record": rows_per_record}
    days.define({"id": "int64", "x": "int64"}, output=output)
    days.publish(1, [1], x=0)
    days.define({"id": "int64", "x": NULLABLE | {"fill": -1}, "y": NULLABLE}, output=output)
    days.log(2, [3], "b.jsonl", x=4)
    days.publish(2, [2], y=0)
    rows = [(row["x"], row["y"]) for row in days.mill.rows("id")]
    assert rows == [(0, None), (None, 0), (4, None)]
    # A release that knows only version 1 says to upgrade, where it would call the file damaged.
    schemas = sorted((days.mill.out / "schemas").glob("*.json"))
    assert [json.loads(path.read_text())["format_version"] for path in schemas] == [1, 2]
    assert "nullable" not in schemas[0].read_text()


@pytest.mark.parametrize(
    ("old", "new"), [(NULLABLE, DEFAULT), (DEFAULT, NULLABLE), (NULLABLE, "int64")]
)
def test_any_other_change_to_what_a_missing_value_means_is_refused(days, old, new):
    days.define({"id": "int64", "x": old})
    days.publish(1, [1], x=1)
    days.define({"id": "int64", "x": new})
    days.log(2, [2], x=2)
    result = days.ingest(2, "--allow-change")
    assert (result.status, "features.x.nullable" in result.err) == (2, True)


def test_another_fill_needs_leave(days):
    days.define({"id": "int64", "x": NULLABLE})
    days.publish(1, [1], x=1)
    days.define({"id": "int64", "x": NULLABLE | {"fill": -1}})
    days.log(2, [2], x=2)
    assert "features.x.fill" in days.ingest(2).err
    assert days.ingest(2, "--allow-change").status == 0


def test_more_nulls_are_drift_in_the_missing_share(days):
    days.define({"id": "int64", "x": NULLABLE}, drift={"max_missing_change": 0.2})
    days.publish(1, range(200), x=0)
    days.log(2, range(100), x=0)
    days.log(2, range(100, 200), "b.jsonl")
    result = days.ingest(2)
    assert (result.status, "50.0% missing, against 0.0%" in result.err) == (1, True)

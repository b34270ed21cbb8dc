import json

import pytest

from shardmill.dataset.manifest import StoredDefinition
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError
from shardmill.schema.evolution import Definition, refusal

X = {"type": "int64", "default": 0}
SPLITS = {"by": "id", "shares": {"train": 0.5, "eval": 0.5}}


@pytest.fixture
def stored(days):
    """Day 1 is stored, and day 2 has logs."""
    days.define({"id": "int64", "x": X}, splits=SPLITS)
    days.publish(1, [1], x=1, y=1)
    days.log(2, [2], x=2, y=7)
    return days


@pytest.mark.parametrize("rows_per_record", [1, 4])
def test_a_new_feature_with_a_default_reads_across_old_days(days, rows_per_record):
    output = {"path": str(days.mill.out), "rows_per_record": rows_per_record}
    days.define(output=output)
    days.publish(1, [1])
    new = {"x": X | {"default": -1}, "tags": {"type": "string", "shape": [None]}}
    days.define({"id": "int64"} | new, output=output)
    days.publish(2, [2], x=5, tags=["a"])
    old_row, new_row = {"id": 1, "x": -1, "tags": []}, {"id": 2, "x": 5, "tags": ["a"]}
    assert days.mill.rows() == [old_row, new_row]
    assert days.mill.rows(end="2026-01-01") == [old_row]


@pytest.mark.parametrize(
    ("features", "splits", "row"),
    [
        ({"x": X | {"type": "float32"}}, {}, "features.x.type int64 float32"),
        ({"x": X | {"shape": [2]}}, {}, "features.x.shape [] [2]"),
        ({"x": X | {"default": 1}}, {}, "features.x.default 0 1"),
        ({"x": "int64"}, {}, "features.x.default 0 null"),
        ({"y": "int64"}, {}, "features.y absent new, with no default"),
        ({}, {"by": "x"}, "splits.by id x"),
        ({}, {"seed": 3}, "splits.seed 0 3"),
        ({}, {"shares": {"train": 0.9, "eval": 0.1}}, '{"train": 0.9, "eval": 0.1}'),
        ({}, {"shares": {"eval": 0.5, "train": 0.5}}, '{"eval": 0.5, "train": 0.5}'),
    ],
)
def test_a_change_of_meaning_is_refused_before_any_work(stored, features, splits, row):
    before = stored.stored()
    stored.define({"id": "int64", "x": X} | features, splits=SPLITS | splits)
    for result in (stored.ingest(2, "--allow-change"), stored.daily("--dry-run")):
        assert result.status == 2
        assert row in " ".join(result.err.split())
        assert "another `output.path`" in result.err
    assert stored.stored() == before


def test_a_split_key_that_is_no_feature_keeps_its_type(days):
    days.define(source={"types": {"user": "string"}}, splits=SPLITS | {"by": "user"})
    days.publish(1, [1], user="007")
    days.define(source={"types": {"user": "int64"}}, splits=SPLITS | {"by": "user"})
    assert "the type of splits.by  string  int64" in days.ingest(2).err


@pytest.mark.parametrize("recipe", [{"from": "y"}, {"expr": "y"}])
def test_a_changed_recipe_needs_leave_once(stored, recipe):
    features, source = {"id": "int64", "x": X | recipe}, {"types": {"y": "int64"}}
    stored.define(features, source, splits=SPLITS)
    assert "--allow-change" in stored.ingest(2).err
    assert stored.ingest(2, "--allow-change").status == 0
    assert stored.ingest(2).status == 0
    stored.define(features | {"y": X}, source, splits=SPLITS)
    stored.publish(3, [3], y=8)
    assert [row["x"] for row in stored.mill.rows("id")] == [1, 7, 8]


def test_a_removed_feature_cannot_come_back_as_something_else(stored):
    stored.define(splits=SPLITS)
    assert stored.ingest(2).status == 0
    stored.define({"id": "int64", "x": {"type": "string", "default": ""}}, splits=SPLITS)
    assert "features.x.type" in stored.ingest(3).err
    stored.define({"id": "int64", "x": X | {"from": "y"}}, splits=SPLITS)
    assert "--allow-change" in stored.ingest(3).err


def test_the_only_day_can_be_built_again_as_anything(days):
    days.publish(1, [1])
    days.define({"id": "string"})
    days.publish(1, [1])
    assert days.ids() == ["1"]


def test_a_nan_default_equals_itself(mill):
    features = {"x": {"type": "float32", "default": float("nan")}}
    mill.log("a.jsonl", [{"x": 1, "y": 2}])
    mill.build(features, "2026-01-01")
    assert mill.build(features | {"y": X}, "2026-01-02").definition == 2


def test_a_schema_left_by_a_crashed_run_lets_no_clash_in_and_blocks_nothing(days):
    days.publish(1, [1])
    place = Store(days.mill.out).definition_location(2)
    crashed = Definition.of(days.mill.pipeline({"id": "string"}))
    place.write(StoredDefinition(definition=crashed).to_json())
    days.define({"id": "string"})
    days.log(2, [2])
    assert days.ingest(2).status == 2
    days.define()
    assert days.ingest(2).status == 0


def test_a_clash_that_slipped_past_two_writers_is_refused_by_the_reader(days, monkeypatch):
    days.publish(1, [1])
    monkeypatch.setattr("shardmill.dataset.backfill.refusal", lambda *_: None)
    days.define({"id": "string"})
    days.publish(2, [2])
    with pytest.raises(DatasetError, match=r"2026-01-01 and 2026-01-02 .* clash"):
        days.mill.load()


@pytest.mark.parametrize("role", ["label", "weight"])
def test_a_new_label_or_weight_is_not_made_up_for_the_old_days(days, cli, role):
    features = {"id": "int64", "y": {"type": "bool", "role": "label"}}
    days.define(features)
    days.publish(1, [1], y=1)
    days.define(features | {"new": {"type": "float32", "default": 1, "role": role}})
    days.publish(2, [2], y=1, new=0.5)
    data = days.mill.load()
    for read in (lambda: data.batches(1), lambda: data[0], lambda: next(iter(data))):
        with pytest.raises(DatasetError, match=f"the {role} 'new' is not stored for 2026-01-01"):
            read()
    assert (cli("head", days.mill.out).status, cli("verify", days.mill.out).status) == (1, 0)
    assert [row["new"] for row in data.select(start="2026-01-02")] == [0.5]
    assert len(list(data.batches(1, mode="predict"))) == 2


def test_sampled_days_keep_their_weights_beside_days_from_before_and_after(days):
    features = {"id": "int64", "y": {"type": "bool", "role": "label"}}
    for day, keys in enumerate([{}, {"sample": {"label": "y", "negatives": 0.5}}, {}], 1):
        days.define(features, **keys)
        days.publish(day, [day] * 40, y=0)
    [(inputs, _, weights)] = days.mill.load().batches(200)
    assert set(zip(inputs["id"], weights, strict=True)) == {(1, 1), (2, 2), (3, 1)}


def test_a_dry_run_with_nothing_due_shows_that_the_pipeline_is_refused(days):
    days.publish(1, [1])
    days.define({"id": "string"})
    result = days.daily("--dry-run", "--to", "2026-01-01")
    assert (result.status, "features.id.type" in result.err) == (2, True)


def test_another_dialect_is_a_change_of_each_expr(days):
    features = {"id": "int64", "x": {"type": "float32", "expr": "log(id)"}}
    days.define(features, sql="duckdb")
    days.publish(1, [100])
    days.log(2, [100])
    days.define(features, sql="spark")
    assert "--allow-change" in days.ingest(2).err


def test_a_comment_in_an_expr_is_no_change(days):
    days.define({"id": "int64", "x": {"type": "int64", "expr": "id + 1"}})
    days.publish(1, [1])
    days.define({"id": "int64", "x": {"type": "int64", "expr": "id+1 /* the next */"}})
    days.publish(2, [2])
    assert [row["x"] for row in days.mill.rows()] == [2, 3]


FEATURES = {"id": "int64", "ts": "timestamp"}
SIDE = {"also": {"clicks": {"path": "clicks/{date}", "types": FEATURES}}, "path": "logs/{date}"}
COUNT = {"op": "count", "by": "id", "order": "ts", "window": "90m"}


@pytest.mark.parametrize(
    ("keys", "changed", "row"),
    [
        (
            {"aggregates": {"n": COUNT}},
            {"aggregates": {"n": COUNT | {"window": "7d"}}},
            "aggregates.n.window 90m 7d",
        ),
        (
            {"source": SIDE, "join": {"clicks": {"by": "id", "order": "ts", "after": "6h"}}},
            {"join": {"clicks": {"by": "id", "order": "ts", "after": "1d"}}},
            "join.clicks.after 6h 1d",
        ),
        (
            {"source": {"explode": "a"}},
            {"source": {"explode": "b"}},
            'source.explode.column ["a"] ["b"]',
        ),
        (
            {"features": {"id": {"type": "int64", "vocabulary": "ids"}}},
            {"features": {"id": "int64"}},
            "features.id.vocabulary ids null",
        ),
    ],
)
def test_the_keys_of_format_3_are_recipes_that_outlast_being_stored(mill, keys, changed, row):
    old, new = (
        Definition.of(mill.pipeline(**{"features": FEATURES} | keys | more))
        for more in ({}, changed)
    )
    content = StoredDefinition(definition=old).to_json()
    assert json.loads(content)["format_version"] == 3
    stored = StoredDefinition.parse(content, None).definition
    assert (stored, refusal([stored], old, allow_change=False)) == (old, None)
    assert row in " ".join(refusal([stored], new, allow_change=False).split())
    assert refusal([stored], new, allow_change=True) is None

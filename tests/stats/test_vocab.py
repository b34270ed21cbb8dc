import json

import numpy as np
import pyarrow as pa
import pytest

from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.engines.choice import LazySpark
from shardmill.errors import DatasetError, PipelineError
from shardmill.ingest.vocab import build_vocabularies
from shardmill.stats.vocabularies import extend_vocabularies, load_vocabularies, remove_values


def build_words(mill, day, words):
    mill.log(f"{day}.jsonl", [{"word": word} for word in words])
    mill.build({"word": "string"}, day, source={"path": f"{mill.logs}/{{date}}.jsonl"})


@pytest.mark.parametrize("engine", ["local", "spark"])
def test_values_of_the_train_split_alone_are_ranked_by_count_and_then_by_value(mill, spark, engine):
    rows = {
        "ts": ["2026-01-01"] * 3 + ["2026-01-02"],
        "word": ["é", None, "é", "leak"],
        "ids": [[[7, -1], [2**62]], [[-1, 7]], [[2**62, 2**62, 5]], [[5, 5, 5]]],
        "blob": [b"\xff", b"\xff", b"", b"leak"],
        "tags": [[], [], [], ["leak"]],
    }
    mill.log("a.parquet", pa.table(rows))
    features = {
        "ts": "timestamp",
        "word": {"type": "string", "default": "none"},
        "ids": {"type": "int64", "shape": [None, None]},
        "blob": "bytes",
        "tags": {"type": "string", "shape": [None]},
    }
    splits = {"by": "ts", "until": {"train": "2026-01-01", "eval": None}}
    mill.build(features, splits=splits, output={"shards": 3})
    session = spark if engine == "spark" else None
    build_vocabularies(mill.load(), LazySpark(session=session), list(features)[1:], max_size=3)
    assert load_vocabularies(Store(mill.out)) == {
        "word": ["é", "none"],
        "ids": [2**62, -1, 7],
        "blob": [b"\xff", b""],
        "tags": [],
    }


def test_new_days_only_append_values_and_old_versions_stay(mill, cli, spark):
    build_words(mill, "2026-01-01", "aaabbc")
    assert "version 1" in cli("vocab", mill.out, "--min-count", 2).out
    build_words(mill, "2026-01-02", "zzzzzzbbbbc")
    assert "4 values, 2 new" in cli("vocab", mill.out, "--min-count", 2).out
    assert load_vocabularies(Store(mill.out)) == {"word": list("abzc")}
    assert load_vocabularies(Store(mill.out), 1) == {"word": list("ab")}


def test_a_smaller_cap_removes_no_id_and_writes_no_version(mill):
    build_words(mill, "2026-01-01", "a")
    extend_vocabularies(mill.load(), {"word": list("abc")}, 10)
    assert extend_vocabularies(mill.load(), {"word": ["z"]}, 2) == (1, {"word": (3, 3)})


def test_the_loser_of_a_race_builds_on_the_winner(mill, monkeypatch):
    build_words(mill, "2026-01-01", "a")

    def write_second(place, content, replace):
        monkeypatch.undo()
        extend_vocabularies(mill.load(), {"word": ["winner"]}, 10)
        place.write(content, replace=replace)

    monkeypatch.setattr(Location, "write", write_second)
    assert extend_vocabularies(mill.load(), {"word": ["loser"]}, 10)[0] == 2
    assert load_vocabularies(Store(mill.out)) == {"word": ["winner", "loser"]}


def test_an_unknown_version_is_an_error_and_no_version_is_empty(mill):
    assert load_vocabularies(Store(mill.out)) == {}
    with pytest.raises(DatasetError, match="no vocabulary version 3"):
        load_vocabularies(Store(mill.out), 3)


@pytest.mark.parametrize(
    ("names", "message"),
    [([], "no string input"), (["prize"], "Did you mean 'price'"), (["price"], "is a float32")],
)
def test_features_that_cannot_have_a_vocabulary_are_refused(mill, cli, names, message):
    mill.log("a.jsonl", [{"price": 1}])
    mill.build({"price": "float32"})
    result = cli("vocab", mill.out, *names)
    assert (result.status, message in result.err) == (2, True)


EVENTS = [
    {"user": 1, "ts": f"2026-01-01T0{hour}:00:00", "item": item, "also": also}
    for hour, (item, also) in enumerate([("a", ["c", "c"]), ("b", ["c", "c", "d"]), ("b", [])])
]
HISTORY = {"of": "item", "by": "user", "order": "ts", "last": 1}


def build_items(mill, item=None, also=None, **keys):
    features = {"user": "int64", "ts": "timestamp", "item": {"type": "string"} | (item or {})}
    features["also"] = {"type": "string", "shape": [None]} | (also or {})
    mill.log("a.jsonl", EVENTS)
    mill.build(features, **{"history": {"recent": HISTORY}} | keys)


def counted(mill, *names):
    build_vocabularies(mill.load(), LazySpark(), names)
    return {
        name: "".join(v or "-" for v in ids) for name, ids in mill.load().vocabularies().items()
    }


def stored(mill, version):
    return json.loads((mill.out / f"vocabularies/{version:06}.json").read_text())


def write_as_0_3_0(mill, **values):
    features = {name: {"type": "string", "values": list(text)} for name, text in values.items()}
    document = {"format_version": 1, "first_day": None, "last_day": None, "features": features}
    (mill.out / "vocabularies").mkdir()
    (mill.out / "vocabularies/000001.json").write_text(json.dumps(document))


@pytest.mark.parametrize("names", [[], ["also"], ["recent"], ["items"], ["item", "items"]])
def test_features_that_name_one_vocabulary_are_counted_together(mill, cli, names):
    build_items(mill, {"vocabulary": "items"}, {"vocabulary": "items"})
    assert "items           4 values, 4 new" in cli("vocab", mill.out, *names).out
    assert mill.load().vocabularies() == {name: list("cbad") for name in ("item", "also", "recent")}
    assert (stored(mill, 1)["format_version"], list(stored(mill, 1)["features"])) == (3, ["items"])


@pytest.mark.parametrize("keys", [{}, {"group": {"by": "user", "order": "ts"}}])
def test_a_history_shares_the_vocabulary_of_its_feature(mill, keys):
    build_items(mill, **keys)
    assert counted(mill, "item") == {"item": "ba", "recent": "ba"}


def test_a_history_shares_with_the_feature_that_reads_its_column(mill):
    mill.log("a.jsonl", EVENTS)
    features = {"user": "int64", "ts": "timestamp", "shown": {"type": "string", "from": "item"}}
    mill.build(features, history={"recent": HISTORY})
    assert counted(mill) == {"shown": "ba", "recent": "ba"}


def test_histories_of_a_column_that_is_not_stored_share_with_each_other(mill):
    mill.log("a.jsonl", EVENTS)
    history = {"recent": HISTORY, "longer": HISTORY | {"last": 2}}
    source = {"types": {"item": "string"}}
    mill.build({"user": "int64", "ts": "timestamp"}, history=history, source=source)
    assert counted(mill, "longer") == {"recent": "ab", "longer": "ab"}


def test_numbers_that_name_a_vocabulary_are_counted_by_default(mill):
    mill.log("a.jsonl", [{"a": 1, "b": [2, 2], "c": 3}])
    listed = {"type": "int64", "shape": [None], "vocabulary": "a"}
    mill.build({"a": "int64", "b": listed, "c": "int64"})
    build_vocabularies(mill.load(), LazySpark())
    assert mill.load().vocabularies() == {"a": [2, 1], "b": [2, 1]}


def test_a_history_that_release_0_3_0_counted_keeps_its_own_ids(mill):
    build_items(mill)
    write_as_0_3_0(mill, item="b", recent="xa")
    assert counted(mill) == {"item": "ba", "recent": "xab", "also": "cd"}
    assert stored(mill, 2)["format_version"] == 1
    assert stored(mill, 2)["features"]["item"] == {"type": "string", "values": ["b", "a"]}


def test_a_new_vocabulary_keeps_its_first_feature_s_ids_and_older_versions_keep_all(mill):
    build_items(mill)
    write_as_0_3_0(mill, item="xa", recent="b", also="d")
    build_items(mill, {"vocabulary": "items"}, allow_change=True)
    assert counted(mill, "items") == {"item": "xab", "recent": "xab", "also": "d"}
    assert mill.load().vocabularies(1) == {"item": ["x", "a"], "recent": ["b"], "also": ["d"]}


def test_another_vocabulary_for_a_stored_feature_must_be_allowed(mill):
    build_words(mill, "2026-01-01", "a")
    with pytest.raises(PipelineError, match=r"(?s)features\.word\.vocabulary.*--allow-change"):
        mill.build({"word": {"type": "string", "vocabulary": "words"}}, "2026-01-02")


def test_a_vocabulary_starts_afresh_when_its_feature_has_another_type(mill):
    mill.log("a.jsonl", [{"id": 7}])
    mill.build({"id": "string"})
    build_vocabularies(mill.load(), LazySpark())
    mill.build({"id": "int64"})
    with pytest.raises(PipelineError, match="'id' has no vocabulary"):
        mill.load().batches(1, ids={"id": "vocabulary"})
    build_vocabularies(mill.load(), LazySpark(), ["id"])
    assert mill.load().vocabularies() == {"id": [7]}


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"type": "int64"}, "a", r"'a' \(int64\) and 'b' \(string\) share the vocabulary 'a'"),
        ({"type": "bytes", "vocabulary": "v"}, "v", "give them one type"),
        ({"type": "string", "vocabulary": "v"}, "a", "give both the same"),
        ({"type": "float32", "vocabulary": "v"}, None, "is for string, bytes or int64"),
    ],
)
def test_features_that_cannot_share_a_vocabulary_are_refused(mill, a, b, message):
    with pytest.raises(PipelineError, match=message):
        mill.pipeline({"a": a, "b": {"type": "string", "vocabulary": b}})


def remove_item(mill, item):
    def is_removed(feature, values):
        return np.array([(feature, value) == ("item", item) for value in values.to_pylist()], bool)

    return remove_values(Store(mill.out), is_removed)


def test_a_removed_value_leaves_a_hole_in_every_version_that_nothing_fills(mill):
    build_items(mill)
    write_as_0_3_0(mill, item="xyz", recent="zy", also="y")
    counted(mill, "item")
    assert [remove_item(mill, "y"), remove_item(mill, "y"), remove_item(mill, "z")] == [1, 0, 1]
    assert mill.load().vocabularies(1) == {
        "item": ["x", None, None],
        "recent": [None, None],
        "also": ["y"],
    }
    assert counted(mill) == {"item": "x--ba", "recent": "--ab", "also": "ycd"}
    assert [stored(mill, version)["format_version"] for version in (1, 2, 3)] == [3, 3, 3]


def test_a_value_is_removed_from_a_vocabulary_that_its_feature_has_left(mill):
    build_items(mill, {"vocabulary": "items"}, {"vocabulary": "items"})
    counted(mill)
    build_items(mill, {}, {"vocabulary": "items"}, allow_change=True)
    counted(mill)
    remove_item(mill, "a")
    assert list(mill.load().vocabularies().values()) == [["c", "b", None, "d"]] * 3

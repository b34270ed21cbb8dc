import pyarrow as pa
import pytest

from shardmill.dataset.storage import Location
from shardmill.dataset.store import Store
from shardmill.engines.choice import LazySpark
from shardmill.errors import DatasetError
from shardmill.ingest.vocab import build_vocabularies
from shardmill.stats.vocabularies import extend_vocabularies, load_vocabularies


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

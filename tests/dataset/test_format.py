"""The datasets in the format folders stay as they were written: every release must read them."""

import json
import re
import shutil
from pathlib import Path

import pytest

import shardmill
from shardmill.stats.stored import statistics_of
from support.mill import rows_of

STORED = Path(__file__).with_name("format-1")
OUTPUTS = {
    "examples": {},
    "sequences": {"record": "sequence_example", "compression": "gzip"},
    "packed": {"rows_per_record": 2, "compression": "zlib"},
}
SPLITS = {"by": "id", "shares": {"train": 0.6, "eval": 0.4}, "seed": 7}
FEATURES = {
    "id": "int64",
    "ts": "timestamp",
    "price": {"type": "float32", "default": 0.5},
    "tags": {"type": "string", "shape": [None]},
    "grid": {"type": "int64", "shape": [None, None]},
    "exact": {"type": "float64", "shape": [2], "encoding": "raw"},
    "clicked": {"type": "bool", "role": "label"},
}
ADDED = {"brand": {"type": "string", "default": "none"}}


def logged(id_):
    row = {"id": id_, "ts": "2026-01-01T00:00:01Z", "exact": [0.1, id_], "clicked": id_ == 1}
    more = {"price": 2.25, "tags": ["é", ""], "grid": [[1, 2], [], [-id_]], "brand": "b"}
    return row | more if id_ % 2 else row


def read_back(id_):
    row = {"price": 0.5, "tags": [], "grid": []} | logged(id_) | {"ts": 1767225601000}
    return row | {"brand": "b" if id_ % 2 and id_ >= 10 else "none"}


def build(mill, kind, day, ids, features):
    mill.log("a.jsonl", [logged(id_) for id_ in ids])
    return mill.build(features, f"2026-01-0{day}", splits=SPLITS, output=OUTPUTS[kind])


@pytest.mark.parametrize("kind", OUTPUTS)
def test_a_dataset_of_format_1_reads_as_it_was_written(kind):
    dataset = shardmill.load(STORED / kind)
    rows = sorted(rows_of(dataset), key=lambda row: row["id"])
    assert rows == [read_back(id_) for id_ in (*range(6), 10, 11)]
    assert statistics_of(dataset)["id"].mean == pytest.approx(4.5)


@pytest.mark.parametrize("kind", OUTPUTS)
def test_a_dataset_of_format_1_takes_another_day(mill, kind):
    shutil.copytree(STORED / kind, mill.out)
    assert build(mill, kind, 3, [13], FEATURES | ADDED).definition == 2
    assert mill.rows("id")[-2:] == [read_back(11), read_back(13)]


NULLABLE = {
    "id": "int64",
    **{name: {"type": name, "nullable": True} for name in ("int64", "float32", "string")},
    "raw": {"type": "float64", "encoding": "raw", "nullable": True},
}
WITH_NULLS = [
    {"id": 0, "int64": 0, "float32": 0.0, "string": "", "raw": 0.1},
    {"id": 1, "int64": None, "float32": None, "string": None, "raw": None},
    {"id": 2, "int64": None, "float32": 1.5, "string": "é", "raw": None},
    {"id": 3, "int64": -7, "float32": None, "string": None, "raw": 0.0},
]


def build_with_nulls(mill, kind, day):
    mill.log("a.jsonl", [row | {"part": "train" if row["id"] else "test"} for row in WITH_NULLS])
    return mill.build(NULLABLE, f"2026-01-0{day}", splits={"column": "part"}, output=OUTPUTS[kind])


@pytest.mark.parametrize("kind", OUTPUTS)
def test_a_dataset_of_format_2_reads_as_it_was_written_and_takes_another_day(mill, kind):
    shutil.copytree(STORED.with_name("format-2") / kind, mill.out)
    assert mill.rows("id") == WITH_NULLS
    assert mill.rows(split="test") == WITH_NULLS[:1]
    assert build_with_nulls(mill, kind, 2).definition == 1
    assert mill.rows("id", start="2026-01-02") == WITH_NULLS


@pytest.mark.parametrize("kind", OUTPUTS)
def test_a_dataset_of_format_1_takes_a_drop_a_restore_and_a_backfill(mill, cli, kind):
    shutil.copytree(STORED / kind, mill.out)
    old = mill.load()
    assert cli("drop", mill.out, "--to", "2026-01-01").status == 0
    assert [row["id"] for row in mill.rows("id")] == [10, 11]
    assert cli("restore", mill.out).status == 0
    pipeline = mill.pipeline({"id": "string"})
    for day in (1, 2):
        assert mill.load().files() == old.files()
        mill.log("a.jsonl", [{"id": day}])
        shardmill.build(pipeline, f"2026-01-0{day}", backfill=True, allow_shrink=True)
    assert rows_of(shardmill.load(mill.out, as_of=old.as_of)) == rows_of(old)
    assert "Removed 2 runs" in cli("vacuum", mill.out, "--retain", "0").err
    assert mill.rows() == [{"id": "1"}, {"id": "2"}]


ITEM = {"type": "string", "from": "items", "vocabulary": "things"}
ACROSS_ROWS = {"user": "int64", "ts": "timestamp", "item": ITEM}
ACROSS_ROWS |= {"brand": {"type": "string", "from": "catalog.brand"}}


def define_across_rows(days, **features):
    catalog = days.mill.log(
        "catalog.jsonl", [{"item": "a", "brand": "x"}, {"item": "b", "brand": "y"}]
    )
    also = {"catalog": {"path": str(catalog), "types": {"item": "string", "brand": "string"}}}
    days.define(
        ACROSS_ROWS | features,
        {"explode": "items", "also": also},
        join={"catalog": {"by": "item"}},
        aggregates={"n": {"op": "count", "by": "user", "order": "ts", "window": "36h"}},
    )
    for day in (1, 2, 3):
        days.log(day, [day], user=7, ts=f"2026-01-0{day}T00:00:00Z", items=["a", "b"])


def test_a_dataset_of_format_3_reads_as_it_was_written_and_ends_its_backfill(days, cli):
    """Its first day was dropped, and a backfill that adds `id` has built the second."""
    shutil.copytree(STORED.with_name("format-3"), days.mill.out)
    data = days.mill.load()
    found = sorted((row["item"], row["brand"], row["n"]) for row in rows_of(data))
    assert found == [("a", "x", 2)] * 2 + [("b", "y", 2)] * 2
    assert data.vocabularies() == {"item": ["a", "b"], "brand": ["x", "y"]}
    first = shardmill.load(days.mill.out, as_of=data.manifests[0].committed)
    assert ([day.day for day in first.days], first.vocabularies()) == ([1, 2], {})
    define_across_rows(days, id="int64")
    assert days.ingest(3).status == 0
    assert days.ids() == [2, 2, 3, 3]


def test_only_what_an_older_reader_would_misread_has_version_3(days, cli):
    def newer():
        documents = {
            path: json.loads(text) for path, text in days.stored().items() if path.suffix == ".json"
        }
        return [path.parent.name for path, keys in documents.items() if keys["format_version"] > 1]

    for day in (1, 2):
        days.publish(day, [day])
    days.define({"id": "string"})
    days.ingest(1, "--backfill")
    assert newer() == ["backfills"]
    days.ingest(2)
    assert newer() == []
    cli("drop", days.file, "--to", "2026-01-01")
    assert newer() == ["manifests"]


def test_the_documented_split_rule_is_the_one_that_rows_follow(mill):
    page = (Path(__file__).parents[2] / "docs/format.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    build(mill, "examples", 1, range(-100, 100), FEATURES)
    for dataset in (mill.load(), shardmill.load(STORED / "examples")):
        for split in SPLITS["shares"]:
            keys = [b"%d" % row["id"] for row in rows_of(dataset.select(split))]
            assert {names["split_of"](key, SPLITS["shares"], 7) for key in keys} == {split}


def test_the_format_page_names_every_key_of_a_manifest(mill):
    page = (Path(__file__).parents[2] / "docs/format.md").read_text()
    manifest = json.loads(build(mill, "examples", 1, [1], FEATURES).to_json())
    assert [key for key in manifest if f"`{key}`" not in page] == []

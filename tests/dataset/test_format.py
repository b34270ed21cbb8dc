"""The datasets in format-1 and format-2 stay as they were written: every release must read them."""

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

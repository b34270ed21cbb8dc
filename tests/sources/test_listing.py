"""Each complete file is read once, and as it was listed."""

import pyarrow as pa
import pytest

from shardmill.errors import InputError
from shardmill.ingest import build

ID = {"id": "int64"}


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.jsonl"])
def test_links_add_no_second_copy_of_a_file(mill, pattern):
    mill.log("a.jsonl", [{"id": 1}])
    (mill.folder / "elsewhere.jsonl").write_text('{"id": 2}')
    links = {"latest.jsonl": "a.jsonl", "again": ".", "far.jsonl": "../elsewhere.jsonl"}
    for name, target in links.items():
        (mill.logs / name).symlink_to(target)
    mill.build(ID, source={"path": f"{mill.logs}{pattern}"})
    assert mill.rows("id") == [{"id": 1}, {"id": 2}]


def test_files_that_are_still_being_written_are_passed_over_and_said_once(mill, caplog):
    mill.log("a.jsonl", [{"id": 1}])
    for name in ("x.jsonl._COPYING_", "x.tmp", "x.inprogress", "x.part", "y.tmp/z.jsonl"):
        mill.log(name, [{"id": 2}])
    for _ in range(2):
        mill.build(ID, source={"format": "jsonl"})
    assert mill.rows() == [{"id": 1}]
    assert ["x.inprogress and 4 more" in message for message in caplog.messages] == [True]
    mill.build(ID, source={"format": "jsonl", "path": f"{mill.logs}/*.part"})
    assert mill.rows() == [{"id": 2}]


def change_after_listing(monkeypatch, change):
    run = build._run_tasks
    monkeypatch.setattr(build, "_run_tasks", lambda *job: (change(), run(*job))[1])


@pytest.mark.parametrize("text", ["id\n1\n", "id\n1\n2\n3"])
def test_a_file_of_another_size_than_was_listed_is_not_published(mill, monkeypatch, text):
    file = mill.log("a.csv", "id\n1\n2\n")
    change_after_listing(monkeypatch, lambda: file.write_text(text))
    with pytest.raises(InputError, match=r"a\.csv was listed with 7 bytes and now has"):
        mill.build(ID)


def test_a_log_that_later_events_are_added_to_gives_its_whole_lines(mill, monkeypatch):
    text = "ts,id\n2026-01-01,1\n2026-01-01,23"
    file = mill.log("a.csv", text)
    change_after_listing(monkeypatch, lambda: file.write_text(f"{text}45\n"))
    mill.build(ID, "2026-01-01", source={"day": "ts", "types": {"ts": "timestamp"}})
    assert mill.rows() == [{"id": 1}]


def test_a_partition_s_value_may_end_as_an_unfinished_file_does(mill):
    mill.log("site=example.part/a.jsonl", [{"id": 1}])
    mill.log("site=example.part/b.jsonl.part", [{"id": 2}])
    mill.build({"id": "int64"})
    assert mill.rows() == [{"id": 1}]


def test_a_name_may_end_in_the_codec_that_parquet_uses_inside(mill):
    mill.log("a.parquet.snappy", pa.table({"id": [1]}))
    mill.build({"id": "int64"})
    assert mill.rows() == [{"id": 1}]

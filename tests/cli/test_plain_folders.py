"""`spec` and `head` on any tool's TFRecords, and `export`."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.dataset.plain import Contents, FolderWrite
from shardmill.dataset.storage import Location
from shardmill.errors import DatasetError
from shardmill.infer import record_files
from shardmill.infer.record_files import RecordFiles, read_rows
from support.tfrecords import example, parse_with, read, snapshot, write


def lines(result):
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz", "train-00000-of-00001"])
@pytest.mark.parametrize("codec", ["", "GZIP", "ZLIB"])
def test_head_reads_another_tools_file_whatever_its_name_says(tmp_path, cli, name, codec):
    name = name if codec == "GZIP" else name.removesuffix(".gz")
    write(tmp_path / name, [example(id=1, tags=["a", "b"]), example(id=2, x=0.5, tags=[])], codec)
    (tmp_path / "dataset_info.json").write_text("{}")
    rows = [{"id": 1, "tags": ["a", "b"], "x": None}, {"id": 2, "tags": [], "x": 0.5}]
    for target in (tmp_path, tmp_path / name, tmp_path / "*"):
        assert lines(cli("head", target)) == rows
    assert lines(cli("head", tmp_path, "-n", 1)) == rows[:1]


def test_the_spec_of_another_tools_files_parses_them_to_the_last_record(tmp_path, cli):
    first = [example(id=n, one=n) for n in range(3000)]
    write(tmp_path / "a.tfrecord", first)
    write(tmp_path / "b.tfrecord", [*first, example(id=7, one=[1, 2], late=b"\xff")])
    parsed = parse_with(cli("spec", tmp_path).out, read(tmp_path / "*"))
    assert [parsed[name][-1] for name in ("id", "one", "late")] == [7, [1, 2], b"\xff"]
    facts = json.loads(cli("spec", tmp_path, "--format", "json").out)["features"]
    assert (facts["late"]["type"], facts["late"]["nullable"]) == ("bytes", True)
    assert not facts["id"]["nullable"]


def test_sequence_examples_are_recognised(tmp_path, cli):
    record = example({"items": [1, 2], "words": [["a"], ["b", "c"]]}, user=7, likes=[1, 2])
    write(tmp_path / "a.tfrecord", [record])
    parsed = parse_with(cli("spec", tmp_path).out, [record])
    assert parsed == {
        **{"user": [7], "likes": [[1, 2]]},
        **{"items": [[1, 2]], "words": [[[b"a"], [b"b", b"c"]]]},
    }
    assert lines(cli("head", tmp_path))[0]["items"] == [[1], [2]]


@pytest.mark.parametrize("late", [{"id": 1, "late": 1}, {"id": [1, 2]}])
def test_what_a_sample_missed_is_never_passed_over_in_silence(tmp_path, cli, monkeypatch, late):
    monkeypatch.setattr(record_files, "SAMPLE_BYTES", 1000)
    write(tmp_path / "a.tfrecord", [*(example(id=n) for n in range(500)), example(**late)])
    assert "a sample" in cli("spec", tmp_path).err
    assert cli("spec", tmp_path, "--all").out != cli("spec", tmp_path).out
    result = cli("head", tmp_path, "-n", 1000)
    assert result.status == 1
    assert "--all" in result.err
    assert late.items() <= lines(cli("head", tmp_path, "--all"))[-1].items()


def test_folders_give_columns_whose_values_keep_their_text(tmp_path, cli):
    root = tmp_path / "above=1"
    write(root / "day=2026-01-01/n=7/zip=007/a.tfrecord", [example(id=1)])
    write(root / "day=2026-01-02/n=__HIVE_DEFAULT_PARTITION__/zip=a%2F/a.tfrecord", [example(id=2)])
    assert lines(cli("head", root)) == [
        {"id": 1, "day": "2026-01-01", "n": 7, "zip": "007"},
        {"id": 2, "day": "2026-01-02", "n": None, "zip": "a/"},
    ]
    assert [row["id"] for row in lines(cli("head", root / "day=2026-01-{02,01}"))] == [2, 1]


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([b"\xff\xff\xff"], "not a valid Example"),
        ([example(a=1), example(a="x")], "'a'"),
        ([example(a=1), example({"a": [1]})], "'a'"),
        ([example()], "no features"),
        ([example(**{f"k{n}": 1 for n in range(17_000)})], "different keys"),
    ],
)
@pytest.mark.parametrize("command", ["spec", "head"])
def test_records_that_make_no_table_get_a_message(tmp_path, cli, command, records, words):
    write(tmp_path / "a.tfrecord", records)
    result = cli(command, tmp_path)
    assert (result.status, result.out) == (1, "")
    assert words in result.err


def test_a_cut_file_and_a_missing_one_are_named(tmp_path, cli):
    path = write(tmp_path / "a.tfrecord", [example(id=1)] * 2)
    assert "select from a dataset" in cli("head", tmp_path, "--split", "train").err
    path.write_bytes(path.read_bytes()[:-1])
    assert f"cannot read {path}" in cli("head", tmp_path).err
    assert f"no TFRecord file at {tmp_path}/none" in cli("spec", tmp_path / "none").err


VALUES = {"i": st.integers(-(2**63), 2**63 - 1), "f": st.floats(width=32, allow_nan=False)}
LISTS = {key: st.lists(values, min_size=1, max_size=3) for key, values in VALUES.items()}
ROW = st.fixed_dictionaries({"b": st.lists(st.binary(max_size=2), max_size=2)}, optional=LISTS)


@given(rows=st.lists(ROW, min_size=1, max_size=4))
def test_an_inferred_schema_loses_no_value(tmp_path_factory, rows):
    path = write(tmp_path_factory.getbasetemp() / "any.tfrecord", [example(**row) for row in rows])
    found = RecordFiles([str(path)])
    [columns] = read_rows(found.files[0], found.columns(), {}, are_all=True)
    assert columns.keys() == {key for row in rows for key in row}
    for key, values in columns.items():
        for value, row in zip(values.to_pylist(), rows, strict=True):
            listed = value if isinstance(value, list) else [] if value is None else [value]
            assert [v.encode() if isinstance(v, str) else v for v in listed] == row.get(key, [])


@pytest.mark.parametrize("packing", [1, 4])
def test_an_export_has_one_form_whatever_its_days_had(days, cli, tmp_path, packing):
    def define(features, compression):
        output = {"path": str(days.mill.out), "compression": compression}
        days.define(
            {"id": "int64"} | features,
            output=output | {"rows_per_record": packing},
            splits={"by": "id", "shares": {"train": 0.5, "eval": 0.5}},
        )

    define({}, "gzip")
    days.publish(1, range(20))
    added = {"x": {"type": "int64", "default": -1}, "y": {"type": "int64", "nullable": True}}
    define(added | {"deep": {"type": "int64", "shape": [None, None]}}, "zlib")
    days.publish(2, range(20, 40), x=5, y=6, deep=[[1], [2, 3]])
    out = tmp_path / "plain"
    result = cli("export", days.mill.out, out)
    assert result.out == (out / "spec.py").read_text()
    assert {p.name for p in out.iterdir()} == {
        "train",
        "eval",
        "spec.py",
        "_schema.json",
        "_SUCCESS",
    }
    for split in ("train", "eval"):
        rows, records = days.mill.rows(split=split), read(out / split / "*.tfrecord")
        parsed = parse_with(result.out, records)
        assert len(records) == len(rows)
        for name in ("id", "x", "deep"):
            assert parsed[name] == [row[name] for row in rows]
        assert lines(cli("head", out / split, "--all")) == rows
    assert cli("spec", out).out == result.out

    arguments = "--split", "eval", "--from", "2026-01-02", "--compression", "gzip"
    spec = cli("export", days.file, tmp_path / "some", *arguments).out
    ids = parse_with(spec, read(tmp_path / "some/*/*.tfrecord.gz", "GZIP"))["id"]
    assert ids == [row["id"] for row in days.mill.rows(split="eval", start="2026-01-02")]


def test_an_export_touches_nothing_that_is_there(days, cli, tmp_path):
    days.publish(1, range(3))
    write(tmp_path / "taken/train/a.tfrecord", [example(id=1)])
    before = snapshot(tmp_path)
    assert "new or empty folder" in cli("export", days.file, tmp_path / "taken").err
    assert "is a file" in cli("export", days.file, days.file).err
    assert "is a shardmill dataset" in cli("export", days.file, days.mill.out / "plain").err
    assert snapshot(tmp_path) == before


def test_a_shard_that_differs_from_its_manifest_leaves_no_export(days, cli, tmp_path):
    days.publish(1, range(3))
    days.publish(2, range(3, 6))
    first, second = map(Path, days.mill.load().files())
    second.write_bytes(first.read_bytes())
    result = cli("export", days.file, tmp_path / "plain")
    assert result.status == 1
    assert f"{second}: its checksum differs" in result.err
    assert not (tmp_path / "plain").exists()


def test_days_that_lack_a_label_are_not_exported(days, cli, tmp_path):
    days.publish(1, [1])
    days.define({"id": "int64", "y": {"type": "int64", "role": "label", "default": 0}})
    days.publish(2, [2], y=1)
    assert "not stored for 2026-01-01" in cli("export", days.file, tmp_path / "plain").err


def test_a_datasets_runs_are_not_taken_for_plain_files(days, cli):
    days.publish(1, [1])
    days.publish(1, [1, 2])
    assert "reaches into the dataset" in cli("head", days.mill.out / "runs/*/*/train").err
    assert len(lines(cli("head", days.mill.load().files()[0]))) == 2


def test_an_export_may_go_to_another_file_system(days, cli, tmp_path):
    days.publish(1, [1])
    assert cli("export", days.file, f"memory:///{tmp_path.name}").status == 0
    assert lines(cli("head", f"memory:///{tmp_path.name}")) == [{"id": 1}]


def test_an_unfinished_folder_is_not_read(days, cli, tmp_path):
    days.publish(1, [1])
    cli("export", days.file, tmp_path / "plain")
    (tmp_path / "plain/_SUCCESS").unlink()
    assert "unfinished" in cli("head", tmp_path / "plain/train").err


def staged(folder, mode, *names):
    job = FolderWrite(Location.of(folder), Contents(stored=None), mode)
    job.start()
    for name in names:
        with job.create(name) as stream:
            stream.write(name.encode())
    return job


def test_a_commit_that_fails_half_way_puts_the_folder_back(tmp_path):
    staged(tmp_path, "create", "old").commit({"old.tfrecord": "old"})
    before, job = snapshot(tmp_path), staged(tmp_path, "overwrite", "a")
    with pytest.raises(FileNotFoundError):
        job.commit({"a.tfrecord": "a", "b.tfrecord": "on an executor's own disk"})
    job.clean_up()
    assert snapshot(tmp_path) == before


def test_an_attempt_that_lost_or_outlives_its_job_leaves_nothing(tmp_path):
    job = staged(tmp_path, "create", "winner", "loser")
    with pytest.raises(DatasetError, match="the job is over"), job.create("slow"):
        job.commit({"a.tfrecord": "winner"})
    with pytest.raises(DatasetError, match="the job is over"), job.create("late"):
        pass
    assert snapshot(tmp_path).keys() == {"a.tfrecord", "_schema.json", "_SUCCESS"}


def test_of_two_jobs_that_both_create_a_folder_only_one_commits(tmp_path):
    first, second = staged(tmp_path, "create", "a"), staged(tmp_path, "create", "b")
    first.commit({"a.tfrecord": "a"})
    with pytest.raises(DatasetError, match="there already"):
        second.commit({"b.tfrecord": "b"})

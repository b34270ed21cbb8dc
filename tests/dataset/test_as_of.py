import datetime as dt
import json
import shutil
from pathlib import Path

import pytest

import shardmill
from shardmill.dataset import commits
from shardmill.dataset.run import now
from shardmill.dataset.storage import Location
from shardmill.errors import DatasetError, PipelineError
from support.mill import rows_of

HOUR = dt.timedelta(hours=1)


def ids(days, as_of):
    return sorted(row["id"] for row in rows_of(shardmill.load(days.mill.out, as_of=as_of)))


def test_a_training_run_can_be_repeated(days, cli):
    days.define({"id": "string"})
    days.publish(1, range(20))
    days.publish(2, range(20, 40))
    cli("vocab", days.file)
    data = days.mill.load()

    def batches(dataset):
        read = dataset.batches(8, ids={"id": "vocabulary"}, seed=3)
        return [batch["id"].tolist() for batch in read]

    seen, words = batches(data), data.vocabularies()
    days.define({"id": "string", "x": {"type": "int64", "default": 0}})
    days.publish(2, range(40, 70), x=1)
    days.publish(3, [99], x=1)
    cli("drop", days.file, "--to", "2026-01-01")
    cli("vocab", days.file)
    assert days.mill.load().vocabularies() != words
    for again in (data, shardmill.load(days.mill.out, as_of=str(data.as_of))):
        assert (again.schema, again.files(), again.as_of) == (data.schema, data.files(), data.as_of)
        assert (batches(again), again.vocabularies()) == (seen, words)


def test_any_time_gives_the_dataset_of_that_time(days):
    times = [now()]
    for day, id_ in [(1, 1), (2, 2), (1, 3)]:
        days.publish(day, [id_])
        times.append(now())
    assert [ids(days, time) for time in times[1:]] == [[1], [1, 2], [2, 3]]
    with pytest.raises(DatasetError, match="had no days at"):
        ids(days, times[0])
    assert shardmill.load(days.mill.out, as_of="2999-01-01").as_of == days.mill.load().as_of


@pytest.mark.parametrize("skews", [(HOUR, HOUR * 0, -HOUR), (-HOUR, HOUR, HOUR * 0)])
def test_the_writers_clocks_do_not_matter(days, monkeypatch, skews):
    seen = []
    for id_, (day, skew) in enumerate(zip([1, 2, 1], skews, strict=True)):
        monkeypatch.setattr(commits, "now", lambda skew=skew: now() + skew)
        days.publish(day, [id_])
        seen.append(days.mill.load().as_of)
    assert [ids(days, time) for time in seen] == [[0], [0, 1], [1, 2]]


def test_a_writer_that_is_overtaken_in_its_last_step_comes_after_what_was_read(days, monkeypatch):
    days.publish(1, [1])
    write, seen = Location.write, []

    def slow(place, content, **keys):
        if place.parent.name == "commits":
            monkeypatch.undo()
            days.publish(3, [3])
            seen.append(days.mill.load().as_of)
        write(place, content, **keys)

    monkeypatch.setattr(Location, "write", slow)
    days.publish(2, [2])
    assert (ids(days, seen[0]), days.ids()) == ([1, 3], [1, 2, 3])


@pytest.mark.parametrize("change", ["rebuild", "drop"])
def test_builds_that_are_gone_are_an_error_and_no_smaller_dataset(days, cli, change):
    days.publish(2, [2])
    before_the_day = days.mill.load().as_of
    days.publish(1, [1])
    then = days.mill.load().as_of
    days.publish(1, [3]) if change == "rebuild" else cli("drop", days.file, "--to", "2026-01-01")
    later = days.mill.load().as_of
    assert ids(days, then) == [1, 2]
    cli("vacuum", days.file, "--retain", "0")
    with pytest.raises(DatasetError, match="2026-01-01 have been removed, by `vacuum`"):
        ids(days, then)
    assert (ids(days, before_the_day), ids(days, later)) == ([2], days.ids())


def test_rows_that_were_erased_at_once_do_not_come_back(days, cli, tmp_path):
    days.publish(1, [1, 2])
    then = days.mill.load().as_of
    (tmp_path / "keys").write_text("1\n")
    assert cli("forget", days.file, "--by", "id", "--keys", tmp_path / "keys", "--now").status == 0
    with pytest.raises(DatasetError, match="forget --now"):
        ids(days, then)
    assert cli("restore", days.file, "--as-of", then).status == 1
    assert days.ids() == [2]


def test_the_reading_commands_take_a_time(days, cli, tmp_path):
    days.publish(1, [1])
    then = ["--as-of", json.loads(cli("info", days.file, "--json").out)["as_of"]]
    commands = ["head", "files", "info", "verify", "rejects", "spec", "report"]
    before = [cli(command, days.mill.out).out for command in commands]
    days.define({"id": "string"}, max_rejected=0.9)
    days.publish(1, ["a", None])
    assert [cli(command, days.mill.out, *then).out for command in commands] == before
    assert cli("export", days.file, tmp_path / "copy", *then).status == 0
    assert cli("head", tmp_path / "copy").out == before[0]
    assert cli("head", tmp_path / "copy", *then).status == 2


@pytest.mark.parametrize("time", ["yesterday", "", "0001-01-01T00:00+05:00", 5, dt.datetime.min])
def test_what_is_no_time_is_refused(days, time):
    days.publish(1, [1])
    with pytest.raises(PipelineError, match="time"):
        ids(days, time)


def test_a_dataset_from_before_commits_can_be_read_as_it_was(mill, cli):
    shutil.copytree(Path(__file__).with_name("format-1") / "examples", mill.out)
    data = mill.load()
    assert cli("drop", mill.out, "--to", "2026-01-01").status == 0
    assert cli("vocab", mill.out, "id").status == 0
    again = shardmill.load(mill.out, as_of=data.as_of)
    assert (again.files(), again.vocabularies()) == (data.files(), {})
    first = shardmill.load(mill.out, as_of=data.manifests[0].published)
    assert (first.days, "brand" in first.schema.features) == (data.days[:1], False)


def test_a_copy_without_its_commits_still_reads_and_takes_days(days):
    days.publish(1, [1])
    shutil.rmtree(days.mill.out / "commits")
    then = days.mill.load().as_of
    days.publish(2, [2])
    assert (ids(days, then), days.ids()) == ([1], [1, 2])


@pytest.mark.parametrize("path", ["../outside", "manifests/../../outside", "runs/x"])
def test_a_commit_cannot_name_a_file_elsewhere(days, path):
    days.publish(1, [1])
    [commit] = (days.mill.out / "commits").iterdir()
    commit.write_text(json.dumps(json.loads(commit.read_text()) | {"files": {path: "x"}}))
    days.log(2, [2])
    assert f"{commit} is damaged" in days.ingest(2).err

import datetime as dt
import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardmill
from shardmill.dataset import run
from shardmill.dataset.storage import Location
from shardmill.ingest import build
from support.mill import rows_of


def before_commit(monkeypatch, action):
    """Run `action(job)` once, between a build's tasks and its publishing."""
    close = build.commit

    def interrupted(job, *arguments, **keys):
        monkeypatch.setattr(build, "commit", close)
        action(job)
        return close(job, *arguments, **keys)

    monkeypatch.setattr(build, "commit", interrupted)


def test_building_a_day_again_touches_no_stored_file(days):
    days.publish(1, [1])
    days.publish(2, [2])
    before = days.stored()
    days.publish(2, [3, 4])
    assert before.items() <= days.stored().items()
    assert (days.ids(1), days.ids(2)) == ([1], [3, 4])


def test_after_a_failed_rebuild_the_old_day_still_reads(days):
    days.publish(1, [1, 2])
    days.log(1, [3, "x"])
    assert days.ingest(1).status == 1
    assert days.ids() == [1, 2]


def test_an_open_dataset_keeps_its_rows_through_a_rebuild_and_a_vacuum(days, cli):
    days.publish(1, [1, 2])
    opened = days.mill.load()
    days.publish(1, [3, 4])
    assert cli("vacuum", days.mill.out).status == 0
    assert sorted(row["id"] for row in rows_of(opened)) == [1, 2]


def test_a_reader_sees_the_old_day_until_the_commit_is_written(days, monkeypatch):
    days.publish(1, [1, 2])
    seen, write = [], Location.write

    def watched(place, content, **keys):
        seen.append((place.parent.name, days.ids()))
        write(place, content, **keys)

    monkeypatch.setattr(Location, "write", watched)
    days.publish(1, [3, 4])
    last_old = [folder for folder, _ in seen].index("commits")
    assert last_old > 2
    assert [ids for _, ids in seen] == [[1, 2]] * (last_old + 1) + [[3, 4]] * 2
    assert days.ids() == [3, 4]


def test_a_run_that_is_overtaken_does_not_replace_the_newer_day(days, monkeypatch):
    before_commit(monkeypatch, lambda _: days.publish(1, [2]))
    days.publish(1, [1])
    assert days.ids() == [2]


def test_a_day_built_under_a_clock_that_runs_ahead_can_be_built_again(days, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run, "now", lambda: dt.datetime(2099, 1, 1, tzinfo=dt.UTC))
        days.publish(1, [1])
    days.publish(1, [2])
    assert days.ids() == [2]


def test_many_runs_of_one_day_at_once_leave_one_whole_day(mill):
    for number in range(6):
        mill.log(f"{number}/a.jsonl", [{"id": number}] * 50)

    def build(number):
        source = {"path": mill.logs / str(number)}
        return mill.build({"id": "int64"}, "2026-01-01", source=source, output={"shards": 4})

    with ThreadPoolExecutor(6) as pool:
        manifests = list(pool.map(build, range(6)))
    assert mill.load().manifests[0].run == max(manifest.run for manifest in manifests)
    ids = [row["id"] for row in mill.rows()]
    assert ids == ids[:1] * 50


def test_a_run_that_vacuum_took_for_dead_publishes_nothing(days, monkeypatch):
    days.publish(1, [1])
    before_commit(monkeypatch, lambda job: job.run.claim.remove_file())
    days.log(1, [2])
    assert "run it again" in days.ingest(1).err
    assert days.ids() == [1]


def test_shards_that_the_driver_cannot_see_are_an_error(days, monkeypatch):
    days.publish(1, [1])
    before_commit(monkeypatch, lambda job: (job.run.staging / "files").remove())
    days.log(1, [2])
    assert "the driver and all executors share" in days.ingest(1).err
    assert days.ids() == [1]


def test_a_shard_folder_holds_its_shards_and_nothing_else(days):
    days.define(output={"path": str(days.mill.out), "shards": 8})
    days.publish(1, [1, 2])
    files = days.mill.load().files()
    assert sorted(map(str, days.mill.out.glob("runs/*/*/train/*"))) == files
    assert len(files) <= 2
    assert not list(days.mill.out.glob("runs/*/*/_staging"))


def test_a_mount_without_hard_links_can_hold_a_dataset(days, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "no hard links")

    monkeypatch.setattr(os, "link", refuse)
    days.publish(1, [1])
    days.publish(1, [2])
    assert days.ids() == [2]


def test_a_dataset_among_its_own_logs_is_not_read_as_input(mill):
    mill.log("a.jsonl", [{"id": 1}])
    for _ in range(2):
        manifest = mill.build({"id": "int64"}, output={"path": mill.logs / "out"})
    assert manifest.rows.read == 1


def test_a_dataset_can_be_moved(days, tmp_path):
    days.publish(1, [1])
    assert rows_of(shardmill.load(days.mill.out.rename(tmp_path / "moved"))) == [{"id": 1}]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "upgrade shardmill"), ({"run": "../../elsewhere"}, "is damaged")],
)
def test_a_manifest_that_cannot_be_trusted_is_named(days, cli, change, message):
    days.publish(1, [1])
    [path] = (days.mill.out / "manifests").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    error = cli("info", days.mill.out).err
    assert str(path) in error
    assert message in error


def test_shards_and_their_folders_are_synced_before_the_manifest(days, monkeypatch):
    synced, fsync, link = [], os.fsync, os.link
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(os, "link", lambda old, new: synced.append(new) or link(old, new))
    days.publish(1, [1])
    [manifest], [shard] = days.mill.out.glob("manifests/*"), days.mill.out.rglob("*.tfrecord")
    before, after = synced[: synced.index(str(manifest))], synced[synced.index(str(manifest)) :]
    for path in (shard, *shard.parents[:6], days.mill.out / "schemas"):
        assert path.stat().st_ino in before, path
    assert manifest.parent.stat().st_ino in after


def test_another_pipeline_takes_a_dataset_over_only_when_told_to(days):
    days.publish(1, [1])
    days.publish(2, [2])
    days.log(1, [3])
    days.define(name="other")
    before, refused = days.stored(), days.ingest(1)
    assert (refused.status, days.daily("--dry-run").status, days.stored()) == (2, 2, before)
    assert "belongs to the pipeline 'dataset'" in refused.err
    assert "--replace" in refused.err
    assert days.ingest(1, "--replace").status == 0
    days.publish(3, [4])
    days.define()
    assert (days.ingest(3).status, days.ids()) == (2, [2, 3, 4])


@pytest.mark.parametrize("path", ["dbfs:/x", "hdfs:/x", "s3:/x"])
def test_a_uri_with_one_slash_never_goes_to_the_local_disk(days, cli, path, monkeypatch):
    monkeypatch.chdir(days.mill.folder)
    days.log(1, [1])
    results = [days.ingest(1, "--output", path), cli("head", path)]
    days.define(output=path)
    for result in [*results, days.ingest(1)]:
        assert (result.status, "neither a local path nor a URI" in result.err) == (2, True)
    assert not list(days.mill.folder.glob("*:"))


def test_the_dataset_as_its_own_source_is_named_as_the_cause(days):
    days.publish(1, [1])
    result = days.ingest(2, "--input", days.mill.out / "runs")
    assert (result.status, "only files of the dataset" in result.err) == (2, True)

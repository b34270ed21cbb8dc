import datetime as dt
import os
from pathlib import Path

import pytest

from shardmill.dataset import vacuum
from shardmill.dataset.run import Run, now
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError

WEEK, DAY = dt.timedelta(days=7), dt.date(2026, 1, 1)


def reasons(days, after):
    garbage = vacuum.find_garbage(Store(days.mill.out), WEEK, now() + after)
    return [each.reason for each in garbage]


def unfinished_run(days, silent_for):
    run = Run(Store(days.mill.out), DAY, "20200101T000000000000Z-0123abcd")
    for place in (run.claim, run.heartbeat, run.staging / "files/0-0-a"):
        place.write(b"x")
    os.utime(run.claim.path, (0, 0))
    os.utime(run.heartbeat.path, ((now() - silent_for).timestamp(),) * 2)
    return run


def test_vacuum_removes_a_superseded_run_and_nothing_current(days, cli):
    days.publish(1, [1])
    old = {path for path in days.stored() if {"runs", "manifests"} & {*path.parts}}
    days.publish(1, [2])
    days.publish(2, [3])
    before = days.stored()
    assert "superseded" in cli("vacuum", days.file, "--retain", "0", "--dry-run").out
    assert days.stored() == before
    assert "Removed 1 run," in cli("vacuum", days.file, "--retain", "0").err
    assert before.keys() - days.stored().keys() == old
    assert len(list(days.mill.out.glob("runs/2026-01-01/*"))) == 1
    days.publish(1, [4])
    assert days.ids() == [3, 4]


def test_retention_counts_from_when_a_run_was_superseded(days, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shardmill.dataset.run.now", lambda: now() - 10 * WEEK)
        days.publish(1, [1])
    assert reasons(days, 100 * WEEK) == []
    days.publish(1, [2])
    assert reasons(days, 0.9 * WEEK) == []
    assert reasons(days, 1.1 * WEEK) == ["superseded"]


def test_a_refused_run_keeps_its_rejects_for_the_retention_time(days, cli):
    days.log(1, ["x"])
    days.ingest(1)
    assert (reasons(days, 0.9 * WEEK), reasons(days, 1.1 * WEEK)) == ([], ["refused"])
    cli("vacuum", days.mill.out, "--retain", "0s")
    assert days.stored() == {}


@pytest.mark.parametrize(("minutes", "is_kept"), [(2, True), (20, False)])
def test_a_running_job_is_left_alone_and_a_dead_one_is_not(days, cli, minutes, is_kept):
    days.publish(1, [1])
    run = unfinished_run(days, dt.timedelta(minutes=minutes))
    assert cli("vacuum", days.mill.out, "--retain", "0").status == 0
    assert run.folder.exists() == is_kept


def test_what_a_published_run_left_behind_goes_and_its_shards_stay(days):
    days.publish(1, [1])
    before, dataset = days.stored(), days.mill.load()
    dataset.run_of(dataset.manifests[0]).claim.write(b"x")
    assert reasons(days, dt.timedelta(0)) == []
    [garbage] = vacuum.find_garbage(dataset.store, WEEK, now() + 2 * WEEK)
    garbage.remove()
    assert days.stored() == before


def test_a_run_that_publishes_while_vacuum_looks_is_left_alone(days, monkeypatch):
    days.publish(1, [1])
    monkeypatch.setattr(Store, "current", lambda _: [])
    assert reasons(days, 2 * WEEK) == []


def test_files_that_are_not_ours_stay(days, cli, tmp_path):
    days.publish(1, [1])
    folder = Path(days.mill.load().files()[0]).parent
    days.publish(1, [2])
    names = ["notes.txt", "runs/notes.txt", "runs/2026-01-01/mine/a", "manifests/copy.json"]
    foreign = [days.mill.out / name for name in [*names, "vocabularies/000001.json"]]
    foreign += [folder / "notes.txt", tmp_path / "elsewhere/part-00000-of-00001.tfrecord"]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (folder.parent / "eval").symlink_to(tmp_path / "elsewhere")
    assert "Removed 1 run," in cli("vacuum", days.mill.out, "--retain", "0").err
    assert all(path.exists() for path in foreign)
    assert not list(folder.glob("part-*"))
    assert "Removed 0 runs" in cli("vacuum", days.mill.out, "--retain", "0").err


def test_a_damaged_manifest_stops_vacuum(days, cli):
    days.publish(1, [1])
    next(days.mill.out.glob("manifests/*")).write_text("{")
    before = days.stored()
    assert cli("vacuum", days.mill.out, "--retain", "0").status == 1
    assert days.stored() == before


def test_vacuum_refuses_a_wrong_call(cli, tmp_path):
    assert "no dataset" in cli("vacuum", tmp_path).err
    assert cli("vacuum", tmp_path, "--retain", "7").status == 2


def cut_at_a_record(path):
    content = path.read_bytes()
    path.write_bytes(content[: 16 + int.from_bytes(content[:8], "little")])


def swap_records(path):
    content = path.read_bytes()
    first = 16 + int.from_bytes(content[:8], "little")
    path.write_bytes(content[first:] + content[:first])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[:-3])


@pytest.mark.parametrize(
    ("compression", "damage"),
    [
        *[("none", how) for how in (Path.unlink, cut, cut_at_a_record, swap_records, flip_a_bit)],
        *[(codec, how) for codec in ("gzip", "zlib") for how in (cut, flip_a_bit)],
    ],
)
def test_verify_and_the_reader_name_each_damaged_shard(days, cli, compression, damage):
    days.define(output={"path": str(days.mill.out), "shards": 3, "compression": compression})
    days.publish(1, range(60))
    assert cli("verify", days.mill.out).out == "All is well: 60 rows in 3 shards.\n"
    whole, *damaged = days.mill.load().files()
    for file in damaged:
        damage(Path(file))
    result = cli("verify", days.mill.out)
    assert result.status == 1
    assert [file in result.out for file in (whole, *damaged)] == [False, True, True]
    with pytest.raises(DatasetError, match=damaged[0]):
        days.ids()

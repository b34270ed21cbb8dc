"""A command that is killed leaves the old dataset or the new one, and a rerun finishes it."""

import datetime as dt
import itertools

import pytest

import shardmill
from shardmill.dataset.run import now
from shardmill.dataset.store import Store
from shardmill.dataset.vacuum import find_garbage
from support.kills import killed_at_each_step, resetter, started
from support.mill import rows_of

pytestmark = pytest.mark.slow
FIRST_TWO = ["--to", "2026-01-02"]


def ids(dataset, as_of=None):
    return sorted(row["id"] for row in rows_of(shardmill.load(dataset, as_of=as_of)))


def publish(days, dataset, count):
    days.define(output=dataset)
    for day in range(1, count + 1):
        days.publish(day, [day])


def check_kills(cli, dataset, arguments, new):
    """Whatever was read after a kill can be read again by its time."""
    old, left = ids(dataset), []
    for _ in killed_at_each_step(dataset, arguments, resetter(dataset), "/runs/"):
        time = shardmill.load(dataset).as_of
        left.append(ids(dataset))
        assert cli(*arguments).status == 0
        assert (ids(dataset), ids(dataset, time)) == (new, left[-1])
        check_vacuum(dataset, new)
    assert [found for found, _ in itertools.groupby(left)] == [old, new]


def check_vacuum(dataset, kept):
    store = Store(dataset)
    for garbage in find_garbage(store, dt.timedelta(0), now() + dt.timedelta(hours=1)):
        garbage.remove()
    assert ids(dataset) == kept
    assert len((store.root / "runs").files()) == 3 * len(kept)  # A shard, statistics and inputs.
    assert not store.waiting()


def test_a_backfill_is_killed(days, cli, dataset):
    publish(days, dataset, 2)
    days.define({"id": "string"}, output=dataset)
    check_kills(cli, dataset, ["daily", days.file, "--stale", *FIRST_TWO], ["1", "2"])


def test_drop_and_restore_are_killed(days, cli, dataset):
    publish(days, dataset, 3)
    check_kills(cli, dataset, ["drop", dataset, *FIRST_TWO], [3])
    check_kills(cli, dataset, ["restore", dataset], [1, 2, 3])


def test_vacuum_is_killed(days, cli, dataset):
    publish(days, dataset, 2)
    then, left = shardmill.load(dataset).as_of, []
    cli("drop", dataset, "--to", "2026-01-01")
    arguments = ["vacuum", dataset, "--retain", "0"]
    for _ in killed_at_each_step(dataset, arguments, resetter(dataset)):
        assert ids(dataset) == [2]
        left.append(cli("verify", dataset, "--as-of", then).status)
        assert cli("restore", dataset).status == left[-1]
        check_vacuum(dataset, [2] if left[-1] else [1, 2])
    assert [status for status, _ in itertools.groupby(left)] == [0, 1]


def test_readers_and_many_writers_at_once(days, cli, dataset):
    """Days are built side by side while others are dropped and restored, and vacuum runs."""
    publish(days, dataset, 2)
    commands = [["drop", dataset, *FIRST_TWO], ["restore", dataset], ["vacuum", dataset]]
    days.publish(3, [3])
    builds = [["ingest", days.file, "--date", f"2026-01-0{day}"] for day in range(4, 8)]
    for day in range(4, 8):
        days.log(day, [day])
    seen = {}
    writers = [started(each) for each in (commands * 2, builds[:2], builds[2:])]
    while any(writer.is_alive() for writer in writers):
        data = shardmill.load(dataset)
        assert seen.setdefault(data.as_of, data.files()) == data.files()
        assert {1, 2} & {day.day for day in data.days} in ({1, 2}, set())
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert ids(dataset) == list(range(1, 8))
    assert len(seen) > 2
    assert {time: shardmill.load(dataset, as_of=time).files() for time in seen} == seen

"""Any order of changes, beside a plain dict of what the days should hold."""

import datetime as dt
import random

import pytest

import shardmill
from shardmill.dataset import commits, run
from shardmill.dataset.drop import drop, restore
from shardmill.dataset.manifest import Accounts
from shardmill.dataset.run import Allowed, Run
from shardmill.dataset.store import Store
from shardmill.dataset.vacuum import find_garbage
from shardmill.errors import DatasetError
from shardmill.schema.evolution import Definition

DAYS = [dt.date(2026, 1, day) for day in (1, 2, 3)]
FACTS = {"fingerprint": {}, "writer": "native", "seed": 0, "compression": "none", "splits": {}}


def publish(store, day, kind):
    """A build with no shards, which is much quicker."""
    started = Run.start(store, day, Allowed(backfill=True))
    for place in (started.claim, started.statistics):
        place.write(b"")
    definition = Definition.of(shardmill.Pipeline(features={"id": kind}))
    started.publish(definition, "dataset", rows=Accounts(), **FACTS)
    started.staging.remove()
    return started.name


def runs_at(store, time=None):
    return {m.day: m.run for m in shardmill.load(store.root.path, as_of=time).manifests}


@pytest.mark.parametrize("seed", range(2))
def test_each_earlier_state_is_read_again_exactly_or_is_said_to_be_gone(
    tmp_path, monkeypatch, seed
):
    dice, store = random.Random(seed), Store(tmp_path)
    monkeypatch.setattr(commits, "now", lambda: run.now() + dt.timedelta(dice.uniform(-1, 1)))
    stored, dropped, waiting, states = {}, {}, {}, {}
    kind, other, removed = "int64", "string", set()
    for action in [
        "build",
        *dice.choices(["build", "backfill", "drop", "restore", "vacuum"], k=30),
    ]:
        day = dice.choice(DAYS)
        if action == "build":
            stored[day] = publish(store, day, kind)
            dropped.pop(day, None)
        elif action == "backfill":
            waiting[day] = publish(store, day, other)
            if waiting.keys() >= stored.keys():
                stored, dropped, waiting, kind, other = waiting, {}, {}, other, kind
        elif action == "drop" and day in stored and len(stored) > 1:
            drop(store, day, day)
            dropped[day] = stored.pop(day)
            waiting.pop(day, None)
        elif action == "restore" and day in dropped:
            restore(store, day, day, None, lambda *_: False)
            stored[day] = dropped.pop(day)
        elif action == "vacuum":
            garbage = find_garbage(store, dt.timedelta(0), run.now())
            removed |= {each.run.name for each in garbage if each.remove()}
            dropped = {}
        assert runs_at(store) == stored
        states[shardmill.load(tmp_path).as_of] = dict(stored), len(removed)
    for time, (runs, removed_by_then) in states.items():
        if removed & {*runs.values()}:
            with pytest.raises(DatasetError, match="have been removed"):
                runs_at(store, time)
        elif removed_by_then == len(removed):  # Else a gap in the numbers may leave it in doubt.
            assert runs_at(store, time) == runs

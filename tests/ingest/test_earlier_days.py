"""A night's build works out one earlier day, and gives what it would give from scratch."""

import datetime as dt
import random
import shutil

import pytest

from shardmill.dataset.lookback import unused_entries
from shardmill.dataset.run import now
from shardmill.dataset.store import Store
from shardmill.errors import InputError
from shardmill.ingest import readers, sides

DAY, FIRST = 86_400_000, 1_767_225_600_000
TIME = {"type": "timestamp", "format": "epoch_ms"}
FEATURES = {
    "n": "int64",
    "ts": TIME,
    "clicked": {"type": "bool", "expr": "clicks.ts IS NOT NULL", "role": "label"},
    "tier": {"type": "int64", "from": "profiles.tier", "default": -1},
}
WINDOW = {"by": "user", "order": "ts"}
STEPS = {
    "join": {
        "clicks": {"by": "n", "order": "ts", "after": "6h"},
        "profiles": WINDOW | {"before": "4d"},
    },
    "dedupe": {"by": "n"},
    "history": {"seen": WINDOW | {"of": "n", "last": 5, "days": 2}},
    "aggregates": {"rate": WINDOW | {"op": "mean", "of": "clicked", "window": "3d"}},
}


def log(mill, day, name="a.jsonl"):
    rng, start = random.Random(f"{day}{name}"), FIRST + (day - 1) * DAY
    rows = [
        {"n": rng.randrange(30) + 100 * day, "user": rng.choice(["ann@x.org", "bo@x.org"])}
        | {"ts": start + rng.randrange(DAY), "tier": rng.randrange(9)}
        for _ in range(20)
    ]
    for folder, some in {"shown": rows, "clicks": rows[::3], "profiles": rows[::9]}.items():
        mill.log(f"{folder}/2026-01-{day:02}/{name}", some)


def build(mill, day, **keys):
    types = {"clicks": {"n": "int64"}, "profiles": {"user": "string", "tier": "int64"}}
    also = {
        name: {"path": f"{mill.logs}/{name}/{{date}}", "types": own | {"ts": TIME}}
        for name, own in types.items()
    }
    source = {"path": f"{mill.logs}/shown/{{date}}", "types": {"user": "string"}, "also": also}
    return mill.build(FEATURES, f"2026-01-{day:02}", source=source, **STEPS | keys)


def from_scratch(mill, day, **keys):
    shutil.rmtree(mill.out / "lookback")
    return build(mill, day, **keys)


def listed_inputs(mill, manifest):
    return (mill.out / f"runs/{manifest.day}/{manifest.run}/inputs.json").read_text()


@pytest.fixture
def read(mill, monkeypatch):
    """The folder and the day of each log that tasks have read."""
    seen, read_splits = set(), readers.read_splits

    def noting(splits, *others):
        paths = (split.file.location.path.split("/") for split in splits)
        seen.update((path[-3], int(path[-2][-2:])) for path in paths)
        return read_splits(splits, *others)

    monkeypatch.setattr(readers, "read_splits", noting)
    for day in range(1, 10):
        log(mill, day)
    build(mill, 6)
    seen.clear()
    return seen


def test_the_next_night_reads_only_the_latest_logs_and_gives_the_same(mill, read):
    built = build(mill, 7)
    assert read == {
        *(("shown", day) for day in (6, 7)),
        *(("clicks", day) for day in (5, 6, 7, 8)),
        *(("profiles", day) for day in (6, 7)),
    }
    fresh = from_scratch(mill, 7)
    assert ("shown", 3) in read
    assert (built.splits, built.rows) == (fresh.splits, fresh.rows)
    assert listed_inputs(mill, built) == listed_inputs(mill, fresh)


def test_a_late_file_or_other_logic_is_not_hidden_by_the_cache(mill, read):
    before = build(mill, 7)
    shutil.copy(mill.logs / "shown/2026-01-05/a.jsonl", mill.logs / "clicks/2026-01-05/b.jsonl")
    assert before.splits != build(mill, 7).splits == from_scratch(mill, 7).splits
    assert (
        build(mill, 7, where="n % 2 = 0").splits == from_scratch(mill, 7, where="n % 2 = 0").splits
    )


def test_earlier_days_are_the_same_with_sides_that_no_task_can_hold(mill, read, monkeypatch):
    held = build(mill, 7)
    monkeypatch.setattr(sides, "HELD_BYTES", 0)
    assert from_scratch(mill, 7).splits == held.splits


def test_a_cached_file_that_is_gone_or_cut_is_made_again(mill, read):
    before = build(mill, 7)
    for number, file in enumerate((mill.out / "lookback").rglob("*.arrow")):
        file.unlink() if number % 2 else file.write_bytes(file.read_bytes()[:-9])
    assert build(mill, 7).splits == before.splits


def test_the_cache_holds_no_key_and_nothing_of_a_failed_build(mill, read):
    files = sorted((mill.out / "lookback").rglob("*.*"))
    assert files
    assert not any(b"@x.org" in file.read_bytes() for file in files)
    mill.log("shown/2026-01-07/b.jsonl", "not JSON\n")
    with pytest.raises(InputError, match="rejected"):
        build(mill, 7)
    assert sorted((mill.out / "lookback").rglob("*.*")) == files


def test_vacuum_leaves_just_what_the_next_night_needs(mill, read):
    build(mill, 7)
    store, week = Store(mill.out), dt.timedelta(7)
    assert not list(unused_entries(store, week, now()))
    unused = list(unused_entries(store, week, now() + week))
    assert {entry.date.day for entry in unused} == {1, 2, 3}
    for entry in unused:
        entry.remove()
    read.clear()
    build(mill, 8)
    assert min(day for folder, day in read if folder != "clicks") == 7


def test_logs_in_a_folder_that_has_the_name_of_one_of_the_datasets_are_read_and_left_alone(
    mill, cli
):
    names = [f"{folder}/2026-01-01/a.jsonl" for folder in ("commits", "lookback", "logic")]
    logs = [mill.log(f"../out/{name}", [{"n": n}]) for n, name in enumerate(names)]
    source = {"path": f"{mill.out}/**/*.json*"}
    for _ in range(2):
        assert mill.build({"n": "int64"}, source=source).rows.read == 3
    assert (
        cli("forget", mill.out, "--by", "n", "--keys", mill.log("keys", "1"), "--now").status == 0
    )
    assert cli("vacuum", mill.out, "--retain", "0").status == 0
    assert all(file.exists() for file in logs)


def test_a_transform_runs_once_for_each_day(mill, spark):
    calls = mill.folder / "calls"
    (mill.folder / "double.py").write_text(
        "def double(rows, context):\n"
        f"    open({str(calls)!r}, 'a').write(str(context.date.day))\n"
        "    return rows.withColumn('n', rows.n * 2)\n"
    )
    keys = {
        "source": {"path": f"{mill.logs}/{{date}}"},
        "transform": f"{mill.folder}/double.py:double",
        "history": {"seen": WINDOW | {"of": "n", "last": 5, "days": 2}},
    }
    for day in range(1, 5):
        mill.log(f"2026-01-0{day}/a.jsonl", [{"n": day, "user": 1, "ts": FIRST + (day - 1) * DAY}])
    for day in (3, 4):
        mill.build({"n": "int64", "user": "int64", "ts": TIME}, f"2026-01-0{day}", spark, **keys)
    assert calls.read_text() == "31243"
    assert [row["seen"] for row in mill.rows("n")] == [[2, 4], [4, 6]]

    shutil.rmtree(mill.logs / "2026-01-02")
    with pytest.raises(InputError, match="has lost 1 of the rows"):
        mill.build({"n": "int64", "user": "int64", "ts": TIME}, "2026-01-04", spark, **keys)

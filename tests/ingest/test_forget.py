import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings

import shardmill
from shardmill.dataset.forgotten import Erasure, KeyColumn, Keys
from shardmill.dataset.shard_reader import problems_of
from shardmill.engines.choice import LazySpark
from shardmill.ingest import build, forget_builds
from shardmill.ingest.forget import forget
from shardmill.ingest.key_file import read_keys
from shardmill.ingest.vocab import build_vocabularies
from shardmill.kernels.arrays import Strings
from shardmill.kernels.siphash import siphash
from shardmill.records.assemble import encode
from shardmill.records.cells import encode_cells
from shardmill.records.disassemble import Disassembler
from shardmill.records.framing import frame, with_room
from support.leaks import files_with
from support.mill import Mill, rows_of
from support.strategies import schemas_with_rows, to_columns

ANN, BOB = "ann@example.org", "bob-7f3a"
FEATURES = {"id": "int64", "user": "string"}
HOUR = 3_600_000
JANUARY = 1_767_225_600_000


def erase(mill, keys, by="user", spark=None, **options):
    return forget(mill.out, by, keys, spark=LazySpark(session=spark), **options)


def events(count=120, first=0):
    users = [ANN, BOB, *(f"user{n}" for n in range(8))]
    return [
        {"id": n, "user": users[n % 10], "tags": ["a", "b"][: n % 3]}
        | ({"price": n / 4} if n % 7 else {})
        for n in range(first, first + count)
    ]


def is_sound(dataset):
    folders = {Path(file).parent for file in dataset.files()}
    lying = {str(file) for folder in folders for file in folder.iterdir()}
    return (
        not any(problems_of(dataset))
        and lying == set(dataset.files())
        and dataset.accounts.balances
        and dataset.accounts.written == len(dataset)
    )


def figures(dataset):
    return {
        name: (
            *(f.rows, f.missing, f.values, f.minimum, f.maximum, f.distinct_count),
            *(f.top_values(256), f.quantile(0.5), f.mean and round(f.mean, 6)),
        )
        for name, f in dataset.statistics().items()
    }


@pytest.mark.parametrize(
    "output",
    [
        {},
        {"compression": "gzip"},
        {"compression": "zlib", "record": "sequence_example"},
        {"rows_per_record": 7},
    ],
    ids=str,
)
def test_the_keys_rows_go_and_the_others_keep_their_order(mill, tmp_path, output):
    features = FEATURES | {
        "tags": {"type": "string", "shape": [None]},
        "price": {"type": "float32", "nullable": True},
    }
    splits = {"by": "id", "shares": {"train": 0.7, "eval": 0.3}}
    keys = {"output": output | {"shards": 3}, "splits": splits}
    mill.log("a.jsonl", events())
    mill.build(features, **keys)
    before = mill.rows()
    shutil.rmtree(mill.logs)

    done = erase(mill, [ANN, BOB, "nobody"], now=True)

    assert (done.keys, done.found, done.rows) == (3, 2, 24)
    assert mill.rows() == [row for row in before if row["user"] not in (ANN, BOB)]
    assert is_sound(mill.load())
    assert mill.load().accounts.removed == {"forget": 24}
    assert files_with(mill.out, ANN, BOB, "nobody") == []
    never = Mill(tmp_path / "never")
    never.log("a.jsonl", [row for row in events() if row["user"] not in (ANN, BOB)])
    never.build(features, **keys)
    assert figures(mill.load()) == figures(never.load())


@pytest.mark.parametrize("packing", [1, 8])
def test_a_value_that_was_missing_is_still_counted_as_missing(mill, packing):
    mill.log("a.jsonl", events(700))
    features = FEATURES | {"price": {"type": "float32", "default": -1}}
    mill.build(features, output={"rows_per_record": packing, "shards": 1})
    erase(mill, [ANN])
    price = mill.load().statistics()["price"]
    assert (price.rows, price.missing, price.minimum) == (630, 90, 0.25)


def test_only_the_shards_that_hold_a_key_are_written_and_an_emptied_one_goes(days, mill):
    days.define(FEATURES, output={"path": str(mill.out), "shards": 4})
    days.publish(1, range(40), user="other")
    days.log(2, [99], "b.jsonl", user=ANN)
    days.publish(2, range(40), user="other")
    days.log(3, [98], "b.jsonl", user=ANN)
    days.publish(3, [1], user="other")
    days.publish(4, [2], user=ANN)
    before = mill.load()

    done = erase(mill, [ANN])

    after = mill.load()
    assert (done.shards, [day.day for day in done.days]) == (3, [2, 3, 4])
    assert after.manifests[0] == before.manifests[0]
    old, new = ({Path(f).stat().st_ino for f in each.files()} for each in (before, after))
    assert len(new - old) <= 2
    assert len(new & old) >= 7
    assert after.select(start="2026-01-04").files() == []
    assert is_sound(after)
    assert after.statistics()["user"].top_values() == {"other": 81}
    assert sum(row["user"] == ANN for row in rows_of(before)) == 3  # A training job reads on.
    assert set(days.daily().days.values()) == {"up_to_date"}
    assert days.cli("report", mill.out).status == days.cli("info", mill.out).status == 0


@pytest.mark.parametrize(
    ("feature", "logged", "key"),
    [
        ({"type": "int64"}, [12, 123, -12, 1], "012"),
        ({"type": "int64", "default": 12}, [12, None, 0, 1], "12"),
        ({"type": "string"}, ["007", "7", "0070", "é"], "007"),
        ({"type": "bytes", "format": "hex"}, ["00ff", "00", "ff", "ff00"], "00FF"),
        ({"type": "bytes", "format": "base64"}, ["AP8=", "AA==", "/w==", "/wA="], "AP8="),
        ({"type": "string", "shape": [None]}, [["b", "a"], ["b"], [], ["aa"]], "a"),
    ],
    ids=str,
)
def test_each_type_of_key_is_told_from_its_neighbours(mill, feature, logged, key):
    mill.log("a.jsonl", [{"id": n, "user": user} for n, user in enumerate(logged)])
    mill.build(FEATURES | {"user": feature})
    assert erase(mill, [key]).found == 1
    assert [row["id"] for row in mill.rows("id")] == [1, 2, 3]
    assert mill.build(FEATURES | {"user": feature}).rows.removed == {"forget": 1}
    assert [row["id"] for row in mill.rows("id")] == [1, 2, 3]


def test_a_group_of_the_key_goes_whole(mill):
    mill.log("a.jsonl", [row | {"ts": JANUARY + row["id"]} for row in events()])
    features = FEATURES | {"ts": {"type": "timestamp", "format": "epoch_ms"}}
    keys = {"group": {"by": "user", "order": "ts"}, "output": {"record": "sequence_example"}}
    mill.build(features, **keys)
    before = mill.rows("user")
    assert erase(mill, [ANN]).rows == 1
    assert mill.rows("user") == before[1:]
    assert is_sound(mill.load())


@pytest.mark.parametrize("packing", [1, 4])
def test_a_key_leaves_other_rows_histories_as_if_it_had_never_been(days, mill, packing):
    features = FEATURES | {"item": "string", "ts": {"type": "timestamp", "format": "epoch_ms"}}
    history = {"by": "user", "order": "ts", "last": 50, "days": 2}
    histories = {"items": history | {"of": "item"}, "ids": history | {"of": "id"}}
    days.define(
        features, history=histories, output={"path": str(mill.out), "rows_per_record": packing}
    )
    for day in (1, 2):
        rows = [
            {"id": n, "user": f"u{n % 2}", "item": [BOB, "x", "y"][n % 3], "ts": JANUARY + n * HOUR}
            for n in range(24 * day - 24, 24 * day)
        ]
        mill.log(f"2026-01-0{day}/a.jsonl", rows)
    assert days.daily().status == days.cli("vocab", mill.out).status == 0

    done = erase(mill, [BOB], by="item", now=True)

    erased = mill.rows("id")
    assert (done.rows, done.changed_rows) == (16, 31)
    assert erased[-1]["ids"] == [n for n in range(1, 47, 2) if n % 3]
    assert files_with(mill.out, BOB) == []
    assert days.daily("--force").status == 0
    assert mill.rows("id") == erased
    assert days.cli("vacuum", mill.out, "--retain", "0").status == 0
    assert files_with(mill.out, BOB) == []


def test_later_builds_keep_the_keys_out_of_joins_lists_and_aggregates(days, mill):
    time = {"type": "timestamp", "format": "epoch_ms"}
    profiles = {"path": f"{mill.logs}/profiles.jsonl", "types": {"user": "string", "age": "int64"}}
    days.define(
        {
            "user": "string",
            "ts": time,
            "id": {"type": "int64", "from": "items.id"},
            "age": {"type": "int64", "from": "profiles.age", "default": 0},
        },
        source={"explode": {"column": "items"}, "also": {"profiles": profiles}},
        join={"profiles": {"by": "user"}},
        aggregates={"views": {"op": "count", "by": "id", "order": "ts", "window": "2d"}},
        history={"viewers": {"by": "id", "order": "ts", "of": "user", "last": 5, "days": 2}},
        max_rejected=1,
    )
    mill.log("profiles.jsonl", [{"user": ANN, "age": "x"}, {"user": "b", "age": 30}])
    for day in (1, 2, 3):
        seen = {"ts": JANUARY + 24 * HOUR * (day - 1), "items": [{"id": 1}]}
        rows = [seen | {"user": ANN}, seen | {"user": "b"}, seen | {"user": ANN, "items": 5}]
        mill.log(f"2026-01-0{day}/a.jsonl", rows)
        assert days.ingest(day).status == 0
        if day == 2:
            assert any(path.startswith("lookback/") for path in files_with(mill.out, ANN))
            erase(mill, [ANN], now=True)
    row = mill.rows("ts")[-1]
    assert (row["age"], row["views"], row["viewers"]) == (30, 2, ["b", "b"])
    assert is_sound(mill.load())
    assert files_with(mill.out, ANN) == []


def test_a_key_in_the_histories_of_a_group_leaves_them_aligned(mill):
    rows = [
        {"user": "a", "item": item, "ts": JANUARY + n} for n, item in enumerate([BOB, "x", "y"])
    ]
    mill.log("a.jsonl", rows)
    mill.build(
        {"user": "string", "item": "string", "ts": {"type": "timestamp", "format": "epoch_ms"}},
        history={"seen": {"by": "user", "order": "ts", "of": "item", "last": 5}},
        group={"by": "user", "order": "ts", "last": 2},
    )
    erase(mill, [BOB], by="item")
    [row] = mill.rows()
    assert (row["item"], row["seen"]) == (["x", "y"], [[""], ["", "x"]])


def test_a_vocab_that_read_the_old_shards_adds_no_key(mill):
    mill.log("a.jsonl", events())
    mill.build(FEATURES)
    old = mill.load()
    erase(mill, [ANN])
    build_vocabularies(old, LazySpark())
    assert ANN not in mill.load().vocabularies()["user"]


def test_a_feature_that_shares_the_vocabulary_loses_the_key_too(mill):
    users = {"type": "string", "vocabulary": "users"}
    features = {
        "id": "int64",
        "user": users,
        "seller": users,
        "referrer": users | {"default": "none"},
        "friends": users | {"shape": [None]},
        "item": "string",
    }
    usual = {"user": "a", "seller": "b", "referrer": "c", "friends": ["d"], "item": "e"}
    changes = [{name: BOB} for name in ("user", "seller", "referrer", "item")]
    changes.append({"friends": ["d", BOB, "f"]})
    mill.log("a.jsonl", [usual | change | {"id": n} for n, change in enumerate(changes)])
    mill.build(features)
    erase(mill, [BOB])
    expected = [
        usual | {"id": 2, "referrer": "none"},
        usual | {"id": 3, "item": BOB},
        usual | {"id": 4, "friends": ["d", "", "f"]},
    ]
    assert mill.rows("id") == expected
    mill.build(features)
    assert mill.rows("id") == expected


def test_no_other_id_moves_in_any_version_of_a_vocabulary(days, mill):
    days.define(FEATURES | {"page": "string"})
    for day, users in ((1, [ANN, "a"]), (2, ["b", BOB])):
        rows = [{"id": 1, "user": user, "page": f"/of/{user}/home"} for user in users]
        mill.log(f"2026-01-0{day}/a.jsonl", rows)
        assert days.ingest(day).status == days.cli("vocab", mill.out).status == 0

    assert erase(mill, [ANN, BOB], now=True).vocabulary_values == 4

    assert mill.load().vocabularies() == {
        "user": ["a", None, "b", None],
        "page": ["/of/a/home", None, "/of/b/home", None],
    }
    assert mill.load().vocabularies(1)["user"] == ["a", None]
    assert files_with(mill.out, ANN, BOB) == []


def test_with_now_no_byte_of_a_key_is_left_anywhere(days, mill):
    days.define(FEATURES, max_rejected=0.5)
    days.publish(1, range(50), user=ANN)
    days.publish(2, range(50), user="other")  # Its drift names the key of the day before.
    days.publish(3, range(5), user=ANN)
    days.publish(3, range(6), user=ANN)
    assert days.cli("drop", mill.out, "--from", "2026-01-03").status == 0
    mill.log("2026-01-04/a.jsonl", f'{{"user": "{ANN}", cut\n')
    assert days.ingest(4).status == 1
    killed = mill.out / "runs/2026-01-05/20990101T000000000000Z-00000000/_staging"
    killed.mkdir(parents=True)
    (killed / "claim").write_text(ANN)
    assert days.cli("report", mill.out, "-o", mill.out / "report.html").status == 0
    (mill.out / "notes.txt").write_text("mine")
    holding = {Path(path).name for path in files_with(mill.out, ANN)}
    assert {"failure.txt", "rejects.parquet", "statistics.json", "report.html"} <= holding
    keys = mill.folder / "keys.txt"
    keys.write_text(f"{ANN}\n{BOB}\n")

    result = days.cli("forget", days.file, "--by", "user", "--keys", keys, "--now")

    assert result.out.startswith("Found 1 of 2 keys.\nRemoved 50 rows from 1 shard of 1 day")
    assert "notes.txt" in result.err
    assert ANN not in result.out + result.err
    assert files_with(mill.out, ANN, BOB) == []
    assert days.ids() == list(range(50))


def test_without_now_what_users_see_is_erased_and_vacuum_does_the_rest(days, mill):
    days.define(FEATURES)
    days.publish(1, range(5), user=ANN)
    days.publish(2, range(5), user=ANN)
    days.publish(3, range(5), user="other")
    assert days.cli("drop", mill.out, "--from", "2026-01-02").status == 0
    mill.log("2026-01-04/a.jsonl", [{"id": "x", "user": ANN}, {"id": "y", "user": "other"}])
    assert days.ingest(4).status == 1

    erase(mill, [ANN])

    assert [json.loads(row["raw"])["user"] for row in mill.rejects()] == ["other"]
    assert days.cli("restore", mill.out, "--from", "2026-01-03").status == 0
    assert days.cli("restore", mill.out, "--from", "2026-01-02", "--to", "2026-01-02").status
    assert {row["user"] for row in mill.rows()} == {"other"}
    assert files_with(mill.out, ANN)
    assert days.cli("vacuum", mill.out, "--retain", "0").status == 0
    assert files_with(mill.out, ANN) == []


def test_a_dry_run_counts_and_changes_nothing(days, mill):
    days.define(FEATURES, max_rejected=0.5)
    mill.log("2026-01-01/a.jsonl", [*events(), {"id": "x", "user": ANN}])
    assert days.ingest(1).status == 0
    before = days.stored()
    done = erase(mill, [ANN], dry_run=True, now=True)
    assert (done.found, done.rows, done.rejects) == (1, 12, 1)
    assert days.stored() == before


def test_rejects_lose_the_keys_lines_at_once_and_in_later_builds(mill):
    kept = ['{"id": 12, "user": 123, cut', '{"id": "x", "user": 112}', "at 12:30"]
    lines = ['{"id": 1, "user": 12, cut', '{"id": "x", "user": "12"}', '{"user": 12.0}', *kept]
    mill.log("a.jsonl", "\n".join([*lines, '{"id": 12, "user": 5}']))
    for step in range(3):
        if step == 1:
            assert erase(mill, [12]).rejects == 3
        else:
            mill.build({"id": "int64", "user": "int64"}, max_rejected=1)
        rows = mill.load().accounts
        assert [row["raw"].decode() for row in mill.rejects()] == (kept if step else lines)
        assert (rows.rejected, rows.removed.get("forget")) == ((3, 3) if step else (6, None))
        assert is_sound(mill.load())


def test_a_short_number_in_a_line_without_names_cannot_hide_bad_rows(mill):
    mill.log("a.csv", "id,user\n1,2\n3,1\n")
    mill.build({"id": "int64", "user": "int64"})
    erase(mill, [1])
    mill.log("a.csv", "id,user\n1,2\n1,5,6\n7,8,9\n")
    with pytest.raises(shardmill.ShardmillError, match="2 of 3 rows were rejected"):
        mill.build({"id": "int64", "user": "int64"})
    assert [row["raw"] for row in mill.rejects()] == [b"(forgotten)", b"7,8,9"]


def test_a_rejected_example_is_known_by_its_key(mill):
    schema = shardmill.Schema(features={"user": "int64"})
    records = encode(schema, {"user": pa.array([300, 301])}).to_pylist()
    frame(framed := with_room(Strings.of(pa.array(records)).spans()))
    mill.log("a.tfrecord", framed.data.tobytes())
    mill.build({"user": "int64", "id": {"type": "int64", "optional": True}}, max_rejected=1)
    assert erase(mill, [300]).rejects == 1
    assert [row["raw"] for row in mill.rejects()] == records[1:]


@pytest.mark.parametrize(
    ("key", "line", "is_held"),
    [
        ("zoë/1", r'{"user": "zo\u00eb\/1"', True),
        ("zoë/1", "GET /?u=zo%C3%AB%2F1&x", True),
        ("zoë/1", "zoë/12", False),
        ('a"b', '1,"a""b",2', True),
        ("u12", r'"note\nu12"', True),
        ("u12", "%22u12%22", True),
        ("u12", "u123 xu12", False),
        ("98765432", '{"user": 1, "friend": 98765432}', True),
        ("12", r'{"body": "{\"user\": \"12\"', True),
        ("12", "user=012 id=4", True),
        ("12", "user=12.5 id=12", False),
    ],
)
def test_a_key_is_seen_in_the_spellings_of_a_log(key, line, is_held):
    [keys] = Keys.of([Erasure.of(KeyColumn("user", "user", "string"), [key.encode()], bytes(16))])
    assert keys.mentioned_in(pa.array([line.encode()]))[0].tolist() == [is_held]


def test_later_builds_leave_the_keys_out_whatever_becomes_of_the_feature(days, mill):
    days.define({"id": "int64", "user": "int64"})
    days.log(1, [0], "b.jsonl", user="007")
    days.publish(1, [1], user="8")
    erase(mill, [7])
    renamed = {"type": "string", "from": "user", "default": ""}
    for features in ({"id": "int64", "who": renamed}, FEATURES):
        days.define(features)
        assert days.daily("--stale").status == 0
        assert (days.ids(), mill.load().accounts.removed) == ([1], {"forget": 1})

    days.define({"id": "int64"})
    refusal = days.ingest(1)
    assert refusal.status == 2
    assert "types: {user: {type: int64, from: COLUMN}}" in refusal.err
    days.define({"id": "int64"}, source={"types": {"user": "string"}})
    assert (days.ingest(1).status, days.ids()) == (0, [1])


def test_a_backfill_that_is_under_way_does_not_bring_the_keys_back(days, mill):
    days.define({"id": "int64", "user": "int64"})
    for day in (1, 2):
        days.log(day, [0], "b.jsonl", user=7)
        days.publish(day, [day], user=8)
    days.define(FEATURES)
    bad = mill.log("2026-01-02/c.jsonl", "xxx\n")
    assert days.daily("--stale").status == 1
    assert erase(mill, ["7"], now=True).rows == 3
    bad.unlink()
    assert days.daily("--stale").status == 0
    assert mill.rows("id") == [{"id": 1, "user": "8"}, {"id": 2, "user": "8"}]


def test_a_log_that_is_rotated_after_a_forget_has_not_shrunk(days, mill):
    days.define(FEATURES)
    log = mill.log("2026-01-01/a.jsonl", events())
    assert days.daily().status == 0
    erase(mill, [ANN])
    log.rename(log.with_name("a.1.jsonl"))
    mill.log("2026-01-01/a.jsonl", events(10, 120))
    assert days.daily().status == 0
    assert len(days.ids()) == 117


def test_a_build_stops_if_the_hashes_are_damaged(mill):
    mill.log("a.jsonl", events())
    mill.build(FEATURES)
    erase(mill, [ANN])
    (mill.out / "forgotten/000001.json").write_text("{")
    with pytest.raises(shardmill.ShardmillError, match="forgotten keys could come back"):
        mill.build(FEATURES)


def test_days_that_lack_the_feature_are_named(days, mill):
    days.publish(1, [1], user=ANN)
    days.define(FEATURES | {"user": {"type": "string", "default": ""}})
    days.publish(2, [2], user=ANN)
    done = erase(mill, [ANN])
    assert ([day.day for day in done.unsearched_days], days.ids()) == ([1], [1])


@pytest.mark.parametrize("now", [False, True])
def test_a_build_that_was_running_starts_again_without_the_keys(mill, monkeypatch, now):
    mill.log("a.jsonl", events())
    mill.build(FEATURES, date="2026-01-01")
    commit = build.commit

    def overtaken(*arguments):
        monkeypatch.setattr(build, "commit", commit)
        erase(mill, [ANN], now=now)
        return commit(*arguments)

    monkeypatch.setattr(build, "commit", overtaken)
    assert mill.build(FEATURES, date="2026-01-02").rows.removed == {"forget": 12}
    assert not any("2026-01-02" in path for path in files_with(mill.out, ANN))


@pytest.mark.parametrize("other", ["forget", "build"])
def test_a_day_that_is_published_during_a_forget_keeps_that_change(mill, monkeypatch, other):
    mill.log("a.jsonl", events())
    mill.build(FEATURES)
    publish = forget_builds._publish

    def overtaken(*arguments):
        monkeypatch.setattr(forget_builds, "_publish", publish)
        if other == "forget":
            erase(mill, [BOB], now=True)
        else:
            mill.log("a.jsonl", [row for row in events() if row["user"] != BOB])
            mill.build(FEATURES)
        return publish(*arguments)

    monkeypatch.setattr(forget_builds, "_publish", overtaken)
    erase(mill, [ANN], now=True)
    assert len(mill.rows()) == 96
    assert is_sound(mill.load())
    assert files_with(mill.out, ANN, BOB) == []


def test_it_runs_on_spark(mill, spark):
    mill.log("a.jsonl", events())
    mill.build(FEATURES, output={"shards": 2})
    before = mill.rows()
    erase(mill, [ANN], spark=spark)
    assert mill.rows() == [row for row in before if row["user"] != ANN]
    assert mill.build(FEATURES, spark=spark).rows.removed == {"forget": 12}


@pytest.mark.connector
def test_the_connectors_shards_take_it(mill, spark):
    mill.log("a.jsonl", events())
    mill.build(FEATURES, spark=spark, output={"writer": "connector", "compression": "gzip"})
    before = mill.rows()
    erase(mill, [ANN], now=True)
    assert mill.rows() == [row for row in before if row["user"] != ANN]
    assert files_with(mill.out, ANN) == []


@pytest.mark.parametrize("name", ["examples", "packed", "sequences"])
def test_a_dataset_of_format_1_takes_it(mill, name):
    shutil.copytree(Path(__file__).parents[1] / "dataset/format-1" / name, mill.out)
    before = mill.rows()
    key = before[0]["id"]
    erase(mill, [key], by="id", now=True)
    assert str(mill.rows()) == str([row for row in before if row["id"] != key])
    assert is_sound(mill.load())


@pytest.mark.parametrize(
    ("by", "message"), [("usr", "Did you mean 'user'"), ("price", "keys are string, bytes or")]
)
def test_a_feature_that_cannot_be_a_key_is_refused(mill, by, message):
    mill.log("a.jsonl", events(3, 1))
    mill.build(FEATURES | {"price": "float32"})
    with pytest.raises(shardmill.ShardmillError, match=message):
        erase(mill, [ANN], by=by)
    assert not (mill.out / "forgotten").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"12\n345",
        b"\xef\xbb\xbf12\r\n\r\n  345 \r\n12\r\n",
        b"\"12\"\r'345'\r",
        b"Erasure requests\n\nUser ID\n12,\n345.0,\n",
        b'sep=;\nRequests;;\nasked;user_id;note\n1;12;"two\nlines"\n;;\n2; 345;\n',
        "note\tuid\na\t12\nb\t345\n".encode("utf-16"),
        gzip.compress(b"12\n345\n", mtime=0),
    ],
    ids=range(7),
)
def test_a_file_of_keys_is_read_as_people_save_it(tmp_path, content):
    (file := tmp_path / "keys").write_bytes(content)
    assert read_keys(file, KeyColumn("user_id", "uid", "int64"), None) == {b"12", b"345"}


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("int64", b"12\n\nsecret\n", "line 3: 'user' is an int64"),
        ("int64", b'n,user\n"a\nb",1\nc,1.23457E+15\n', "line 4: 'user' is an int64"),
        ("int64", b"9223372036854775808", "line 1: 'user' is an int64"),
        ("string", b"secret,2026-01-01\n", "line 1: give one key on a line"),
        ("string", b'{"user": "secret"}\n', "line 1: give one key on a line"),
        ("string", b"note,user\na, b,secret\n", "line 2: it has 3 columns, not 2"),
        ("string", b"secret\xe9\n", "is not UTF-8"),
        ("string", b"user\n\n", "holds no key"),
        ("bytes", b"00\nsecret\n", "line 2: the key is not hex"),
    ],
)
def test_a_bad_file_of_keys_names_the_line_and_not_the_key(tmp_path, kind, content, message):
    (file := tmp_path / "keys").write_bytes(content)
    with pytest.raises(shardmill.ShardmillError, match=message) as error:
        read_keys(file, KeyColumn("user", "user", kind), "hex")
    assert "secret" not in str(error.value)


def test_siphash_gives_the_values_of_its_paper():
    texts = Strings.of(pa.array([b"", bytes(range(15))])).spans()
    hashes = siphash(texts, bytes(range(16))).view(np.uint64)
    assert hashes.tolist() == [0x726FDB47DD0E0E31, 0xA129CA6149BE45E5]


@settings(max_examples=40)
@given(schemas_with_rows())
def test_records_are_taken_apart_into_the_cells_that_they_were_made_of(case):
    schema, rows = case
    columns = to_columns(schema, rows)
    records = Strings.of(encode(schema, columns)).spans()
    cells = Disassembler(schema.slots(), records).cells(schema.slots()).gather()
    assert cells.to_arrow() == encode_cells(schema, columns).to_arrow()

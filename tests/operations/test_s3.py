import datetime as dt
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import shardmill
from shardmill.dataset.storage import Location
from support.clicks_site import PIPELINE, SHARDMILL, Site, contents
from support.mill import rows_of
from support.servers import HOST, conf, free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path, bucket):
    return Site(tmp_path, f"s3a://{bucket}/logs", f"s3://{bucket}/clicks").write_logs()


def test_of_many_creators_of_one_key_exactly_one_wins(bucket):
    place = Location.of(f"s3://{bucket}/manifest.json")

    def create(number):
        try:
            place.write(b"%d" % number, replace=False)
        except FileExistsError:
            return None
        return b"%d" % number

    with ThreadPoolExecutor(16) as pool:
        assert [won for won in pool.map(create, range(16)) if won] == [place.read()]


def test_spark_reads_from_and_writes_to_s3_what_a_disk_would_hold(site, tmp_path):
    site.run("daily", PIPELINE, "--master", "local[2]", *conf({"spark.ui.enabled": "false"}))
    assert contents(site.dataset) == Site(tmp_path).write_logs().expected()
    assert not [path for path in Location.of(site.dataset).files() if "_staging" in path]


def test_a_dataset_on_s3_heals_is_verified_and_is_vacuumed(site, cli, monkeypatch):
    for name, value in site.variables.items():
        monkeypatch.setenv(name, value)

    def daily():
        return [day["status"] for day in json.loads(cli("daily", PIPELINE, "--json").out)["days"]]

    assert daily()[:4] == ["built"] * 3 + ["waiting"]
    old = shardmill.load(site.dataset)
    site.write_logs([dt.date(2026, 1, 1)], rows=4000)
    assert daily()[:3] == ["built", "up_to_date", "up_to_date"]
    assert len(rows_of(old)) == len(old) < len(shardmill.load(site.dataset))

    foreign = old.shards[0].folder / "notes.txt"
    foreign.write(b"mine")
    assert "Removed 0 runs" in cli("vacuum", PIPELINE).err
    assert "Removed 1 run," in cli("vacuum", PIPELINE, "--retain", "0").err
    assert list(foreign.parent.parent.files()) == ["train/notes.txt"]

    assert cli("verify", PIPELINE).status == 0
    shard = shardmill.load(site.dataset).shards[-1].location
    shard.write(shard.read()[:-9])
    assert str(shard) in cli("verify", PIPELINE).out


def test_tf_data_reads_s3_without_using_the_disk(site, tmp_path, monkeypatch):
    site.run("daily", PIPELINE)
    data = shardmill.load(site.dataset).select("train")
    batches = data.to_tf(512, shuffle=True, seed=1)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    ids = [id_.decode() for features, _ in batches for id_ in features["event_id"].numpy()]
    assert sorted(ids) == sorted(row["event_id"] for row in rows_of(data))
    assert not list(scratch.rglob("*.tfrecord*"))


def test_a_wildcard_in_a_dataset_s_name_reaches_no_other_dataset(mill, bucket, cli):
    mill.log("a.jsonl", [{"id": 1}])
    paths = [f"s3://{bucket}/{name}" for name in ("v1", "v[1]", "v*")]
    for path in paths * 2:
        mill.build({"id": "int64"}, output={"path": path})
    before = Location.of(paths[0]).files()
    for path in paths[1:]:
        assert "Removed 1 run," in cli("vacuum", path, "--retain", "0").err
        assert rows_of(shardmill.load(path)) == [{"id": 1}]
    assert Location.of(paths[0]).files() == before


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: {"AWS_SECRET_ACCESS_KEY": "not-the-secret"},
        lambda: {"AWS_ENDPOINT_URL": f"http://{HOST}:{free_port()}", "AWS_MAX_ATTEMPTS": "1"},
    ],
    ids=["key", "endpoint"],
)
def test_a_store_that_cannot_be_used_gives_one_plain_error(site, wrong):
    for command in ("daily", "info"):
        output = site.start(*SHARDMILL, command, PIPELINE, env=os.environ | wrong()).finish(1)
        assert output.startswith("shardmill: ")
        assert output.count("\n") == 1
        assert site.dataset in output
        assert "not-the-secret" not in output


def test_a_bucket_that_does_not_exist_is_named(store, cli):
    assert "no dataset at s3://absent/clicks" in cli("info", "s3://absent/clicks").err


def test_a_delta_table_on_s3_is_read_with_the_same_keys(mill, bucket):
    for ids in ([0, 1], [2]):
        write_deltalake(
            mill.logs,
            pa.table({"id": ids, "k": ["a b"] * len(ids)}),
            partition_by=["k"],
            mode="append",
        )
        DeltaTable(mill.logs).create_checkpoint()
    DeltaTable(mill.logs).delete("id = 1")
    table = Location.of(f"s3://{bucket}/events")
    for name in Location.of(mill.logs).files():
        (table / name).write((mill.logs / name).read_bytes())
    mill.build({"id": "int64", "k": "string"}, source={"path": f"{table}/k=a b"})
    assert mill.rows("id") == [{"id": 0, "k": "a b"}, {"id": 2, "k": "a b"}]

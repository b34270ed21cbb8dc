"""HDFS reaches fsspec through Arrow. Here Arrow's local file system stands in for the server."""

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper, HadoopFileSystem
from pyarrow.fs import LocalFileSystem

import shardmill
from support.mill import rows_of


class WithoutServer(HadoopFileSystem):
    def __init__(self, **_):
        ArrowFSWrapper.__init__(self, LocalFileSystem())


@pytest.mark.parametrize("host", ["", "namenode:8020"])
def test_a_dataset_at_an_hdfs_uri_is_built_healed_and_vacuumed(days, cli, monkeypatch, host):
    monkeypatch.setattr(fsspec, "filesystem", lambda _, **options: WithoutServer(**options))
    logs, out = (f"hdfs://{host}{folder}" for folder in (days.mill.logs, days.mill.out))
    days.define(source={"path": f"{logs}/{{date}}/*.jsonl"}, output=out)
    for ids in ([1], [2, 3]):
        days.log(1, ids)
        assert days.daily().days == {1: "built"}
    assert "Removed 1 run," in cli("vacuum", out, "--retain", "0").err
    assert sorted(row["id"] for row in rows_of(shardmill.load(out))) == [2, 3]
    assert len(list(days.mill.out.glob("runs/*/*"))) == 1

import os
import re
import shutil
import tracemalloc
from pathlib import Path

import fsspec
import pytest

import shardmill
from shardmill.errors import DatasetError
from support.batches import READERS, ids

DAMAGE = {
    "it is missing": lambda path, _: path.unlink(),
    "cut short in record": lambda path, _: os.truncate(path, path.stat().st_size - 3),
    "records instead of": lambda path, record: os.truncate(path, record),
    "holds 0 records": lambda path, _: os.truncate(path, 0),
    "is damaged": lambda path, _: path.write_bytes(path.read_bytes()[:-6] + b"xxxxxx"),
}


@pytest.mark.parametrize("rows_per_record", [1, 4])
@pytest.mark.parametrize("problem", DAMAGE)
def test_every_reader_names_a_missing_or_cut_shard(numbered, problem, rows_per_record):
    import tensorflow as tf

    data = numbered(60, shards=3, rows_per_record=rows_per_record)
    path = Path(data.files()[1])
    DAMAGE[problem](path, 16 + int.from_bytes(path.read_bytes()[:8], "little"))
    message = f"{re.escape(str(path))}: .*{problem}"
    with pytest.raises(DatasetError, match=message):
        list(data.batches(8))
    with pytest.raises(DatasetError, match=message):
        data[30]
    with pytest.raises(tf.errors.OpError, match=message):
        list(data.to_tf(8, shuffle=False))


def test_a_shard_swapped_for_another_of_its_size_is_noticed(numbered):
    data = numbered(40, shards=1)
    path = Path(data.files()[0])
    content = path.read_bytes()
    size = len(content) // 40
    path.write_bytes(content[size:] + content[:size])
    with pytest.raises(DatasetError, match="checksum differs"):
        list(data.batches(8))


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("reader", READERS)
def test_compressed_shards_need_no_argument_and_are_checked_too(numbered, reader, compression):
    data = numbered(500, shards=2, compression=compression)
    assert sorted(ids(READERS[reader](data.batches(64, buffer_size=100)))) == list(range(500))
    os.truncate(data.files()[0], data.shards[0].bytes // 2)
    with pytest.raises(DatasetError, match=re.escape(data.files()[0])):
        list(data.batches(64))


def test_days_may_differ_in_compression_and_a_new_feature_is_filled_in(mill):
    mill.log("a.jsonl", [{"id": 1, "new": 5}])
    mill.build({"id": "int64"}, "2026-01-01", output={"compression": "gzip"})
    mill.build({"id": "int64", "new": {"type": "int64", "default": -1}}, "2026-01-02")
    [batch] = mill.load().to_tf(2, shuffle=False)
    assert batch["new"].numpy().tolist() == [-1, 5]


def test_a_pass_survives_a_rebuild_of_its_day(mill, numbered):
    batches = numbered(50).batches(10)
    numbered(5)
    assert sorted(ids(batches)) == list(range(50))


@pytest.mark.parametrize("reader", READERS)
def test_shards_are_read_by_uri_from_storage_that_tensorflow_lacks(plain, reader, tmp_path):
    memory, uri = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(str(plain.store.root), uri, recursive=True)
    try:
        remote = shardmill.load(uri)
        assert ids(READERS[reader](remote.batches(100))) == ids(plain.batches(100))
        assert remote[900] == plain[900]
    finally:
        memory.rm(uri, recursive=True)


@pytest.mark.parametrize("to_folder", [False, True])
def test_cached_shards_are_fetched_once_and_still_get_a_new_order(mill, numbered, to_folder):
    cache = mill.folder / "cache" if to_folder else True
    batches = numbered(100, shards=3).batches(10, cache=cache)
    first = ids(batches)
    shutil.rmtree(mill.out)
    second = ids(batches)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(100))


def test_a_cache_never_serves_a_day_that_was_built_again_or_a_cut_copy(mill, numbered):
    cache = mill.folder / "cache"
    ids(numbered(20, shards=1).batches(10, cache=cache))
    data = numbered(30, shards=1)
    path = Path(data.files()[0])
    content = path.read_bytes()
    path.write_bytes(content[:-1])
    with pytest.raises(DatasetError, match="cut short"):
        ids(data.batches(10, cache=cache))
    path.write_bytes(content)
    assert sorted(ids(data.batches(10, cache=cache))) == list(range(30))


def test_mixing_many_days_keeps_no_file_open(mill, small_windows):
    mill.log("a.jsonl", [{"id": n} for n in range(100)])
    for day in range(1, 29):
        mill.build({"id": "int64"}, f"2026-02-{day:02}")
    before = len(list(Path("/dev/fd").iterdir()))
    batches = iter(mill.load().batches(100, buffer_size=256))
    next(batches)
    assert len(list(Path("/dev/fd").iterdir())) <= before + 8  # One for each reading thread.


def test_memory_does_not_grow_with_the_size_of_a_shard(mill, small_windows):
    mill.log("a.jsonl", [{"id": n, "text": "x" * 10_000} for n in range(4000)])
    mill.build({"id": "int64", "text": "string"}, output={"shards": 1})
    data = mill.load()
    ids(data.batches(1000, features=["id"]))
    tracemalloc.start()
    rows = len(ids(data.batches(32, features=["id"], buffer_size=1 << 18)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == 4000
    assert peak < data.shards[0].bytes / 5


def test_a_damaged_copy_in_the_cache_is_named_and_removed(plain, tmp_path):
    list(plain.batches(500, cache=tmp_path))
    copy = next(tmp_path.iterdir())
    copy.write_bytes(copy.read_bytes()[:-5])
    with pytest.raises(DatasetError, match=f"the cached copy {copy} was damaged"):
        list(plain.batches(500, cache=tmp_path))
    assert len(ids(plain.batches(500, cache=tmp_path))) == len(plain)

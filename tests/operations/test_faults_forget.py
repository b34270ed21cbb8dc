"""After a kill each day has its keys or has not, and a second `forget` leaves no byte of them."""

from itertools import groupby

import pytest

import shardmill
from shardmill.cli import main
from shardmill.dataset.shard_reader import problems_of
from support.kills import killed_at_each_step, resetter
from support.leaks import files_with
from support.mill import rows_of

pytestmark = pytest.mark.slow
KEY = "ann@example.org"


def test_forget_is_killed_before_each_of_its_changes(mill, dataset):
    rows = [{"id": n, "user": f"user{n}"} for n in range(12)]
    mill.log("a.jsonl", [*rows, {"id": 12, "user": KEY}, {"id": "x", "user": KEY}, {"id": "y"}])
    features, output = {"id": "int64", "user": "string"}, {"path": dataset, "shards": 2}
    pipeline = mill.pipeline_file(features, output=output, max_rejected=1)
    assert main(["ingest", str(pipeline), "--date", "2026-01-01"]) == main(["vocab", dataset]) == 0
    (keys := mill.folder / "keys.txt").write_text(KEY)
    command = ["forget", dataset, "--by", "user", "--keys", str(keys), "--now"]
    old = rows_of(shardmill.load(dataset))
    new, left = [row for row in old if row["user"] != KEY], []

    for _ in killed_at_each_step(dataset, command, resetter(dataset)):
        left.append(rows_of(shardmill.load(dataset)))
        assert main(command) == 0
        data = shardmill.load(dataset)
        assert rows_of(data) == new
        assert not any(problems_of(data))
        assert (data.accounts.rejected, data.accounts.removed) == (1, {"forget": 2})
        assert files_with(dataset, KEY) == []

    assert [rows for rows, _ in groupby(left)] == [old, new]
    print(len(left), "steps")

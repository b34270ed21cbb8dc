"""Input that only Spark can look at: tables, and files under `reader: spark`."""

import datetime as dt
import gzip
import uuid

import pyarrow as pa
import pytest

from shardmill.engines.choice import LazySpark
from shardmill.errors import InputError, ShardmillError
from shardmill.ingest.daily import Daily
from shardmill.ingest.inputs import InputFinder

FIRST, SECOND = dt.date(2026, 1, 1), dt.date(2026, 1, 2)
FEATURES = {"id": "int64", "name": "string"}


def update(pipeline, spark):
    daily = Daily(pipeline, LazySpark(session=spark), FIRST, SECOND)
    return [outcome.status for outcome in daily.build(daily.plan())]


@pytest.mark.parametrize("source", [{"partition": {"dt": "{date}"}}, {"day": "ts"}])
def test_only_the_day_of_a_table_that_changed_is_built_again(mill, spark, source):
    table = f"events_{uuid.uuid4().hex}"
    spark.sql(f"create table {table} (id long, ts timestamp, dt date) using parquet")

    def insert(id_, day):
        spark.sql(f"insert into {table} values ({id_}, timestamp'{day} 23:00:00Z', date'{day}')")

    pipeline = mill.pipeline({"id": "int64", "ts": "timestamp"}, {"table": table} | source)
    insert(1, FIRST)
    assert update(pipeline, spark) == ["built", "failed"]
    insert(2, SECOND)
    assert update(pipeline, spark) == ["up_to_date", "built"]
    insert(3, FIRST)
    assert update(pipeline, spark) == ["built", "up_to_date"]
    assert [row["id"] for row in mill.rows("id", end=FIRST)] == [1, 3]


def test_spark_lists_the_same_files_as_python(mill, spark):
    for name in ("a b/[1].jsonl", "a b/x=%2F/ü+.jsonl", "a b/_tmp/c.jsonl", "a b/.d.jsonl"):
        mill.log(f"2026-01-01/{name}", [{"id": 1}])
    mill.log("2026-01-01/empty.jsonl", "")
    mill.log("2026-01-01/_SUCCESS", "")

    def listed(path, reader):
        source = {"path": f"{mill.logs}/{path}", "reader": reader, "marker": "_SUCCESS"}
        finder = InputFinder(mill.pipeline(FEATURES, source), LazySpark(session=spark))
        return [file[:3] for file in finder.inputs(FIRST).own]

    for path in ("{date}", "{date}/*", "{date}/**/*.jsonl", "{date}/*/[[]1].jsonl"):
        assert listed(path, "spark") == listed(path, "native") != []
    (mill.logs / "2026-01-01/_SUCCESS").unlink()
    with pytest.raises(InputError, match="_SUCCESS is not there yet"):
        listed("{date}", "spark")


def test_files_that_spark_fetches_give_the_same_rows_and_rejects(mill, spark):
    mill.log("k=a/[1].jsonl", b'{"id": 1, "name": "007"}\r\n\nxxx\n{"id": 9, "name": "\xff"}\n')
    mill.log("k=a/2.jsonl.gz", gzip.compress('{"id": 2, "name": "é"}'.encode()))
    mill.log("k=b/3.csv", 'name,id\n"two\nlines",3\nbad,1.5\n')
    mill.log("k=c/4.parquet", pa.table({"id": [4, None], "name": ["p", "q"]}))
    results = []
    for reader in ("native", "spark"):
        keys = {"source": {"reader": reader}, "max_rejected": 1}
        accounts = mill.build(FEATURES | {"k": "string"}, spark=spark, **keys).rows
        rejects = sorted((row["file"], row["line"], row["reason"]) for row in mill.rejects())
        results.append((accounts, mill.rows("id"), rejects))
    assert results[0] == results[1]
    assert (accounts.written, accounts.rejected) == (4, 4)


def test_a_cut_log_that_spark_fetches_is_named(mill, spark):
    path = mill.log("a.jsonl.gz", gzip.compress(b'{"id": 1}\n' * 1000)[:-12])
    with pytest.raises(ShardmillError, match=path.name):
        mill.build({"id": "int64"}, spark=spark, source={"reader": "spark"})

"""`source.query`, and `init --table`."""

import datetime as dt
import uuid

import pytest

from shardmill.engines.choice import LazySpark
from shardmill.errors import InputError, PipelineError
from shardmill.ingest.daily import Daily

FIRST, SECOND = dt.date(2026, 1, 1), dt.date(2026, 1, 2)


@pytest.fixture
def table(spark):
    name = f"events_{uuid.uuid4().hex}"
    rows = "(1, date'2026-01-01', 'a'), (2, date'2026-01-02', 'b')"
    spark.sql(f"create table {name} using parquet as from values {rows} as t(id, dt, name)")
    return name


def test_the_date_may_stand_anywhere_in_a_query(spark, mill, table):
    query = f"""
        with rows as (select * from {table})  -- isn't {{date}}
        select id, '{{date}} 10:00' as at, {{date:%Y'%m}} as month, ':date_0' as n_{{date:%d}}
        from rows where dt = {{date}} and dt = date'{{date}}';
    """
    features = {"id": "int64", "at": "string", "month": "string", "n_02": "string"}
    mill.build(features, SECOND, spark, source={"query": query, "path": ()})
    assert mill.rows() == [
        {"id": 2, "at": "2026-01-02 10:00", "month": "2026'01", "n_02": ":date_0"}
    ]


def test_only_the_day_whose_result_changed_is_built_again(spark, mill, table):
    query = f"select id, label from {table} join {table}_labels using (name) where dt = {{date}}"
    pipeline = mill.pipeline({"id": "int64", "label": "int64"}, {"query": query, "path": ()})

    def update(label):
        labels = spark.sql(f"from values ('a', 0), ('b', {label}) as t(name, label)")
        labels.createOrReplaceTempView(f"{table}_labels")
        daily = Daily(pipeline, LazySpark(session=spark), FIRST, SECOND)
        return [outcome.status for outcome in daily.build(daily.plan())]

    assert update(0) == ["built", "built"]
    assert update(1) == ["up_to_date", "built"]
    assert mill.rows("id") == [{"id": 1, "label": 0}, {"id": 2, "label": 1}]


def test_a_late_event_of_a_query_goes_to_its_own_day(spark, mill):
    rows = "(1, 1, 1), (2, 1, 2), (3, 2, 2), (4, 1, 3)"
    query = (
        f"select id, make_timestamp(2026, 1, day, 12, 0, 0, 'UTC') as ts from values {rows} "
        "as t(id, day, filed) where filed = day({date})"
    )
    source = {"query": query, "path": (), "day": "ts", "lateness": "1d"}
    mill.build({"id": "int64", "ts": "timestamp"}, FIRST, spark, source=source)
    assert [row["id"] for row in mill.rows("id")] == [1, 2]


def test_a_wrong_query_is_explained_and_a_command_is_not_run(spark, mill, table):
    for query, problem in {f"drop table {table}": "Syntax", "select nope": "nope"}.items():
        with pytest.raises(InputError, match=f"cannot run `source.query`: .*{problem}"):
            mill.build({"id": "int64"}, None, spark, source={"query": query, "path": ()})
    assert spark.table(table).count() == 2
    with pytest.raises(PipelineError, match=r"a query needs \{date\}"):
        mill.build({"id": "int64"}, FIRST, spark, source={"query": "select 1 id", "path": ()})


def test_init_starts_from_a_table(spark, mill, cli, table):
    (path := mill.folder / "table.yaml").write_text(cli("init", "--table", table).out)
    assert cli("ingest", path, "--output", mill.out).status == 0
    assert mill.rows("id")[0] == {"id": 1, "dt": 1767225600000, "name": "a"}
    assert "cannot read the table nope" in cli("init", "--table", "nope").err
    assert cli("init").status == 2

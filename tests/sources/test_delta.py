"""Delta folders that `deltalake` writes. Those of Spark are in tests/operations/test_delta.py."""

import base64
import datetime as dt
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

from shardmill.engines.choice import LazySpark
from shardmill.errors import InputError, PipelineError
from shardmill.ingest.daily import Daily
from shardmill.ingest.inputs import InputFinder
from support.splits import read_in_splits

FEATURES = {"id": "int64", "ts": "timestamp"}
FIRST, SECOND, THIRD = DAYS = [dt.date(2026, 1, day) for day in (1, 2, 3)]


def append(mill, ids, day=FIRST, partition_by=("dt",), mode="append", **columns):
    noon = dt.datetime.combine(day, dt.time(12), dt.UTC)
    same = {"ts": noon, "dt": day, "year": day.year, "month": day.month, "day": day.day} | columns
    table = pa.table({"id": ids} | {name: [value] * len(ids) for name, value in same.items()})
    options = {"mode": mode, "partition_by": list(partition_by), "schema_mode": "merge"}
    write_deltalake(mill.logs, table, **options)
    return DeltaTable(mill.logs)


def commit(mill, *actions):
    name = f"_delta_log/{DeltaTable(mill.logs).version() + 1:020}.json"
    mill.log(name, list(actions))


def ids(mill):
    return [row["id"] for row in mill.rows("id")]


def statuses(pipeline, start=None):
    daily = Daily(pipeline, LazySpark(), start, THIRD)
    return [day.status for day in daily.build(daily.plan())]


def test_only_the_live_rows_are_read_from_a_checkpoint_and_later_commits(mill):
    append(mill, [0, 1])
    append(mill, [2, 3, 4], mode="overwrite").delete("id = 3")
    DeltaTable(mill.logs).create_checkpoint()
    append(mill, [5], SECOND)
    for version in range(2):
        (mill.logs / f"_delta_log/{version:020}.json").unlink()
    mill.log("dt=2026-01-01/uncommitted.parquet", pa.table({"id": [9]}))
    mill.build({"id": "int64", "dt": "string"})
    assert [tuple(row.values()) for row in mill.rows("id")] == [
        (2, "2026-01-01"),
        (4, "2026-01-01"),
        (5, "2026-01-02"),
    ]


def test_partition_values_have_their_types_and_any_text(mill):
    for number, text in enumerate(["a b/c%20=é", "007", None]):
        append(mill, [number], partition_by=["k", "day"], k=pa.scalar(text, pa.string()))
    rows = sorted(read_in_splits(mill.logs, ["id", "k", "day"]), key=lambda row: row["id"])
    assert [(row["k"], row["day"]) for row in rows] == [("a b/c%20=é", 1), ("007", 1), (None, 1)]


def test_a_column_that_was_added_is_missing_in_the_older_files(mill):
    append(mill, [0], s={"a": 1})
    append(mill, [1], s={"a": 1, "b": 2}, note="new")
    b = {"type": "int64", "from": "s.b", "default": -1}
    mill.build({"id": "int64", "b": b, "note": {"type": "string", "default": "-"}})
    assert mill.rows("id") == [{"id": 0, "b": -1, "note": "-"}, {"id": 1, "b": 2, "note": "new"}]
    with pytest.raises(InputError, match="Did you mean 'note'"):
        mill.build({"nota": {"type": "string", "default": ""}}, allow_change=True)


@pytest.mark.parametrize(
    ("source", "partition_by"),
    [
        ({"path": "dt={date}"}, ["dt"]),
        ({"path": "*/DT={date}/*.parquet"}, ["year", "dt"]),
        ({"path": "year={date:%Y}/month={date:%m}/day={date:%d}"}, ["year", "month", "day"]),
        ({"partition": {"dt": "{date}"}}, ["dt"]),
        ({"partition": {"dt": "{date}"}, "day": "ts"}, ["dt"]),
        ({"day": "ts"}, []),
    ],
    ids=["folder", "wildcards", "numbers", "partition", "both", "time"],
)
def test_daily_rebuilds_only_the_days_that_a_commit_changed(mill, source, partition_by):
    for number, day in enumerate(DAYS):
        table = append(mill, [2 * number, 2 * number + 1], day, partition_by)
    pipeline = mill.pipeline(FEATURES, source | {"path": mill.logs / source.get("path", "")})
    start = None if partition_by else FIRST
    assert statuses(pipeline, start) == ["built"] * 3
    table.delete("id = 2")
    assert statuses(pipeline) == ["up_to_date", "built", "up_to_date"]
    append(mill, [6], THIRD, partition_by)
    assert statuses(pipeline) == ["up_to_date", "up_to_date", "built"]
    assert DeltaTable(mill.logs).optimize.compact()["numFilesRemoved"] > 1
    assert statuses(pipeline)[2] == "built"
    assert ids(mill) == [0, 1, 3, 4, 5, 6]


def test_a_day_by_its_time_is_that_of_the_source_s_zone(mill):
    append(mill, [0], partition_by=[], at=1_767_225_600 + 16 * 3600)  # 01:00 of the 2nd in Tokyo.
    append(mill, [1], partition_by=[], at=1_767_225_600)
    features = {"id": "int64", "t": {"type": "timestamp", "from": "at", "format": "epoch_s"}}
    pipeline = mill.pipeline(features, {"day": "t", "timezone": "Asia/Tokyo"})
    assert len(InputFinder(pipeline, LazySpark()).inputs(SECOND).own) == 1
    assert statuses(pipeline, FIRST) == ["built", "built", "failed"]
    assert mill.rows(start=SECOND)[0]["id"] == 0


def test_a_compaction_while_a_build_lists_its_days_doubles_no_row(mill):
    for number in range(2):
        table = append(mill, [number], partition_by=[])
    finder = InputFinder(mill.pipeline(FEATURES, {"path": [mill.logs]}), LazySpark())
    before = {file.location for file in finder.inputs(FIRST).own}
    table.optimize.compact()
    assert {file.location for file in finder.inputs(SECOND).own} == before


def test_an_inline_deletion_vector_holds_in_every_split_and_keeps_the_rows_numbers(mill):
    deleted = BitMap64([0, 3, *range(10, 25), 59])
    content = (1681511377).to_bytes(4, "little") + deleted.serialize()
    vector = {"storageType": "i", "sizeInBytes": len(content), "cardinality": len(deleted)}
    vector["pathOrInlineDv"] = base64.z85encode(content + bytes(-len(content) % 4)).decode()
    texts = [str(n) for n in range(30)] + ["x"] + [str(n) for n in range(31, 60)]
    DeltaTable.create(mill.logs, pa.schema({"id": pa.string()}))
    pq.write_table(pa.table({"id": texts}), path := mill.logs / "a.parquet", row_group_size=10)
    features = {f"{side}Features": ["deletionVectors"] for side in ("reader", "writer")}
    add = {"path": path.name, "size": path.stat().st_size, "deletionVector": vector}
    commit(
        mill,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features},
        {"add": add | {"partitionValues": {}, "modificationTime": 0, "dataChange": True}},
    )
    live = [{"id": text} for number, text in enumerate(texts) if number not in deleted]
    assert read_in_splits(mill.logs, ["id"], splits=9, most_rows=4) == live
    rows = mill.build({"id": "int64"}, max_rejected=1).rows
    assert (rows.read, rows.written) == (len(live), len(live) - 1)
    assert [reject["line"] for reject in mill.rejects()] == [31]


@pytest.mark.parametrize("feature", ["catalogManaged", "fromTheFuture"])
def test_a_feature_that_is_not_known_is_refused(mill, feature):
    append(mill, [0])
    features = {"readerFeatures": [feature], "writerFeatures": [feature, "inCommitTimestamp"]}
    commit(mill, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    with pytest.raises(
        InputError, match=r"(?i)Delta table .*logs: .*(catalog|future).*source.table"
    ):
        mill.build(FEATURES)


@pytest.mark.parametrize("content", [None, '{"add": {"pa'], ids=["gap", "cut"])
def test_a_damaged_log_is_refused(mill, content):
    for number in range(3):
        append(mill, [number])
    middle = mill.logs / f"_delta_log/{1:020}.json"
    middle.write_text(content) if content else middle.unlink()
    with pytest.raises(InputError, match="cannot read the Delta table"):
        mill.build(FEATURES)


def test_no_path_to_a_table_s_files_brings_deleted_rows_back(mill):
    append(mill, [0, 1]).delete("id = 0")
    file = next(mill.logs.glob("dt=*/*.parquet"))
    (links := mill.folder / "links").mkdir()
    (links / "a.parquet").symlink_to(file)
    for path in (file, mill.logs / "*/part-*", mill.folder / "l?gs", links):
        with pytest.raises(InputError, match="give just that folder"):
            mill.build(FEATURES, source={"path": path})
    shutil.copy(file, other := mill.folder / "b.parquet")
    with pytest.raises(PipelineError, match="a Delta table and other files"):
        mill.build(FEATURES, source={"path": [mill.logs, other]})


def test_partition_needs_a_table_that_is_partitioned_so(mill):
    mill.log("a.jsonl", [{"id": 1}])
    with pytest.raises(PipelineError, match="for files, put"):
        mill.build(FEATURES, FIRST, source={"partition": {"dt": "{date}"}})
    append(mill, [0])
    with pytest.raises(PipelineError, match=r"not partitioned by 'dte'\. Did you mean 'dt'"):
        mill.build(FEATURES, FIRST, source={"partition": {"dte": "{date}"}})
    with pytest.raises(InputError, match="holds no rows for 2026-01-02"):
        mill.build(FEATURES, SECOND, source={"partition": {"dt": "{date}"}})


def test_a_table_with_no_files_holds_no_rows(mill):
    DeltaTable.create(mill.logs, pa.schema({"id": pa.int64(), "k": pa.string()}), partition_by="k")
    with pytest.raises(InputError, match="holds no rows"):
        mill.build({"id": "int64"}, source={"partition": {"k": "a"}})


def test_init_proposes_a_pipeline_that_reads_the_table(mill, cli, monkeypatch):
    append(mill, [0, 1]).delete("id = 0")
    append(mill, [2], SECOND, price=1.0)
    monkeypatch.chdir(mill.folder)
    (path := mill.folder / "a.yaml").write_text(cli("init", mill.logs).out)
    result = cli("ingest", path, "--output", mill.out)
    assert result.status == 0, result.err
    assert ids(mill) == [1, 2]
    assert mill.rows("id")[1]["price"] == 1.0
    assert "float32" in path.read_text()


def test_spark_runs_the_tasks_but_does_not_fetch_a_table_s_files(mill, spark):
    append(mill, [0, 1, 2]).delete("id = 1")
    mill.build(FEATURES | {"dt": "timestamp"}, spark=spark)
    assert ids(mill) == [0, 2]
    with pytest.raises(InputError, match="without `reader: spark`"):
        mill.build(FEATURES | {"dt": "timestamp"}, spark=spark, source={"reader": "spark"})


def test_a_history_sees_each_earlier_row_once_when_one_file_holds_all_days(mill):
    for number, day in enumerate(DAYS):
        table = append(mill, [number], day, partition_by=[], user=1)
    table.optimize.compact()
    history = {"seen": {"of": "id", "by": "user", "order": "ts", "last": 9, "days": 2}}
    mill.build(FEATURES | {"user": "int64"}, THIRD, source={"day": "ts"}, history=history)
    assert [(row["id"], sorted(row["seen"])) for row in mill.rows()] == [(2, [0, 1])]

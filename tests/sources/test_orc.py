"""ORC files that Spark and Arrow write."""

import datetime as dt
from contextlib import contextmanager

import pyarrow as pa
import pytest
from pyarrow import orc

from shardmill.errors import InputError
from support.splits import batches_in_splits, read_in_splits

EVENTS = [{"id": number * 7919 % 10**6, "item": f"i{number}"} for number in range(5000)]
LIST = {"shape": [None]}


def write(mill, table, **options):
    orc.write_table(table, path := mill.log("a.orc", b""), **options)
    return path


@contextmanager
def machine_zone(spark, zone):
    zones = spark._jvm.java.util.TimeZone
    before = zones.getDefault()
    zones.setDefault(zones.getTimeZone(zone))
    try:
        yield
    finally:
        zones.setDefault(before)


def test_however_a_file_is_cut_each_row_is_read_once(mill):
    path = write(mill, pa.Table.from_pylist(EVENTS), stripe_size=1024, batch_size=500)
    assert orc.ORCFile(path).nstripes > 3
    for splits in (1, 2, 30):
        assert read_in_splits(path, ["item", "id"], splits, most_rows=300) == EVENTS


def test_spark_s_values_are_read_as_spark_reads_them(mill, spark):
    spark.sql(
        "SELECT 3S small, true flag, 12.30 price, date'0001-01-02' day, 1 `a.b`, "
        "named_struct('b', 2, 'at', timestamp_ntz'2026-01-01 01:00:00') a, x'ff00' blob, "
        "map('k', timestamp'2026-01-01 00:00:00Z') times, array(named_struct('n', 4)) items"
    ).write.orc(str(mill.logs))
    features = {"small": "int64", "flag": "int64", "price": "string", "blob": "bytes"} | {
        "day": "timestamp",
        "dotted": {"type": "int64", "from": "`a.b`"},
        "at": {"type": "timestamp", "from": "a.at"},
        "k": {"type": "timestamp", "from": "times.k"},
        "n": {"type": "int64", "from": "items.n"} | LIST,
    }
    day, midnight = (dt.date(1, 1, 2) - dt.date(1970, 1, 1)).days * 86_400_000, 1_767_225_600_000
    expected = {"small": 3, "flag": 1, "price": "12.30", "blob": b"\xff\0", "dotted": 1, "n": [4]}
    expected |= {"day": day - 3_600_000, "at": midnight, "k": midnight}
    for reader in ("native", "spark"):
        mill.build(features, spark=spark, source={"timezone": "Etc/GMT-1", "reader": reader})
        assert mill.rows() == [expected]


@pytest.mark.parametrize(
    ("zone", "codec"),
    [
        ("America/Los_Angeles", "zstd"),
        ("Asia/Kolkata", "snappy"),
        ("GMT+09:00", "zlib"),
        ("Australia/Sydney", "lz4"),
        ("UTC", "none"),
    ],
)
def test_a_time_is_the_instant_that_was_written_in_any_machine_zone(mill, spark, zone, codec):
    # The first two are the same time on a clock in Los Angeles.
    millis = [1_793_521_800_123, 1_793_525_400_123, 1_782_000_000_000, 3_600_500, -3_600_500]
    millis += [-3_000_000_000_000]
    frame = spark.sql(f"SELECT explode(array({str(millis)[1:-1]})) ms")
    with machine_zone(spark, zone):
        frame.selectExpr("timestamp_millis(ms) ts").write.orc(str(mill.logs), compression=codec)
    mill.build({"ts": "timestamp"}, source={"timezone": "Europe/Paris"})
    assert [row["ts"] for row in mill.rows("ts")] == sorted(millis)


def test_a_time_on_no_zone_s_clock_is_in_the_source_s_zone(mill):
    noon = dt.datetime(2026, 1, 1, 12)
    write(mill, pa.table({"clock": [noon], "instant": [noon.replace(tzinfo=dt.UTC)]}))
    mill.build({"clock": "timestamp", "instant": "timestamp"}, source={"timezone": "Europe/Paris"})
    assert mill.rows() == [{"clock": 1_767_265_200_000, "instant": 1_767_268_800_000}]


def test_a_time_that_arrow_cannot_hold_is_left_to_spark(mill, spark):
    spark.sql("SELECT timestamp'9999-12-31 00:00:00.001Z' ts").write.orc(str(mill.logs))
    with pytest.raises(InputError, match=r"1678 to 2261.*source\.reader: spark"):
        mill.build({"ts": "timestamp"})
    mill.build({"ts": "timestamp"}, spark=spark, source={"reader": "spark"})
    assert mill.rows() == [{"ts": 253_402_214_400_001}]


def test_a_reject_has_its_row_s_number(mill):
    write(mill, pa.table({"id": ["1", "x", "3"]}))
    assert mill.build({"id": "int64"}, max_rejected=1).rows.written == 2
    assert [reject["line"] for reject in mill.rejects()] == [2]


def test_repeated_long_texts_are_read_in_small_batches(mill):
    table = pa.table({"text": ["x" * 100_000] * 400})
    path = write(mill, table, dictionary_key_size_threshold=1.0, compression="zstd")
    sizes = [batch.columns["text"].nbytes for batch in batches_in_splits(path, ["text"])]
    assert path.stat().st_size < 100_000
    assert max(sizes) < 16 << 20 < sum(sizes)


def test_a_cut_or_damaged_file_is_named(mill):
    content = write(mill, pa.Table.from_pylist(EVENTS), compression="zstd").read_bytes()
    for damaged in (content[:2], content[:-30], content[:100] + bytes(2000) + content[2100:]):
        with pytest.raises(InputError, match=r"a\.orc as orc: .*cut short or damaged"):
            read_in_splits(mill.log("a.orc", damaged), ["id", "item"])


def test_the_files_of_a_transactional_hive_table_are_refused(mill):
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"]
    write(mill, pa.table({name: [0] for name in names} | {"row": [{"id": 1}]}))
    with pytest.raises(InputError, match="include deleted rows"):
        mill.build({"id": {"type": "int64", "from": "row.id"}})

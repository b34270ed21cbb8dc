"""Avro files that Spark writes with Java's Avro library, beside what spark-avro reads of them."""

import json
import os

import pytest

from shardmill.engines.spark.engine import settings
from shardmill.engines.spark.session import start_spark
from support.splits import read_in_splits

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def session():
    conf = {"spark.jars": os.environ["AVRO_JAR"], "spark.sql.session.timeZone": "Asia/Tokyo"}
    with start_spark("local[1]", conf) as spark:
        yield spark


def assert_read_as_spark_reads(session, folder):
    expected = session.read.format("avro").load(str(folder)).toArrow()
    assert read_in_splits(folder, expected.column_names, splits=3) == expected.to_pylist()


@pytest.mark.parametrize("codec", ["uncompressed", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_each_type_and_codec_is_read_as_spark_reads_it(mill, session, codec):
    session.sql(
        "select id, int(id) i, id / 3 d, float(id) f, id % 2 = 0 flag, nullif('é' || id, 'é3') s, "
        "x'ff00' blob, -12.30 price, cast(id as decimal(38, 10)) wide, date'2026-01-01' day, "
        "timestamp_micros(id * 1000003) ts, timestamp_ntz'2026-01-01 01:00:00' clock, null z, "
        "if(id % 3 = 0, null, named_struct('a', array(id, null), 'm', map('k', struct(id)))) r "
        "from range(3000)"
    ).write.format("avro").save(str(mill.logs), compression=codec)
    assert_read_as_spark_reads(session, mill.logs)


def test_enums_and_unions_are_read_as_spark_reads_them(mill, session):
    kinds = {
        "kind": {"type": "enum", "name": "Kind", "symbols": ["view", "click"]},
        "mixed": ["null", "string", "long"],
        "wide": ["int", "long"],
        "ts": [{"type": "long", "logicalType": "timestamp-millis"}, "null"],
    }
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    schema = json.dumps({"type": "record", "name": "row", "fields": fields})
    session.sql(
        "select if(id = 0, 'view', 'click') kind, id wide, timestamp_millis(nullif(id, 1)) ts, "
        "if(id = 2, null, named_struct('member0', if(id = 0, 'a', null), 'member1', "
        "nullif(id, 0))) mixed from range(3)"
    ).write.format("avro").save(str(mill.logs), avroSchema=schema)
    assert_read_as_spark_reads(session, mill.logs)


def test_the_legacy_calendar_is_read_as_spark_reads_it(mill, session):
    frame = session.sql("select explode(array('0001-01-03', '1582-10-04', '1850-06-01')) text")
    with settings(session, {"spark.sql.avro.datetimeRebaseModeInWrite": "LEGACY"}):
        frame.selectExpr("date(text) d", "timestamp(text) ts").write.save(str(mill.logs), "avro")
    assert_read_as_spark_reads(session, mill.logs)

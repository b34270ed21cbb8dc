"""Against the spark-tfrecord jar."""

import gzip
import zlib
from pathlib import Path

import pytest
import tensorflow as tf
from chispa import assert_df_equality
from hypothesis import Phase, given, settings

from shardmill.records.assemble import encode
from support.strategies import schemas_with_rows, to_columns

pytestmark = pytest.mark.connector

FEATURES = {"n": "int64", "s": {"type": "string", "shape": [None]}, "x": "float32"}
ROWS = [{"n": n, "s": ["é"] * (n % 3), "x": n / 4} for n in range(500)]
SNAPPY = "org.apache.hadoop.io.compress.SnappyCodec"
DECOMPRESS = {"none": bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}


@pytest.fixture
def meddling_cluster(spark):
    settings_ = {
        "spark.sql.files.maxRecordsPerFile": "7",
        "mapreduce.output.fileoutputformat.compress": "true",
        "mapreduce.output.fileoutputformat.compress.codec": SNAPPY,
    }
    for key, value in settings_.items():
        spark.conf.set(key, value)
    yield spark
    for key in settings_:
        spark.conf.unset(key)


@pytest.mark.parametrize("compression", DECOMPRESS)
def test_both_writers_give_the_same_shards_whatever_the_cluster_says(
    mill, meddling_cluster, compression
):
    mill.log("a.jsonl", ROWS)
    written = {}
    for writer in ("native", "auto"):
        output = {"writer": writer, "compression": compression, "shards": 3}
        manifest = mill.build(FEATURES, None, meddling_cluster, output=output)
        paths = [Path(path) for path in mill.load().files()]
        assert sorted(paths[0].parent.iterdir()) == paths
        assert mill.rows("n") == ROWS
        written[manifest.writer] = [DECOMPRESS[compression](path.read_bytes()) for path in paths]
    assert written["connector"] == written["native"]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_connector_reads_our_shards_with_our_spark_schema(mill, spark, compression):
    mill.log("a.jsonl", ROWS)
    mill.build(FEATURES, output={"compression": compression})
    data = mill.load()
    read = spark.read.format("tfrecord").schema(data.schema.spark_schema()).load(data.files())
    expected = spark.createDataFrame(ROWS, data.schema.spark_schema())
    assert_df_equality(read, expected, ignore_row_order=True)


@given(schemas_with_rows(records=["example"], shapes=[(), (3,), (None,)], raw=False))
@settings(max_examples=25, phases=[Phase.generate])
def test_our_examples_equal_those_of_the_connectors_own_encoder(spark, tmp_path_factory, case):
    schema, rows = case
    folder = tmp_path_factory.mktemp("theirs") / "out"
    frame = spark.createDataFrame(rows, schema.spark_schema())
    frame.coalesce(1).write.format("tfrecord").save(str(folder))
    theirs = tf.data.TFRecordDataset([str(path) for path in folder.glob("part-*")])
    ours = encode(schema, to_columns(schema, rows)).to_pylist()

    def messages(records):  # As text, in which NaN equals itself.
        examples = map(tf.train.Example.FromString, records)
        return [{key: str(value) for key, value in e.features.feature.items()} for e in examples]

    assert messages(ours) == messages(theirs.as_numpy_iterator())

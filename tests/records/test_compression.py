"""Compressed input, as libraries and Spark write it."""

import bz2
import gzip
import io
import lzma
import random
import zlib

import cramjam
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions as F

from shardmill.errors import InputError
from shardmill.records.compression import DAMAGE, compression_of, decompressed

LINES = b"".join(b'{"id": %d}\n' % n for n in range(30_000))


def sized(data):
    return len(data).to_bytes(4) + bytes(data)


def hadoop(compress):
    """One block of several parts, as Hadoop makes of a large write."""

    def write(data):
        parts = (data[at : at + 100_000] for at in range(0, len(data), 100_000))
        return len(data).to_bytes(4) + b"".join(sized(compress(part)) for part in parts)

    return write


WRITERS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "bz2": bz2.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "xz": lambda data: lzma.compress(data, preset=0),
    "xz with padding": lambda data: lzma.compress(data, preset=0) + bytes(8),
    "lz4 frame": lambda data: bytes(cramjam.lz4.compress(data)),
    "lz4 blocks": hadoop(lambda part: pa.compress(part, "lz4_raw")),
    "snappy frames": lambda data: bytes(cramjam.snappy.compress(data)),
    "snappy blocks": hadoop(lambda part: pa.compress(part, "snappy")),
}


def unpacked(data, writer):
    return decompressed(io.BytesIO(data), writer.split()[0]).read()


@pytest.mark.parametrize("writer", WRITERS)
def test_joined_streams_are_recognised_and_read_whole(writer):
    data = WRITERS[writer](LINES) + WRITERS[writer](b"") + WRITERS[writer](b"last")
    assert compression_of(data) == compression_of(WRITERS[writer](b"a\n")) == writer.split()[0]
    assert unpacked(data, writer) == LINES + b"last"


@pytest.mark.parametrize("writer", WRITERS)
def test_a_stream_that_is_cut_or_followed_by_rubbish_is_an_error(writer):
    data = WRITERS[writer](LINES)
    for damaged in (data[:6], data[: len(data) // 2], data[:-9], data + b"rubbish" + data):
        with pytest.raises(DAMAGE):
            unpacked(damaged, writer)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_changed_byte_raises_nothing_but_the_usual_errors(writer):
    data, noticed = WRITERS[writer](LINES[:300]), 0
    for at in range(len(data)):
        try:
            unpacked(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :], writer)
        except DAMAGE:
            noticed += 1
    assert noticed > len(data) // 3


@pytest.mark.parametrize(
    ("name", "writer", "source"),
    [
        ("a.jsonl.xz", "xz", {}),
        ("a.jsonl.lz4", "lz4 frame", {}),
        ("a.jsonl.sz", "snappy frames", {}),
        ("a", "snappy blocks", {"format": "json", "compression": "snappy"}),
    ],
)
def test_a_name_or_the_key_gives_the_codec_and_a_cut_file_is_named(mill, name, writer, source):
    mill.log(name, data := WRITERS[writer](LINES))
    mill.build({"id": "int64"}, source=source)
    assert len(mill.load()) == 30_000
    path = mill.log(name, data[:-20])
    with pytest.raises(InputError, match=f"cannot read {path} .* cut short or damaged"):
        mill.build({"id": "int64"}, source=source, allow_shrink=True)


@given(st.sampled_from(["x^", "x\x01", "HK", "8O", "hC", "(S", "BZh9", "X\t", ""]), st.text())
def test_text_that_starts_like_a_codec_is_plain(start, rest):
    for encoding in ("utf-8", "utf-16"):
        assert compression_of((start + rest).encode(encoding)) == "none"
    assert compression_of(f"{start}{'K' * 9999}".encode()) == "none"


@pytest.mark.parametrize("level", [0, 1, 9])
def test_the_start_of_a_long_zlib_stream_is_recognised(level):
    data = random.Random(0).randbytes(50_000).hex().encode()
    assert compression_of(zlib.compress(data, level)[:20_000]) == "zlib"


def test_what_spark_writes_is_recognised_and_read(mill, spark):
    # The long value makes Hadoop write a block of several parts.
    text = F.repeat(F.lit("ab"), F.when(F.col("id") == 7, 400_000).otherwise(1)).alias("text")
    frame = spark.range(20_000, numPartitions=1).select("id", text)
    for codec, name in {"snappy": "snappy", "lz4": "lz4", "deflate": "zlib"}.items():
        frame.write.json(str(mill.logs / codec), compression=codec)
        frame.where("id < 0").write.json(str(mill.logs / f"empty-{codec}"), compression=codec)
        [path] = (mill.logs / codec).glob("part-*")
        assert compression_of(path.read_bytes()) == name
    mill.build({"id": "int64", "text": "string"})
    rows = [(row["id"], len(row["text"])) for row in mill.rows("id")]
    assert rows == [(n, 800_000 if n == 7 else 2) for n in range(20_000) for _ in range(3)]


def test_the_stream_of_snappy_java_that_spark_has_is_read(spark):
    out = spark._jvm.java.io.ByteArrayOutputStream()
    stream = spark._jvm.org.xerial.snappy.SnappyOutputStream(out)
    stream.write(LINES)
    stream.close()
    data = bytes(out.toByteArray())
    assert (compression_of(data), unpacked(data * 2, "snappy")) == ("snappy", LINES * 2)

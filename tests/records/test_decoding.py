"""Records and files from other writers, whole or damaged."""

import contextlib
import io
import os
import random
import subprocess
import sys

import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.kernels.arrays import Strings
from shardmill.records.assemble import assemble, encode
from shardmill.records.cells import encode_cells
from shardmill.records.decode import Decoder
from shardmill.records.examples import DecodeError
from shardmill.records.framing import FramingError, frame, read_records
from support.strategies import schemas_with_rows, to_columns

FUZZ_ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))


def write_examples(path, texts, message=tf.train.Example, options=None):
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for text in texts:
            is_raw = isinstance(text, bytes)
            writer.write(text if is_raw else text_format.Parse(text, message()).SerializeToString())


def feature(key, kind, *values):
    content = f"{kind}_list {{ value: {list(values)} }}" if kind else ""
    return f'features {{ feature {{ key: "{key}" value {{ {content} }} }} }}'


def test_foreign_examples_come_under_a_schema(mill):
    records = [feature("v", "int64", 1), feature("v", "float", 2.5), feature("v", None), ""]
    records += [feature("v", "float", 1, 2), feature("v", "bytes", "x"), b"\x0a\x7f"]
    unpacked_float = b"\x0a\x0e\x0a\x0c\x0a\x01v\x12\x07\x12\x05\x0d\x00\x00\x40\x40"
    write_examples(mill.log("a.tfrecord.gz", ""), [*records, unpacked_float], options="GZIP")
    mill.build({"v": {"type": "float32", "default": -1}}, max_rejected=1)
    assert [row["v"] for row in mill.rows("v")] == [-1, -1, 1, 2.5, 3]
    assert [(r["line"], r["feature"]) for r in mill.rejects()] == [(5, "v"), (6, "v"), (7, None)]


def test_steps_of_unequal_width_need_a_nested_shape(mill):
    steps = "".join(f"feature {{ int64_list {{ value: {step} }} }}" for step in ([1, 2], [], [3]))
    text = f'feature_lists {{ feature_list {{ key: "v" value {{ {steps} }} }} }}'
    write_examples(mill.log("a.tfrecord", ""), [text], tf.train.SequenceExample)
    assert mill.build({"v": {"type": "int64", "shape": [None]}}, max_rejected=1).rows.rejected == 1
    mill.build({"v": {"type": "int64", "shape": [None, None]}})
    assert mill.rows() == [{"v": [[1, 2], [], [3]]}]


@pytest.mark.parametrize("others", [[], [1]])
@pytest.mark.parametrize("wrong", [("bytes", "x"), ("float", 1)])
def test_row_lengths_that_are_not_integers_reject_only_their_record(mill, wrong, others):
    lengths = [wrong, *(("int64", length) for length in others)]
    records = [feature("v", "int64", 7) + feature("v.row_lengths_1", *pair) for pair in lengths]
    joined = [record.replace("} }features {", "}") for record in records]
    write_examples(mill.log("a.tfrecord", ""), [*joined, ""])
    manifest = mill.build({"v": {"type": "int64", "shape": [None, None]}}, max_rejected=1)
    assert (manifest.rows.rejected, manifest.rows.written) == (1, 1 + len(others))


@given(schemas_with_rows())
@settings(max_examples=20)
def test_our_framing_is_tensorflows_byte_for_byte(tmp_path_factory, case):
    schema, rows = case
    [records] = assemble(schema, encode_cells(schema, to_columns(schema, rows)).spans())
    frame(records)
    path = tmp_path_factory.mktemp("framing") / "a.tfrecord"
    write_examples(path, records.gather().to_arrow().to_pylist())
    assert records.data.tobytes() == path.read_bytes()


def test_the_checksum_is_the_same_on_a_processor_with_no_crc_instruction(tmp_path):
    write_examples(tmp_path / "a.tfrecord", [bytes(range(100))])
    code = (
        "import sys; from shardmill.records.framing import read_records\n"
        "print(next(read_records(open(sys.argv[1], 'rb'))).size)"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", code, tmp_path / "a.tfrecord"]
    assert subprocess.check_output(command, env=environment, text=True) == "1\n"


def test_any_changed_or_lost_byte_of_a_file_is_noticed(tmp_path):
    write_examples(tmp_path / "a.tfrecord", [b"first", b"second"])
    whole = (tmp_path / "a.tfrecord").read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for content in [*flipped, *(whole[:end] for end in range(22, len(whole)))]:
        with pytest.raises(FramingError):
            list(read_records(io.BytesIO(content)))


def mutated(record, rng):
    at, junk = rng.randrange(len(record)), rng.choice([b"\xff" * 9, b"\x00", b"\x7f", b"\x0a"])
    return rng.choice(
        [
            record[:at],
            record[:at] + junk + record[at:],
            record[:at] + rng.randbytes(1) + record[at + 1 :],
            record[:at] + record[rng.randrange(len(record)) :],
        ]
    )


@given(schemas_with_rows(), st.integers(0, 2**32))
@settings(max_examples=FUZZ_ROUNDS)
def test_a_damaged_record_is_refused_or_read_from_its_own_bytes_alone(case, seed):
    schema, rows = case
    rng, records = random.Random(seed), encode(schema, to_columns(schema, rows)).to_pylist()
    for _ in range(25):
        record, results = mutated(rng.choice(records), rng), []
        # A read outside the record would see these neighbours, and give two different results.
        for neighbour in (b"\x01" * 300, b"\xff" * 300):
            spans = Strings.of(pa.array([neighbour, record, neighbour])).spans().take(slice(1, 2))
            with contextlib.suppress(DecodeError):
                batch = Decoder(schema)(spans)
                batch.validate(full=True)
                results.append(repr(batch.to_pylist()))
        assert results in ([], results[:1] * 2)

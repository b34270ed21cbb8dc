"""A format is one class and one line in the registry."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pytest

from shardmill import RequestEncoder
from shardmill.errors import InputError
from shardmill.schema.formats import FORMATS
from shardmill.sources.batch import bind
from shardmill.sources.formats import Format
from shardmill.sources.tabular import typed_batch


class Columnar(Format):
    """One JSON object, with a list for each column."""

    def read(self, stream, scan):
        file, table = scan.split.file, pa.table(json.load(stream))
        bound = bind(scan.requests, table.column_names, str(file.location), file.partitions)
        for first in range(0, len(table), scan.most_rows):
            rows = table.slice(first, scan.most_rows)
            columns = {name: rows.column(index).combine_chunks() for name, index in bound.items()}
            yield typed_batch(columns, first, len(rows))

    def columns(self, file, source):
        with file.open() as stream:
            return list(json.load(stream)), {}


@pytest.fixture
def columnar(monkeypatch):
    monkeypatch.setitem(FORMATS, "columnar", (f"{__name__}:Columnar", ".cols"))


def test_a_new_format_is_ingested_and_served(columnar, mill):
    mill.log("a.cols", json.dumps({"id": ["1", "x"]}))
    mill.log("b.cols.gz", gzip.compress(json.dumps({"ID": [3]}).encode()))
    mill.build({"id": "int64"}, max_rejected=1)
    assert mill.rows("id") == [{"id": 1}, {"id": 3}]
    assert [(reject["line"], reject["feature"]) for reject in mill.rejects()] == [(2, "id")]
    encoder = RequestEncoder(mill.pipeline({"id": "int64"}))
    assert encoder.encode([{"ID": 3}]) == encoder.encode([{"id": 3}])


def test_init_and_the_messages_know_a_new_format(columnar, mill, cli):
    mill.log("a.txt", json.dumps({"id": [1, 2]}))
    with pytest.raises(InputError, match="tfrecord or columnar, or narrow"):
        mill.build({"id": "int64"})
    printed = cli("init", mill.logs, "--format", "columnar").out
    assert "  format: columnar\n" in printed
    assert "  id: int64\n" in printed


def test_an_unknown_format_is_a_wrong_call(mill, cli):
    source = {"path": str(mill.logs), "format": "jsonlines"}
    result = cli("ingest", mill.pipeline_file({"id": "int64"}, source=source))
    assert result.status == 2
    assert "source.format: 'jsonlines' is not one of jsonl, json, csv, " in result.err
    assert "Did you mean 'jsonl'?" in result.err


def test_a_build_imports_only_the_format_that_it_reads(mill):
    mill.log("a.jsonl", [{"id": 1}])
    pipeline = mill.pipeline_file({"id": "int64"})
    code = f"import sys, shardmill; shardmill.build({str(pipeline)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith("shardmill.sources.formats.")] == [
        "shardmill.sources.formats.jsonl"
    ]

"""Logs on GCS, against fake-gcs-server."""

import gzip
import json
import os
import subprocess
import sys

import pytest

from support.servers import HOST, Process, fetch, free_port, wait_for

pytestmark = pytest.mark.slow
UPLOAD = """
import sys, gcsfs
store, encoded = gcsfs.GCSFileSystem(), {"content_encoding": "gzip"}
store.mkdir("logs")
with store.open(sys.argv[1], "wb", fixed_key_metadata=encoded) as file:
    file.write(sys.stdin.buffer.read())
"""


@pytest.fixture
def variables(tmp_path):
    """An environment in which gcsfs talks to a server of ours, and to nothing else."""
    port = free_port()
    options = ["-scheme", "http", "-host", HOST, "-port", port, "-backend", "memory"]
    url = f"http://{HOST}:{port}"
    with Process(["fake-gcs-server", *options, "-external-url", url], tmp_path / "log") as server:
        wait_for(lambda: fetch(port, "/storage/v1/b"), server)
        yield os.environ | {
            "FSSPEC_GCS": json.dumps({"endpoint_url": url, "token": "anon", "project": "tests"}),
            "STORAGE_EMULATOR_HOST": url,
            "NO_GCE_CHECK": "true",
            "GCSFS_NO_TELEMETRY": "true",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv"])
def test_an_object_that_the_store_decompresses_gives_all_its_rows(mill, variables, name):
    lines = [f'{{"id": {n}}}' if "json" in name else str(n) for n in range(50_000)]
    content = gzip.compress("\n".join(["id"] * ("csv" in name) + lines).encode())
    upload = [sys.executable, "-c", UPLOAD, f"logs/{name}"]
    subprocess.run(upload, input=content, env=variables, check=True)
    file = mill.pipeline_file({"id": "int64"}, source="gs://logs")
    subprocess.run([sys.executable, "-m", "shardmill", "ingest", file], env=variables, check=True)
    assert [row["id"] for row in mill.rows("id")] == list(range(50_000))

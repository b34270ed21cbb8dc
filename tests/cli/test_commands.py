import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

FEATURES = {
    "id": "int64",
    "price": {"type": "float32", "default": 0.1},
    'a "b"\n': {"type": "bytes", "shape": [None], "from": "blobs", "format": "hex"},
}


@pytest.fixture
def pipeline(mill):
    for day in ("2026-01-01", "2026-01-02"):
        rows = [{"id": n, "price": None, "blobs": ["ff"]} for n in range(20)]
        mill.log(f"{day}/a.jsonl", [*rows, {"id": "x"}])
    splits = {"by": "id", "shares": {"train": 0.5, "eval": 0.5}}
    return mill.pipeline_file(FEATURES, source="logs/{date}", splits=splits, max_rejected=0.1)


@pytest.fixture
def dataset(cli, mill, pipeline):
    for day in ("2026-01-01", "2026-01-02"):
        built = cli("ingest", pipeline, "--date", day)
        assert (built.status, built.out) == (0, "")
        assert "21 read, 20 written, 0 filtered, 1 rejected" in built.err
    return mill.out


def test_head_prints_rows_with_defaults_in_stored_order(cli, mill, dataset):
    everything = cli("head", dataset, "--all").out.splitlines()
    assert [json.loads(line)["id"] for line in everything] == [row["id"] for row in mill.rows()]
    assert json.loads(everything[0]) | {"id": 0} == {"id": 0, "price": 0.1, 'a "b"\n': ["/w=="]}
    assert cli("head", dataset, "-n", 23).out.splitlines() == everything[:23]
    assert cli("head", dataset, "-n", 0).out == ""


def test_files_and_info_follow_the_selection(cli, mill, dataset):
    selection = ["--split", "eval", "--from", "2026-01-02"]
    [path] = cli("files", dataset, *selection).out.splitlines()
    facts = json.loads(cli("info", dataset, "--json", *selection).out)
    rows = len(mill.rows(split="eval", start="2026-01-02"))
    assert facts["splits"] == {
        "eval": {"rows": rows, "shards": 1, "bytes": Path(path).stat().st_size}
    }
    counts = {"read": 21, "written": 20, "filtered": 0, "rejected": 1}
    assert facts["rows"] == counts | {"removed": {}, "joins": {}}
    assert "42 read, 40 written" in cli("info", dataset).out


def test_rejects_counts_reasons_and_shows_where(cli, mill, dataset):
    assert cli("rejects", dataset, "-n", 1).out.split("\n")[:2] == [
        "        2  'id' is not a number: list it in `missing`, or use `type: string`",
        f"           {mill.logs}/2026-01-01/a.jsonl:21: 'x'",
    ]
    [line] = cli("rejects", dataset, "--all", "--to", "2026-01-01").out.splitlines()
    assert json.loads(line)["raw"] == '{"id": "x"}'


def test_spec_is_the_same_for_a_pipeline_and_its_dataset(cli, pipeline, dataset):
    for format_ in ("python", "json", "pbtxt"):
        printed = cli("spec", pipeline, "--format", format_).out
        assert printed == cli("spec", dataset, "--format", format_).out
    described = text_format.Parse(printed, schema_pb2.Schema())
    assert [feature.name for feature in described.feature] == list(FEATURES)
    assert [feature.presence.min_fraction for feature in described.feature] == [1, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["ingest", "{pipeline}"], 2, "pass --date"),
        (["ingest", "{pipeline}", "--date", "1/2/26"], 2, "write it as 2026-01-31"),
        (["ingest", "{pipeline}", "--date", "2026-01-09"], 1, "no input matches"),
        (["ingest", "nowhere.yaml"], 2, "cannot read the pipeline file"),
        (["head", "{dataset}", "--split", "evl"], 2, "Did you mean 'eval'"),
        (["head", "{dataset}", "--from", "2027-01-01"], 1, "2026-01-01 to 2026-01-02"),
        (["rejects", "nowhere"], 1, "there is no dataset"),
        ([], 2, "name a command"),
    ],
)
def test_a_failure_is_a_message_and_a_status(cli, pipeline, dataset, arguments, status, message):
    result = cli(*(word.format(pipeline=pipeline, dataset=dataset) for word in arguments))
    assert (result.status, result.out) == (status, "")
    assert message in result.err


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_results_are_utf8_in_any_locale(mill):
    mill.log("a.jsonl", [{"name": "Zoë"}])
    mill.build({"name": "string"})
    code = f"import shardmill.cli; shardmill.cli.main(['head', {str(mill.out)!r}])"
    assert run_python(code, PYTHONIOENCODING="ascii").stdout == '{"name": "Zoë"}\n'


def test_help_and_reading_load_nothing_heavy(dataset):
    def loaded_by(arguments):
        code = "import atexit, sys, shardmill.cli; atexit.register(lambda: print(*sys.modules))"
        return set(run_python(f"{code}; shardmill.cli.main({arguments!r})").stdout.split())

    assert not loaded_by(["--help"]) & {"numpy", "pydantic"}
    assert loaded_by(["head", str(dataset)]) & {"pyarrow", "pyspark", "tensorflow"} == {"pyarrow"}


@pytest.mark.parametrize(
    ("prelude", "message"),
    [("", "install a JDK"), ("sys.modules['pyspark'] = None", "pip install '.[spark]'")],
)
def test_a_missing_java_or_extra_is_one_line(pipeline, prelude, message):
    arguments = ["ingest", str(pipeline), "--date", "2026-01-01", "--master", "local"]
    code = f"import sys\n{prelude}\nfrom shardmill.cli import main\nsys.exit(main({arguments!r}))"
    result = run_python(code, PATH="", JAVA_HOME="")
    [line] = result.stderr.splitlines()
    assert (result.returncode, message in line) == (1, True)


@pytest.mark.parametrize(
    ("jar", "problem"),
    [
        ("other.jar", "needs the spark-tfrecord jar"),
        ("spark-tfrecord_2.12-0.7.0.jar", "Scala 2.12"),
    ],
)
def test_a_missing_or_wrong_connector_is_named_with_the_right_coordinate(mill, jar, problem):
    mill.log("a.csv", "id\n1\n")
    zipfile.ZipFile(mill.folder / jar, "w").close()
    output = {"path": str(mill.out), "writer": "connector"}
    arguments = ["ingest", mill.pipeline_file({"id": "int64"}, output=output)]
    command = [
        sys.executable,
        "-m",
        "shardmill",
        *arguments,
        f"--conf=spark.jars={mill.folder / jar}",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    message = result.stderr.splitlines()[-1]
    assert (result.returncode, problem in message, "\tat " in result.stderr) == (1, True, False)
    assert "com.linkedin.sparktfrecord:spark-tfrecord_2.13:0.7.0" in message


def test_what_the_jvm_has_to_say_of_a_failed_start_is_shown(pipeline):
    arguments = ["ingest", pipeline, "--date", "2026-01-01", "--conf", "spark.driver.memory=much"]
    command = [sys.executable, "-m", "shardmill", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "Invalid maximum heap size: -Xmxmuch" in result.stderr) == (1, True)


def test_spark_submit_gets_spark_and_the_same_rows_however_small_the_job(mill, pipeline, cli):
    submit = [Path(sys.executable).with_name("spark-submit"), "--master", "local[2]"]
    job = [Path(__file__).parents[2] / "jobs/ingest.py", pipeline, "--date", "2026-01-01"]
    variables = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    call = [*submit, "--conf", "spark.log.level=INFO", "--conf", "spark.ui.enabled=false", *job]
    done = subprocess.run(call, capture_output=True, env=variables)
    assert done.returncode == 0, done.stderr
    assert b"DAGScheduler" in done.stdout + done.stderr
    rows = mill.rows()
    assert cli("ingest", *job[1:]).status == 0
    assert len(rows) == 20
    assert rows == mill.rows()


def test_a_split_that_is_not_there_is_an_error_for_rejects_too(cli, mill):
    mill.log("a.jsonl", [{"id": 1}])
    mill.build({"id": "int64"})
    result = cli("rejects", mill.out, "--split", "nonsense")
    assert (result.status, "no split 'nonsense'" in result.err) == (2, True)


@pytest.mark.parametrize("command", [["--help"], ["ingest"], ["daily", "--dry-run"], ["spec"]])
def test_output_that_nobody_reads_any_more_changes_nothing(mill, command, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    mill.log("2026-01-01/a.jsonl", [{"id": 1}])
    dated = command[0] == "daily"
    file = mill.pipeline_file({"id": "int64"}, source=f"{mill.logs}{'/{date}' * dated}")
    reading, writing = os.pipe()
    os.close(reading)
    call = [sys.executable, "-m", "shardmill", *command, file]
    done = subprocess.run(call, stdout=writing, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "Error" in done.stderr) == (0, False), done.stderr
    assert subprocess.run(call, stdout=writing, stderr=writing).returncode == 0
    os.close(writing)


def test_an_idle_worker_whose_spark_has_gone_exits_in_silence():
    script = (
        "import socket; from shardmill.engines.spark import daemon\n"
        "ours, sparks = socket.socketpair(); sparks.close(); daemon._worker(ours, True)"
    )
    variables = os.environ | {"PYTHON_DAEMON_KILL_WORKER_ON_FLUSH_FAILURE": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")

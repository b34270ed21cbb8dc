"""Real servers as processes on loopback, for the suites in tests/operations."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).parents[2]
HOST = "127.0.0.1"
KEYS = {"AWS_ACCESS_KEY_ID": "shardmill", "AWS_SECRET_ACCESS_KEY": "shardmill-sandbox"}
# These JVMs end before their second compiler could pay for itself.
QUICK_JVM = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
_taken = set()


def spark_home():
    return Path(find_spec("pyspark").origin).parent


def hadoop_version():
    [jar] = spark_home().glob("jars/hadoop-client-api-*.jar")
    return jar.stem.rpartition("-")[2]


def bare_environment(**variables):
    """That of a machine with Java, Spark and Python, and with nothing of ours."""
    path = [part for part in os.environ["PATH"].split(":") if not part.startswith(str(ROOT))]
    kept = {name: os.environ[name] for name in ("HOME", "JAVA_HOME") if name in os.environ}
    return {
        "PATH": ":".join([*path, f"{sys.base_prefix}/bin"]),
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": HOST,
        "AWS_EC2_METADATA_DISABLED": "true",
        **QUICK_JVM,
        **kept,
        **{name: str(value) for name, value in variables.items()},
    }


def free_port():
    """Below the ports that the kernel hands to clients, so that none can take it meanwhile."""
    for port in range(20_000 + os.getpid() % 100 * 100, 32_000):
        with socket.socket() as probe, suppress(OSError):
            if port not in _taken:
                probe.bind((HOST, port))
                _taken.add(port)
                return port
    raise AssertionError("no port is free")


def fetch(port, path):
    return build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}{path}", timeout=5).read()


def wait_for(condition, *processes, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, json.JSONDecodeError):  # A server that is still starting.
            if result := condition():
                return result
        for process in processes:
            assert process.poll() is None, process.output
        time.sleep(0.02)
    raise AssertionError("waited in vain\n" + "\n".join(p.output for p in processes))


def _stacks():
    """Where the threads of each JVM that this test started are, without the frames of libraries."""
    import psutil

    jvms = [child for child in psutil.Process().children(recursive=True) if child.name() == "java"]
    dumps = (subprocess.run(["jstack", str(jvm.pid)], capture_output=True) for jvm in jvms)
    threads = (thread for dump in dumps for thread in dump.stdout.decode().split("\n\n"))
    wanted = re.compile(r'"(main|Thread-|Executor task|dag-|shutdown|.*[Qq]ueryStage)|.*deadlock')
    lines = (line for text in filter(wanted.match, threads) for line in text.splitlines()[:25])
    return "\n".join(line[:160] for line in lines if "at scala." not in line)


class Process(subprocess.Popen):
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as stream:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream}
            options = {"cwd": log.parent, "start_new_session": True} | streams | options
            super().__init__([str(word) for word in command], **options)

    @property
    def output(self):
        return self.log.read_text(errors="replace")[-6000:]

    def finish(self, status=0):
        with self:
            try:
                assert self.wait(600) == status, self.output
            except subprocess.TimeoutExpired:
                raise AssertionError(f"it stands still:\n{self.output}\n{_stacks()}") from None
        return self.output

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


def weed_options(folder):
    """Keep every port and socket of SeaweedFS, except S3's own, apart from any other server's."""
    ports = [
        f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
    ]
    return [
        *(f"-{name}={free_port()}" for name in (*ports, "s3.port.grpc")),
        *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")),
    ]


def s3_variables(port):
    return KEYS | {"AWS_ENDPOINT_URL": f"http://{HOST}:{port}", "AWS_REGION": "us-east-1"}


class ObjectStore:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.variables = s3_variables(self.port)
        self._command = [
            *("weed", "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=50"),
            *(f"-s3.port={self.port}", "-s3.port.iceberg=0", *weed_options(folder)),
        ]

    def start(self):
        self.process = Process(self._command, self.folder / "log", env=os.environ | KEYS)
        wait_for(lambda: fetch(self.port, "/healthz") is not None, self.process)

    def stop(self):
        self.process.__exit__()


class Cluster:
    """A standalone master and two workers, each under a loopback address of its own."""

    def __init__(self, folder, stack):
        port, self._ui_port = free_port(), free_port()
        self.url = f"spark://{HOST}:{port}"

        def start(role, name, host, *arguments):
            main = f"org.apache.spark.deploy.{role.lower()}.{role}"
            command = [spark_home() / "bin/spark-class", main, "--host", host, *arguments]
            options = "-Dspark.master.rest.enabled=false"
            variables = bare_environment(SPARK_LOCAL_IP=host, SPARK_DAEMON_JAVA_OPTS=options)
            return stack.enter_context(Process(command, folder / f"{name}.log", env=variables))

        # Each executor unpacks an archive of its own, and workers never remove them.
        stack.callback(shutil.rmtree, folder / "work", ignore_errors=True)
        master = start("Master", "master", HOST, "--port", port, "--webui-port", self._ui_port)
        self.workers = [
            start(
                *("Worker", host, host, "--webui-port", free_port(), "--cores", 1),
                *("--memory", "2g", "--work-dir", folder / "work" / host, self.url),
            )
            for host in (HOST, "127.0.0.2")
        ]
        wait_for(lambda: self.state()["aliveworkers"] == 2, master, *self.workers)

    def state(self):
        return json.loads(fetch(self._ui_port, "/json/"))


def conf(settings, flag="--conf"):
    return [word for key, value in settings.items() for word in (flag, f"{key}={value}")]


def event_log(folder):
    """Settings under which Spark records what happened, for `events`."""
    folder.mkdir()
    keys = {"enabled": "true", "dir": folder, "compress": "false", "rolling.enabled": "false"}
    return {f"spark.eventLog.{key}": value for key, value in keys.items()}


def events(folder, kind):
    lines = (line for log in folder.glob("[!.]*") for line in log.read_text().splitlines())
    return [json.loads(line) for line in lines if f'"Event":"SparkListener{kind}"' in line]


BOTH_WORKERS = {
    "spark.cores.max": 2,
    "spark.locality.wait": 0,
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "180s",
}
DIST = ROOT / "dist"
ARCHIVE = {
    "spark.archives": f"{DIST}/shardmill.tar.gz#environment",
    "spark.pyspark.driver.python": DIST / "environment/bin/python",
    "spark.pyspark.python": "./environment/bin/python",
}

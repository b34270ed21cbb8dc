"""docker-compose.yml, checked by Compose, and then run as plain processes."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest

import shardmill
from support.clicks_site import contents
from support.servers import (
    DIST,
    HOST,
    ROOT,
    Process,
    bare_environment,
    fetch,
    free_port,
    spark_home,
    wait_for,
    weed_options,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def services():
    command = ["docker-compose", "--profile", "*", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def test_every_port_is_on_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {HOST}


@pytest.mark.parametrize("name", ["master", "worker", "dist", "daily"])
def test_the_image_has_the_python_spark_and_java_that_are_tested(services, name):
    spark, python = re.findall(r"FROM (\S+)", services[name]["build"]["dockerfile_inline"])
    assert re.fullmatch(r"apache/spark:4\.3\.\d+-scala2\.13-java25-ubuntu", spark)
    assert python == f"python:{(ROOT / '.python-version').read_text().strip()}"


def test_the_services_build_three_days_into_the_object_store(services, tmp_path, monkeypatch):
    ports = {port: free_port() for port in ("7077", "8080", "8333")}
    (tmp_path / "dist").symlink_to(DIST)  # `make dist` has run the command of that service.
    (tmp_path / "data").mkdir()
    places = {
        **{"/opt/spark/work-dir": tmp_path, "/opt/spark": spark_home(), "/app": ROOT},
        **{"/tmp/worker": tmp_path / "worker", "/data": tmp_path / "data"},
        **dict.fromkeys(["storage", "master", "0.0.0.0"], HOST),
        **ports,
    }
    names = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, places))})(?![\w.])")

    def here(text):
        return names.sub(lambda match: str(places[match[1]]), text)

    def start(name, *more, log=None):
        command = [*map(here, services[name]["command"]), *more]
        if "--packages" in command:  # Without the connector's jar, the native writer stands in.
            del command[command.index("--packages") : command.index("--packages") + 2]
        variables = {key: here(value) for key, value in services[name]["environment"].items()}
        variables = bare_environment(**variables) | {"HOME": bare_environment()["HOME"]}
        variables["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
        return stack.enter_context(Process(command, tmp_path / f"{log or name}.log", env=variables))

    with ExitStack() as stack:
        stack.callback(shutil.rmtree, tmp_path / "worker", ignore_errors=True)
        services["storage"]["command"][0] = shutil.which("weed")
        storage = start("storage", *weed_options(tmp_path))
        start("master")
        for number in range(services["worker"]["deploy"]["replicas"]):
            start("worker", log=f"worker-{number}")
        start("logs").finish()
        wait_for(lambda: fetch(ports["8333"], "/healthz") is not None, storage)
        start("bucket").finish()
        start("daily").finish()
        assert len(json.loads(fetch(ports["8080"], "/json/"))["workers"]) == 2
        for key, value in services["daily"]["environment"].items():
            if key.startswith("AWS_"):
                monkeypatch.setenv(key, here(value))
        dataset = services["daily"]["environment"]["CLICKS_DATASET"]
        assert contents(dataset)[1].written == len(shardmill.load(tmp_path / "demo/out/clicks"))

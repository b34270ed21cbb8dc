import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames or "spark" in item.name.partition("[")[2]:
            item.add_marker("spark")


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory):
    """One session for all tests. It has the connector only if some selected test needs it."""
    from shardmill.engines.spark.session import start_spark

    conf = {
        "spark.sql.shuffle.partitions": "3",
        # On tables this small, the JVM's second compiler costs more than it saves.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    if any(item.get_closest_marker("connector") for item in request.session.items):
        jar = Path(os.environ.get("CONNECTOR_JAR", "jars/spark-tfrecord_2.13-0.7.0.jar"))
        assert jar.is_file(), f"{jar} is missing: `make test-connector` fetches it"
        conf["spark.jars"] = str(jar)
    session = start_spark("local[2,2]", conf)
    yield session
    session.stop()


@pytest.fixture
def mill(tmp_path):
    from support.mill import Mill

    return Mill(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its status, stdout and stderr."""
    from shardmill.cli import main

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def days(mill, cli):
    from support.days import Days

    return Days(mill, cli)

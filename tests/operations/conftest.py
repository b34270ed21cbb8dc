import uuid
from contextlib import ExitStack

import pytest

from support.clicks_site import Site
from support.servers import QUICK_JVM, Cluster, ObjectStore


@pytest.fixture(scope="module", autouse=True)
def _quick_jvm():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in QUICK_JVM.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path).write_logs()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """An S3 server, and the environment that leads every client to it."""
    store = ObjectStore(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in store.variables.items():
            patch.setenv(name, value)
        try:
            store.start()
            yield store
        finally:
            store.stop()


@pytest.fixture(scope="session")
def one_bucket(store):
    import s3fs

    s3fs.S3FileSystem().mkdir("tests")
    return "tests"


@pytest.fixture
def bucket(one_bucket):
    """A prefix of its own, without a scheme."""
    return f"{one_bucket}/{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=["disk", "s3"])
def dataset(request, tmp_path):
    """Where a dataset is to lie."""
    is_s3 = request.param == "s3"
    return f"s3://{request.getfixturevalue('bucket')}" if is_s3 else str(tmp_path / "out")

import pytest

from support.mill import Mill

DAY_ROWS = {"2026-01-01": 700, "2026-01-02": 41, "2026-01-03": 260}
FEATURES = {
    "id": "int64",
    "day": "int64",
    "tags": {"type": "string", "shape": [None]},
    "click": {"type": "int64", "role": "label"},
}


def build_days(folder, **output):
    mill, first = Mill(folder), 0
    for day, (date, count) in enumerate(DAY_ROWS.items()):
        ids = range(first, first := first + count)
        rows = [{"id": n, "day": day, "tags": ["t"] * (n % 3), "click": n % 2} for n in ids]
        mill.log(f"{date}.jsonl", rows)
        source = {"path": mill.logs / "{date}.jsonl"}
        mill.build(FEATURES, date, source=source, output={"shards": 5 - 2 * day} | output)
    return mill.load()


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """Ids 0 to 1,000, over three days of unlike size in 5, 3 and 1 shards."""
    return build_days(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    return build_days(tmp_path_factory.mktemp("packed"), rows_per_record=8)


@pytest.fixture(scope="session", params=["plain", "packed"])
def data(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def small_windows(monkeypatch):
    """Makes a thousand rows cross as many windows as a real dataset does."""
    monkeypatch.setattr("shardmill.training.order._WINDOW_ROWS", 64)


@pytest.fixture
def numbered(mill):
    """Builds a dataset of the ids up to `rows`, and nothing else."""

    def build(rows, **output):
        mill.log("a.jsonl", [{"id": n} for n in range(rows)])
        mill.build({"id": "int64"}, output=output)
        return mill.load()

    return build

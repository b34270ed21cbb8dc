import datetime as dt

import pytest


@pytest.fixture(autouse=True)
def _early_in_january(monkeypatch):
    """`daily` looks for the logs of every day up to today."""
    monkeypatch.setattr(
        "shardmill.ingest.daily.now", lambda: dt.datetime(2026, 1, 6, tzinfo=dt.UTC)
    )

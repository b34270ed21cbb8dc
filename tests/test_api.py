import inspect

import pytest

import shardmill
from shardmill.training.batches import Batches

PUBLIC = [*(getattr(shardmill, name) for name in shardmill.__all__), Batches]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_a_scheduler_can_inspect_every_public_signature(public):
    """Airflow does so with a task's callable, which makes Python evaluate its annotations."""
    members = inspect.getmembers_static(public, inspect.isfunction)
    ours = [f for name, f in members if f.__module__.startswith("shardmill") and name[0] != "_"]
    for function in [public] if inspect.isfunction(public) else ours:
        assert inspect.signature(function).return_annotation is not inspect.Signature.empty

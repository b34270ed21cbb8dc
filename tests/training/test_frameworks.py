"""`make test-frameworks` runs these in an environment without TensorFlow and Spark."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shardmill
from shardmill.errors import PipelineError
from support.batches import ids, ids_by_batch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
ALL = list(range(1001))


def loader_of(batches, workers, **keys):
    from torch.utils.data import DataLoader

    return DataLoader(batches.to_torch(), batch_size=None, num_workers=workers, **keys)


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_a_data_loader_gives_each_row_once_an_epoch_in_full_batches(data, workers):
    loader = loader_of(data.batches(100, epochs=2), workers)
    read = ids_by_batch(loader)
    assert [len(batch) for batch in read] == ([100] * 10 + [1]) * 2
    assert len(loader) == 22
    for epoch in (read[:11], read[11:]):
        assert sorted(n for batch in epoch for n in batch) == ALL


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"persistent_workers": True},
        {"multiprocessing_context": "spawn"},
        {"multiprocessing_context": "fork"},
    ],
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_each_pass_of_a_data_loader_has_a_new_order(plain, keys):
    loader = loader_of(plain.batches(100), 2, **keys)
    assert ids(loader) + ids(loader) == ids(loader_of(plain.batches(100, epochs=2), 2))


def test_the_manual_s_data_loader_runs_as_a_script(plain, tmp_path):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    [example] = [code for code in re.findall(r"(?s)```py\n(.*?)```", page) if "DataLoader" in code]
    script = tmp_path / "train.py"
    script.write_text(
        f"import shardmill, torch\ndata = shardmill.load({str(plain.store.root)!r})\n"
        f"rank, world_size = 0, 1\n{example.replace('...', 'print(*features["id"].tolist())')}"
    )
    printed = subprocess.check_output([sys.executable, script], timeout=120)
    assert sorted(map(int, printed.split())) == ALL


def test_the_loaders_of_several_ranks_are_disjoint_and_take_equal_steps(data):
    ranks = [data.batches(100, worker=(n, 2), equal_steps=True) for n in (0, 1)]
    read = [ids_by_batch(loader_of(batches, 2)) for batches in ranks]
    assert list(map(len, read)) == [6, 6]
    assert sorted(n for own in read for batch in own for n in batch) == ALL


@pytest.mark.parametrize("steps", [4, 11, 15])
def test_a_data_loader_resumes_with_the_very_next_batch(data, steps):
    batches = data.batches(100, epochs=2)
    whole = ids_by_batch(loader_of(batches, 3))
    resumed = data.batches(100, epochs=2, resume=batches.position(steps))
    assert ids_by_batch(loader_of(resumed, 3)) == whole[steps:]
    with pytest.raises(PipelineError, match="num_workers"):
        list(loader_of(resumed, 0))


@pytest.mark.filterwarnings("error:The given NumPy array is not writable")
def test_pytorch_gets_tensors_that_an_embedding_bag_takes(mill):
    import torch

    mill.log("a.jsonl", [{"id": n, "items": [1] * n} for n in range(4)])
    mill.build({"id": "int64", "items": {"type": "int64", "shape": [None]}})
    [batch] = loader_of(mill.load().batches(4), 1)
    bag = torch.nn.EmbeddingBag.from_pretrained(
        torch.ones(2, 1), mode="sum", include_last_offset=True
    )
    assert bag(batch["items"].values, batch["items"].offsets)[:, 0].tolist() == batch["id"].tolist()


def test_a_dataset_is_a_map_style_dataset_for_any_sampler(data):
    from torch.utils.data import DataLoader

    loader = DataLoader(data, batch_size=250, shuffle=True, num_workers=2, collate_fn=list)
    assert sorted(row["id"] for batch in loader for row in batch) == ALL


def test_jax_trains_on_batches_and_compiles_once(mill):
    import jax

    values = np.random.default_rng(0).normal(size=(500, 3)).round(3)
    lists = [row[: n % 4].tolist() for n, row in enumerate(values)]
    mill.log("a.jsonl", [{"xs": xs, "y": 2 * sum(xs)} for xs in lists])
    xs = {"type": "float32", "shape": [None], "max_length": 5}
    mill.build({"xs": xs, "y": {"type": "float32", "role": "label"}})
    shapes = []

    @jax.jit
    def step(weight, features, labels):
        shapes.append(features["xs"].shape)
        gradient = jax.grad(lambda w: ((w * features["xs"].sum(1) - labels["y"]) ** 2).mean())
        return weight - 0.1 * gradient(weight)

    weight = np.float32(0)
    for batch in mill.load().batches(32, epochs=3, lists="padded", drop_remainder=True):
        weight = step(weight, *batch)
    assert (float(weight), shapes) == (pytest.approx(2, abs=0.01), [(32, 5)])


ITEMS = {
    "item": {"type": "string", "vocabulary": "items"},
    "seen": {"type": "string", "vocabulary": "items", "shape": [None], "max_length": 3},
    "query": "string",
    "y": {"type": "float32", "role": "label"},
}
IDS = {"item": "vocabulary", "seen": "vocabulary", "query": 1000}
HELLO = 0xB48BE5A931380CE8 % 1000 + 1  # From FarmHash's Fingerprint64 of "hello".


@pytest.fixture
def items(mill, cli):
    """The vocabulary is a, b, c, and the label is the item's place in it."""
    rows = [{"item": "abc"[n], "seen": list("aab"[: n + 1]), "y": n} for n in (0, 1, 2)]
    mill.log("a.jsonl", [row | {"query": "hello"} for row in rows * 20])
    mill.build(ITEMS)
    cli("vocab", mill.out, "items")
    return mill.load()


@pytest.mark.parametrize("keys", [{}, {"multiprocessing_context": "spawn"}])
def test_pytorch_gets_the_ids_of_a_shared_vocabulary_in_every_process(items, keys):
    import torch

    batches = items.batches(30, ids=IDS)
    assert batches.sizes == {"item": 5, "seen": 5, "query": 1001}
    table = torch.arange(batches.sizes["seen"], dtype=torch.float32)[:, None]
    bag = torch.nn.EmbeddingBag.from_pretrained(table, mode="sum", include_last_offset=True)
    rows = set()
    for features, labels in loader_of(batches, 2, **keys):
        columns = labels["y"], features["item"], bag(*features["seen"])[:, 0], features["query"]
        rows |= set(zip(*(column.tolist() for column in columns), strict=True))
    assert rows == {(0, 2, 2, HELLO), (1, 3, 4, HELLO), (2, 4, 7, HELLO)}


def test_jax_trains_an_embedding_on_ids_and_scores_requests_with_it(items, mill):
    import jax

    batches = items.batches(20, ids=IDS, epochs=20, lists="padded")

    @jax.jit
    def step(table, features, labels):
        gradient = jax.grad(lambda t: ((t[features["item"]] - labels["y"]) ** 2).mean())
        return table - 0.5 * gradient(table)

    table = np.zeros(batches.sizes["item"], np.float32)
    for batch in batches:
        table = step(table, *batch)
    events = [{"item": item, "seen": [], "query": "hello"} for item in ("c", "new", "b")]
    request = batches.parse(shardmill.RequestEncoder(mill.pipeline(ITEMS)).encode(events))
    assert table[request["item"]].tolist() == pytest.approx([2, 0, 1], abs=0.01)

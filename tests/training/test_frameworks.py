"""`make test-frameworks` runs these in an environment without TensorFlow and Spark."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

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

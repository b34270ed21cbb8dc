from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.errors import PipelineError
from support.batches import ids, ids_by_batch

pytestmark = pytest.mark.usefixtures("small_windows")
ALL = list(range(1001))


def test_one_pass_holds_each_row_once_in_batches_of_the_size_asked_for(data):
    batches = data.batches(30)
    read = ids_by_batch(batches)
    assert [len(batch) for batch in read] == [30] * 33 + [11]
    assert len(batches) == batches.steps_per_epoch == 34
    assert sorted(n for batch in read for n in batch) == ALL


@pytest.mark.parametrize("options", [{"shuffle": False}, {"mode": "eval"}, {"mode": "predict"}])
def test_unshuffled_rows_come_in_stored_order(data, options):
    assert ids(data.batches(50, **options)) == [row["id"] for row in data]


def test_the_order_follows_from_the_seed_and_not_from_how_shards_are_read(data):
    order = ids(data.batches(50, seed=1))
    assert order == ids(data.batches(7, seed=1, buffer_size=100, num_parallel_reads=1))
    assert order != ids(data.batches(50, seed=2))


def test_a_seed_gives_the_same_order_in_every_release(numbered):
    data = numbered(10, shards=2)
    stored = [row["id"] for row in data]
    assert list(map(stored.index, ids(data.batches(4, seed=7)))) == [9, 1, 0, 2, 3, 7, 5, 4, 6, 8]


def test_each_epoch_and_each_pass_has_a_new_order_even_from_one_shard(numbered):
    data = numbered(100, shards=1)
    batches = data.batches(30)
    first, second = ids(batches), ids(batches)
    assert first != second
    assert sorted(first) == sorted(second) == ALL[:100]
    assert ids(data.batches(30, epochs=2)) == first + second


def test_batches_mix_the_days_in_proportion_to_the_very_end(plain):
    for features, _ in list(plain.batches(200))[:5]:
        days = Counter(features["day"].tolist())
        assert [days[0], days[1], days[2]] == pytest.approx([140, 8, 52], abs=9)
        assert days[1]


def test_without_mixing_days_come_in_order_and_are_shuffled_within(data):
    days = [day for batch, _ in data.batches(50, mix_days=False) for day in batch["day"]]
    assert days == sorted(days)
    order = ids(data.batches(50, mix_days=False))
    assert order != ids(data.batches(50, shuffle=False))
    assert sorted(order) == ALL


def test_endless_epochs_have_no_length(plain):
    batches = plain.batches(500, epochs=None)
    read = ids(batch for batch, _ in zip(batches, range(9), strict=False))
    assert sorted(read) == sorted(ALL * 3)
    with pytest.raises(TypeError, match="no end"):
        len(batches)


def test_an_empty_split_gives_no_batches_even_for_endless_epochs(mill):
    mill.log("a.jsonl", [{"id": 1}])
    mill.build({"id": "int64"}, splits={"by": "id", "shares": {"a": 1 - 1e-9, "b": 1e-9}})
    assert list(mill.load().select("b").batches(4, epochs=None)) == []


@settings(max_examples=25)
@given(
    size=st.sampled_from([5, 32, 125, 143, 2000]),
    workers=st.integers(1, 8),
    shuffle=st.booleans(),
    equal_steps=st.booleans(),
)
def test_workers_are_disjoint_and_complete(data, size, workers, shuffle, equal_steps):
    options = {"shuffle": shuffle, "equal_steps": equal_steps, "features": ["id"]}
    readers = [data.batches(size, worker=(n, workers), seed=n, **options) for n in range(workers)]
    read = [ids_by_batch(reader) for reader in readers]
    assert sorted(n for own in read for batch in own for n in batch) == ALL
    assert list(map(len, read)) == list(map(len, readers))
    assert not equal_steps or len(set(map(len, read))) == 1


@pytest.mark.parametrize(("shards", "workers"), [(1, 2), (5, 3)])
def test_workers_take_equal_steps_on_request_and_lose_no_row(numbered, shards, workers):
    data = numbered(10 * workers + 1, shards=shards)
    assert len({len(data.batches(5, worker=(n, workers))) for n in range(workers)}) == 2
    read = [
        ids_by_batch(data.batches(5, worker=(n, workers), equal_steps=True)) for n in range(workers)
    ]
    assert [list(map(len, own)) for own in read] == [[5, 5, 1]] + [[5, 3, 2]] * (workers - 1)
    assert sorted(n for own in read for batch in own for n in batch) == ALL[: len(data)]


def test_equal_steps_that_would_lose_rows_must_be_asked_for(numbered):
    data = numbered(3)
    with pytest.raises(PipelineError, match="drop_remainder=True"):
        data.batches(1, worker=(0, 2), equal_steps=True)
    options = {"equal_steps": True, "drop_remainder": True}
    assert [len(ids(data.batches(1, worker=(n, 2), **options))) for n in (0, 1)] == [1, 1]


def test_more_workers_than_rows_leaves_some_with_nothing(numbered):
    data = numbered(2, shards=8)
    assert sorted(ids(data.batches(4, worker=(n, 3))) for n in range(3)) == [[], [0], [1]]


@settings(max_examples=25)
@given(
    steps=st.integers(0, 16),
    options=st.fixed_dictionaries(
        {
            "shuffle": st.booleans(),
            "mix_days": st.booleans(),
            "drop_remainder": st.booleans(),
            "worker": st.sampled_from([(0, 1), (1, 2)]),
        }
    ),
)
def test_a_resumed_pass_goes_on_with_the_very_next_batch(data, steps, options):
    batches = data.batches(60, epochs=2, **options)
    next(iter(batches))  # A look at one batch must not spoil the position.
    whole = ids_by_batch(batches)
    resumed = data.batches(60, epochs=2, resume=batches.position(steps), **options)
    assert ids_by_batch(resumed) == whole[steps:]
    assert len(resumed) == len(whole) - steps


def test_a_resumed_pass_can_be_resumed_again_and_by_any_worker(plain):
    chief = plain.batches(50, worker=(0, 2))
    again = plain.batches(50, worker=(0, 2), resume=chief.position(3)).position(4)
    other = ids_by_batch(plain.batches(50, worker=(1, 2)))
    assert ids_by_batch(plain.batches(50, worker=(1, 2), resume=again)) == other[7:]
    assert len(again) < 40


@pytest.mark.parametrize("change", [{"seed": 1}, {"worker": (0, 2)}, {"shuffle": False}])
def test_a_position_is_refused_for_another_order(plain, change):
    with pytest.raises(PipelineError, match="repeated or lost"):
        plain.batches(50, resume=plain.batches(50).position(3), **change)


def test_a_position_is_refused_once_a_day_has_been_added(plain):
    position = plain.select(end="2026-01-02").batches(50).position(3)
    with pytest.raises(PipelineError, match="other data"):
        plain.batches(50, resume=position)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"worker": (2, 2)}, "from 0 to 1"),
        ({"shufle": True}, "Did you mean 'shuffle'"),
        ({"features": ["tag"]}, "Did you mean 'tags'"),
        ({"lists": "dense"}, "ragged, sparse, padded"),
        ({"resume": "12"}, "not a text that `position` gave"),
        ({"class_weights": {"day": {1: 2}}}, "'day' is not a label"),
        ({"class_weights": {"yes": 2}}, "never 'yes'"),
        ({"class_weights": {1: 2}, "mode": "predict"}, "reads no labels"),
    ],
)
def test_a_wrong_option_is_explained(plain, options, message):
    with pytest.raises(PipelineError, match=message):
        plain.batches(**{"batch_size": 8} | options)


def test_a_position_past_the_end_is_an_error(plain):
    longer = plain.batches(100, epochs=3)
    with pytest.raises(PipelineError, match="give the whole run as `epochs`"):
        plain.batches(100, resume=longer.position(len(longer) - 1))

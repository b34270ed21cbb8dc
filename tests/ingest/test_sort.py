"""The sorter against Python's own, with so little memory that it merges many runs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.ingest import sort
from shardmill.kernels.sorting import sort_order

ROWS = st.lists(st.tuples(st.none() | st.integers(0, 3), st.text("ab", max_size=2)), min_size=1)
SCHEMA = pa.schema({"n": pa.int64(), "s": pa.string()})


@given(st.lists(ROWS, max_size=12), st.integers(1, 30), st.integers(1, 4), st.integers(1, 4))
def test_rows_come_sorted_however_many_wait_on_disk(batches, held, chunks, merged):
    with pytest.MonkeyPatch.context() as patch, sort.Sorter(["n", "s"], 20 * held) as sorter:
        patch.setattr(sort, "_CHUNKS_PER_RUN", chunks)
        patch.setattr(sort, "_MERGED_CHUNKS", merged)
        for rows in batches:
            sorter.add(pa.record_batch(list(zip(*rows, strict=True)), SCHEMA), 20 * len(rows))
        found = [tuple(row.values()) for batch in sorter.sorted() for row in batch.to_pylist()]
    everything = [row for rows in batches for row in rows]
    assert found == sorted(everything, key=lambda row: (row[0] is None, row[0] or 0, row[1]))


def test_every_batch_has_the_columns_of_all_rows(monkeypatch):
    monkeypatch.setattr(sort, "_MERGED_CHUNKS", 1)
    with sort.Sorter(["n"], 1) as sorter:
        for columns in ({"n": [1], "a": ["x"]}, {"n": [0]}, {"b": [0.5], "n": [2]}):
            sorter.add(pa.record_batch(columns), 2)
        rows = pa.concat_batches(sorter.sorted())
    assert rows.to_pydict() == {"n": [0, 1, 2], "a": [None, "x", None], "b": [None, None, 0.5]}


@given(st.integers(0, 9999), st.sampled_from([0, 1, 30, 5000]), st.permutations("abcdef"))
@settings(max_examples=60)
def test_the_radix_sort_gives_the_order_that_arrow_does(seed, count, by):
    rng = np.random.default_rng(seed)

    def some(values, kind):
        nulls = rng.random(count) < rng.choice([0, 0.1, 1], p=[0.6, 0.3, 0.1])
        return pa.array(rng.choice(np.array(values, kind), count), mask=nulls)

    columns = {
        "a": some([-(2**63), -1, 0, 2**63 - 1], "i8"),
        "b": some([0, 2**63 - 1, 2**63, 2**64 - 1], "u8"),
        "c": some(rng.integers(-(2**63), 2**63 - 1, 500), "i8"),
        "d": some([1 << bit for bit in range(63)], "i8"),
        "e": some(range(-100, 100), "i1"),
        "f": some(["", "a", "ab", "é"], object),
    }
    rows, by = pa.record_batch(columns), by[: 1 + seed % 6]
    expected = pc.sort_indices(rows, [(name, "ascending") for name in by])
    assert sort_order(rows, by).tolist() == expected.to_pylist()

"""The sketch behind `distinct_count`, and the layouts that stored datasets hold."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import shardmill
from shardmill.stats.sketches import Distinct

TOP = 2**63 - 1
# Apache DataSketches 5.2 wrote these bytes, and gave these hashes, counts and verdicts for them.
STORED = {
    "empty": ("01030300001ecc93", [], 0, True),
    "empty, merged": ("02030300001acc93 0000000000000000", [], 0, True),
    "one item": ("01030300001acc93 0500000000000000", [5], 1, True),
    "exact": (
        "02030300001acc93 0200000000000000 0500000000000000 0700000000000000",
        [5, 7],
        2,
        True,
    ),
    "estimating": (
        "03030300001acc93 0100000000000000 ffffffffffffff3f 0300000000000000",
        [3],
        2,
        False,
    ),
    "estimating, empty": ("03030300001acc93 0000000000000000 ffffffffffffff3f", [], 0, False),
}


def sketch_of(hashes, size):
    threshold = TOP
    while sum(hashed < threshold for hashed in hashes) > size:
        threshold //= 2
    kept = sorted(hashed for hashed in hashes if hashed < threshold)
    return Distinct.of(np.array(kept, np.int64), threshold, size), threshold


@pytest.mark.parametrize(("text", "hashes", "count", "is_exact"), STORED.values(), ids=STORED)
def test_every_stored_layout_keeps_its_count_and_merges(text, hashes, count, is_exact):
    stored = Distinct(size=1024, sketch=bytes.fromhex(text))
    assert (stored.count, stored.is_exact) == (count, is_exact)
    merged = Distinct.merged([stored, sketch_of({5, 9}, 1024)[0]])
    expected = len({*hashes, 5, 9}) * (1 if is_exact else 2)
    assert (merged.count, merged.is_exact) == (expected, is_exact)


@given(
    st.lists(st.integers(1, TOP - 1), min_size=1, max_size=40).flatmap(
        lambda pool: st.lists(st.sets(st.sampled_from(pool)), min_size=2, max_size=5)
    ),
    st.sampled_from([4, 8, 64]),
)
def test_a_merge_keeps_the_lowest_hashes_that_every_part_could_hold(sets, size):
    parts, thresholds = zip(*(sketch_of(hashes, size) for hashes in sets), strict=True)
    bounds = sorted({hashed for hashed in set().union(*sets) if hashed < min(thresholds)})
    *kept, threshold = [*bounds, min(thresholds)][: size + 1]
    merged = Distinct.merged(parts)
    assert merged == Distinct.of(np.array(kept, np.int64), threshold, size)
    assert merged == Distinct.merged([parts[-1], Distinct.merged(parts[:-1])])
    assert merged.count == pytest.approx(len(kept) * TOP / threshold, rel=1e-12, abs=0.5)


@pytest.mark.parametrize(
    "text",
    ["", "0103", "03030300001acc93 0100000000000000", "00" * 16, "03" + "00" * 23, "04" * 40],
)
def test_bytes_that_are_no_sketch_are_refused(text):
    with pytest.raises(ValidationError, match="not a theta sketch"):
        Distinct(size=1024, sketch=bytes.fromhex(text))


@pytest.mark.parametrize("kind", ["examples", "sequences", "packed"])
def test_a_dataset_of_format_1_keeps_its_distinct_counts(kind):
    found = shardmill.load(Path(__file__).parents[1] / "dataset/format-1" / kind).statistics()
    counts = {"id": 8, "ts": 1, "price": 1, "tags": 2, "clicked": 2, "brand": 1}
    assert {name: found[name].distinct_count for name in counts} == counts

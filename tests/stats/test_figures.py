import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from shardmill.errors import DatasetError
from shardmill.stats.stored import statistics_of

HALVES = {"by": "id", "shares": {"train": 0.5, "eval": 0.5}}


def described(mill, feature, values, **keys):
    mill.log("a.jsonl", [{"id": n, "x": value} for n, value in enumerate(values)])
    mill.build({"id": "int64", "x": feature}, **keys)
    return statistics_of(mill.load())["x"]


def build_day(mill, day, features, columns, **keys):
    mill.log(f"2026-01-0{day}.parquet", pa.table(columns))
    source = {"path": f"{mill.logs}/{{date}}.parquet"}
    return mill.build(features, f"2026-01-0{day}", source=source, **keys)


def flat(value):
    if not isinstance(value, list):
        return [] if value is None else [value]
    return [leaf for item in value for leaf in flat(item)]


def test_a_small_dataset_is_described_exactly_across_splits_and_shards(mill):
    values = np.random.default_rng(0).integers(-40, 90, 900).tolist()
    feature = {"type": "int64", "default": 0}
    x = described(mill, feature, values + [None] * 100, splits=HALVES, output={"shards": 3})
    assert (x.rows, x.missing_share, x.estimates) == (1000, 0.1, set())
    assert (x.minimum, x.maximum, x.distinct_count) == (-40, 89, len(set(values)))
    assert (x.mean, x.deviation) == pytest.approx((np.mean(values), np.std(values)))
    for rank in (0, 0.01, 0.25, 0.5, 0.99, 1):
        assert x.quantile(rank) == np.quantile(values, rank, method="inverted_cdf")
    assert x.top_values(1000) == Counter(map(str, values))


@pytest.mark.parametrize("record", ["example", "sequence_example"])
@pytest.mark.parametrize(
    ("kind", "leaf"), [("int64", int), ("float32", float), ("string", lambda n: "v" * n)]
)
def test_every_shape_pools_its_values_and_measures_its_outer_length(mill, record, kind, leaf):
    random = np.random.default_rng(1)

    def made(shape):
        if not shape:
            return leaf(int(random.integers(0, 200)))
        return [made(shape[1:]) for _ in range(shape[0] or random.integers(0, 4))]

    shapes = [[], [2, 3], [None], [None, 2], [None, None], [2, None], [None, 2, None]]
    features = {f"x{n}": {"type": kind, "shape": shape} for n, shape in enumerate(shapes)}
    rows = [{name: made(f["shape"]) for name, f in features.items()} for _ in range(70)]
    mill.log("a.jsonl", rows)
    mill.build(features, output={"record": record})
    for name, x in statistics_of(mill.load()).items():
        values = flat([row[name] for row in rows])
        assert (x.values, x.missing) == (len(values), 0)
        if kind == "string":
            assert x.distinct_count == len(set(values))
            assert sorted(x.top_values(256).values()) == sorted(Counter(values).values())
        else:
            assert (x.mean, x.maximum) == pytest.approx((np.mean(values), max(values)))
        if features[name]["shape"][:1] == [None]:
            lengths = [len(row[name]) for row in rows]
            assert (x.lengths.mean, x.lengths.maximum) == pytest.approx((np.mean(lengths), 3))
        else:
            assert x.lengths is None


def test_a_very_long_list_is_counted_whole(mill):
    x = described(mill, {"type": "int64", "shape": [None]}, [[1] * 600_000, [], [3] * 200_000])
    assert (x.values, x.mean, x.lengths.maximum) == (800_000, 1.5, 600_000)


def test_raw_numbers_of_every_width_keep_their_values(mill):
    kinds = ["float16", "float32", "float64", "int8", "int16", "int32", "int64"]
    given = {kind: [-100, 3, 7] for kind in kinds} | {"float16": [-0.5, 2.0**-20, 65504]}
    given |= {f"uint{bits}": [0, 3, 2**bits - 1] for bits in (8, 16, 32, 64)}
    mill.log("a.jsonl", [given])
    mill.build({kind: {"type": kind, "shape": [None], "encoding": "raw"} for kind in given})
    for kind, x in statistics_of(mill.load()).items():
        assert [x.quantile(rank) for rank in (0, 0.5, 1)] == list(map(float, given[kind]))
        assert x.lengths.maximum == 3


def test_nans_and_infinities_are_counted_apart_from_the_finite_values(mill):
    x = described(mill, "float32", [1, 3, math.nan, math.inf, -math.inf])
    assert (x.moments.nans, x.moments.infinities) == (1, 2)
    assert (x.mean, x.deviation, x.minimum, x.maximum, x.quantile(0.9)) == (2, 1, 1, 3, 3)
    assert x.estimates == set()


@pytest.mark.parametrize("value", [None, math.nan])
def test_a_feature_without_a_finite_value_has_no_figures(mill, value):
    x = described(mill, {"type": "float32", "default": 0, "optional": True}, [value] * 3)
    assert (x.mean, x.deviation, x.minimum, x.quantile(0.5)) == (None,) * 4
    assert x.missing_share == (value is None)


def test_large_integers_keep_their_range_and_their_small_deviation(mill):
    x = described(mill, "int64", [-(2**63), 2**63 - 1])
    assert (x.minimum, x.maximum) == (-(2**63), 2**63 - 1)
    x = described(mill, "int64", [10**15 - 1, 10**15 + 1] * 50, splits=None)
    assert (x.mean, x.deviation) == (10**15, 1)


def test_the_label_rate_counts_a_missing_label_as_its_default(mill):
    x = described(mill, {"type": "bool", "default": 0, "role": "label"}, [1, 0, None, None])
    as_read = x.as_read(mill.load().schema.features["x"])
    assert (x.mean, as_read.mean) == (0.5, 0.25)
    assert as_read.deviation == pytest.approx(np.std([1, 0, 0, 0]))


def test_a_feature_is_missing_from_the_days_before_it_was_added(mill):
    build_day(mill, 1, {"id": "int64"}, {"id": [1, 2, 3]})
    features = {"id": "int64", "x": {"type": "float32", "default": 0}}
    build_day(mill, 2, features, {"id": [4], "x": [2.5]})
    x = statistics_of(mill.load())["x"]
    assert (x.rows, x.missing_share, x.mean) == (4, 0.75, 2.5)
    assert statistics_of(mill.load().select(end="2026-01-01"))["x"].missing_share == 1


def test_a_split_is_described_alone_and_without_its_shards(mill):
    described(mill, "int64", range(50), splits=HALVES)
    expected = [row["x"] for row in mill.rows(split="eval")]
    for shard in mill.load().shards:
        shard.location.remove()
    x = statistics_of(mill.load().select("eval"))["x"]
    assert (x.rows, x.mean) == pytest.approx((len(expected), np.mean(expected)))


def test_packed_records_are_described_row_by_row(mill):
    x = described(mill, "int64", range(11), output={"rows_per_record": 4})
    assert (x.rows, x.mean, x.lengths) == (11, 5, None)


def test_a_day_whose_rows_were_all_filtered_has_empty_statistics(mill):
    x = described(mill, "int64", [1, 2], where="id < 0")
    assert (x.rows, x.missing_share, x.mean) == (0, 0, None)


def test_a_sampled_day_outweighs_a_whole_small_one_by_its_rows(mill):
    features = {"x": "float32", "word": "string"}
    large = np.random.default_rng(2).random(270_000)
    build_day(mill, 1, features, {"x": large, "word": ["old"] * len(large)}, output={"shards": 4})
    build_day(mill, 2, features, {"x": [5.0] * 30_000, "word": ["new"] * 30_000})
    found = statistics_of(mill.load())
    assert found["x"].quantile(0.45) == pytest.approx(0.5, abs=0.02)
    assert found["x"].quantile(0.91) == 5
    assert found["x"].estimates == {"quantile", "distinct_count"}
    assert found["word"].top_values() == {"old": 270_000, "new": 30_000}
    assert found["word"].estimates == {"top_values"}


def test_distinct_counts_see_every_row_and_count_a_returning_id_once(mill):
    features = {"id": "int64", "name": "string", "rare": "int64"}
    for day, ids in enumerate([np.arange(200_000), np.arange(100_000, 300_000)], 1):
        columns = {"id": ids, "name": ids.astype(str), "rare": np.where(ids % 500, -1, ids)}
        build_day(mill, day, features, columns, output={"shards": 3})
    found = statistics_of(mill.load())
    assert found["id"].distinct_count == pytest.approx(300_000, rel=0.1)
    assert found["name"].distinct_count == pytest.approx(300_000, rel=0.1)
    assert found["rare"].distinct_count == 601
    assert "distinct_count" not in found["rare"].estimates


def test_a_rare_feature_is_sampled_from_every_shard(mill):
    values = pa.array(np.arange(100_000), mask=np.arange(100_000) % 1000 > 0)
    build_day(mill, 1, {"x": {"type": "int64", "default": 0}}, {"x": values}, output={"shards": 8})
    x = statistics_of(mill.load())["x"]
    assert (x.quantile(0.5), x.estimates) == (49_000, set())


def test_images_and_embeddings_leave_the_file_small(mill):
    random = np.random.default_rng(3)
    images = [b"\xff\xd8" * 100 + random.bytes(20_000) for _ in range(20)] * 10
    vectors = pa.FixedSizeListArray.from_arrays(random.normal(2, 1, 200 * 8192), 8192)
    features = {"image": "bytes", "vector": {"type": "float32", "shape": [8192]}}
    manifest = build_day(mill, 1, features, {"image": images, "vector": vectors})
    assert len(mill.load().run_of(manifest).statistics.read()) < 30_000
    image, vector = statistics_of(mill.load()).values()
    assert list(image.top_values(50).values()) == [10] * 20
    assert (vector.values, vector.mean) == (200 * 8192, pytest.approx(2, abs=0.01))
    assert "mean" in vector.estimates


def test_spark_gathers_the_same_statistics_as_a_small_run(mill, spark):
    keys = {"splits": HALVES, "output": {"shards": 2, "writer": "native"}}
    values = [f"v{n % 7}" for n in range(300)]
    assert described(mill, "string", values, spark=spark, **keys) == described(
        mill, "string", values, **keys
    )


@pytest.mark.parametrize("content", [None, b"{"])
def test_a_lost_or_damaged_file_is_named(mill, content):
    described(mill, "int64", [1])
    place = mill.load().run_of(mill.load().manifests[0]).statistics
    place.write(content) if content else place.remove()
    with pytest.raises(DatasetError, match=r"statistics\.json is (missing|damaged)"):
        statistics_of(mill.load())

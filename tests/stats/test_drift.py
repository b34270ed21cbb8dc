import json

import numpy as np
import pyarrow as pa
import pytest

from shardmill.dataset.manifest import Accounts, Matches
from shardmill.records.cells import encode_cells
from shardmill.schema.schema import Schema
from shardmill.stats.describe import Detail, describe
from shardmill.stats.drift import measure_drift

FEATURES = {
    "ts": "timestamp",
    "id": "string",
    "user": "int64",
    "price": {"type": "float32", "default": 0},
    "brand": {"type": "string", "default": ""},
    "flat": "string",
    "tags": {"type": "string", "shape": [None]},
    "vector": {"type": "float32", "shape": [None]},
}
SCHEMA = Schema(features=FEATURES)
STRICT = {"max_rows_change": 0.5, "max_missing_change": 0.1, "max_distance": 0.1}


def events(rows, seed, **changed):
    """The values of each list hang together, as those of real lists do."""
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 9, rows)
    offsets = np.append(0, lengths.cumsum())
    columns = {
        "ts": seed * 86_400_000 + random.integers(0, 86_400_000, rows),
        "id": random.integers(0, 2**62, rows).astype(str),
        "user": random.integers(0, 5000, rows),
        "price": pa.array(random.random(rows, np.float32), mask=random.random(rows) < 0.1),
        "brand": pa.array(random.zipf(1.5, rows).astype(str), mask=random.random(rows) < 0.002),
        "flat": random.integers(0, 400, rows).astype(str),
        "tags": pa.ListArray.from_arrays(offsets, random.zipf(2, rows).repeat(lengths).astype(str)),
        "vector": pa.ListArray.from_arrays(offsets, random.random(rows, "f").repeat(lengths)),
    }
    return pa.table(columns | changed)


def described(table):
    batch = table.cast(SCHEMA.arrow_schema()).to_batches()[0]
    cells = encode_cells(SCHEMA, dict(zip(batch.schema.names, batch.columns, strict=True)))
    found = describe(SCHEMA, cells.spans(), 0)
    return {"train": {name: f.scaled(Detail.of(SCHEMA).points) for name, f in found.items()}}


def real_changes(day, before):
    drift = measure_drift(described(day), before, SCHEMA.features, 7)
    return {(change.feature, change.measure): change.size for change in drift.real()}


@pytest.fixture
def ingest(mill, cli):
    def run(day, table, **drift):
        mill.log(f"2026-01-0{day}.parquet", table)
        features = FEATURES | {"ts": {"type": "timestamp", "format": "epoch_ms"}}
        features = {name: features.get(name, "int64") for name in table.column_names}
        path = mill.pipeline_file(features, source=f"{mill.logs}/{{date}}.parquet", drift=drift)
        return cli("ingest", path, "--date", f"2026-01-0{day}")

    return run


@pytest.mark.parametrize(
    ("rows", "earlier_rows"), [(3, 3), (30, 30), (20, 5000), (5000, 20), (1000, 1000)]
)
def test_days_from_one_source_never_differ_by_more_than_noise(rows, earlier_rows):
    days = [described(events(earlier_rows, seed)) for seed in range(12)]
    for seed in range(30):
        before = days[seed % 6 :][: 1 + seed % 7]
        changes = real_changes(events(rows, 100 + seed), before)
        assert set(changes) <= ({(None, "rows_change")} if rows != earlier_rows else set())


@pytest.mark.parametrize(
    ("name", "values", "measure", "size"),
    [
        ("price", np.linspace(0.25, 1.25, 2000, dtype="f"), "distance", 0.25),
        ("price", np.resize(np.array([np.nan], "f"), 2000), "distance", 1),
        ("price", pa.nulls(2000, pa.float32()), "missing_change", 0.9),
        ("brand", ["renamed"] * 2000, "distance", 1),
        ("user", [0] * 600 + list(range(0, 4900, 7)) * 2, "distance", 0.3),
        ("tags", pa.array([[]] * 2000, pa.list_(pa.string())), "distance", 8 / 9),
    ],
)
def test_a_change_is_measured_in_its_own_feature(name, values, measure, size):
    changes = real_changes(events(2000, 2, **{name: values}), [described(events(2000, 1))])
    assert {feature for feature, _ in changes} == {name}
    assert changes[name, measure] == pytest.approx(size, abs=0.04)


def test_the_summary_shows_drift_and_no_limit_holds_a_day_back_by_default(ingest):
    assert "drift from" not in ingest(1, events(300, 1)).err
    assert "drift from the day before: none beyond noise" in ingest(2, events(300, 2)).err
    result = ingest(3, events(300, 3, brand=["new"] * 300))
    assert result.status == 0
    assert "'brand' distance 1.000: 100.0% of values are 'new', against 0.0%" in result.err


def test_a_day_past_a_limit_is_not_published_until_the_feature_is_ignored(mill, ingest):
    ingest(1, events(300, 1), **STRICT)
    broken = events(300, 2, price=pa.array([1.0] + [None] * 299))
    result = ingest(2, broken, **STRICT)
    assert result.status == 1
    assert "'price' missing change" in result.err
    assert "`max_missing_change: 0.1`" in result.err
    assert len(mill.load().days) == 1
    assert [path.name for path in mill.out.glob("runs/2026-01-02/*/*")] == ["failure.txt"]
    assert ingest(2, broken, **STRICT, ignore=["price"]).status == 0


def test_a_day_with_few_rows_is_held_back(mill, ingest):
    ingest(1, events(300, 1))
    assert "30 rows, against a median of 300" in ingest(2, events(30, 2), **STRICT).err
    assert len(mill.load()) == 300


def test_only_the_last_earlier_days_are_the_baseline(ingest):
    for day, rows in [(1, 2000), (2, 100), (5, 2000)]:
        ingest(day, events(rows, day))
    assert ingest(4, events(100, 4), **STRICT, days=1).status == 0


def test_a_lost_earlier_file_stops_a_day_only_when_a_limit_needs_it(mill, ingest):
    ingest(1, events(10, 1))
    next(mill.out.glob("runs/*/*/statistics.json")).unlink()
    assert "build 2026-01-01 again" in ingest(2, events(10, 2), **STRICT).err
    assert ingest(2, events(10, 2)).status == 0


def test_a_join_whose_match_rate_moves_holds_the_day_back_until_it_is_ignored(mill, cli):
    def ingest(day, known, **drift):
        mill.log(f"shown/{day}/a.jsonl", [{"item": n} for n in range(400)])
        mill.log("catalog.jsonl", [{"item": n} for n in range(known)])
        catalog = {"path": f"{mill.logs}/catalog.jsonl", "types": {"item": "int64"}}
        source = {"path": f"{mill.logs}/shown/{{date}}", "also": {"catalog": catalog}}
        keys = {"source": source, "join": {"catalog": {"by": "item"}}, "drift": drift}
        return cli("ingest", mill.pipeline_file({"item": "int64"}, **keys), "--date", day)

    ingest("2026-01-01", 364)
    assert "none beyond noise" in ingest("2026-01-02", 356, max_match_change=0.01).err
    change = "'catalog' match change 0.650: 25.0% matched, against 90.0%"
    refused = ingest("2026-01-03", 100, max_match_change=0.5)
    assert (refused.status, f"{change} (`max_match_change: 0.5`)" in refused.err) == (1, True)
    assert ingest("2026-01-03", 100, max_match_change=0.5, ignore=["catalog"]).status == 0
    assert change in ingest("2026-01-03", 100).err

    # Version 0.3.0 reads the file only if `changes` holds no measure that is new to it.
    data = mill.load()
    stored = json.loads(data.run_of(data.manifests[-1]).statistics.read())
    measures = {change["measure"] for change in stored["drift"]["changes"]}
    assert (stored["format_version"], "match_change" in measures) == (1, False)


def test_the_elements_of_a_list_count_as_one_draw_and_a_new_join_has_no_earlier_days():
    def real(matched, added, join="profiles"):
        rows, earlier = (
            Accounts(read=2000 - added, removed={"explode": -added}, joins={name: matches})
            for name, matches in [
                (join, Matches(rows=2000, matched=matched)),
                ("profiles", Matches(rows=2000, matched=1000)),
            ]
        )
        return [change.feature for change in measure_drift({}, [], {}, 7, rows, [earlier]).real()]

    assert real(1200, added=0) == ["profiles"]
    assert real(1200, added=1900) == []
    assert real(1900, added=1900) == ["profiles"]
    assert real(1900, added=0, join="new") == []

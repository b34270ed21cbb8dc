import pytest

import shardmill
from shardmill.dataset.shard_reader import read_shard
from shardmill.errors import InputError

FEATURES = {
    "user": "int64",
    "ts": "timestamp",
    "item": {"type": "int64", "from": "items.id"},
    "slot": "int64",
    "tier": {"type": "string", "from": "profiles.tier", "default": "none"},
    "age": {"type": "int64", "expr": "coalesce(year(ts) - year(profiles.born), -1)"},
    "price": {"type": "float32", "from": "catalog.price", "nullable": True},
    "share": {"type": "float32", "expr": "item_views / (VIEWS + slot + 1)"},
}
LABEL = {"clicked": {"type": "bool", "expr": "clicks.ts IS NOT NULL", "role": "label"}}
BY_USER = {"by": "user", "order": "ts"}
STEPS = {
    "sql": "spark",
    "history": {"seen": BY_USER | {"of": "item", "last": 1}},
    "aggregates": {
        "views": BY_USER | {"op": "count", "window": "1d"},
        "idle": BY_USER | {"op": "since_last", "window": "1d"},
        "item_views": {"op": "count", "by": "item", "order": "ts", "window": "1d"},
    },
}
JOINS = {"profiles": BY_USER | {"before": "30d"}, "catalog": {"by": "item"}}
EVENTS = [
    {"user": 1, "ts": "2026-01-02T10:00:00", "items": [{"id": 10}]},
    {"user": 1, "ts": "2026-01-02T10:01:00", "items": [{"id": 10}, {"id": 11}]},
    {"user": 2, "ts": "2026-01-02T10:02:00", "items": [{"id": 11}]},
]
LOOKED_BACK = [
    {"seen": [], "views": 0, "idle": None, "item_views": [0]},
    {"seen": [10], "views": 1, "idle": 60, "item_views": [1, None]},
    {"seen": None, "views": None, "idle": None, "item_views": [1]},
]
PROFILE = {"Tier": "", "born": "31/12/1990"}


@pytest.fixture
def source(mill):
    profile = {"tier": "string", "born": {"type": "timestamp", "format": "%d/%m/%Y"}}
    user = {"user": "int64", "ts": "timestamp"}
    also = {
        "profiles": {
            "path": mill.log("profiles.csv", "user,ts,Tier,born\n1,2026-01-01,,31/12/1990\n"),
            "types": user | profile,
        },
        "catalog": {
            "path": mill.log("catalog.csv", "item;price\n10;1,5\n"),
            "types": {"item": "int64", "price": "float32"},
            "decimal": ",",
        },
        "clicks": {"path": mill.log("clicks.csv", "user,ts\n"), "types": user},
    }
    path = str(mill.log("2026-01-02.jsonl", EVENTS)).replace("2026-01-02.", "{date}.")
    return {"path": path, "explode": {"column": "items", "position": "slot"}, "also": also}


@pytest.fixture
def encoder(mill, source):
    joins = JOINS | {"clicks": BY_USER | {"after": "1h"}}
    pipeline = mill.pipeline(FEATURES | LABEL, source, join=joins, **STEPS)
    return shardmill.RequestEncoder(pipeline)


def records_of(mill):
    chunks = (spans for shard in mill.load().shards for spans in read_shard(shard))
    return [spans.bytes_at(n) for spans in chunks for n in range(spans.size)]


def requests(*joined):
    return [a | b | c for a, b, c in zip(EVENTS, LOOKED_BACK, joined, strict=True)]


def test_values_and_side_rows_both_give_the_stored_bytes_in_order(mill, source, encoder):
    del source["also"]["clicks"]
    mill.build(FEATURES, "2026-01-02", source=source, join=JOINS, **STEPS)
    places = [(row["ts"], row["slot"]) for row in mill.rows()]
    stored = [record for _, record in sorted(zip(places, records_of(mill), strict=True))]
    as_values = requests(
        {"tier": None, "age": 36, "price": [1.5]},
        {"tier": None, "age": 36, "items": [{"id": 10, "price": 1.5}, {"id": 11, "price": None}]},
        {"tier": None, "age": None, "price": None},
    )
    as_rows = requests(
        {"profiles": PROFILE, "tier": "the event's own", "catalog": [{"price": "1,5"}]},
        {"profiles": PROFILE, "catalog": [{"price": "1,5"}, None]},
        {"profiles": None, "items": [{"id": 11, "catalog": None}]},
    )
    assert encoder.encode(as_values) == encoder.encode(as_rows) == stored
    assert encoder.encode([as_rows[0], as_values[1], as_rows[2]]) == stored
    assert encoder.encode([as_rows[0] | {"items": []}]) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"views": ...}, "'views' is an aggregate: send its value, or null"),
        ({"tier": ...}, "'tier' is joined: send its value or the matching row of 'profiles'"),
        ({"price": 1.5}, "'price' differs between elements"),
        ({"item_views": [1, 2, 3]}, "'item_views' differs between elements"),
        ({"price": [1, "x"]}, "event 1, element 1, is refused: 'price' is not a number"),
        ({"profiles": {"born": "soon"}}, r"'profiles\.born' is not a"),
        ({"items": ...}, "event 1 is refused: 'items' is exploded: send it as a list"),
        ({"items": {"id": 1}}, "event 1 is refused: 'items' is not a list"),
    ],
)
def test_what_is_left_out_or_does_not_fit_is_refused(encoder, change, message):
    good = EVENTS[1] | LOOKED_BACK[1] | {"tier": "gold", "age": 3, "price": [1, 2]}
    bad = {key: value for key, value in (good | change).items() if value is not ...}
    with pytest.raises(InputError, match=message):
        encoder.encode([good, bad])


def test_a_groups_events_are_exploded_into_one_record(mill):
    features = {name: FEATURES[name] for name in ("user", "ts", "item")}
    keys = {"source": {"explode": "items"}, "group": BY_USER}
    mill.log("a.jsonl", EVENTS)
    mill.build(features, **keys)
    assert mill.rows("user")[0]["item"] == [10, 10, 11]
    encoder = shardmill.RequestEncoder(mill.pipeline(features, **keys))
    assert sorted(encoder.encode([EVENTS[1::-1], EVENTS[2:]])) == sorted(records_of(mill))

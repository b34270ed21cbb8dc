import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from shardmill.errors import InputError

REQUESTS = [
    {"request": 1, "items": [{"id": 10, "price": 1.5, "tags": ["a"]}, None, {"id": 11}]},
    {"request": 2, "items": []},
    {"request": 3, "items": [{"id": 12, "price": 2.0, "tags": []}]},
]
FEATURES = {"request": "int64", "item": {"type": "int64", "from": "items.id"}}


def stored(mill):
    return sorted(tuple(row.values()) for row in mill.rows())


def test_marked_paths_arrive_as_an_array_of_structs_from_json_and_parquet(mill, spark):
    mill.log("a.jsonl", [*REQUESTS, {"request": 4, "items": [{"id": 13}, {"id": "x"}]}])
    mill.log("b.parquet", pa.Table.from_pylist(REQUESTS))
    types = {"items[].id": "int64", "items[].tags": {"type": "string", "shape": [None]}}
    seen = []

    def exploded(frame):
        seen.append(frame.schema.simpleString())
        return frame.withColumn("items", F.explode("items")).where("items IS NOT NULL")

    mill.build(FEATURES, None, spark, source={"types": types}, transform=exploded, max_rejected=1)
    assert seen == ["struct<request:bigint,items:array<struct<id:bigint,tags:array<string>>>>"]
    assert stored(mill) == sorted([(1, 10), (1, 11), (3, 12)] * 2)
    assert [(row["line"], row["feature"]) for row in mill.rejects()] == [(4, "items.id")]


def test_a_list_is_exploded_as_the_transform_leaves_it(mill, spark):
    mill.log("a.jsonl", REQUESTS)

    def doubled(frame):
        priced = F.filter("items", lambda item: item.price > 0)
        items = F.transform(priced, lambda item: item.withField("twice", item.id * 2))
        return frame.withColumn("items", items)

    features = FEATURES | {"twice": {"type": "int64", "from": "items.twice"}, "slot": "int64"}
    source = {
        "explode": {"column": "items", "position": "slot"},
        "types": {"items.price": "float32"},
    }
    mill.build(features, None, spark, source=source, transform=doubled)
    assert stored(mill) == [(1, 10, 20, 0), (3, 12, 24, 0)]
    mistyped = {"price": {"type": "float32", "from": "items.prise", "default": 0}}
    with pytest.raises(InputError, match=r"'items\.prise'.*mean 'items\.price'"):
        mill.build(features | mistyped, None, spark, source=source, transform=doubled)


def test_a_side_input_is_exploded_and_one_that_is_joined_is_counted_once(mill, spark):
    path = mill.log("main.jsonl", [{"item": 10}, {"item": 11}, {"item": 99}])
    shown = {"path": mill.log("shown.jsonl", REQUESTS), "explode": "items"}
    brands = mill.log("brands.jsonl", [{"item": 10, "brand": "b"}, {"item": "x", "brand": "c"}])
    also = {
        "shown": shown | {"types": {"item": {"type": "int64", "from": "items.id"}}},
        "brands": {"path": brands, "types": {"item": "int64", "brand": "string"}},
    }

    def only_shown(frame, context):
        assert context.also["brands"].columns == ["item", "brand"]
        return frame.join(context.also["shown"], "item", "semi")

    features = {"item": "int64", "brand": {"type": "string", "from": "brands.brand", "default": ""}}
    keys = {"join": {"brands": {"by": "item"}}, "transform": only_shown, "max_rejected": 1}
    mill.build(features, None, spark, source={"path": path, "also": also}, **keys)
    assert stored(mill) == [(10, "b"), (11, "")]
    assert [row["line"] for row in mill.rejects()] == [2]

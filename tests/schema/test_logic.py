"""What counts as a change of a pipeline's logic, and what does not."""

import math

import pytest

from shardmill import Pipeline
from shardmill.dataset.logic import briefly, changes
from shardmill.schema.logic import logic_of, sql_words

FEATURES = {"id": "int64", "ts": "timestamp", "y": {"type": "bool", "role": "label"}}
CLICKS = {"path": "clicks/{date}", "types": {"id": "int64", "ts": "timestamp"}}
SHARES = {"train": 0.5, "eval": 0.5}


def logic(features={}, **keys):  # noqa: B006
    return logic_of(Pipeline(**{"features": FEATURES | features, "source": "logs/{date}"} | keys))


def x(**keys):
    return {"features": {"x": {"type": "float32"} | keys}}


def joined(after="6h", **side):
    join = {"clicks": {"by": "id", "order": "ts", "after": after}}
    return {"source": {"path": "logs/{date}", "also": {"clicks": CLICKS | side}}, "join": join}


def counted(**keys):
    return {"aggregates": {"n": {"op": "count", "by": "id", "order": "ts", "window": "1d"} | keys}}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"name": "other", "max_rejected": 0.5, "drift": {"days": 3}}),
        ({}, {"output": {"path": "x", "shards": 3, "compression": "gzip", "seed": 1}}),
        ({}, {"output": {"writer": "native", "record": "example"}, "sql": "spark", "where": ""}),
        ({}, {"source": {"path": "s3://b/{date}", "format": "csv", "marker": "_SUCCESS"}}),
        ({}, {"source": {"path": "x", "reader": "spark", "encoding": "UTF8", "timezone": "UTC"}}),
        ({"where": "id > 0"}, {"where": "id>0 -- not the tests\n", "sql": "duckdb"}),
        (x(), x(**{"from": "x"}, optional=True, role="label", nulls="reject")),
        (x(type="string"), x(type="string", vocabulary="words")),
        (x(default=0), x(default=0.0)),
        (x(type="bool", default=False), x(type="bool", default=0)),
        (x(shape=[2], default=1), x(shape=[2], default=[1, 1])),
        (x(shape=[None]), x(shape=[None], default=[], fill=0)),
        (x(shape=[2], pad=True), x(shape=[2], pad="end")),
        (x(nullable=True), x(nullable=True, fill=math.nan)),
        (x(missing=["-", "NA"]), x(missing=["NA", "-"])),
        (joined("1d"), joined("24h", path="moved/{date}")),
        (counted(), counted(window="1440m", by=["id"])),
    ],
    ids=str,
)
def test_what_changes_no_row_is_no_change(old, new):
    assert logic(**old) == logic(**new)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ({}, {"where": "id > 0"}, "where added"),
        ({"where": "id > 0"}, {"where": "id > 1"}, "where changed"),
        ({"where": "id > 0"}, {"where": "id > 0", "sql": "spark"}, "sql unset -> spark"),
        ({}, x(default=0), "features.x added"),
        (x(), {}, "features.x removed"),
        (x(), x(default=0), "features.x.default unset -> 0"),
        (x(expr="id"), x(expr="-id"), "features.x.expr changed"),
        (x(), x(**{"from": "a" * 30}), "features.x.from changed"),
        ({}, {"dedupe": {"by": "id", "order": "ts"}}, "dedupe added"),
        ({}, {"sample": {"label": "y", "negatives": 0.5}}, "sample added"),
        ({}, {"source": {"path": "x", "explode": "items"}}, "source.explode added"),
        ({}, {"source": {"path": "x", "decimal": ","}}, 'source.decimal unset -> ","'),
        ({}, {"output": {"rows_per_record": 8}}, "output.rows_per_record unset -> 8"),
        ({}, joined(), "join.clicks added, source.also.clicks added"),
        (joined(), joined("90m"), "join.clicks.after 6h -> 90m"),
        (counted(), counted(where="y"), "aggregates.n.where added"),
        (
            joined(),
            joined(types={"id": "int64", "ts": {"type": "timestamp", "format": "epoch_s"}}),
            "source.also.clicks.types.ts.format unset -> epoch_s",
        ),
        (
            {"splits": {"by": "id", "shares": SHARES}},
            {"splits": {"by": "id", "shares": dict(reversed(SHARES.items()))}},
            "splits.shares {train: 0.5, eval: 0.5} -> {eval: 0.5, train: 0.5}",
        ),
        (
            {},
            {"features": dict.fromkeys("abcde", "int64")},
            "features.a added, features.b added, features.c added and 2 more",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_changes_rows_is_named(old, new, said):
    assert briefly(changes(logic(**old), logic(**new))) == said


def test_the_order_of_keys_and_the_comments_of_a_file_are_no_change(tmp_path):
    texts = [
        "source: logs\nfeatures: {a: int64, b: {type: string, default: x}}\n",
        "# Reordered.\nfeatures:\n  b: {default: 'x', type: string}  # why\n  a: {type: int64}\n",
    ]
    for name, text in zip("ab", texts, strict=True):
        (tmp_path / f"{name}.yaml").write_text(text)
    one, other = (logic_of(Pipeline.from_file(tmp_path / f"{name}.yaml")) for name in "ab")
    assert one == other


@pytest.mark.parametrize(
    ("dialect", "one", "other", "is_same"),
    [
        ("spark", "a and lower(b) is null", "a AND /* it's /* so */ */ LOWER (b)\nIS NULL", True),
        ("spark", "a = 1", "A = 1", False),
        ("spark", "a = 'x y'", "a = 'x  y'", False),
        ("spark", "a = 'and'", "a = 'AND'", False),
        ("spark", "a = '--x'", "a = '--y'", False),
        ("spark", r"a = '\' --x'", r"a = '\' --y'", False),
        ("spark", r"a = r'\' --x", r"a = r'\' --y", True),
        ("spark", "`a b` = 1", "`a  b` = 1", False),
        ("spark", "a - -1", "a --1", False),
        ("duckdb", r"a = '\' --x", r"a = '\' --y", True),
        ("duckdb", "a = 'it''s'", "a = 'it' 's'", False),
        ("duckdb", "a = $$ --x $$", "a = $$ --y $$", False),
    ],
)
def test_sql_is_compared_without_its_comments_but_with_its_texts(dialect, one, other, is_same):
    assert (sql_words(one, dialect) == sql_words(other, dialect)) == is_same


def test_no_path_or_code_is_in_the_logic():
    query = "SELECT * FROM t WITH (password = 'secret') WHERE d = {date}"
    source = {"query": query, "also": {"more": {"path": "https://host/x?token=secret"}}}
    found = logic(**x(expr="hash('secret', id)"), source=source, where="'secret' <> 'x'")
    assert {"source.query", "where", "features.x.expr"} <= found.keys()
    assert "secret" not in str(found)

"""Everything that `sql: spark` allows, run beside Spark itself."""

import datetime as dt
import itertools
import math
import random
import re
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import Column

from shardmill.conform.spark_sql import parser, signatures
from shardmill.conform.sql import _runnable, evaluate
from shardmill.engines.spark.engine import settings
from shardmill.errors import PipelineError

NAN, INF = math.nan, math.inf
CLOCKS = [
    *("2024-01-01 23:30:00", "2024-02-29 00:00:00.25", "1969-12-31 23:59:59.999999"),
    *("2024-03-10 02:30:00", "2024-03-10 07:00:00", "2024-03-09 07:30:00", "2023-12-31 04:59:59"),
    # In New York, the clock shows these twice.
    *("2024-11-03 01:30:00", "2024-11-03 05:30:00", "2024-11-03 06:30:00", "2024-11-04 06:30:00"),
]
TIMES = [dt.datetime.fromisoformat(clock) for clock in CLOCKS]
TEXTS = [
    *(
        "",
        " ",
        "a",
        "Hello World",
        "  padded\t ",
        "a,b,,c,",
        "Straße İΣ ΟΔΟΣ ﬁn",
        "😀é́x",
        "12",
        "-3",
    ),
    *(
        "a.b.c",
        "x\ny",
        "tail\n",
        "\xa0nb\xa0",
        "100%_",
        "it's",
        "ab12cd345",
        "a\x0bb",
        "aaa",
        "a\rb",
    ),
]
NUMERALS = [
    *("0", "12", " -7 ", "+5", "1.5", "-2.5", "1e3", ".5", "5.", "", "x", "1_000", "0x10", "007"),
    *("NaN", "-inf", "Infinity", "1.5d", "99999999999", "true", " No", "T", "1 2", "300"),
]
DAYS = [
    *CLOCKS,
    *("2024-01-05", "2024-1-5", "2024", "2024-02", " 2024-01-05 ", "2024-02-30", "2024/01/05", ""),
    *("2024-01-05T10:20:30Z", "2024-01-05T10:20:30.123456789+05:30", "2024-01-05 10:20:30 UTC"),
    *("2024-01-05 10", "2024-01-05T1:2", "2024-01-05 24:00:00", "2024-01-05T10:20:30+25:00", "x"),
    *("2024-01-05T10:20:30-0800", "2024-01-05 10:20:61", "20240105", "05/Jan/2024:10:20:30 +0100"),
    *("1/5/2024 3:04 PM", "05.01.2024", "2024-01-05 10:20:30.5", "January 5, 2024"),
]
JSONS = [
    '{"a": 1, "b": {"c": "x", "d": [1, 2.50, null]}, "e f": true, "n": null, "big": 1e10}',
    *('{"a": "te\\"xt é", "b": {"d": []}}', "[1, [2], 3]", "{}", "[]", "", "oops", '{"a": 1', "5"),
]
INTS = [0, 1, -1, 2, 3, -7, 10, 25, -15]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, 1.5, -1.5, 2.5, 1.005, 100.0, 1e-5, 12345678.9, -3e9, NAN, INF]
VALUES = {
    "b": (pa.bool_(), [True, False]),
    "i": (pa.int32(), INTS),
    "n": (pa.int64(), [*INTS, 1_700_000_000, -(2**40)]),
    "f": (pa.float32(), FLOATS),
    "x": (pa.float64(), FLOATS),
    "m": (pa.decimal128(10, 2), list(map(Decimal, ["0", "12.34", "-2.50", "0.05", "99999999.99"]))),
    "s": (pa.string(), TEXTS),
    "num": (pa.string(), NUMERALS),
    "day": (pa.string(), DAYS),
    "js": (pa.string(), JSONS),
    "d": (pa.date32(), [time.date() for time in TIMES]),
    "ts": (pa.timestamp("us", "UTC"), TIMES),
    "ntz": (pa.timestamp("us"), TIMES),
    "ns": (pa.list_(pa.int64()), [[], [1], [3, 1, 2, 1], [None, 2, None, -7], [0, 10]]),
    "xs": (pa.list_(pa.float64()), [[], [1.5, NAN, 0.1], [None, 1.0, 1.0]]),
    "ss": (pa.list_(pa.string()), [[], [""], ["b", "a", "b"], [None, "a"], [None], ["", "é", ""]]),
    "nn": (pa.list_(pa.list_(pa.int64())), [[], [[]], [[1], [2, None]], [[1], None]]),
    "mp": (pa.map_(pa.string(), pa.int64()), [[], [("a", 1), ("b", None)], [("12", -3), ("", 0)]]),
    "st": (pa.struct({"os": pa.string(), "v": pa.int32()}), [{"os": "ios", "v": 3}, {}]),
    "ev": (pa.list_(pa.struct({"a": pa.int64()})), [[], [{"a": 1}, {}, None]]),
}
# Each column has a twin, such as n2, with the same values in another order.
ROWS, RANDOM = 48, random.Random(0)
TABLE = pa.table(
    {
        name + twin: pa.array(
            RANDOM.sample([*values, None] * ROWS, ROWS)
            if twin
            else ([*values, None] * ROWS)[:ROWS],
            kind,
        )
        for name, (kind, values) in VALUES.items()
        for twin in ("", "2")
    }
)
COLUMNS = {
    **{"boolean": ["b"], "int": ["i", "n"], "decimal": ["m"], "float": ["f"], "double": ["x"]},
    **{"string": ["s"], "date": ["d"], "timestamp": ["ts"], "timestamp_ntz": ["ntz"]},
    **{"array": ["ns", "ss", "xs"], "map": ["mp"], "struct": ["st"], "void": [], "binary": []},
}
SCALARS = ["b", "i", "n", "f", "x", "m", "num", "day", "d", "ts", "ntz", "NULL"]
TYPES = [*parser.CASTS, "timestamp_ntz", "decimal(10, 1)", "decimal"]
OPERATORS = ["+", "-", "*", "/", "%", "div", "&", "|", "^", "=", "<", ">=", "<>", "<=>", "||"]
NUMBERS = ["i", "n", "f", "x", "m", "num", "3", "0.25", "1e2", "NULL"]

WRITTEN = Path(__file__).with_name("spark_expressions.txt").read_text().splitlines()
SETTINGS = {
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    # Each would evaluate some parts outside of the TryEval around them.
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.sql.optimizer.excludedRules": "org.apache.spark.sql.catalyst.optimizer.ConstantFolding",
}


def calls(name, kinds):
    """With each type that each parameter takes."""
    texts = {"double": "num", "date": "day", "timestamp": "day", "time": "day"}
    choices = [
        [
            texts.get(kind, "s") if column == "s" else column
            for family in signatures.KINDS[kind][0]
            for column in COLUMNS[family]
        ]
        for kind in kinds
    ]
    if name in ("repeat", "lpad", "rpad"):
        choices[1] = ["i"]  # No text of gigabytes.
    rows = [[c[min(k, len(c) - 1)] for c in choices] for k in range(max(map(len, choices)))]
    for index, own in enumerate(choices):
        rows += [[*rows[0][:index], column, *rows[0][index + 1 :]] for column in own]
    for columns in rows:
        yield f"{name}({', '.join(c + '2' * (k % 2) for k, c in enumerate(columns))})"


def generated():
    """Each signature that takes no literal or lambda, each cast, and each operator."""
    for name, forms in signatures.FUNCTIONS.items():
        for form in forms:
            kinds = [kind.removesuffix("...") for kind in form.parameters]
            if kinds and set(kinds) <= signatures.KINDS.keys():
                yield from calls(name, kinds)
    for column, kind, word in itertools.product(SCALARS, TYPES, ["CAST", "TRY_CAST"]):
        yield f"{word}({column} AS {kind})"
    for left, right, operator in itertools.product(NUMBERS, NUMBERS, [*OPERATORS[:6], "<"]):
        yield f"{left} {operator} {right + '2' if right in VALUES else right}"
    for left, right in itertools.product(SCALARS[:-1], repeat=2):
        yield from (f"{left} = {right}2", f"coalesce({left}, {right}2)")
    yield from (f"n {operator} i2" for operator in OPERATORS)


def used(sql):
    return {n: TABLE[n].chunk(0) for n in TABLE.schema.names if re.search(rf"(?i)\b{n}\b", sql)}


def ours(sql, zone):
    """Each row's value in a list of one, or None where the row fails."""
    [(values, failed)] = evaluate({"expr": sql}, used(sql), ROWS, zone, "spark")
    return [None if fails else [value] for value, fails in zip(plain(values), failed, strict=True)]


def sparks(frame, expressions):
    """The same from Spark, for each expression."""
    session = frame.sparkSession
    parse = session._jsparkSession.sessionState().sqlParser().parseExpression
    package = session._jvm.org.apache.spark.sql
    as_column, tried = package.classic.ExpressionUtils.column, package.catalyst.expressions.TryEval
    for some in itertools.batched(expressions, 200, strict=False):
        columns = (Column(as_column(tried(parse(f"array({sql}, NULL)")))) for sql in some)
        table = frame.select(*(c.alias(f"c{n}") for n, c in enumerate(columns))).toArrow()
        for column in table.columns:
            values = iter(plain(column.combine_chunks().flatten())[::2])
            yield [[next(values)] if ok else None for ok in column.is_valid().to_pylist()]


def plain(values):
    if pa.types.is_timestamp(values.type):
        return [
            (bool(values.type.tz), v) if v is not None else v
            for v in values.cast(pa.int64()).to_pylist()
        ]
    if pa.types.is_date(values.type):
        return [("date", v) if v is not None else v for v in values.view(pa.int32()).to_pylist()]
    return values.to_pylist()


def same(one, other):
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other, strict=True))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-14) or (math.isnan(one) and math.isnan(other))
    if isinstance(one, dt.datetime) and isinstance(other, dt.datetime):
        return one.timestamp() == other.timestamp()
    return type(one) is type(other) and one == other


def differences(spark, folder, zone, results):
    pq.write_table(TABLE, folder / "table.parquet")
    with settings(spark, SETTINGS | {"spark.sql.session.timeZone": zone}):
        expected = list(sparks(spark.read.parquet(str(folder / "table.parquet")), results))
    for (sql, rows), wanted in zip(results.items(), expected, strict=True):
        for row, (mine, theirs) in enumerate(zip(rows, wanted, strict=True)):
            given = [column[row].as_py() for column in used(sql).values()]
            # Spark may not look at a wrong value beside a null, and knows more zones than we do.
            may_fail = theirs == [None] and (None in given or "2024-01-05T10:20:30+25:00" in given)
            if not (same(mine, theirs) or (mine is None and may_fail)):
                yield sql, given, mine, theirs


def test_what_feature_code_uses_gives_the_values_of_spark(spark, tmp_path):
    zone = "America/New_York"
    results = {sql: ours(sql, zone) for sql in WRITTEN}
    assert list(differences(spark, tmp_path, zone, results)) == []


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
def test_every_signature_cast_and_operator_gives_the_values_of_spark(
    spark, tmp_path, zone, monkeypatch
):
    bind, bound, results = signatures.Signature.bind, set(), {}

    def watched(signature, arguments):
        if (result := bind(signature, arguments)) is not None:
            bound.add(id(signature))
        return result

    _runnable.cache_clear()  # Or what other tests have translated would bind nothing here.
    monkeypatch.setattr(signatures.Signature, "bind", watched)
    for sql in [*WRITTEN, *generated()]:
        with suppress(PipelineError):
            results[sql] = ours(sql, zone)
    assert len(results) > 2000
    assert [
        (name, form.parameters)
        for name, forms in signatures.FUNCTIONS.items()
        for form in forms
        if id(form) not in bound
    ] == []
    assert list(differences(spark, tmp_path, zone, results)) == []


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("xxhash64(s)", "the function xxhash64"),
        ("rand()", "the function rand"),
        ("current_date", "current_date"),
        ("current_timestamp()", "current_timestamp"),
        ("unix_timestamp()", "unix_timestamp of ()"),
        ("sum(n)", "the function sum"),
        ("upper(ns)", "upper of (array)"),
        ("regexp_extract(s, s2)", "a literal"),
        ("s RLIKE 'a(?=b)'", "(?=b"),
        ("s RLIKE '(a'", "missing )"),
        ("regexp_replace(s, 'a*', '')", "a match of no characters"),
        ("date_format(ts, 'YYYY-ww')", "'YYYY' in the date pattern"),
        ("to_date(s, 'MM/dd')", "reading a time as 'MM/dd'"),
        ("get_json_object(js, '$.a[*]')", "the JSON path"),
        ("ts - ts2", "timestamp - timestamp"),
        ("n & 1 | 2", "without parentheses"),
        ("CAST(s AS binary)", "the type binary"),
        ("n IN (SELECT 1)", "select 1"),
        ("n; n", "one expression"),
        ("n >", "the syntax"),
        ("*", "'*'"),
    ],
)
def test_the_rest_is_refused_by_name(sql, named):
    with pytest.raises(PipelineError, match=rf"expr: .*{re.escape(named)}.*`transform`"):
        ours(sql, "UTC")


def test_a_users_text_stays_text_in_the_translation():
    text = "x') || $0 @x \" -- {1}"
    quoted = "'" + text.replace("'", "\\'") + "'"
    for sql in (f"nvl(NULL, {quoted})", f"concat_ws({quoted}, '', '')", f"substr({quoted}, 1)"):
        assert ours(sql, "UTC")[0] == [text]


def test_deep_nesting_takes_no_exponential_time():
    sql = "s"
    for _ in range(12):
        sql = f"substr(upper({sql}), 1, 20)"
    assert ours(sql, "UTC")[3] == ["HELLO WORLD"]

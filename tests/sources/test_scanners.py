"""Our text kernels agree with Python's own parsers."""

import csv
import io
import json
from decimal import Decimal

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.conform import numbers
from shardmill.conform.times import to_epoch_ms
from shardmill.kernels.arrays import Strings
from shardmill.schema.source import Source
from shardmill.sources.faults import Faults, Report
from shardmill.sources.formats.delimited import read_delimited
from shardmill.sources.formats.dialect import Dialect
from shardmill.sources.formats.header import Header
from shardmill.sources.json_values import pick_members
from shardmill.sources.lines import LineReader

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=20),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)
objects = st.dictionaries(st.sampled_from(["a", "é", "other"]), json_values)


def members(text):
    found, verdicts = pick_members(Strings.of(pa.array([text])).spans(), ["a", "é"])
    report = Report(Faults(1))
    texts = {name: found[name].texts(report, containers=True)[0].as_py() for name in found}
    return texts, verdicts[0] == 0


@given(objects, st.booleans(), st.sampled_from([(",", ":"), (" , ", " :\t")]))
@settings(max_examples=300)
def test_each_member_keeps_its_exact_text(row, ascii_only, separators):
    def dump(value):
        return json.dumps(value, ensure_ascii=ascii_only, separators=separators)

    expected = {
        name: value if value is None or isinstance(value, str) else dump(value)
        for name, value in ((name, row.get(name)) for name in ("a", "é"))
    }
    assert members(dump(row)) == (expected, True)


@given(objects, st.data())
@settings(max_examples=500)
def test_damage_to_a_lines_structure_is_noticed_as_python_notices_it(row, data):
    text = json.dumps(row, ensure_ascii=False)
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(st.text('{}[]",:', max_size=1)) + text[at + 1 :]
    try:
        valid = isinstance(json.loads(damaged), dict)
    except ValueError as error:
        # Escapes and the spelling of numbers are judged later, and only where a feature reads them.
        if "escape" in str(error) or text[max(at - 1, 0) : at + 2].strip('{}[]",: '):
            members(damaged)
            return
        valid = False
    assert members(damaged)[1] == valid


@given(
    st.lists(st.lists(st.text('a,"\n é', max_size=5), min_size=2, max_size=2), max_size=8),
    st.integers(1, 40),
    st.integers(1, 6),
)
@settings(max_examples=300)
def test_csv_is_read_as_python_wrote_it_wherever_the_blocks_end(rows, block_bytes, most_lines):
    text = io.StringIO()
    csv.writer(text).writerows(["x", *row] for row in rows)
    reader = LineReader(io.BytesIO(text.getvalue().encode()), block_bytes, most_lines)
    header = Header(["first", "one", "other"], Dialect(","), False, b"", 0)
    read = []
    for batch in read_delimited(reader, header, {"a": 1, "b": 2}, 0, True, False):
        assert not batch.faults.rejected.any()
        read += pa.table(batch.columns).to_pylist()
    assert read == [{"a": a or None, "b": b or None} for a, b in rows]


@given(
    st.from_regex(r"[+-]?[0-9]{1,22}(\.[0-9]{0,3}0{0,22})?([eE][+-]?[0-9]{1,2})?", fullmatch=True)
)
@settings(max_examples=500)
def test_a_number_is_whole_only_if_it_is_exactly_so_and_its_float_is_the_nearest(text):
    [kind], [whole], [real] = numbers.parse_numbers(pa.array([text]))
    exact = Decimal(text)
    assert (kind == numbers.WHOLE) == (exact == int(exact) and -(2**63) <= exact < 2**63)
    assert kind != numbers.WHOLE or whole == int(exact)
    assert real == float(text)


@settings(max_examples=300)
@given(
    st.sampled_from(["2024-02-29", "2023-02-29", "1969-12-31", "2024-03-31", "2024-10-27"])
    | st.sampled_from(["0000-01-01", "0001-01-01", "9999-12-31", "2024-13-01"]),
    st.from_regex(r"[T ](02|23|24)(:(00|30|60)(:(00|59|60)(\.[0-9]{1,7})?)?)?", fullmatch=True),
    st.from_regex(r"|Z|[+-](00|02|15|23|24)(:?(00|45|60))?", fullmatch=True),
    st.sampled_from(["UTC", "Europe/Berlin"]),
)
def test_a_time_is_read_alike_whatever_its_neighbours_are(day, time, offset, timezone):
    def first_of(*texts):
        column, report = pa.array(texts, pa.large_string()), Report.unheeded(len(texts))
        return to_epoch_ms(column, None, Source(timezone=timezone), report)[0].as_py()

    assert first_of(day + time + offset) == first_of(day + time + offset, "no time")

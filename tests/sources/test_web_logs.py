"""W3C logs, and the access logs of web servers and load balancers."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import RequestEncoder
from shardmill.errors import InputError
from shardmill.schema.source import Source
from shardmill.sources.formats import w3c
from shardmill.sources.formats.regex import Regex
from support.text_logs import read_in_splits, through_init

IIS = (
    "\ufeff#Software: Internet Information Services\r\n#Fields: n cs(User-Agent) sc-bytes \r\n"
    '1 Mozilla/5.0+(X) 512 \r\n2 "><b -\r\n'
    "#Date: 2026-03-01\r\n#Fields: sc-bytes n s-port cs(User-Agent)\r\n"
    '64  3 443 "a ""b"" c"\r\n'
)
ROWS = [
    {"n": 1, "cs(User-Agent)": "Mozilla/5.0+(X)", "sc-bytes": 512, "s-port": None},
    {"n": 2, "cs(User-Agent)": '"><b', "sc-bytes": None, "s-port": None},
    {"n": 3, "cs(User-Agent)": 'a "b" c', "sc-bytes": 64, "s-port": 443},
]
W3C = {"format": "w3c"}


@pytest.mark.parametrize(("name", "pack"), [("u_ex260301.log", bytes), ("E2.a1.gz", gzip.compress)])
def test_a_w3c_log_is_bound_anew_at_each_fields_line(mill, cli, name, pack):
    mill.log(name, pack(IIS.encode()))
    assert through_init(mill, cli, "n") == ROWS


sections = st.tuples(
    st.lists(st.sampled_from("abc"), min_size=1, unique=True),
    st.lists(st.lists(st.sampled_from(["-", "é", "--", "x#Fields:"]), min_size=3), max_size=4),
    st.sampled_from(" \t"),
)


@given(st.lists(sections, min_size=1, max_size=4), st.integers(1, 9), st.integers(1, 60))
def test_a_w3c_log_gives_the_same_rows_however_it_is_cut(
    tmp_path, monkeypatch, parts, splits, block_bytes
):
    monkeypatch.setattr(w3c, "_SEARCH_BYTES", 12 + block_bytes + 1)
    lines, expected = [], []
    for names, rows, separator in parts:
        lines += [
            "#Remark: #Fields: z",
            "\ufeff" * (separator == " ") + f"#Fields: {' '.join(names)}",
        ]
        lines += [separator.join(row[: len(names)]) for row in rows]
        found = [{n: v for n, v in zip(names, row, strict=False) if v != "-"} for row in rows]
        expected += [tuple(map(row.get, "abc")) for row in found]
    (tmp_path / "a.log").write_text("\n".join(lines))
    assert read_in_splits(Source(path=tmp_path, **W3C), "abc", splits, block_bytes) == (
        expected,
        [],
    )


def test_a_bad_w3c_line_is_rejected_alone_with_its_cause(mill):
    mill.log("a.log", b"0 early\n#Fields: n s\n1\ta b\n2\n3 a b\n4 \xff\n5\t\n")
    mill.build({"n": "int64", "s": {"type": "string", "default": "?"}}, source=W3C, max_rejected=1)
    assert mill.rows("n") == [{"n": 1, "s": "a b"}, {"n": 5, "s": "?"}]
    causes = {1: "no #Fields line", 4: "fewer fields", 5: "more fields", 6: "not UTF-8"}
    reasons = {reject["line"]: reject["reason"] for reject in mill.rejects()}
    assert reasons.keys() == causes.keys()
    assert all(cause in reasons[line] for line, cause in causes.items())


def test_a_field_that_no_fields_line_has_is_an_error(mill):
    mill.log("a.log", IIS)
    with pytest.raises(InputError, match=r"no column 'sc-byte'.*Did you mean 'sc-bytes'"):
        mill.build({"n": "int64", "sc-byte": {"type": "int64", "default": 0}}, source=W3C)


def test_a_dash_in_a_request_is_missing_as_it_is_in_a_w3c_log(mill):
    features = {"s": {"type": "string", "default": "?"}}
    dash, nothing = RequestEncoder(mill.pipeline(features, source=W3C)).encode([{"s": "-"}, {}])
    assert dash == nothing


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("#Fields: s n\n- 1\n#Fields: n s\n2 a\n", W3C),
        ("1\x01\\N\n2\x01a\n", {"format": "csv", "separator": "\x01", "columns": ["n", "s"]}),
    ],
)
def test_spark_fetches_text_that_has_a_header_or_a_null(spark, mill, text, keys):
    mill.log("a.log", text)
    features = {"n": "int64", "s": {"type": "string", "default": "?"}}
    mill.build(features, source=keys | {"reader": "spark"}, spark=spark)
    assert mill.rows("n") == [{"n": 1, "s": "?"}, {"n": 2, "s": "a"}]


COMMON = '10.0.0.1 - ann [01/Jan/2024:23:30:00 +0200] "GET /a?b HTTP/1.1" 200 5'
COMBINED = COMMON + ' "-" "x \\"y\\""'
TIMES = "0.000 0.002 0.000 200 200 34 366"
ELB = (
    f"2024-01-01T21:30:00.000123Z shop 10.0.0.1:2817 10.0.0.2:80 {TIMES} "
    '"GET http://shop.example:80/ HTTP/1.1"'
)
OLD_ALB = f'h2 {ELB} "curl/8 "x" y" - - arn:group "Root=1-5" "-" "-"'
ALB = (
    f'{OLD_ALB} 0 2024-01-01T21:29:59.000000Z "waf,forward" "-" "-" "10.0.0.2:80 10.0.0.3:80" '
    '"200" "-" "-" TID_1 "-" "/b" "-"'
)
NLB = (
    "tls 2.0 2024-01-01T21:30:00 net/shop/c6e7 g3d4 2001:db8::1:51341 10.0.0.2:443 5 - 98 246 - "
    'arn:cert - ECDHE tlsv12 - shop.example h2 h2 "h2","http/1.1" 2024-01-01T21:29:59'
)
S3 = (
    "79a5 shop [01/Jan/2024:21:30:00 +0000] 10.0.0.1 - 3E57 REST.GET.OBJECT a.png "
    '"GET /shop/a.png HTTP/1.1" 200 - 113 - 7 - "-" "S3Console/0.4" - s9lz= SigV4'
)


@pytest.mark.parametrize(
    ("line", "preset", "expected"),
    [
        (COMMON, "common", {"user": "ann", "path": "/a?b", "bytes": 5}),
        (COMBINED, "combined", {"agent": 'x \\"y\\"', "status": 200}),
        (f'{COMBINED} "10.9.9.9"', "main", {"forwarded_for": "10.9.9.9"}),
        (f"{COMBINED} rt=0.5 up=a", "combined", {"rest": "rt=0.5 up=a"}),
        (f"10.9.9.9, {COMBINED}", "combined", {"ip": "10.9.9.9, 10.0.0.1"}),
        (f"shop:443 {COMBINED}", "vhost_combined", {"vhost": "shop:443", "ip": "10.0.0.1"}),
        (f"shop {COMMON}", "vhost_common", {"vhost": "shop"}),
        (COMMON.replace(" HTTP/1.1", ""), "common", {"path": "/a?b", "protocol": None}),
        (COMMON.replace("?", " "), "common", {"path": "/a b", "protocol": "HTTP/1.1"}),
        (COMMON.replace("GET /a?b HTTP/1.1", "\\x16\\x03"), "common", {"method": None}),
        (COMMON.replace("GET /a?b HTTP/1.1", "")[:-1] + "-", "common", {"bytes": None}),
        (ELB, "elb", {"client_port": 2817, "url": "http://shop.example:80/", "agent": None}),
        (
            ELB.partition(" 10.0.0.2")[0] + ' - -1 -1 -1 - - 82 305 "- - - " "-" - -',
            "elb",
            {"target_ip": None, "status": None, "sent_bytes": 305, "ssl_protocol": "-"},
        ),
        (OLD_ALB, "alb", {"agent": 'curl/8 "x" y', "trace_id": "Root=1-5", "conn_trace_id": None}),
        (ALB, "alb", {"target_port_list": "10.0.0.2:80 10.0.0.3:80", "transformed_uri": "/b"}),
        (f'{ALB} 10.1.1.1 "-"', "alb", {"request_transform_status": "-", "rest": '10.1.1.1 "-"'}),
        (NLB, "nlb", {"client_ip": "2001:db8::1", "tls_handshake_time": None, "sent_bytes": 246}),
        (S3, "s3", {"key": "a.png", "bytes": 113, "signature_version": "SigV4"}),
    ],
)
def test_an_access_log_is_recognised_and_read(mill, cli, line, preset, expected):
    assert Regex().recognise(line.encode()) == {"pattern": preset}
    mill.log("access.log.1", f"{line}\n")
    [row] = through_init(mill, cli, "time")
    assert row["time"] == 1704144600000
    assert {name: row[name] for name in expected} == expected
    assert ("rest" in row) == ("rest" in expected)


def test_the_types_of_a_preset_suit_lines_unlike_the_sample(mill, cli):
    mill.log("a.log", ALB.replace("0.002", "0.000") + "\n")
    through_init(mill, cli, "time")
    mill.log("b.log", OLD_ALB.replace("21:30", "21:31").replace("200 200", "460 -") + "\n")
    assert cli("ingest", mill.folder / "p.yaml", "--output", mill.out).status == 0
    later = mill.rows("time")[1]
    assert later["target_processing_time"] == pytest.approx(0.002)
    assert later["target_status"] is later["request_creation_time"] is None


def test_a_few_cut_lines_do_not_change_a_logs_preset():
    start = (f"{COMBINED}\n" * 40 + f"{COMMON}\njunk\n{COMBINED[:30]}").encode()
    assert Regex().recognise(start) == {"pattern": "combined"}
    assert Regex().recognise(b"id,name\n1,ann\n") is None

import math
from html.parser import HTMLParser

import pytest

MARKUP = "</title><script>alert(1)</script>\"'><img src=x onerror=alert(1)>&amp;é"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.titles, self.attributes = [], [], [], set()
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}
        self.titles += [value for name, value in attributes if name == "title"]

    def handle_data(self, data):
        self.texts.append(data)

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


def build_day(mill, day, rows, features, **keys):
    mill.log(f"2026-01-0{day}.jsonl", rows)
    mill.build(features, f"2026-01-0{day}", source={"path": f"{mill.logs}/{{date}}.jsonl"}, **keys)


def test_names_and_values_stay_text_and_the_page_loads_nothing(mill, cli):
    features = {"<b>": {"type": "string", "from": "x"}}
    for day, value in enumerate(["plain", MARKUP], 1):
        build_day(mill, day, [{"x": value}] * 100, features, name=MARKUP)
    result = cli("report", mill.out)
    page = Page(result.out)
    assert result.out.isascii()
    assert {MARKUP, "<b>"} <= set(page.texts)
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes


def test_the_first_chosen_day_shows_its_rows_rejects_label_rate_and_drift(mill, cli, tmp_path):
    features = {"x": "float32", "y": {"type": "bool", "role": "label"}}
    build_day(mill, 1, [{"x": n, "y": 0} for n in range(100)], features)
    rows = [{"x": n + 50, "y": n < 10} for n in range(100)] + [{"x": "bad", "y": 0}]
    build_day(mill, 2, rows, features, max_rejected=0.5)
    assert cli("report", mill.out, "--from", "2026-01-02", "-o", tmp_path / "r.html").out == ""
    page = Page((tmp_path / "r.html").read_text())
    assert {
        "2026-01-02: 101 read, 100 written, 0 filtered, 1 rejected",
        "2026-01-02: 1 rejected, 0.99%",
        "2026-01-02: 0.1",
        "from 50: 5%",
    } <= set(page.titles)
    assert any(title.startswith("2026-01-02: 'x' distance 0.500") for title in page.titles)
    assert page.after("minimum") == "50"


def test_only_estimates_are_marked(mill, cli):
    build_day(mill, 1, [{"x": n} for n in range(3001)], {"x": "int64"})
    page = Page(cli("report", mill.out).out)
    assert page.after("mean") == "1,500"
    assert page.after("median")[0] == page.after("distinct")[0] == "≈"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("where", [None, "false"])
def test_odd_features_and_an_empty_dataset_still_get_their_cards(mill, cli, where):
    features = {
        "absent": {"type": "string", "default": "", "optional": True},
        "nan": {"type": "float32", "role": "label"},
        "constant": "float32",
        "far": {"type": "timestamp", "format": "epoch_ms"},
        "huge": {"type": "float64", "shape": [None], "encoding": "raw"},
        "empty": {"type": "int64", "shape": [None]},
    }
    row = {"nan": math.nan, "constant": 0.5, "far": 2**47, "huge": [-1e308, 1e308], "empty": []}
    mill.log("a.jsonl", [row])
    mill.build(features, where=where)
    assert Page(cli("report", mill.out).out).tags.count("article") == len(features)

"""What a history or an aggregate reads from a join with `after` counts only once it is known."""

import pytest

from shardmill.errors import PipelineError
from shardmill.steps.known_at import check_known_at

MINUTE = 60_000
TIME = {"type": "timestamp", "format": "epoch_ms"}
BY_USER = {"by": "user", "order": "ts"}
FEATURES = {
    **{"n": "int64", "user": "string", "ts": TIME},
    "clicked": {"type": "bool", "expr": "clicks.ts IS NOT NULL", "role": "label"},
    "bought": {"type": "bool", "expr": "orders.ts IS NOT NULL", "role": "label"},
}
# Item 0 is clicked after 2 minutes and bought after 3. Item 1 is shown with it, and not clicked.
SHOWN = [0, 0, 2 * MINUTE, 2 * MINUTE + 1, 10 * MINUTE, 10 * MINUTE + 1, 11 * MINUTE + 1]


def pipeline_keys(mill):
    mill.log("shown/a.jsonl", [{"n": n, "user": "a", "ts": ts} for n, ts in enumerate(SHOWN)])
    mill.log("clicks/a.jsonl", [{"n": 0, "ts": 2 * MINUTE}])
    mill.log("orders/a.jsonl", [{"n": 0, "ts": 3 * MINUTE}])
    windows, types = {"clicks": "10m", "orders": "11m"}, {"n": "int64", "ts": TIME}
    also = {name: {"path": mill.logs / name, "types": types} for name in windows}
    return {
        "source": {"path": mill.logs / "shown", "also": also},
        "join": {name: {"by": "n", "order": "ts", "after": w} for name, w in windows.items()},
    }


def built(mill, aggregates, **keys):
    aggregates = {name: BY_USER | {"window": "1h"} | each for name, each in aggregates.items()}
    mill.build(FEATURES, aggregates=aggregates, **pipeline_keys(mill), **keys)
    rows = mill.rows("n")
    return {name: [row[name] for row in rows] for name in rows[0] if name not in FEATURES}


def test_a_label_counts_when_its_window_has_closed_or_at_the_time_given(mill):
    rate, items = {"op": "mean", "of": "clicked"}, BY_USER | {"of": "n", "last": 5}
    aggregates = {
        "views": {"op": "count"},
        "rate": rate,
        "clicks": {"op": "count", "where": "Clicks.ts IS NOT NULL"},
        "live_rate": rate | {"known_at": "clicks.ts"},
        "live_clicks": {"op": "count", "known_at": "clicks.ts"},
        "orders": {"op": "sum", "of": "bought", "known_at": "clicks.ts"},
        "as_told": {"op": "sum", "of": "clicked", "known_at": "ts"},
    }
    history = {"late": items | {"where": "clicked"}}
    history["live"] = history["late"] | {"known_at": "clicks.ts"}
    assert built(mill, aggregates, history=history) == {
        "views": [0, 0, 2, 3, 4, 5, 6],
        "rate": [None] * 5 + [0.5, 0.5],
        "clicks": [0] * 5 + [1, 1],
        "live_rate": [None] * 3 + [1, 1, 0.5, 0.5],
        "live_clicks": [0] * 3 + [1] * 4,
        "orders": [0] * 6 + [1],  # The click's time says nothing of the order.
        "as_told": [0, 0] + [1] * 5,
        "late": [[]] * 5 + [[0]] * 2,
        "live": [[]] * 3 + [[0]] * 4,
    }


@pytest.mark.parametrize(
    "keys", [{"where": "clicks.ts IS NULL"}, {"dedupe": {"by": ["ts"], "order": "clicks.ts"}}]
)
def test_an_event_waits_for_a_join_that_decides_whether_it_is_kept(mill, keys):
    assert built(mill, {"views": {"op": "count"}}, **keys) == {"views": [0, 0, 0, 0, 1, 1]}


def test_aligned_histories_wait_together(mill):
    history = {name: BY_USER | {"of": name[:-1], "last": 2} for name in ("ns", "clickeds")}
    assert built(mill, {}, history=history) == {
        "ns": [[]] * 5 + [[0, 1]] * 2,
        "clickeds": [[]] * 5 + [[1, 0]] * 2,
    }


def test_a_window_that_is_over_before_its_events_are_known_is_refused(mill):
    with pytest.raises(PipelineError, match=r"longer `window`; .* `known_at: clicks\.ts`"):
        built(mill, {"rate": {"op": "mean", "of": "clicked", "window": "10m"}})


@pytest.mark.parametrize("keys", [{"by": "clicked"}, {"order": "clicks.ts"}])
def test_a_key_or_an_order_from_the_future_is_refused(mill, keys):
    with pytest.raises(PipelineError, match=r"aggregates\.views: .* would tell each row"):
        built(mill, {"views": {"op": "count"} | keys})


def test_an_aggregate_of_a_transforms_label_needs_known_at(mill):
    features = {"user": "string", "ts": TIME, "clicked": {"type": "bool", "role": "label"}}
    source = {"also": {"clicks": {"path": "clicks/{date}", "days_after": 1}}}

    def check(**keys):
        aggregates = {"rate": BY_USER | {"op": "mean", "of": "clicked", "window": "1d"} | keys}
        check_known_at(mill.pipeline(features, source, transform="a:b", aggregates=aggregates))

    check(known_at="ts")
    with pytest.raises(PipelineError, match=r"aggregates\.rate: 'clicked' may come from later"):
        check()

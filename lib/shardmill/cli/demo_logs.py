"""The demo's logs: a shop's impressions, clicked with a chance that we know."""

import datetime as dt
import json
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

DAYS = [dt.date(2026, 1, 1) + dt.timedelta(days=n) for n in range(3)]
_DEVICES = {"phone": 0.3, "tablet": 0.0, "desktop": -0.3}
_CATEGORIES = ["books", "games", "garden", "kitchen", "music", "shoes", "sports", "toys"]
_TAGS = ["new", "sale", "eco", "gift", "bulky", "used", "local", "premium", "bundle", "outlet"]
_ITEMS, _MOST_VIEWS = 200, 8
_ROWS_PER_BAD_LINE = 2500

PIPELINE = """\
# Made by `shardmill demo`. Build a day again with: shardmill ingest clicks.yaml --date 2026-01-01
name: clicks
source:
  path: logs/{date}/*.jsonl.gz  # relative to this file
  types: {event: string}        # a column that SQL uses and no feature reads
sql: spark                      # the dialect of `where` and `expr`
where: event = 'impression'
features:
  event_id: string
  ts: timestamp                 # ISO 8601 in the logs, epoch milliseconds in the shards
  user_id: int64
  item_id: string
  position: int64
  price: {type: float32, default: 0}                        # stands for a missing value
  device: {type: string, from: client.device, default: ""}  # dots enter objects
  tags: {type: string, shape: [null], separator: "|"}       # "new|sale" becomes a list
  viewed: {type: string, shape: [null], from: views.category}  # and arrays of objects
  view_seconds: {type: float32, shape: [null], from: views.seconds}
  clicked: {type: bool, role: label}
splits: {by: user_id, shares: {train: 0.8, eval: 0.2}}  # a user stays in one split for ever
max_rejected: 0.001             # with a larger share of bad lines, a day is not published
output:
  path: out/clicks
"""


class Log(NamedTuple):
    lines: list[str]
    chances: npt.NDArray[np.float64]
    """Of a click, for each good impression."""


def make_log(day: dt.date, rows: int) -> Log:
    """`rows` impressions, with some heartbeats and bad lines among them. Always the same."""
    shop, random = np.random.default_rng(0), np.random.default_rng(day.toordinal())
    appeal, prices = shop.normal(0, 0.7, _ITEMS), shop.uniform(2, 80, _ITEMS)
    tag_effects, intent = shop.normal(0, 0.5, len(_TAGS)), np.linspace(-0.9, 0.9, len(_CATEGORIES))

    items, devices = random.integers(_ITEMS, size=rows), random.integers(len(_DEVICES), size=rows)
    positions, tags = random.integers(1, 11, rows), random.random((rows, len(_TAGS))) < 0.2
    price = (prices[items] * random.uniform(0.7, 1.3, rows)).round(2) * (random.random(rows) > 0.05)
    views = random.integers(len(_CATEGORIES), size=(rows, _MOST_VIEWS))  # The latest comes first.
    view_counts, ages = random.integers(_MOST_VIEWS + 1, size=rows), np.arange(_MOST_VIEWS)
    odds = np.exp(
        appeal[items]
        + np.array(list(_DEVICES.values()))[devices]
        + tags @ tag_effects
        + (intent[views] * 0.85**ages * (ages < view_counts[:, None])).sum(axis=1)
        - (0.12 * positions + 0.01 * price + 0.5)
    )
    chances = odds / (1 + odds)

    midnight, device_names = dt.datetime.combine(day, dt.time(), dt.UTC), list(_DEVICES)
    times, users = np.sort(random.integers(86_400, size=rows)), random.integers(10**5, size=rows)
    seconds, clicks = random.exponential(20, views.shape).round(1), random.random(rows) < chances
    lines = []
    for n in range(rows):
        seen = zip(views[n, : view_counts[n]].tolist(), seconds[n].tolist(), strict=False)
        event: dict[str, Any] = {
            "event": "impression",
            "event_id": f"{day:%Y%m%d}-{n}",
            "ts": (midnight + dt.timedelta(seconds=int(times[n]))).isoformat(),
            "user_id": int(users[n]),
            "item_id": f"item-{items[n]}",
            "position": int(positions[n]),
            "price": float(price[n]) or None,
            "client": {"device": device_names[devices[n]]},
            "tags": "|".join(tag for tag, has in zip(_TAGS, tags[n].tolist(), strict=True) if has),
            "views": [{"category": _CATEGORIES[c], "seconds": s} for c, s in seen][::-1],
            "clicked": bool(clicks[n]),
            "chance": round(float(chances[n]), 5),
        }
        lines.append(json.dumps(event))
        if n % 100 == 99:
            lines.append(json.dumps({"event": "heartbeat", "ts": event["ts"]}))
        if (n + 1) % _ROWS_PER_BAD_LINE == 0:
            faults = [json.dumps(event)[:50], json.dumps(event | {"position": "top"})]
            lines.append(faults[n // _ROWS_PER_BAD_LINE % 2])
    return Log(lines, chances)


def best_auc(chances: npt.NDArray[np.float64]) -> float:
    """The expected AUC of a model that knows each chance, which no model can beat."""
    clicks = np.sort(chances)
    misses_below = np.cumsum(1 - clicks) - (1 - clicks) / 2
    return float(clicks @ misses_below / (clicks.sum() * (1 - clicks).sum()))

"""The page, from top to bottom."""

from collections.abc import Iterator, Sequence

from shardmill.dataset.logic import Logics, briefly
from shardmill.dataset.selection import Selection
from shardmill.dataset.store import day_name
from shardmill.stats.figures import Statistics
from shardmill.stats.report.cards import card
from shardmill.stats.report.charts import columns, legend
from shardmill.stats.report.markup import Html, tag
from shardmill.stats.report.style import STYLE
from shardmill.stats.report.timeline import DayFacts, heatmap, label_rates, read_timeline
from shardmill.stats.report.wording import number, percent, size_of

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
    "style-src 'unsafe-inline'\">"
)
_LABELS = 3
_SHOWN_CHANGES = 50


def page(selection: Selection) -> str:
    """Plain ASCII, so that no terminal's encoding can spoil it."""
    days, total = read_timeline(selection)
    name, features = selection.manifests[-1].name, selection.schema.features
    span = " to ".join(dict.fromkeys(map(day_name, [selection.days[0], selection.days[-1]])))
    body = [
        tag("h1", name, tag("small", f"{span} · {' + '.join(selection.splits)}")),
        tag(
            "div.tiles",
            (tag("div", tag("b", b), tag("small", a)) for a, b in _tiles(selection, total)),
        ),
        _by_day(selection, days) if selection.days[0] else None,
        tag("h2", "Features", tag("small", "≈ marks an estimate; a default counts as missing")),
        tag("div.cards", (card(name, features[name], found) for name, found in total.items())),
    ]
    head = tag("head", _HEAD, tag("title", f"{name} · shardmill"), tag("style", STYLE))
    document = "<!DOCTYPE html>" + tag("html", head, tag("body", body), lang="en")
    return document.encode("ascii", "xmlcharrefreplace").decode()


def _tiles(selection: Selection, total: Statistics) -> Iterator[tuple[str, str]]:
    accounts = selection.accounts
    yield "rows", f"{len(selection):,}"
    yield "stored", size_of(sum(shard.bytes for shard in selection.shards))
    yield "features", f"{len(total):,}"
    yield f"rejected of {accounts.read:,} read", f"{accounts.rejected:,}"
    if (added := -accounts.removed.get("explode", 0)) > 0:
        yield "rows added by explode", f"{added:,}"
    for name, matches in accounts.joins.items():
        yield f"matched by {name}", percent(matches.rate)
    for name, rate in list(label_rates(selection.schema, total).items())[:_LABELS]:
        yield f"label rate (mean of {name})", number(rate)


def _by_day(selection: Selection, days: Sequence[DayFacts]) -> Iterator[Html]:
    yield tag("div.panels", _panels(selection, days))
    if changed := list(
        Logics(selection.store, selection.definitions).over_time(selection.manifests)
    ):
        yield tag("h2", "Logic", tag("small", "days that were not built like the day before"))
        lines = (
            (tag("b", str(day)), tag("span", briefly(found, _SHOWN_CHANGES)))
            for day, found in changed
        )
        yield tag("section.logic", lines)
    yield tag(
        "h2", "Drift", tag("small", f"each day against up to {days[-1].drift.window} before it")
    )
    yield tag("section", heatmap(days))


def _panels(selection: Selection, days: Sequence[DayFacts]) -> Iterator[Html]:
    names = [day_name(day.manifest.day) for day in days]

    def panel(heading: Sequence[str], series: Sequence[Sequence[float]], notes: list[str]) -> Html:
        titles = [f"{name}: {note}" for name, note in zip(names, notes, strict=True)]
        top = number(max(map(sum, zip(*series, strict=True))))
        return tag(
            "section", tag("h3", heading), columns(series, titles, (names[0], names[-1]), top)
        )

    accounts = [day.manifest.rows for day in days]
    rows = [
        [sum(shard.rows for shard in day.manifest.splits.get(split, ())) for day in days]
        for split in selection.splits
    ]
    yield panel(["Rows by day", legend(selection.splits)], rows, list(map(str, accounts)))
    notes = [f"{a.rejected:,} rejected, {percent(a.rejected / a.read)}" for a in accounts]
    yield tag("div.rejects", panel(["Rejects by day"], [[a.rejected for a in accounts]], notes))
    for join in selection.accounts.joins:
        found = [each.joins.get(join) for each in accounts]
        notes = [f"{percent(m.rate)} of {m.rows:,} rows" if m else "not joined" for m in found]
        rates = [matches.rate if matches else 0 for matches in found]
        yield panel(["Match rate by day", tag("small", join)], [rates], notes)
    for label in selection.schema.names("label")[:_LABELS]:
        rates = [day.label_rates.get(label, 0) for day in days]
        if any(rates) and min(rates) >= 0:
            yield panel(
                ["Label rate by day", tag("small", label)], [rates], list(map(number, rates))
            )

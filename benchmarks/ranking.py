"""Features across rows, on the logs of examples/late_clicks: each step, and the whole example."""

import datetime as dt
import os
import runpy
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import shardmill
import tuned
from ranking_by_hand import HOUR, Logs, aggregated, exploded
from shardmill.dataset.store import Day
from workbench import FOLDER, OUT, Runner, Workbench, clear_output

Runners = dict[str, Runner]
EXAMPLE = Path(__file__).parents[1] / "examples/late_clicks"
GENERATOR = runpy.run_path(str(EXAMPLE / "logs.py"))
DAYS, NIGHTLY_DAYS = 3, 30
DAY = GENERATOR["date"](DAYS)
SHOWN = {"request_id": "string", "user_id": "int64", "ts": "timestamp", "slot": "int64"}
SHOWN |= dict.fromkeys(["device", "page", "country"], "string")
SHOWN |= {"item_id": "int64", "score": "float32", "price": "float32"}


def write_logs(rows: int, days: int, hot: float = 0) -> Path:
    """About `rows` items shown on each day, made once for each size."""
    folder = FOLDER / f"ranking-{rows}-{days}-{hot}"
    if not (folder / "_SUCCESS").exists():
        GENERATOR["write_logs"](folder, days, rows // 10, hot)
        (folder / "_SUCCESS").touch()
    return folder


def example_keys(folder: Path, days: int = DAYS) -> dict:
    """The example's pipeline for these logs, with one split, looking back over `days`."""
    os.environ["LOGS"] = str(folder)
    keys = shardmill.Pipeline.from_file(EXAMPLE / "pipeline.yaml").to_dict()
    keys["history"]["clicked_items"]["days"] = days
    for aggregate in keys["aggregates"].values():
        aggregate["window"] = f"{days}d"
    return {key: value for key, value in keys.items() if key not in ("splits", "output")}


def _logs(bench: Workbench) -> tuple[Logs, dict]:
    folder = write_logs(bench.rows, DAYS + 1)
    return Logs(bench.spark, folder), example_keys(folder)


def _runners(bench: Workbench, by_hand: DataFrame | Runner, day: Day, **keys: object) -> Runners:
    baseline = by_hand if callable(by_hand) else bench.baseline(by_hand)
    return {"by hand": baseline} | bench.on_both(keys.pop("source"), day=day, **keys)


def _shown(logs: Logs, *more: str) -> DataFrame:
    """The day's rows as Parquet, already exploded, for a case that times another step alone."""
    rows = logs.spark.read.parquet(f"{logs.folder}/truth/{DAY}").select(*SHOWN, *more)
    casts = {name: F.col(name).cast("float") for name in ("score", "price")}
    casts |= {name: F.col(name).cast("int") for name in more}
    return rows.withColumns(casts | {"ts": F.unix_millis("ts")})


def _join(bench: Workbench, name: str, by_hand: DataFrame, features: dict) -> Runners:
    logs, keys = _logs(bench)
    source = {"path": f"{logs.folder}/truth/{{date}}", "also": {name: keys["source"]["also"][name]}}
    keys = {"source": source, "join": {name: keys["join"][name]}, "sql": "spark"}
    return _runners(bench, by_hand, DAY, features=SHOWN | features, **keys)


def _texts(side: str, *names: str) -> dict:
    return {name: {"type": "string", "from": f"{side}.{name}", "default": ""} for name in names}


def explode(bench: Workbench) -> Runners:
    logs, keys = _logs(bench)
    source = {key: keys["source"][key] for key in ("path", "explode")}
    features = {name: keys["features"][name] for name in SHOWN}
    return _runners(bench, exploded(logs.requests(DAY, DAY)), DAY, source=source, features=features)


def join_after(bench: Workbench) -> Runners:
    logs, keys = _logs(bench)
    label = {"clicked": keys["features"]["clicked"]}
    return _join(bench, "clicks", logs.with_clicks(_shown(logs), DAY, DAY), label)


def join_before(bench: Workbench) -> Runners:
    logs, _ = _logs(bench)
    by_hand = logs.with_profiles(_shown(logs), DAY)
    return _join(bench, "profiles", by_hand, _texts("profiles", "tier", "likes"))


def lookup(bench: Workbench) -> Runners:
    logs, _ = _logs(bench)
    by_hand = logs.with_catalog(_shown(logs))
    return _join(bench, "catalog", by_hand, _texts("catalog", "category", "brand"))


def aggregates(bench: Workbench) -> Runners:
    """Over six hours of one day, in which the label is a column like any other."""
    logs, keys = _logs(bench)
    return _runners(
        bench,
        aggregated(_shown(logs, "clicked"), 6 * HOUR),
        None,
        source=f"{logs.folder}/truth/{DAY}",
        sql="spark",
        features=SHOWN | {"clicked": "bool", "item_rate": keys["features"]["item_rate"]},
        aggregates={name: one | {"window": "6h"} for name, one in keys["aggregates"].items()},
    )


def _whole_by_hand(logs: Logs, day: dt.date, days: int, unkept_days: int) -> Runner:
    def run() -> None:
        logs.keep_events(day - dt.timedelta(unkept_days), day - dt.timedelta(1), OUT / "lookback")
        tuned.writer(logs.ranking(day, days, OUT / "lookback")).save(str(OUT / "records"))

    return run


def whole_example(bench: Workbench) -> Runners:
    """One day from nothing, so the three days before it are read and labelled too."""
    logs, keys = _logs(bench)
    return _runners(bench, _whole_by_hand(logs, DAY, DAYS, DAYS), DAY, **keys)


def nightly(bench: Workbench) -> Runners:
    """A fifth of the rows a day, and 30 days to look back over. Each job ran the night before."""
    logs = Logs(bench.spark, write_logs(bench.rows // 5, NIGHTLY_DAYS + 1))
    keys, day = example_keys(logs.folder, NIGHTLY_DAYS), GENERATOR["date"](NIGHTLY_DAYS)
    yesterday = day - dt.timedelta(1)

    def keep_by_hand() -> None:
        logs.keep_events(GENERATOR["FIRST_DAY"], yesterday - dt.timedelta(1), OUT / "lookback")

    last_night = _runners(bench, keep_by_hand, yesterday, **keys)
    theirs, ours = (_kept_by(last_night[name], logs, name) for name in ("by hand", "local"))
    tonight = _runners(bench, _whole_by_hand(logs, day, NIGHTLY_DAYS, 1), day, **keys)
    return {n: _starting_from(theirs if n == "by hand" else ours, r) for n, r in tonight.items()}


def _kept_by(runner: Runner, logs: Logs, name: str) -> Path:
    kept = logs.folder / f"kept {name}"
    shutil.rmtree(kept, ignore_errors=True)
    runner()
    (OUT / "lookback").rename(kept)
    clear_output()
    return kept


def _starting_from(kept: Path, runner: Runner) -> Runner:
    def run() -> None:
        shutil.copytree(kept, OUT / "lookback", copy_function=os.link)
        runner()

    return run


CASES = [explode, join_after, join_before, lookup, aggregates, whole_example, nightly]


def check(bench: Workbench) -> None:
    """Fails unless each case's jobs all write the same records, as the connector reads them."""
    for case in CASES:
        tables = {}
        for name, runner in case(bench).items():
            runner()
            tables[name] = _records(bench)
            clear_output()
        expected = tables.pop("by hand")
        assert len(expected)
        for name, table in tables.items():
            assert table.schema == expected.schema, (case.__name__, name)
            wrong = [c for c in table.column_names if not table[c].equals(expected[c])]
            assert not wrong, f"{case.__name__}, {name}: {', '.join(wrong)} differ"
        print(f"{case.__name__}: the same {expected.num_columns} features", end=" ")
        print(f"in {len(expected):,} records", flush=True)


def _records(bench: Workbench) -> pa.Table:
    files = [str(file) for file in OUT.rglob("part-*.tfrecord*")]
    table = bench.spark.read.format("tfrecord").load(files).toArrow()
    if "clicked_items" in table.column_names:  # An empty list may be written or left out.
        column = table["clicked_items"]
        lists = pc.fill_null(column, pa.scalar([], column.type))
        table = table.drop_columns("clicked_items").append_column("clicked_items", lists)
    ordered = table.sort_by([("request_id", "ascending"), ("slot", "ascending")])
    return ordered.select(sorted(table.column_names))

"""Delimited text of other writers, and W3C logs, beside Spark's CSV reader with a schema."""

import duckdb
from pyspark.sql import functions as F

import clicks
from workbench import FOLDER, Workbench
from writing import CSV_FEATURES, Runners

TIME = "strftime(ts AT TIME ZONE 'UTC', '%Y-%m-%dT%H:%M:%S.%gZ') AS ts"
TAGS = "nullif(array_to_string(tags, '|'), '') AS tags"


def _files(bench: Workbench, name: str, options: str, above: str = "", c1: str = "c1") -> str:
    """Click events that DuckDB writes with these options of `COPY`, made once for each size."""
    folder = FOLDER / f"{name}-{bench.rows}"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        query = f"COPY (SELECT * REPLACE ({TIME}, {TAGS}, {c1} AS c1) FROM events) TO ? ({options})"
        for seed in range(clicks.FILES):
            path, events = (
                folder / f"{seed:05}.txt",
                clicks.events(bench.rows // clicks.FILES, seed),
            )
            duckdb.connect().register("events", events).execute(query, [str(path)])
            path.write_bytes(above.encode() + path.read_bytes())
        (folder / "_SUCCESS").touch()
    return str(folder)


def _runners(bench: Workbench, folder: str, keys: dict, **options: str) -> Runners:
    frame = bench.spark.read.schema(clicks.spark_schema("string")).csv(folder, **options)
    baseline = bench.baseline(frame.withColumn("tags", F.split("tags", r"\|")))
    return {"tuned Spark": baseline} | bench.on_both({"path": folder} | keys, CSV_FEATURES)


def w3c(bench: Workbench) -> Runners:
    above = f"#Version: 1.0\n#Fields: {' '.join(clicks.FEATURES)}\n"
    folder = _files(bench, "w3c", "FORMAT csv, HEADER false, SEP '\t', NULL '-'", above)
    return _runners(bench, folder, {"format": "w3c"}, sep="\t", comment="#", nullValue="-")


def escaped_csv(bench: Workbench) -> Runners:
    """As `df.write.csv` writes it, with some JSON in each row."""
    payload = """'{"page":"' || c1 || '","path":"a\\\\b, c"}'"""
    folder = _files(bench, "escaped", "FORMAT csv, HEADER false, ESCAPE '\\'", c1=payload)
    keys = {"format": "csv", "separator": ",", "escape": "\\", "columns": list(clicks.FEATURES)}
    return _runners(bench, folder, keys)


def long_separator(bench: Workbench) -> Runners:
    folder = _files(bench, "colons", "FORMAT csv, HEADER false, SEP '::', QUOTE ''")
    keys = {"format": "csv", "separator": "::", "quoting": False, "columns": list(clicks.FEATURES)}
    return _runners(bench, folder, keys, sep="::")


CASES = [w3c, escaped_csv, long_separator]

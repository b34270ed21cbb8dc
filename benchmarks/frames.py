"""DataFrames and tables, with no feature listed."""

from pyspark.sql import DataFrame

import shardmill
from workbench import OUT, Runner, Workbench

OUTPUT = {"path": OUT, "writer": "native"}


def _written(bench: Workbench, frame: DataFrame) -> dict[str, Runner]:
    return {
        "tuned Spark": bench.baseline(frame),
        "write(df)": lambda: shardmill.write(frame, output=OUTPUT),
    }


def scanned_frame(bench: Workbench) -> dict[str, Runner]:
    """It only scans Parquet, so its files are read."""
    folder, table = bench.click_files(".parquet"), f"clicks_{bench.rows}"
    bench.spark.sql(f"CREATE TABLE IF NOT EXISTS {table} USING parquet LOCATION '{folder}'")
    frame = bench.read(folder)
    pipeline = shardmill.Pipeline.from_spark(frame.schema, source={"table": table}, output=OUTPUT)
    return _written(bench, frame) | {"a table": lambda: shardmill.build(pipeline)}


def filtered_frame(bench: Workbench) -> dict[str, Runner]:
    """Spark evaluates it, though the filter keeps every row."""
    return _written(bench, bench.read(bench.click_files(".parquet")).where("user_id >= 0"))


def cached_frame(bench: Workbench) -> dict[str, Runner]:
    frame = bench.read(bench.click_files(".parquet")).where("user_id >= -1").cache()
    frame.count()
    return _written(bench, frame)


CASES = [scanned_frame, filtered_frame, cached_frame]

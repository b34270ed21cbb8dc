"""What `nullable` costs beside a default, on click events in which 5 to 10% of values are null."""

from collections import deque

import clicks
import shardmill
from workbench import FOLDER, Workbench
from writing import Runners

NULLABLE = clicks.FEATURES | {
    name: {"type": clicks.FEATURES[name]["type"], "nullable": True}
    for name in (*clicks.FLOATS, *clicks.STRINGS)
}
VARIANTS = {"defaults": clicks.FEATURES, "nullable": NULLABLE}
PACKED = {"rows_per_record": 256}


def nullable(bench: Workbench, **output: object) -> Runners:
    folder = bench.click_files(".parquet")
    return {
        name: bench.on_both(folder, features, output=output)["local"]
        for name, features in VARIANTS.items()
    }


def nullable_packed(bench: Workbench) -> Runners:
    return nullable(bench, **PACKED)


def nullable_read(bench: Workbench) -> Runners:
    """One shuffled epoch of NumPy batches."""
    folder, runners = bench.click_files(".parquet"), {}
    for name, features in VARIANTS.items():
        path = FOLDER / f"nulls-{name}"
        bench.on_both(folder, features, output={"path": path})["local"]()
        batches = shardmill.load(path).batches(4096)
        runners[name] = lambda batches=batches: deque(batches, maxlen=0)
    return runners


CASES = [nullable, nullable_packed, nullable_read]

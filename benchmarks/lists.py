"""Lists of structs in Parquet. `ranking.explode` has them in JSON Lines."""

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from workbench import Runner, Workbench

FILES, ITEMS = 8, 10
FEATURES = {"request_id": "string", "user_id": "int64", "country": "string", "slot": "int64"}
FEATURES |= {
    name: {"type": kind, "from": f"items.{name}"}
    for name, kind in {"id": "int64", "brand": "string", "score": "float32"}.items()
}


def requests(count: int, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    offsets = np.append(0, random.integers(2 * ITEMS + 1, size=count).cumsum())

    def texts(most: int, size: int) -> pa.Array:
        return pa.array(random.integers(most, size=size)).cast(pa.string())

    items = {
        "id": random.integers(10**6, size=offsets[-1]),
        "brand": texts(500, offsets[-1]),
        "score": random.random(offsets[-1], np.float32),
    }
    return pa.table(
        {
            "request_id": texts(2**62, count),
            "user_id": random.integers(10**6, size=count),
            "country": texts(50, count),
            "items": pa.ListArray.from_arrays(offsets, pa.record_batch(items).to_struct_array()),
        }
    )


def explode_parquet(bench: Workbench) -> dict[str, Runner]:
    tables = (requests(bench.rows // FILES // ITEMS, seed) for seed in range(FILES))
    folder = bench.files("lists", ".parquet", tables)
    rows = bench.read(folder).select("*", F.posexplode("items").alias("slot", "item"))
    by_hand = rows.select("request_id", "user_id", "country", "slot", "item.*")
    source = {"path": folder, "explode": {"column": "items", "position": "slot"}}
    return {"by hand": bench.baseline(by_hand)} | bench.on_both(source, FEATURES)


CASES = [explode_parquet]

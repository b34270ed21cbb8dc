"""A second input, unlike the click events: more numbers, non-ASCII text, id lists and vectors."""

import numpy as np
import pyarrow as pa

FEATURES = {
    **{f"n{n}": "int64" for n in range(12)},
    **{f"x{n}": "float32" for n in range(8)},
    **{f"s{n}": "string" for n in range(10)},
    "seen": {"type": "int64", "shape": [None]},
    "vector": {"type": "float32", "shape": [16]},
}
_STEMS = ["größe", "café", "東京", "поиск", "añadir", "서울", "çanta"]


def events(rows: int, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    columns = {f"n{n}": random.integers(0, 10 ** (n + 1), rows) for n in range(12)}
    columns |= {f"x{n}": random.normal(n, 1, rows).astype(np.float32) for n in range(8)}
    for n in range(10):
        words = pa.array([f"{_STEMS[word % 7]}-{word}" for word in range(3 ** (n + 1))])
        columns[f"s{n}"] = words.take(random.integers(0, len(words), rows))
    offsets = np.append(0, random.integers(0, 41, rows).cumsum())
    columns["seen"] = pa.ListArray.from_arrays(offsets, random.integers(0, 10**7, offsets[-1]))
    vectors = random.random(16 * rows, np.float32)
    columns["vector"] = pa.ListArray.from_arrays(np.arange(rows + 1) * 16, vectors)
    return pa.table(columns)

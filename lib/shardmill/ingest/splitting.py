"""Assigning rows to splits. The rule is part of the stored format: docs/format.md gives it."""

import datetime as dt

import numpy as np
import pyarrow as pa

from shardmill.conform.days import midnight_ms
from shardmill.kernels.arrays import Strings, numbers_of
from shardmill.kernels.hashing import as_fraction, xxh64
from shardmill.kernels.jit import Ints
from shardmill.schema.splits import Splits


def assign_splits(keys: pa.Array, splits: Splits, timezone: str) -> Ints:
    """Each key's index in `splits.names`."""
    if splits.until:
        days_after = (day + dt.timedelta(days=1) for day in splits.until.values() if day)
        edges = [midnight_ms(day, timezone) for day in days_after]
        return np.searchsorted(edges, numbers_of(keys), side="right")
    texts = keys.cast(pa.large_string()) if pa.types.is_integer(keys.type) else keys
    fractions = as_fraction(xxh64(Strings.of(texts).spans(), splits.seed))
    return np.searchsorted(np.cumsum(list(splits.shares.values()))[:-1], fractions, side="right")

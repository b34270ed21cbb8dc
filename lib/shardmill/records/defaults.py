"""Filling in the values that records leave out."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import is_present, list_array, list_parts, number_array
from shardmill.schema.feature import Feature


def with_defaults(values: pa.Array, feature: Feature) -> pa.Array:
    """Put the default, or an empty list, in the place of each missing value."""
    if not values.null_count or feature.is_required:
        return values
    default = feature.default_array
    if default is None:
        return list_array(*list_parts(values))
    if default.dtype.kind == "O":
        filler = pa.array(default.ravel(), pa.large_string())
    else:
        filler = number_array(default.ravel())
    for size in reversed(default.shape):
        filler = list_array(np.arange(len(filler) // size + 1) * size, filler)
    choices = np.where(is_present(values), np.arange(len(values)), len(values))
    return pa.concat_arrays([values, filler.cast(values.type)]).take(number_array(choices))

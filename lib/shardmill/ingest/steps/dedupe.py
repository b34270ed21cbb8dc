"""Dropping repeated events."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F


def dedupe(rows: DataFrame, by: Sequence[str], order: Sequence[str], removed: str) -> DataFrame:
    """Keep the first of the rows that agree in `by`; `removed` counts the others.

    `order` must leave no ties. A row with a null key is nobody's duplicate.
    """
    has_no_key = reduce(or_, (F.col(name).isNull() for name in by))
    own_window = F.when(has_no_key, F.xxhash64(*order))
    copies = Window.partitionBy(*by, own_window).orderBy(*map(F.asc_nulls_last, order))
    everything = copies.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    counted = rows.withColumns(
        {removed: F.count("*").over(everything) - 1, "_copy": F.row_number().over(copies)}
    )
    return counted.where(F.col("_copy") == 1).drop("_copy")
